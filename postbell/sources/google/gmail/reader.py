"""Works through changes in batches that fit the quota, and gathers their events into pages."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from postbell.errors import Unavailable
from postbell.events import Event
from postbell.sources.base import Page, Poll
from postbell.sources.google.gmail import events
from postbell.sources.google.gmail.api import BadMessage, Fetched, GmailApi
from postbell.sources.google.gmail.ledger import Ledger
from postbell.sources.google.gmail.state import Change, Cursor
from postbell.sources.snapshots import Memory

_MOST_CHANGES = 500
_MOST_STRIKES = 3
_MOST_SET_ASIDE = 100
"""With more failing messages than this, the fault is Gmail's, and the poll waits for it."""
_GIVE_UP_SECONDS = 86400
_COPIES_IN_EVENTS = 3
"""A mail's content can be in its event as text and as `raw`, and again as attachments."""


class Reader:
    def __init__(self, api: GmailApi, cursor: Cursor, poll: Poll) -> None:
        self.api = api
        self.cursor = cursor
        self.ledger = Ledger(api.settings, cursor, poll.snapshots)
        self.chunks = Memory(poll.snapshots, f"{cursor.address} chunk ", list[str])
        """The ids that a scan has yet to read."""
        self.events: list[Event] = []
        self._poll = poll

    def page(self, **fields: Any) -> Page:
        """Everything since the last page."""
        found, self.events = self.events, []
        snapshots = self.ledger.memory.take_changes() | self.chunks.take_changes()
        return Page(found, msgspec.to_builtins(self.cursor), snapshots, **fields)

    def work(self, changes: Sequence[Change]) -> Iterator[int]:
        """Yields how many are done, whenever a page is due."""
        done = 0
        while done < len(changes):
            batch, fetched = self._fetch(changes[done : done + _MOST_CHANGES])
            size = 0
            for change in batch:
                message = fetched.get(change.message.id)
                needs = _COPIES_IN_EVENTS * len(getattr(message, "raw", None) or "")
                if size and size + needs > self._poll.page_bytes:
                    yield done
                    size = 0
                if error := self._try(change, message):
                    is_bad = isinstance(error, BadMessage)
                    if not is_bad or self._is_worth_waiting_for(change):
                        self.cursor.strikes += is_bad
                        self._poll.last_page = False  # Or the error would go unheard.
                        yield done
                        raise error
                    self._set_aside(change, error)
                size += needs
                done += 1
            yield done

    def retry(self) -> None:
        """Try some of the changes that were set aside. Those that fail go to the back."""
        waiting = [pair for pair in self.cursor.set_aside if pair[1] > time.time()]
        batch, fetched = self._fetch([change for change, _ in waiting])
        self.cursor.set_aside = waiting[len(batch) :]
        for change, deadline in waiting[: len(batch)]:
            if error := self._try(change, fetched.get(change.message.id)):
                if not isinstance(error, BadMessage):
                    raise error
                self.cursor.set_aside.append((change, deadline))

    def _fetch(self, changes: Sequence[Change]) -> tuple[Sequence[Change], Mapping[str, Fetched]]:
        """The first of these changes, and the messages that they need."""
        self.ledger.load(changes)
        ids: dict[str, None] = {}
        for count, change in enumerate(changes):
            if change.message.id not in ids and self.ledger.needs_message(change):
                if len(ids) == self.api.batch_size:
                    changes = changes[:count]
                    break
                ids[change.message.id] = None
        return changes, self.api.messages(list(ids))

    def _try(self, change: Change, message: Fetched) -> Unavailable | None:
        if isinstance(message, Unavailable):
            if self.ledger.needs_message(change):
                return message
            message = None
        if message:
            self.cursor.strikes = 0
        if change.kind == "deleted":
            self.cursor.set_aside = [
                pair for pair in self.cursor.set_aside if pair[0].message.id != change.message.id
            ]
        self.events += self.ledger.apply(change, message)
        return None

    def _is_worth_waiting_for(self, change: Change) -> bool:
        aside = self.cursor.set_aside
        if len(aside) >= _MOST_SET_ASIDE:
            return True
        is_known = any(other.message.id == change.message.id for other, _ in aside)
        return not is_known and self.cursor.strikes < _MOST_STRIKES

    def _set_aside(self, change: Change, error: Unavailable) -> None:
        self.cursor.strikes = 0
        self.cursor.set_aside.append((change, time.time() + _GIVE_UP_SECONDS))
        self.events.append(events.failure(change.message, str(error)))
