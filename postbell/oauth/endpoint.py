"""Every request to a token service, whichever library composes it.

An outage, throttling or a reply that is not OAuth's raises `Unavailable` here, so the libraries
neither sleep and retry nor log what they cannot read.
"""

import ipaddress
import ssl
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

import msgspec
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from postbell.errors import Unavailable
from postbell.redaction import Redactor

Reply = dict[str, Any]

_LARGEST_REPLY = 1_000_000
_LONGEST_RETRY_AFTER = 3600
_THROTTLED_SECONDS = 30
_PASSING_ERRORS = {
    "internal_failure",
    "rate_limit_exceeded",
    "server_error",
    "temporarily_unavailable",
}
_SECRET_FIELDS = (
    "assertion",
    "client_assertion",
    "client_secret",
    "code",
    "device_code",
    "refresh_token",
)

Token = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]


class _TokenReply(msgspec.Struct):
    access_token: Token
    expires_in: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    refresh_token: str | None = None
    scope: str = ""


@dataclass(frozen=True)
class Endpoint:
    ca_file: Path | None
    timeout: float

    def post(self, url: str, form: Mapping[str, Any]) -> Reply:
        """The JSON reply. One with an `error` has the form's secrets struck from its text."""
        host = urlsplit(url).netloc
        status, retry_after, body = self._send(url, host, form)
        reply = _json_object(body)
        if isinstance(reply.get("error"), str):
            redact = Redactor(str(form[name]) for name in _SECRET_FIELDS if name in form)
            for name in ("error", "error_description"):
                reply[name] = redact(str(reply.get(name) or ""))
            if status < 500 and status != 429 and reply["error"] not in _PASSING_ERRORS:
                return reply
            problem = f'answered {status}: "{describe(reply)}"'
        elif status != 200:
            problem = f"answered {status}"
        elif not reply or ("grant_type" in form and not _holds_a_token(reply)):
            problem = "sent a reply that is not OAuth's"
        else:
            return reply
        wait = _seconds(retry_after) or (_THROTTLED_SECONDS if status == 429 else 0)
        raise Unavailable(f"The token service at {host} {problem}.", retry_after=wait)

    def _send(self, url: str, host: str, form: Mapping[str, Any]) -> tuple[int, str, bytes]:
        try:
            # Without urllib's other handlers, no redirect carries the form elsewhere.
            opener = urllib.request.OpenerDirector()
            opener.add_handler(urllib.request.HTTPHandler())
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls_context()))
            if not _is_loopback(url):  # To a proxy, that address means another machine.
                opener.add_handler(urllib.request.ProxyHandler())
            with opener.open(url, urlencode(form).encode(), self.timeout) as response:
                retry_after = response.headers.get("Retry-After", "")
                return response.status, retry_after, response.read(_LARGEST_REPLY)
        except HTTPException:
            raise Unavailable(f"The token service at {host} sent no whole HTTP reply.") from None
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "reason", None) or error
            untrusted = isinstance(reason, ssl.SSLCertVerificationError)
            hint = " If its certificate is from a private CA, set `ca_file`." if untrusted else ""
            raise Unavailable(
                f"No answer from the token service at {host}: {reason}.{hint}"
            ) from None

    def _tls_context(self) -> ssl.SSLContext:
        return _trusting(self.ca_file.read_bytes() if self.ca_file else None, self.ca_file)


def describe(refusal: Reply) -> str:
    """One line. Microsoft's descriptions go on with trace IDs, which differ each time."""
    description = str(refusal.get("error_description") or "").partition("Trace ID")[0]
    return " ".join(f"{refusal['error']}: {description}".split())[:300].rstrip(": ")


@lru_cache(maxsize=16)
def _trusting(_content: bytes | None, ca_file: Path | None) -> ssl.SSLContext:
    """The public CAs stay trusted: `ca_file` may be meant for the source's own server."""
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _json_object(body: bytes) -> Reply:
    try:
        return msgspec.json.decode(body, type=Reply)
    except (ValueError, RecursionError):
        return {}


def _holds_a_token(reply: Reply) -> bool:
    try:
        msgspec.convert(reply, _TokenReply, strict=False)
    except msgspec.ValidationError:
        return False
    return True


def _seconds(retry_after: str) -> float:
    try:
        return min(Retry().parse_retry_after(retry_after), _LONGEST_RETRY_AFTER)
    except (InvalidHeader, ValueError, OverflowError):
        return 0
