"""Turns a posted body into events: Postbell's own envelope, a list of them, or any other JSON."""

import codecs
import hashlib
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any
from urllib.parse import quote

import msgspec

from postbell.errors import PostbellError
from postbell.events import Event
from postbell.nesting import is_too_deep
from postbell.redaction import printable
from postbell.sources.webhook_settings import HEADER_PREFIX, WebhookSourceSettings

MOST_LEVELS = 100
MOST_EVENTS = 1000
LONGEST_TYPE = 200
DEFAULT_TYPE = "webhook.received"
_LARGEST_EXPONENT = 300
_TOO_DEEP = f"The JSON is nested more than {MOST_LEVELS} levels deep."

_Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class Refusal(PostbellError):
    """The request is at fault, and sending it again would not help."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class _Envelope(msgspec.Struct):
    event_type: str
    data: Any
    event_id: str | int | None = None
    entity_id: str | int | None = None
    occurred_at: _Moment | None = None
    summary: str | None = None
    meta: dict[str, Any] | None = None


_ENVELOPE_KEYS = frozenset(_Envelope.__struct_fields__)
_STORED_KEYS = _ENVELOPE_KEYS | {"id", "created_at", "source"}


def _as_written(number: str) -> msgspec.Raw:
    # Conditions read numbers as floats, and would fail on these.
    if abs(Decimal(number).adjusted()) > _LARGEST_EXPONENT:
        raise OverflowError
    return msgspec.Raw(number)


_decode = msgspec.json.Decoder(float_hook=_as_written).decode


def read_events(
    body: bytes, headers: Mapping[str, str], settings: WebhookSourceSettings
) -> list[Event]:
    """Raises `Refusal`."""
    value = _read_json(body)
    request_id = (
        _find(settings.id_from, value, headers)
        or headers.get("webhook-id")
        or headers.get("idempotency-key")
        or _id_in_body(value, body)
        or str(uuid.uuid4())
    )
    if settings.format == "auto":
        if _is_envelope(value):
            return [_from_envelope(value, request_id, "The event")]
        if isinstance(value, list) and value and all(map(_is_envelope, value)):
            if len(value) > MOST_EVENTS:
                raise Refusal(413, f"A request may hold at most {MOST_EVENTS} events.")
            return [
                _from_envelope(item, f"{request_id}:{index}", f"The event at index {index}")
                for index, item in enumerate(value)
            ]
    return [_from_other(value, request_id, headers, settings)]


def _id_in_body(value: Any, body: bytes) -> str | None:
    """For what is nearly an envelope. Its `event_id` may name a concert, hence the hash."""
    given = _find("event_type", value, {}) and _find("event_id", value, {})
    return given and f"{given}:{hashlib.sha256(body).hexdigest()[:16]}"


def _read_json(body: bytes) -> Any:
    try:
        value = _decode(body.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise Refusal(400, _TOO_DEEP) from None
    except ArithmeticError:
        raise Refusal(400, f"A number has an exponent beyond ±{_LARGEST_EXPONENT}.") from None
    except UnicodeDecodeError:
        raise Refusal(400, "The body is not UTF-8.") from None
    except ValueError as error:
        raise Refusal(400, f"The body must be JSON. {error}.") from None
    if body.count(b"[") + body.count(b"{") > MOST_LEVELS and is_too_deep(value, MOST_LEVELS):
        raise Refusal(400, _TOO_DEEP)
    return value


def _is_envelope(value: Any) -> bool:
    """An object with any other key is not one, since that key would be lost."""
    if not isinstance(value, dict) or "event_type" not in value or "data" not in value:
        return False
    return value.keys() <= (_STORED_KEYS if _upstream_source(value) else _ENVELOPE_KEYS)


def _upstream_source(value: dict[str, Any]) -> str | None:
    match value:
        case {"event_id": str(), "source": {"name": str(name), "type": str()}}:
            return name
    return None


def _from_envelope(value: dict[str, Any], request_id: str, subject: str) -> Event:
    try:
        given = msgspec.convert(value, _Envelope)
    except msgspec.ValidationError as error:
        raise Refusal(422, f"{subject} is not valid. {error}.") from None
    if not _is_type(given.event_type):
        rule = f"1 to {LONGEST_TYPE} printable characters"
        raise Refusal(422, f"{subject} needs an `event_type` of {rule}.")
    event_id, meta = _text(given.event_id) or request_id, given.meta or {}
    if upstream := _upstream_source(value):
        # An event_id is unique only within its source.
        event_id = f"{quote(upstream, safe='')}:{event_id}"
        meta = {"origin": value["source"]} | meta
    return Event(
        event_id=event_id,
        event_type=given.event_type,
        entity_id=_text(given.entity_id),
        occurred_at=given.occurred_at,
        summary=printable(given.event_type if given.summary is None else given.summary),
        data=_as_object(given.data),
        meta=meta,
    )


def _from_other(
    value: Any, event_id: str, headers: Mapping[str, str], settings: WebhookSourceSettings
) -> Event:
    data = _as_object(value)
    names = (_find(place, value, headers) for place in settings.type_from)
    event_type = next((name for name in names if name and _is_type(name)), DEFAULT_TYPE)
    occurred_at = None
    if "timestamp" in data:
        with suppress(msgspec.ValidationError):  # It may mean anything in JSON of another shape.
            occurred_at = msgspec.convert(data["timestamp"], _Moment)
    return Event(
        event_id=event_id,
        event_type=event_type,
        entity_id=_find(settings.entity_from, value, headers),
        occurred_at=occurred_at,
        summary=event_type,
        data=data,
    )


def _find(place: str | None, value: Any, headers: Mapping[str, str]) -> str | None:
    if place is None:
        return None
    if place.startswith(HEADER_PREFIX):
        return headers.get(place.removeprefix(HEADER_PREFIX).strip().lower()) or None
    for key in place.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return _text(value)


def _text(value: object) -> str | None:
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode()
    return str(value) or None if type(value) in (str, int) else None


def _is_type(name: str) -> bool:
    return 0 < len(name) <= LONGEST_TYPE and name.isprintable()


def _as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"value": value}
