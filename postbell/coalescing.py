"""Makes one event out of several about the same entity."""

from collections.abc import Sequence
from datetime import datetime
from functools import reduce
from typing import Any

from postbell.events import Event
from postbell.settings import Aggregation


def coalesce(members: Sequence[dict[str, Any]], aggregation: Aggregation) -> Event:
    """`members` are whole events as JSON values, oldest first."""
    first, last = members[0], members[-1]
    meta = {key: value for member in members for key, value in member["meta"].items()}
    meta["coalesced_event_ids"] = [member["event_id"] for member in members]
    if len(members) > 1:
        meta |= {
            "coalesced": True,
            "coalesced_count": len(members),
            "first_seen_at": first["created_at"],
            "last_seen_at": last["created_at"],
        }
    opened = int(datetime.fromisoformat(first["created_at"]).timestamp())
    every_data = (member["data"] for member in members)
    return Event(
        event_id=f"coalesced:{last['event_type']}:{last['entity_id']}:{opened}",
        event_type=last["event_type"],
        entity_id=last["entity_id"],
        occurred_at=datetime.fromisoformat(last["occurred_at"]),
        summary=last["summary"],
        data=reduce(_merge, every_data, {}) if aggregation == "merge" else last["data"],
        meta=meta,
    )


def _merge(merged: Any, later: Any) -> Any:
    """Objects merge key by key, at any depth; for anything else the later value wins."""
    if not isinstance(later, dict):
        return later
    merged = merged if isinstance(merged, dict) else {}
    for key, value in later.items():
        merged[key] = _merge(merged.get(key), value)
    return merged
