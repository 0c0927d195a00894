"""Every request to a token service, whichever library composes it.

An outage, throttling or a reply that is not OAuth's raises `Unavailable` here, so the libraries
neither sleep and retry nor log what they cannot read.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec

from postbell.errors import Unavailable
from postbell.http.headers import retry_after
from postbell.http.service import THROTTLED_SECONDS
from postbell.http.transport import Response, host_of, send
from postbell.redaction import Redactor

Reply = dict[str, Any]

_LARGEST_REPLY = 1_000_000
_LONGEST_RETRY_AFTER = 3600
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
class TokenEndpoint:
    ca_file: Path | None
    timeout: float

    def post(self, url: str, form: Mapping[str, Any]) -> Reply:
        """The JSON reply. One with an `error` has the form's secrets struck from its text."""
        response = self._send(url, form)
        status, reply = response.status, _json_object(response.body)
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
        asked = min(retry_after(response.headers), _LONGEST_RETRY_AFTER)
        wait = asked or (THROTTLED_SECONDS if status == 429 else 0)
        raise Unavailable(f"The token service at {host_of(url)} {problem}.", retry_after=wait)

    def _send(self, url: str, form: Mapping[str, Any]) -> Response:
        return send(
            "POST",
            url,
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            body=urlencode(form).encode(),
            ca_file=self.ca_file,
            timeout=self.timeout,
            most_bytes=_LARGEST_REPLY,
        )


def describe(refusal: Reply) -> str:
    """One line. Microsoft's descriptions go on with trace IDs, which differ each time."""
    description = str(refusal.get("error_description") or "").partition("Trace ID")[0]
    return " ".join(f"{refusal['error']}: {description}".split())[:300].rstrip(": ")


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
