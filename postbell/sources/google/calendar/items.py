"""Reading Google's calendar events, here called items to tell them from Postbell's events."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from postbell.sources.google.feeds import read_time

Item = dict[str, Any]


class _Person(msgspec.Struct, rename="camel"):
    email: str = ""
    display_name: str = ""


class _Shape(msgspec.Struct, rename="camel"):
    """The fields whose types the code relies on."""

    id: str
    recurring_event_id: str | None = None
    start: dict[str, str | None] | None = None
    end: dict[str, str | None] | None = None
    original_start_time: dict[str, str | None] | None = None
    organizer: _Person | None = None
    attendees: list[_Person] | None = None


def check_shape(item: Item) -> None:
    """Raises `msgspec.ValidationError`."""
    msgspec.convert(item, _Shape)


def is_cancelled(item: Item) -> bool:
    return item.get("status") == "cancelled"


def zone_named(name: str | None) -> tzinfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name or "UTC")
    return UTC


def moment_of(when: Item | None, zone: tzinfo) -> datetime | None:
    """A `start` or `end` as a time. A whole day begins at midnight in the calendar's `zone`."""
    when = when or {}
    with suppress(ValueError):
        if when.get("date"):
            return datetime.combine(date.fromisoformat(when["date"]), time(), zone)
        moment = datetime.fromisoformat(when.get("dateTime") or "")
        own_zone = zone_named(when["timeZone"]) if when.get("timeZone") else zone
        return moment if moment.tzinfo else moment.replace(tzinfo=own_zone)
    return None


def start_of(item: Item) -> Item | None:
    """A cancelled occurrence may only say when it would have started."""
    return item.get("start") or item.get("originalStartTime")


def is_same_time(before: Item | None, after: Item | None) -> bool:
    """Google writes times with the offset of the calendar's zone, which its owner may change."""

    def meaning(when: Item) -> Item:
        return when | {"dateTime": read_time(when.get("dateTime")) or when.get("dateTime")}

    return meaning(before or {}) == meaning(after or {})


def version_of(item: Item) -> str:
    return str(item.get("etag") or item.get("updated") or "").strip('"')


def text_of(item: Item, field: str) -> str:
    """What a filter looks at."""
    if field == "attendees":
        return " ".join(person.get("email", "") for person in item.get("attendees") or ())
    if field == "organizer":
        organizer = item.get("organizer") or {}
        return f"{organizer.get('email', '')} {organizer.get('displayName', '')}"
    return str(item.get(field) or "")
