"""One request and its response, on connections that the process keeps for the next.

A URL may hold a token, so no error here shows more of one than its host.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import pycurl

from postbell.errors import Unavailable
from postbell.http import curl
from postbell.http.headers import parse_headers

LARGEST_RESPONSE = 256_000_000

_idle_handles: list[pycurl.Curl] = []


class NoAnswer(Unavailable):
    """No whole response came. The request may still have had its effect."""

    timed_out = False


class TooLarge(Unavailable):
    """The response's body is over the limit that the caller set."""

    beginning = b""
    """The part of the body that came."""


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


def host_of(url: str) -> str:
    return re.split(r"[/?#]", url.partition("://")[2], maxsplit=1)[0].rpartition("@")[2]


def send(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    body: bytes | None,
    ca_file: Path | None,
    timeout: float,
    most_bytes: int = LARGEST_RESPONSE,
) -> Response:
    lines = [f"{name}: {value}" for name, value in {"User-Agent": "Postbell", **headers}.items()]
    if not all(map(str.isprintable, lines)):
        raise Unavailable(f"A header for {host_of(url)} has a line break or control character.")
    content, header_lines = BytesIO(), list[bytes]()
    with _borrowed_handle() as handle:
        curl.aim(handle, url, timeout)
        curl.trust(handle, ca_file, and_public=True)  # The file may be meant for another server.
        handle.setopt(pycurl.CUSTOMREQUEST, method)
        handle.setopt(pycurl.PATH_AS_IS, True)  # Or an id of ".." would lead to another path.
        # An empty value keeps libcurl from waiting for a "100 Continue" before a large body.
        handle.setopt(pycurl.HTTPHEADER, [*map(str.encode, lines), b"Expect:"])
        if body is not None:
            handle.setopt(pycurl.POSTFIELDS, body)
        handle.setopt(pycurl.ACCEPT_ENCODING, "gzip")
        handle.setopt(pycurl.HEADERFUNCTION, header_lines.append)
        # Counted here, after unpacking. Any other result than the part's length ends the transfer.
        handle.setopt(
            pycurl.WRITEFUNCTION, lambda part: content.write(part) * (content.tell() <= most_bytes)
        )
        try:
            handle.perform()
        except pycurl.error as error:
            if content.tell() > most_bytes:
                too_large = TooLarge(f"{host_of(url)} sent more than {most_bytes:,} bytes.")
                too_large.beginning = content.getvalue()
                raise too_large from None
            failure = NoAnswer(f"No answer from {host_of(url)}: {curl.explain(*error.args)}.")
            failure.timed_out = error.args[0] == pycurl.E_OPERATION_TIMEDOUT
            raise failure from None
        status = handle.getinfo(pycurl.RESPONSE_CODE)
    return Response(status, parse_headers(header_lines), content.getvalue())


@contextmanager
def _borrowed_handle() -> Iterator[pycurl.Curl]:
    """Each handle keeps a few connections open; the last used is likeliest to have a live one."""
    try:
        handle = _idle_handles.pop()
    except IndexError:
        handle = pycurl.Curl()
    try:
        yield handle
    finally:
        handle.reset()
        _idle_handles.append(handle)
