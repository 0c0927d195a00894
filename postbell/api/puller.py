"""Choosing the next batch of a pull sink's queue."""

import threading
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from postbell.api.operations import EventFilter
from postbell.engine.expiry import is_expired
from postbell.events import Delivery
from postbell.sinks.http_pull import HttpPullSettings
from postbell.store import pulls
from postbell.store.client import Store
from postbell.store.encoding import decode_event
from postbell.store.queues import Ref
from postbell.store.tailing import with_bodies

_MOST_HELD_BACK = 50_000
"""A fetch looks past this many events that wait for a leased one of their entity, and no more."""
_FEWEST_LOADED = 20


class Batch(NamedTuple):
    id: int | None = None
    events: Collection[Delivery] = ()
    remaining: int = 0


class Puller:
    def __init__(self, store: Store, sink: str, settings: HttpPullSettings) -> None:
        self._store = store
        self._sink = sink
        self._settings = settings
        # The store settles races between servers; this spares one server the wasted work.
        self._lock = threading.Lock()
        self._first_ranks: dict[str, float] = {}
        """By type, a rank below which the queue has none, so that no fetch searches it again."""

    def fetch(self, wanted: EventFilter, size: int | None) -> Batch:
        most = min(size or self._settings.max_batch_size, self._settings.max_batch_size)
        while True:
            with self._lock:
                if (batch := self._try_fetch(wanted, most)) is not None:
                    return batch

    def _try_fetch(self, wanted: EventFilter, most: int) -> Batch | None:
        store, sink, lease = self._store, self._sink, self._settings.lease
        survey = pulls.survey(store, sink, leases=bool(lease))
        counts = {
            event_type: count
            for event_type, count in survey.backlog_by_type.items()
            if count and wanted.takes_type(event_type)
        }
        if survey.paused or not counts:
            return Batch()
        page, expired = self._fill(_not_leased(self._of_types(counts), survey.leased), most)
        if not page:
            return Batch()
        number = pulls.open_batch(store, sink, list(page), lease, survey)
        if number is None:
            return None
        leased = sum(ref.event_type in counts for ref in survey.leased)
        remaining = max(0, sum(counts.values()) - expired - leased - len(page))
        return Batch(number, sorted(page.values(), key=lambda event: event.id), remaining)

    def _of_types(self, counts: dict[str, int]) -> Iterator[Ref]:
        start = min(self._first_ranks.get(event_type, 0) for event_type in counts)
        found, total = 0, sum(counts.values())
        for ref, rank in pulls.ready_refs(self._store, self._sink, start):
            if ref.event_type in counts:
                if not found:
                    self._first_ranks |= dict.fromkeys(counts, rank)
                yield ref
                if (found := found + 1) == total:
                    return
        # Some are missing. If Redis lost its data, they have lower ranks than were seen before.
        self._first_ranks.clear()

    def _fill(self, refs: Iterator[Ref], most: int) -> tuple[dict[Ref, Delivery], int]:
        """The events that fit in a reply, and how many expired on the way."""
        settings, now = self._settings, time.time()
        page: dict[Ref, Delivery] = {}
        expired: list[Ref] = []
        size, has_ttl = 0, settings.has_ttl
        at_once = max(most, _FEWEST_LOADED)
        for ref, stored in with_bodies(self._store, refs, lambda ref: ref.event_number, at_once):
            if not stored:
                continue  # Confirmed and trimmed since it was listed.
            event = decode_event(ref.event_number, stored, ref.mark)
            if has_ttl and is_expired(settings, ref, event, now):
                expired.append(ref)
                continue
            if (size := size + len(event.body)) > settings.max_batch_bytes and page:
                break
            page[ref] = event
            if len(page) == most:
                break
        pulls.expire_refs(self._store, self._sink, expired)
        return page, len(expired)


def _not_leased(refs: Iterator[Ref], leased: Collection[Ref]) -> Iterator[Ref]:
    """An entity's events go to one client at a time, so that they keep their order."""
    texts, entities = {ref.text for ref in leased}, {ref.entity for ref in leased} - {""}
    held_back = 0
    for ref in refs:
        if ref.text in texts:
            continue
        if ref.entity not in entities:
            yield ref
        elif (held_back := held_back + 1) == _MOST_HELD_BACK:
            return
