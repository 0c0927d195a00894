"""The stored form of an event: its JSON without the `id`, compressed."""

import hashlib
import threading
from datetime import datetime
from typing import Any

import msgspec
import zstandard

from postbell.events import Delivery, Event, decode_json, encode_json


class Origin(msgspec.Struct):
    id: int
    name: str
    type: str


class _Head(msgspec.Struct):
    created_at: datetime
    event_id: str
    event_type: str
    source: Origin


class _Codecs(threading.local):
    """zstandard's objects must not be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()
_decode_head = msgspec.json.Decoder(_Head).decode


def short_hash(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


def entity_hash(source: str, entity_id: str | None) -> str:
    return "" if entity_id is None else short_hash(f"{source}\0{entity_id}", 8)


def encode_event(event: Event, origin: Origin, created_at: str) -> bytes:
    """The event's JSON, which has no `id` yet."""
    return encode_json(
        {
            "event_id": event.event_id,
            "event_type": event.event_type,
            "entity_id": event.entity_id,
            "occurred_at": event.occurred_at.isoformat() if event.occurred_at else created_at,
            "created_at": created_at,
            "summary": event.summary,
            "source": origin,
            "meta": event.meta,
            "data": event.data,
        }
    )


def compress(body: bytes) -> bytes:
    return _codecs.compress(body)


def decode_exactly(stored: bytes) -> Any:
    """As JSON values that encode to the same numbers again."""
    return decode_json(_codecs.decompress(stored))


def decode_event(event_number: int, stored: bytes, mark: str = "") -> Delivery:
    """Give the event its `id`. A `mark`, such as "replayed", is set to true in its `meta`."""
    body = b'{"id":%d,%b' % (event_number, _codecs.decompress(stored)[1:])
    if mark:
        # Raw leaves the rest byte for byte as it is, exact decimals included.
        members = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        meta = msgspec.json.decode(members["meta"], type=dict[str, msgspec.Raw])
        body = encode_json(members | {"meta": meta | {mark: True}})
    # JSON escapes the quotes in a string, so this is the member that follows the head.
    head = _decode_head(body[: body.index(b',"meta":')] + b"}")
    return Delivery(
        event_number, head.created_at, head.source.name, head.event_id, head.event_type, body
    )
