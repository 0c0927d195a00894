"""What a Gmail source keeps between polls."""

from typing import Any, Literal

import msgspec

from postbell.sources.google.gmail.api import Stub

Kind = Literal["added", "label_added", "label_removed", "deleted", "listed"]
Standing = Literal["old", "waiting", "dropped", "reported"]


class Change(msgspec.Struct, omit_defaults=True):
    """One entry of the history or, as `listed`, a message that a scan wants looked at."""

    kind: Kind
    message: Stub
    record_id: int = 0
    label_ids: list[str] = []
    """Those that were added or removed."""


class Known(msgspec.Struct, array_like=True):
    """A message's snapshot."""

    standing: Standing
    """`old` was there before the first poll, `waiting` has the wrong labels so far, and
    `dropped` matched a filter."""
    thread_id: str | None
    label_ids: list[str] | None = None
    compared_at: int = 0
    """The history id up to which a scan has reported its label changes."""


class Scan(msgspec.Struct, omit_defaults=True):
    """A backfill or a resync. It first lists ids into chunks, then reads those, oldest first."""

    is_backfill: bool
    messages_total: int
    is_listed: bool = False
    page_token: str | None = None
    listed: int = 0
    rechecks: int = 0
    leaves_gap: bool = False
    chunks: int = 0
    queued: int = 0
    done: int = 0


class Cursor(msgspec.Struct, omit_defaults=True):
    address: str
    history_id: int
    """The history is read up to and including this record."""
    login: str = ""
    """A hash of the credentials that Gmail last named `address` for."""
    partly_read: tuple[int, int] = (0, 0)
    """A later record, and how many of its changes are done: one can outlast the quota."""
    first_history_id: int = 0
    floor_ms: int = 0
    """An unknown message from before this time, or from before `first_history_id`, is old."""
    has_older_mail: bool = False
    """Whether the first poll left messages without a snapshot."""
    scan: Scan | None = None
    scans: int = 0
    strikes: int = 0
    """Polls in a row that stopped at a message which Gmail would not give."""
    set_aside: list[tuple[Change, float]] = []
    """Changes to such messages, each with the time at which to give it up."""
    watch: Any = None
