"""Reading a response's headers."""

import time
from collections.abc import Iterable, Mapping
from email.utils import mktime_tz, parsedate_tz

LONGEST_RETRY_AFTER = 86400


def parse_headers(lines: Iterable[bytes]) -> dict[str, str]:
    """By name, in lower case. Of a repeated header, the last counts."""
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = line.decode("latin-1").partition(":")
        if name.startswith("HTTP/"):  # What came before was a proxy's, or an interim reply's.
            headers.clear()
        elif colon:
            headers[name.lower()] = value.strip()
    return headers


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
