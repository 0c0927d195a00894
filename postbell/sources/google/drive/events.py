"""Turns two states of a file into events."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec

from postbell.events import Event
from postbell.sources.base import EventTypes
from postbell.sources.google.drive.api import File
from postbell.sources.google.feeds import read_time

PREFIX = "google.drive.file_"
_FOLDER = "application/vnd.google-apps.folder"
_LOGGING_DELAY = timedelta(seconds=2)
_COMMON = (
    *("fileId", "name", "mimeType", "parentIds", "owners", "driveId", "modificationDate"),
    *("description", "lastModifyingUser", "webViewLink", "size"),
)
EVENT_TYPES: EventTypes = {
    PREFIX + "created": (*_COMMON, "createdTime"),
    PREFIX + "updated": (*_COMMON, "contentDiff", "previousName"),
    PREFIX + "moved": _COMMON,
    PREFIX + "trashed": (*_COMMON, "trashedBefore", "trashedAfter"),
    PREFIX + "untrashed": (*_COMMON, "trashedBefore", "trashedAfter"),
    PREFIX + "shared_with_you": (*_COMMON, "sharedWithMeTime", "sharingUser"),
    PREFIX + "removed": ("fileId", "lastKnownName", "lastKnownMimeType", "lastKnownParentIds"),
    PREFIX + "unreadable": ("item", "error"),
}


class Known(msgspec.Struct, array_like=True):
    """What is kept of each file."""

    name: str
    mime_type: str
    parents: list[str]
    drive_id: str | None
    trashed: bool
    version: int
    modified_time: str | None
    md5_checksum: str | None
    shared_with_me_time: str | None
    is_from_baseline: bool = False
    """Whether a first listing took this state for granted, with no event."""

    @classmethod
    def of(cls, file: File) -> Self:
        return msgspec.convert(file, cls, from_attributes=True)


def what_happened(before: Known | None, file: File) -> Iterator[str]:
    """The last part of each event type that applies."""
    is_shared = bool(file.shared_with_me_time) and not file.owned_by_me
    if before is None:
        yield "shared_with_you" if is_shared else "created"
        if file.trashed:
            yield "trashed"
        return
    if is_shared and file.shared_with_me_time != before.shared_with_me_time:
        yield "shared_with_you"
    if before.trashed and not file.trashed:
        yield "untrashed"
    if set(before.parents) != set(file.parents):
        yield "moved"
    old = before.modified_time, before.md5_checksum, before.name
    if old != (file.modified_time, file.md5_checksum, file.name) and file.mime_type != _FOLDER:
        yield "updated"
    if file.trashed and not before.trashed:
        yield "trashed"


def what_probably_happened(file: File, time: str | None) -> list[str]:
    """For a change in the log whose earlier state is unknown, which Drive cannot tell either."""
    if file.trashed:
        return ["trashed"]
    if _is_about(time, file.created_time) or _is_about(time, file.shared_with_me_time):
        return list(what_happened(None, file))
    return [] if file.mime_type == _FOLDER else ["updated"]


def _is_about(time: str | None, other: str | None) -> bool:
    one, two = read_time(time), read_time(other)
    return bool(one and two and abs(one - two) <= _LOGGING_DELAY)


def file_event(
    kind: str, before: Known | None, file: File, time: str | None, diff: dict[str, Any] | None
) -> Event:
    data: dict[str, Any] = {
        "fileId": file.id,
        "name": file.name,
        "mimeType": file.mime_type,
        "parentIds": file.parents,
        "owners": file.owners,
    }
    optional: dict[str, Any] = {
        "driveId": file.drive_id,
        "modificationDate": file.modified_time,
        "description": file.description,
        "lastModifyingUser": file.last_modifying_user,
        "webViewLink": file.web_view_link,
        "size": file.size,
    }
    match kind:
        case "created":
            data["createdTime"] = file.created_time
        case "shared_with_you":
            data |= {"sharedWithMeTime": file.shared_with_me_time, "sharingUser": file.sharing_user}
        case "trashed" | "untrashed":
            data |= {"trashedBefore": not file.trashed, "trashedAfter": file.trashed}
        case "moved" if before:
            data["parentIds"] = {"before": before.parents, "after": file.parents}
        case "updated" if before:
            old_name = before.name if before.name != file.name else None
            optional |= {"contentDiff": diff, "previousName": old_name}
    data |= {key: value for key, value in optional.items() if value is not None}
    return _event(kind, file.id, file.name, time, data)


def removal_event(file_id: str, before: Known, time: str | None) -> Event:
    data = {
        "fileId": file_id,
        "lastKnownName": before.name,
        "lastKnownMimeType": before.mime_type,
        "lastKnownParentIds": before.parents,
    }
    return _event("removed", file_id, before.name, time, data)


def _event(kind: str, file_id: str, name: str, time: str | None, data: dict[str, Any]) -> Event:
    """`time` is that of the change in Drive's log. What a listing reveals has none."""
    now = datetime.now(UTC)
    return Event(
        event_id=f"drive-{file_id}-{PREFIX}{kind}-{time or now.isoformat()}",
        event_type=PREFIX + kind,
        entity_id=file_id,
        occurred_at=read_time(time) or now,
        summary=f"{kind.replace('_', ' ').capitalize()}: {' '.join(name.split())}",
        data=data,
    )
