"""Reading a response's headers."""

import time
from collections.abc import Iterable, Mapping
from email.utils import mktime_tz, parsedate_tz

LONGEST_RETRY_AFTER = 86400


def parse_headers(lines: Iterable[bytes]) -> dict[str, str]:
    """By name, in lower case. Of a repeated header the last counts, but cookies get a line each."""
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = line.decode("latin-1").partition(":")
        if name.startswith("HTTP/"):  # What came before was a proxy's, or an interim reply's.
            headers.clear()
        elif colon:
            name, value = name.lower(), value.strip()
            is_further_cookie = name == "set-cookie" and name in headers
            headers[name] = f"{headers[name]}\n{value}" if is_further_cookie else value
    return headers


def cookies_in(headers: Mapping[str, str]) -> dict[str, str]:
    """The values that a response sets, by name."""
    lines = headers.get("set-cookie", "").split("\n")
    pairs = (line.partition(";")[0].partition("=") for line in lines)
    return {name: value for name, equals, value in pairs if equals}


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the server asks us to wait, or 0. libcurl's reading stops at six hours."""
    return min(max(_seconds_until(headers.get("retry-after", "")), 0), LONGEST_RETRY_AFTER)


def _seconds_until(value: str) -> float:
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    try:
        date = parsedate_tz(value)
        return mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return 0
