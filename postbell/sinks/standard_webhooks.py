"""The headers of Standard Webhooks 1.0, with its symmetric `v1` signature."""

import hashlib
import hmac
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence

from postbell.events import Delivery
from postbell.sinks.base import Batch

HEADER_NAMES = ("webhook-id", "webhook-timestamp", "webhook-signature")


def signing_key(secret: str) -> bytes:
    """Decode a secret as the reference verifier does: prefix and padding are optional."""
    try:
        if key := b64decode(secret.removeprefix("whsec_") + "=="):
            return key
    except ValueError:
        pass
    raise ValueError(
        "must be whsec_ followed by base64, or no receiver could verify it; "
        'make one with: echo "whsec_$(openssl rand -base64 32)"'
    )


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
        message_id, now = _batch_id(batch), time.time()
        lines = [b"webhook-id: " + message_id, b"webhook-timestamp: %d" % now]
        signatures = b""
        for keyed in self._keyed:
            signature = keyed.copy()
            signature.update(b"%b.%d." % (message_id, now))
            signature.update(body)
            signatures += b" v1," + b64encode(signature.digest())
        if signatures:
            lines.append(b"webhook-signature:" + signatures)
        return lines
