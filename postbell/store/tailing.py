"""Reading stored events in the order of their ids, and waiting for new ones."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple, Protocol, TypeVar

from postbell.events import Delivery
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import decode_event
from postbell.store.history import LogEntry, last_id, read_log

_MOST_EVENTS = 1000
_MOST_BYTES = 1_000_000
_WAIT_MS = 1000


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=_Sized)


class Stretch(NamedTuple):
    """What the store has of the ids above `after`, up to `last`.

    `last` is below `after` where the store has never given out that id.
    """

    after: int
    last: int
    events: list[Delivery]
    trimmed: list[range]

    def loss_after(self, position: int) -> str | None:
        """Says what a reader who has come as far as `position` will never see."""
        if self.last < position:
            return f"id {position} is unknown to this store; going on after id {self.last}"
        gaps = [range(max(it.start, position + 1), it.stop) for it in self.trimmed]
        if not (gaps := [gap for gap in gaps if gap]):
            return None
        return (
            f"gap: {sum(map(len, gaps))} event(s) with ids from {gaps[0][0]} to {gaps[-1][-1]} "
            "were trimmed from the history"
        )


def with_bodies(
    store: Store, items: Iterable[T], number_of: Callable[[T], int], at_once: int = _MOST_EVENTS
) -> Iterator[tuple[T, bytes | None]]:
    """Each item with its compressed event, unless that is trimmed. Holds about 1 MB at a time."""
    remaining = iter(items)
    while True:
        run, size = [], 0
        for item in islice(remaining, at_once):
            run.append(item)
            if (size := size + item.size) >= _MOST_BYTES:
                break
        if not run:
            return
        yield from zip(run, store.redis.hmget(keys.EVENTS, list(map(number_of, run))), strict=True)


def read_after(store: Store, after: int, wanted: Callable[[LogEntry], bool]) -> Stretch:
    """The next events, up to about 1 MB of them."""
    last = last_id(store)
    entries = list(islice(read_log(store, after + 1, last), _MOST_EVENTS))
    if len(entries) == _MOST_EVENTS:
        last = entries[-1].id
    kept = {entry.id for entry in entries}
    events, size = [], 0
    for entry, stored in with_bodies(store, filter(wanted, entries), lambda entry: entry.id):
        if not stored:
            kept.remove(entry.id)
            continue
        events.append(decode_event(entry.id, stored))
        if (size := size + len(events[-1].body)) >= _MOST_BYTES:
            last = entry.id
            break
    edges = pairwise([after, *sorted(number for number in kept if number <= last), last + 1])
    return Stretch(after, last, events, [range(a + 1, b) for a, b in edges if b > a + 1])


def wait_and_read(store: Store, after: int, wanted: Callable[[LogEntry], bool]) -> Stretch:
    """Like `read_after`, but waits up to a second for a new event."""
    store.redis.xread({keys.LOG: f"{after}-0"}, count=1, block=_WAIT_MS)
    return read_after(store, after, wanted)
