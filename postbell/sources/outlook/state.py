"""What the source keeps between polls. Only the cursor's size is fixed; the rest is snapshots."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from postbell.sources.base import Snapshots
from postbell.sources.outlook.folders import Tree
from postbell.sources.snapshots import Memory


class Span(msgspec.Struct, array_like=True):
    start: int = 0
    end: int = 0


class Cursor(msgspec.Struct):
    first_poll: float
    last_folder: str = ""
    """The next turn begins after it, so that none is left out when turns are short."""
    new: Span = msgspec.field(default_factory=Span)
    backlog: Span = msgspec.field(default_factory=Span)
    retries: Span = msgspec.field(default_factory=Span)


class FolderState(msgspec.Struct):
    link: str | None = None
    listing: int = 0
    """Counts the times that Graph forgot the link, after which the folder is listed again."""
    is_listing: bool = True
    was_listed: bool = False


class Mail(msgspec.Struct, array_like=True):
    """Outlasts the mail's stay in a watched folder, so that a mail that returns is not new."""

    folder_id: str | None
    """None once it is deleted."""
    mailbox: str | None
    received_at: datetime | None
    message_id: str | None
    flags: list[str]
    listing: int = 0
    """The folder's `listing` when it last named this mail."""
    is_owed: bool = False
    """Whether it waits for its download."""
    has_left: bool = False
    """Whether it left its folder while it was owed."""
    changes: int = 0
    """Gives each change an event id of its own."""


class Errand(msgspec.Struct, array_like=True):
    """A request to make for one mail: its download if that is owed, or else where it went."""

    mail_id: str
    failures: int = 0
    due: float = 0


class Queue:
    def __init__(self, memory: Memory[Errand], span: Span) -> None:
        self.memory = memory
        self.span = span

    def __len__(self) -> int:
        return self.span.end - self.span.start

    def add(self, errands: Iterable[Errand]) -> None:
        for errand in errands:
            self.memory.put(str(self.span.end), errand)
            self.span.end += 1

    def first(self, count: int) -> list[Errand]:
        numbers = range(self.span.start, self.span.end)[:count]
        return list(self.memory.get_many(map(str, numbers)).values())

    def replace_first(self, count: int, left: Sequence[Errand]) -> None:
        """Remove the first `count`, but for those that are `left`."""
        start = self.span.start + count - len(left)
        for number in range(self.span.start, start):
            self.memory.drop(str(number))
        for number, errand in enumerate(left, start):
            self.memory.put(str(number), errand)
        self.span.start = start


class State:
    def __init__(self, cursor: Cursor, snapshots: Snapshots) -> None:
        self.cursor = cursor
        self._trees = Memory(snapshots, "tree:", Tree)
        self.tree = self._trees.get("") or Tree()
        self._tree_version = dict(self.tree.well_known), self.tree.link
        self.folders = Memory(snapshots, "folder:", FolderState)
        self.mails = Memory(snapshots, "mail:", Mail)
        self.new = Queue(Memory(snapshots, "new:", Errand), cursor.new)
        self.backlog = Queue(Memory(snapshots, "backlog:", Errand), cursor.backlog)
        self.retries = Queue(Memory(snapshots, "retry:", Errand), cursor.retries)

    def take_changes(self) -> dict[str, bytes | None]:
        if (version := (dict(self.tree.well_known), self.tree.link)) != self._tree_version:
            self._trees.put("", self.tree)
            self._tree_version = version
        memories: list[Memory[Any]] = [self._trees, self.folders, self.mails]
        memories += [queue.memory for queue in (self.new, self.backlog, self.retries)]
        return {key: value for it in memories for key, value in it.take_changes().items()}
