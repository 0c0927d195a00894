"""The stored form of an event: its JSON without the `id`, compressed."""

import hashlib
import threading
from datetime import datetime

import msgspec
import zstandard

from postbell.events import Delivery, Event


class Origin(msgspec.Struct):
    id: int
    name: str
    type: str


class _Head(msgspec.Struct):
    event_id: str
    event_type: str
    source: Origin


class _Codecs(threading.local):
    """zstandard's objects must not be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()
_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode_head = msgspec.json.Decoder(_Head).decode


def short_hash(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


def encode_event(event: Event, origin: Origin, created_at: datetime) -> bytes:
    return _codecs.compress(
        _encode(
            {
                "event_id": event.event_id,
                "event_type": event.event_type,
                "entity_id": event.entity_id,
                "occurred_at": (event.occurred_at or created_at).isoformat(),
                "created_at": created_at.isoformat(),
                "summary": event.summary,
                "source": origin,
                "meta": event.meta,
                "data": event.data,
            }
        )
    )


def decode_event(event_number: int, stored: bytes, mark: str = "") -> Delivery:
    """Give the event its `id`. A `mark`, such as "replayed", is set to true in its `meta`."""
    body = b'{"id":%d,%b' % (event_number, _codecs.decompress(stored)[1:])
    if mark:
        # Raw leaves the rest byte for byte as it is, exact decimals included.
        members = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        meta = msgspec.json.decode(members["meta"], type=dict[str, msgspec.Raw])
        body = _encode(members | {"meta": meta | {mark: True}})
    head = _decode_head(body)
    return Delivery(head.source.name, head.event_id, head.event_type, body)
