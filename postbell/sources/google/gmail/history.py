"""Follows a mailbox's history from the cursor."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import NamedTuple

from postbell.http.service import paged
from postbell.sources.base import Page
from postbell.sources.google.gmail.api import Entry, Record
from postbell.sources.google.gmail.reader import Reader
from postbell.sources.google.gmail.state import Change, Cursor, Kind


class _Step(NamedTuple):
    """A change, and where the cursor is once that is done."""

    change: Change
    history_id: int
    partly_read: tuple[int, int]


def read_history(reader: Reader) -> Generator[Page, None, bool]:
    """False if Gmail has forgotten it. The cursor's last move is left for the caller's page."""
    cursor = reader.cursor
    fetch = partial(reader.api.history, cursor.history_id)
    for reply in paged(fetch, lambda reply: reply and reply.next_page_token):
        if reply is None:
            return False
        steps = list(_unread_steps(reply.history, cursor))
        for done in reader.work([step.change for step in steps]):
            if done:
                _, cursor.history_id, cursor.partly_read = steps[done - 1]
            yield reader.page()
        if not reply.next_page_token:
            cursor.history_id = max(cursor.history_id, reply.history_id)
    return True


def _unread_steps(records: list[Record], cursor: Cursor) -> Iterator[_Step]:
    finished = cursor.history_id
    for record in records:
        if record.id <= cursor.history_id:
            continue
        changes = list(_changes_in(record))
        for number, change in enumerate(changes, 1):
            if (record.id, number) > cursor.partly_read:
                is_last = number == len(changes)
                yield _Step(change, record.id if is_last else finished, (record.id, number))
        finished = record.id


def _changes_in(record: Record) -> Iterator[Change]:
    kinds: dict[Kind, list[Entry]] = {
        "added": record.messages_added,
        "label_added": record.labels_added,
        "label_removed": record.labels_removed,
        "deleted": record.messages_deleted,
    }
    for kind, entries in kinds.items():
        for entry in entries:
            yield Change(kind, entry.message, record.id, entry.label_ids)
