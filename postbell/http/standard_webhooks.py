"""The headers of Standard Webhooks 1.0, with its symmetric `v1` signature."""

import hashlib
import hmac
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, WithJsonSchema

from postbell.errors import PostbellError
from postbell.events import Delivery
from postbell.settings import one_or_many
from postbell.sinks.base import Batch

HEADER_NAMES = ("webhook-id", "webhook-timestamp", "webhook-signature")
TOLERANCE_SECONDS = 300
"""How far a timestamp may be from our clock, as in the reference verifier."""


class BadSignature(PostbellError):
    """A request was not signed just now with one of our secrets."""


def signing_key(secret: str) -> bytes:
    """Decode a secret as the reference verifier does: prefix and padding are optional."""
    try:
        if key := b64decode(secret.removeprefix("whsec_") + "=="):
            return key
    except ValueError:
        pass
    raise ValueError(
        "must be whsec_ followed by base64, or no signature could be verified; "
        'make one with: echo "whsec_$(openssl rand -base64 32)"'
    )


def _verifiable(secret: SecretStr) -> SecretStr:
    signing_key(secret.get_secret_value())
    return secret


SigningSecrets = Annotated[
    tuple[Annotated[SecretStr, AfterValidator(_verifiable)], ...],
    Field(min_length=1),
    BeforeValidator(one_or_many),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]


def webhook_id(delivery: Delivery) -> bytes:
    # A source's name has no control characters, so the pair cannot be read in two ways.
    pair = f"{delivery.source}\0{delivery.event_id}".encode()
    return b"msg_" + hashlib.sha256(pair).hexdigest()[:32].encode()


def _batch_id(batch: Batch) -> bytes:
    """The same for the same members, in any order."""
    if len(batch) == 1:
        return webhook_id(batch[0])
    members = b"".join(sorted(map(webhook_id, batch)))
    return b"batch_" + hashlib.sha256(members).hexdigest()[:32].encode()


class Signer:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._keyed = [hmac.new(signing_key(secret), digestmod="sha256") for secret in secrets]

    def headers(self, batch: Batch, body: bytes) -> list[bytes]:
        """The header lines for one attempt, with a signature for each secret."""
        message_id, timestamp = _batch_id(batch), b"%d" % time.time()
        lines = [b"webhook-id: " + message_id, b"webhook-timestamp: " + timestamp]
        if signatures := b" ".join(self._signatures(message_id, timestamp, body)):
            lines.append(b"webhook-signature: " + signatures)
        return lines

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        """Raises `BadSignature`. The headers have names in lower case and values in Latin-1."""
        values = [headers.get(name, "").encode("latin-1") for name in HEADER_NAMES]
        if not all(values):
            raise BadSignature(f"A signed request needs the headers {', '.join(HEADER_NAMES)}.")
        message_id, timestamp, given = values
        is_number = re.fullmatch(rb"\d{1,12}", timestamp)
        if not is_number or abs(int(timestamp) - time.time()) > TOLERANCE_SECONDS:
            raise BadSignature(
                f"webhook-timestamp must be in Unix seconds, within {TOLERANCE_SECONDS} s of now; "
                "check both clocks."
            )
        for expected in self._signatures(message_id, timestamp, body):
            if any(hmac.compare_digest(expected, signature) for signature in given.split()):
                return
        raise BadSignature("No `v1` signature in webhook-signature matches; check the secret.")

    def _signatures(self, message_id: bytes, timestamp: bytes, body: bytes) -> Iterator[bytes]:
        for keyed in self._keyed:
            signature = keyed.copy()
            signature.update(b"%b.%b." % (message_id, timestamp))
            signature.update(body)
            yield b"v1," + b64encode(signature.digest())
