"""An event as a source reports it, and as a sink receives it."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

encode_json = msgspec.json.Encoder(decimal_format="number").encode
decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
"""With `encode_json`, it leaves every number as it was, amounts of money included."""


class Event(msgspec.Struct, kw_only=True):
    """Something that happened at a source. The store adds `id`, `created_at` and `source`."""

    event_id: str
    """The same each time the source reports this fact; a repeat is dropped."""
    event_type: str
    entity_id: str | None = None
    """The object concerned. Events about one entity reach a sink in order."""
    occurred_at: datetime | None = None
    """With a UTC offset. None means the time of storing."""
    summary: str = ""
    data: Any
    """Anything msgspec encodes as a JSON object; bytes become base64."""
    meta: dict[str, Any] = {}
    receipt: str | None = None
    """Handed back in `Poll.receipts` once every event of the page that carries it is accepted."""
    partial_receipt: str | None = None
    """Handed back in place of `receipt` if durable sinks wanted only some of those events."""


class Delivery(msgspec.Struct, eq=False):
    """One stored event on its way to one sink."""

    id: int
    created_at: datetime
    source: str
    event_id: str
    event_type: str
    body: bytes
    """The whole event as one line of UTF-8 JSON."""
