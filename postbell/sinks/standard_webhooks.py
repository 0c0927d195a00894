"""The headers of Standard Webhooks 1.0, with its symmetric `v1` signature."""

import hashlib
import hmac
import time
from base64 import b64decode, b64encode

from postbell.events import Delivery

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


class Signer:
    def __init__(self, secret: str | None) -> None:
        self._keyed = hmac.new(signing_key(secret), digestmod="sha256") if secret else None

    def headers(self, delivery: Delivery) -> list[bytes]:
        """The header lines for one attempt. Without a secret, they have no signature."""
        message_id, now = webhook_id(delivery), time.time()
        lines = [b"webhook-id: " + message_id, b"webhook-timestamp: %d" % now]
        if self._keyed:
            signature = self._keyed.copy()
            signature.update(b"%b.%d." % (message_id, now))
            signature.update(delivery.body)
            lines.append(b"webhook-signature: v1," + b64encode(signature.digest()))
        return lines
