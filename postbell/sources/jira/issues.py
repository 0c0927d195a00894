"""An issue as Jira sends it, and what is remembered of one."""

from datetime import datetime
from typing import Any

import msgspec

from postbell.sources.jira.values import plain


def moment(stamp: str) -> datetime:
    """Jira writes times in the user's zone, which can change, so texts cannot be compared."""
    time = datetime.fromisoformat(stamp)
    if time.tzinfo is None:
        raise ValueError(f"the time {stamp} has no offset")
    return time


class History(msgspec.Struct, kw_only=True):
    """One edit, of one field or several."""

    id: str
    created: str
    author: Any = None
    items: list[dict[str, Any]] = []

    def __post_init__(self) -> None:
        moment(self.created)


class Comment(msgspec.Struct, kw_only=True):
    id: str
    created: str
    updated: str = ""
    author: Any = None
    body: Any = None

    def __post_init__(self) -> None:
        self.updated = self.updated or self.created
        moment(self.created)
        moment(self.updated)

    @property
    def text(self) -> str:
        return str(plain(self.body or ""))


class Issue(msgspec.Struct, kw_only=True):
    id: str
    key: str
    link: str | None = msgspec.field(default=None, name="self")
    fields: dict[str, Any]

    def __post_init__(self) -> None:
        moment(str(self.fields.get("updated")))

    @property
    def updated(self) -> str:
        return str(self.fields["updated"])

    def value(self, field_id: str) -> Any:
        return plain(self.fields.get(field_id))


class Listed(msgspec.Struct):
    """An issue as the search index has it."""

    key: str
    updated: str | None = None


class Reading(msgspec.Struct):
    """An issue as it is now."""

    issue: Issue
    histories: list[History]
    """Those that are new since the last reading, oldest first."""
    comments: list[Comment]


class Tracked(msgspec.Struct):
    """An issue that the query finds, as it was last read."""

    issue: Issue
    history_ids: set[str]
    comments: dict[str, str]
    """The text of each, by id."""
    returns: int = 0
    """How often it left the query and came back without an edit, which keeps event ids apart."""
    was_missed: bool = False
    """Whether the last search lacked it, though it had not changed."""


class Departed(msgspec.Struct):
    """An issue that has left the query."""

    updated: str
    returns: int
    left_at: float


class Unreadable(msgspec.Struct):
    """An issue whose last reading failed."""

    since: int
    is_reported: bool = False
