"""Turns two states of a calendar item into events, and joins those about one series."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec

from postbell.events import Event
from postbell.sources.base import EventTypes
from postbell.sources.google.calendar.items import (
    Item,
    is_cancelled,
    is_same_time,
    moment_of,
    start_of,
    version_of,
)
from postbell.sources.google.feeds import read_time
from postbell.sources.snapshots import differences

PREFIX = "google.calendar.event."
_COMMON = (
    *("event_id", "calendar_id", "summary", "start", "starts_at", "all_day"),
    *("recurrence", "recurring_event_id", "occurrences"),
)
EVENT_TYPES: EventTypes = {
    PREFIX + "created": (*_COMMON, "event"),
    PREFIX + "updated": (*_COMMON, "changes"),
    PREFIX + "deleted": (*_COMMON, "event", "previous"),
    PREFIX + "rsvp_changed": (*_COMMON, "rsvp_changes"),
    PREFIX + "unreadable": ("item", "error"),
}

_BOOKKEEPING = ("etag", "updated", "sequence", "id", "kind")
_TIMES = ("start", "end", "originalStartTime")
_OF_ONE_OCCURRENCE = (*_BOOKKEEPING, *_TIMES, "htmlLink", "created")
_HEADLINES = {
    "created": "Created",
    "updated": "Updated",
    "deleted": "Deleted",
    "rsvp_changed": "RSVP",
}


@dataclass
class Change:
    kind: str
    item: Item
    """As Google has it now."""
    described: Item
    """The same, with what was last known of a deleted one."""
    details: dict[str, Any]


def changes_between(before: Item | None, after: Item, series: Item | None) -> Iterator[Change]:
    """`series` describes a cancelled occurrence that was never seen by itself."""
    if is_cancelled(after):
        if before is None:
            inherited = {key: it for key, it in (series or {}).items() if key not in _TIMES}
            yield Change("deleted", after, inherited | after, {"event": after})
        elif not is_cancelled(before):
            yield Change("deleted", after, before | after, {"event": after, "previous": before})
    elif before is None or is_cancelled(before):
        yield Change("created", after, after, {"event": after})
    else:
        if edits := _edits(before, after):
            yield Change("updated", after, after, {"changes": edits})
        if answers := _new_answers(before, after):
            yield Change("rsvp_changed", after, after, {"rsvp_changes": answers})


def _edits(before: Item, after: Item) -> dict[str, dict[str, Any]]:
    unmoved = [key for key in _TIMES if is_same_time(before.get(key), after.get(key))]
    return differences(_without_answers(before), _without_answers(after), (*_BOOKKEEPING, *unmoved))


def _without_answers(item: Item) -> Item:
    people = sorted(item.get("attendees") or (), key=_name)
    guests = [{key: it for key, it in one.items() if key != "responseStatus"} for one in people]
    return item | {"attendees": guests or None}


def _name(person: Item) -> str:
    return str(person.get("email") or person.get("displayName") or person.get("id") or "")


def _new_answers(before: Item, after: Item) -> list[dict[str, Any]]:
    old, new = (
        {_name(person): person.get("responseStatus") for person in item.get("attendees") or ()}
        for item in (before, after)
    )
    return [
        {"attendee": name, "before": old.get(name), "after": answer}
        for name, answer in new.items()
        if (answer or "needsAction") != (old.get(name) or "needsAction")
    ]


def alike(changes: Sequence[Change], zone: tzinfo) -> list[list[Change]]:
    """Groups of the same change to occurrences of one series, each in the order of its starts."""
    groups = defaultdict[object, list[Change]](list)
    for number, change in enumerate(changes):
        series = change.described.get("recurringEventId")
        essence = series and msgspec.json.encode(_essence(change, zone), order="sorted")
        groups[(series, change.kind, essence) if series else number].append(change)

    def start(change: Change) -> float:
        moment = moment_of(start_of(change.described), zone)
        return moment.timestamp() if moment else 0

    return [sorted(group, key=start) for group in groups.values()]


def _essence(change: Change, zone: tzinfo) -> object:
    """What a change has in common with the same change to another occurrence."""

    def shift(before: Item | None, after: Item | None) -> object:
        old, new = moment_of(before, zone), moment_of(after, zone)
        return new.timestamp() - old.timestamp() if old and new else [before, after]

    item = change.item
    match change.kind:
        case "created":
            shared = {key: it for key, it in item.items() if key not in _OF_ONE_OCCURRENCE}
            return shared, shift(item.get("originalStartTime") or item.get("start"), start_of(item))
        case "updated":
            edits = change.details["changes"]
            return {key: shift(**it) if key in _TIMES else it for key, it in edits.items()}
        case "deleted":  # Occurrences that were cancelled one by one differ in their versions.
            return version_of(item) or item["id"]
    return change.details


def event_for(group: Sequence[Change], calendar_id: str, zone: tzinfo) -> Event:
    """The first change stands for the group, and lists the others."""
    change, item = group[0], group[0].described
    start = start_of(item)
    # An invitation has the same id in the calendars of all its guests.
    suffix = "" if calendar_id == "primary" else f":{calendar_id}"
    version = version_of(change.item) or version_of(item) or "snapshot"
    data = {
        "event_id": item["id"],
        "calendar_id": calendar_id,
        "summary": item.get("summary"),
        "start": start,
        "starts_at": moment_of(start, zone),
        "all_day": bool(start and start.get("date")),
        "recurrence": item.get("recurrence"),
        "recurring_event_id": item.get("recurringEventId"),
    }
    if len(group) > 1:
        data["occurrences"] = [
            {"event_id": it.item["id"], "start": start_of(it.described)} for it in group
        ]
    title = " ".join(str(item.get("summary") or "(no title)").split())
    return Event(
        event_id=f"gcal:{item['id']}:{version}:{change.kind}{suffix}",
        event_type=PREFIX + change.kind,
        entity_id=item["id"],
        occurred_at=read_time(change.item.get("updated")) or datetime.now(UTC),
        summary=f"{_HEADLINES[change.kind]}: {title}",
        data=data | change.details,
    )
