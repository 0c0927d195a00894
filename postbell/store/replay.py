"""Queueing stored events for a sink again."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import msgspec

from postbell.errors import PostbellError, Undeliverable
from postbell.store.client import Store
from postbell.store.history import LogEntry, read_event, read_log
from postbell.store.routes import Route

_CHUNK = 1000


class Selection(NamedTuple):
    """Which stored events. What is None does not narrow it."""

    first_id: int = 1
    last_id: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    source: str | None = None


def replay(store: Store, sink: str, route: Route, selection: Selection) -> int:
    """Queue the selected events that the sink's route takes. Returns how many."""
    if not route.queued:
        raise PostbellError(f"Sink {sink!r} has no queue; its clients resume by Last-Event-ID.")
    entries = (it for it in _selected(store, selection) if _is_taken(store, route, it))
    replayed = 0
    while chunk := list(islice(entries, _CHUNK)):
        events = [
            {
                "id": it.id,
                "size": it.size,
                "entity": it.entity,
                "type": it.event_type,
                "receipt": "",
            }
            for it in chunk
        ]
        replayed += store.run("replay_events", sink=sink, events=events)["replayed"]
    return replayed


def _selected(store: Store, selection: Selection) -> Iterator[LogEntry]:
    for entry in read_log(store, selection.first_id, selection.last_id):
        if selection.until and entry.stored_at >= selection.until:
            return
        is_recent = not selection.since or entry.stored_at >= selection.since
        if is_recent and selection.source in (None, entry.source):
            yield entry


def _is_taken(store: Store, route: Route, entry: LogEntry) -> bool:
    try:
        return route.selects(entry.source, entry.event_type) and route.accepts(
            lambda: msgspec.json.decode(read_event(store, entry.id) or b"{}")
        )
    except Undeliverable:
        return True  # A person asked for it, and nothing says that the sink does not want it.
