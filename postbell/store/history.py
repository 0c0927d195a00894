"""Reading and trimming the stored events."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import decode_event
from postbell.store.throughput import sample_throughput

_CHUNK = 1000
MOST_SEARCHED = 1000


class LogEntry(NamedTuple):
    id: int
    stored_at: datetime
    size: int
    source: str
    event_type: str
    entity: str


class Usage(NamedTuple):
    owed_bytes: int
    max_backlog: int

    @property
    def warning(self) -> str | None:
        if not self.max_backlog or self.owed_bytes < self.max_backlog / 2:
            return None
        return (
            f"Undelivered events fill {self.owed_bytes / self.max_backlog:.0%} of max_backlog; "
            "at 100% sources pause."
        )


def last_id(store: Store) -> int:
    return int(store.redis.hget(keys.STORE, "last_id") or 0)


def read_log(
    store: Store,
    first: int = 1,
    last: int | None = None,
    *,
    newest_first: bool = False,
    chunk: int = _CHUNK,
) -> Iterator[LogEntry]:
    """The stored events with ids from `first` to `last`, without their content."""
    last = last_id(store) if last is None else last
    while first <= last:
        if newest_first:
            entries = store.redis.xrevrange(keys.LOG, last, first, count=chunk)
        else:
            entries = store.redis.xrange(keys.LOG, first, last, count=chunk)
        if not entries:
            return
        for stream_id, fields in entries:
            number = int(stream_id.partition(b"-")[0])
            yield LogEntry(
                number,
                datetime.fromtimestamp(int(fields[b"time"]) / 1000, UTC),
                int(fields[b"size"]),
                fields[b"source"].decode(),
                fields[b"type"].decode(),
                fields[b"entity"].decode(),
            )
        first, last = (first, number - 1) if newest_first else (number + 1, last)


def search_log(
    store: Store, wanted: Callable[[LogEntry], bool], before: int | None, most: int
) -> tuple[list[LogEntry], int | None]:
    """The newest entries that are wanted and, if more may follow, the last id that was looked at.

    It looks at `MOST_SEARCHED` only, so that a rare kind costs no more in a long log.
    """
    log = read_log(store, last=before and before - 1, newest_first=True, chunk=max(most, 250))
    found = []
    for searched, entry in enumerate(log, 1):
        if wanted(entry):
            found.append(entry)
        if len(found) == most or searched == MOST_SEARCHED:
            return found, entry.id
    return found, None


def read_event(store: Store, number: int) -> bytes | None:
    """The event's JSON, unless it has been trimmed."""
    stored = store.redis.hget(keys.EVENTS, number)
    return decode_event(number, stored).body if stored else None


def latest_events(store: Store, wanted: Callable[[LogEntry], bool]) -> Iterator[bytes]:
    for entry in filter(wanted, read_log(store, newest_first=True)):
        if event := read_event(store, entry.id):
            yield event


def keep_up(store: Store) -> tuple[Usage, bool]:
    """Trim some history and resume the sources that have room. True if there is more to trim."""
    sample_throughput(store)
    result = store.run("upkeep", most=_CHUNK)
    return Usage(result["owed_bytes"], result["max_backlog"]), result["more"]


def shed_history(store: Store) -> bool:
    """Drop the oldest quarter of the history, for a Redis that is full. False if there is none."""
    return bool(store.run("shed_history", most=_CHUNK)["trimmed"])
