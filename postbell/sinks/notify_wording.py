"""What a notification says where the config has no template."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from postbell.events import encode_json

_TELLING_KEYS = (
    *("summary", "title", "subject", "name", "filename", "file_name"),
    *("message", "description", "snippet", "status", "action"),
)
_MOST_PAIRS = 3


def default_wording(event: dict[str, Any]) -> tuple[str, str]:
    """A title and a body."""
    data = event["data"]
    if "subject" not in data or not isinstance(data.get("from"), list):
        return event["event_type"], event["summary"] or digest(event)
    senders = ", ".join(map(_person, data["from"])) or "an unknown sender"
    content = data.get("attachment_filename") or data.get("text") or ""
    return event["summary"] or "(no subject)", f"From {senders}\n\n{content}".strip()


def digest(event: dict[str, Any]) -> str:
    """The entity and a few values of the data, as Inboxclaw's toasts show them."""
    data = event["data"]
    pairs = [(key, data[key]) for key in _TELLING_KEYS if _is_scalar(data.get(key))]
    shown = islice(pairs or _scalars(data, ""), _MOST_PAIRS)
    text = "; ".join(f"{key}={value}" for key, value in shown)
    entity = f"entity={event['entity_id']} | " if event["entity_id"] else ""
    return entity + (text or f"data={encode_json(data).decode()}")


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _person(address: Any) -> str:
    if not isinstance(address, dict):
        return str(address)
    return f"{address.get('name') or ''} <{address.get('address')}>".strip()


def _is_scalar(value: object) -> bool:
    return value is not None and not isinstance(value, dict | list)


def _scalars(data: dict[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{key}.")
        elif _is_scalar(value):
            yield prefix + key, value
