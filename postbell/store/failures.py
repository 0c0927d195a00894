"""Listing a sink's failed events: its dead letters, and those that it is still trying."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from typing import NamedTuple

import msgspec

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.queues import Failure, Ref

_CHUNK = 200


class FailedEvent(NamedTuple):
    sink: str
    ref: Ref
    failure: Failure

    @property
    def needs_a_person(self) -> bool:
        """It is a dead letter, or holds up a sink in strict order."""
        return self.failure.fate in ("dead", "holding")


def by_id(event: FailedEvent) -> int:
    return event.ref.event_number


def failed_events(store: Store, sink: str) -> list[FailedEvent]:
    """All of them, oldest first."""
    failures = dict(store.redis.hscan_iter(keys.FAILURES + sink, count=_CHUNK))
    return sorted(_decode(sink, failures.items()), key=by_id)


def failed_after(store: Store, sink: str, after: int, *, failing: bool) -> Iterator[FailedEvent]:
    """Those above an id that need a person, or with `failing` all; oldest first.

    Dead letters are read only as far as the caller goes.
    """
    queued = _failed_in_line(store, sink)
    if failing:
        for key in (keys.SUSPECT, keys.RETRYING):
            queued += _look_up(store, sink, store.redis.zrange(key + sink, 0, -1))
    wanted = (it for it in queued if by_id(it) > after and (failing or it.needs_a_person))
    return merge(sorted(wanted, key=by_id), _dead_after(store, sink, after), key=by_id)


def latest_failures(store: Store, sink: str, most: int) -> list[FailedEvent]:
    """The sink's newest dead letters and, if it has failed, the event at the head of its queue."""
    refs = store.redis.zrange(keys.READY + sink, 0, 0)
    return _look_up(store, sink, refs + store.redis.zrange(keys.DEAD + sink, -most, -1))


def _dead_after(store: Store, sink: str, after: int) -> Iterator[FailedEvent]:
    client, key = store.redis, keys.DEAD + sink
    while chunk := client.zrangebyscore(key, f"({after}", "+inf", 0, _CHUNK, withscores=True):
        # Replays of one event share its id, so the chunk may have cut some off.
        last = int(chunk[-1][1])
        yield from _look_up(store, sink, client.zrangebyscore(key, f"({after}", last))
        after = last


def _failed_in_line(store: Store, sink: str) -> list[FailedEvent]:
    """Those that are not set aside. They are nearly always at the front of the queue."""
    with store.redis.pipeline() as counts:
        counts.hlen(keys.FAILURES + sink)
        for key in (keys.DEAD, keys.SUSPECT, keys.RETRYING):
            counts.zcard(key + sink)
        failed, *set_aside = counts.execute()
    if not (in_line := failed - sum(set_aside)):
        return []
    front = _look_up(store, sink, store.redis.zrange(keys.READY + sink, 0, in_line + _CHUNK))
    if len(front) >= in_line:
        return front
    alive = [it for it in failed_events(store, sink) if it.failure.fate != "dead"]
    ranks = store.redis.zmscore(keys.READY + sink, [it.ref.text for it in alive]) if alive else []
    return [it for it, rank in zip(alive, ranks, strict=True) if rank is not None]


def _look_up(store: Store, sink: str, refs: Sequence[bytes]) -> list[FailedEvent]:
    failures = store.redis.hmget(keys.FAILURES + sink, refs) if refs else []
    return _decode(sink, zip(refs, failures, strict=True))


def _decode(sink: str, failures: Iterable[tuple[bytes, bytes | None]]) -> list[FailedEvent]:
    return [
        FailedEvent(sink, Ref.parse(ref.decode()), msgspec.json.decode(failure, type=Failure))
        for ref, failure in failures
        if failure
    ]
