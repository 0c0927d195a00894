"""Follows a mailbox's history from the cursor."""

from collections.abc import Generator, Iterator
from functools import partial

from postbell.http.service import paged
from postbell.sources.base import Page
from postbell.sources.google.gmail.api import Entry, Record
from postbell.sources.google.gmail.reader import Reader
from postbell.sources.google.gmail.state import Change, Kind


def read_history(reader: Reader) -> Generator[Page, None, bool]:
    """False if Gmail has forgotten it. The cursor's last move is left for the caller's page."""
    cursor = reader.cursor
    fetch = partial(reader.api.history, cursor.history_id)
    for reply in paged(fetch, lambda reply: reply and reply.next_page_token):
        if reply is None:
            return False
        steps = [
            (change, number, number == len(changes))
            for record in reply.history
            if record.id > cursor.history_id and (changes := list(_changes_in(record)))
            for number, change in enumerate(changes, 1)
            if (record.id, number) > cursor.partly_read
        ]
        for done in reader.work([change for change, _, _ in steps]):
            if done:
                change, number, ends_record = steps[done - 1]
                cursor.partly_read = change.record_id, number
                earlier = (it.id for it in reply.history if it.id < change.record_id + ends_record)
                cursor.history_id = max(earlier, default=cursor.history_id)
            yield reader.page()
        if not reply.next_page_token:
            cursor.history_id = max(cursor.history_id, reply.history_id)
    return True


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
