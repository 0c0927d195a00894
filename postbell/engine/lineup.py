"""The order in which the listed events of one sink may start."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from postbell.events import Delivery
from postbell.sinks.base import MAX_BATCH_BYTES, MAX_IN_FLIGHT
from postbell.store.client import Store
from postbell.store.queues import Ref, load_deliveries


class Lineup:
    """Keeps an entity's events in one batch or one after another, and loads them just in time."""

    def __init__(self, store: Store, ordered: bool) -> None:
        self._store = store
        self._ordered = ordered
        self._free: deque[deque[Ref]] = deque()
        """The lanes that have nothing under way."""
        self._lanes: dict[str, deque[Ref]] = {}
        self._loaded: dict[str, Delivery | None] = {}

    def __bool__(self) -> bool:
        return bool(self._free)

    def replace(self, listed: Iterable[str], in_flight: Collection[Ref]) -> None:
        """Start from a new listing, which names each entity's events in their order."""
        under_way = {ref.text for ref in in_flight}
        waiting = [text for text in listed if text not in under_way]
        self._free = deque()
        self._lanes = {self._lane_of(ref): deque() for ref in in_flight}
        for ref in map(Ref.parse, waiting):
            name = self._lane_of(ref)
            if name not in self._lanes:
                self._lanes[name] = deque()
                self._free.append(self._lanes[name])
            self._lanes[name].append(ref)
        if self._loaded:
            self._loaded = {text: self._loaded[text] for text in waiting if text in self._loaded}

    def take(self, most: int, is_alone: Callable[[Ref], bool]) -> list[tuple[Ref, Delivery]]:
        """The next batch. A ref that `is_alone` shares it with no other."""
        batch: list[tuple[Ref, Delivery]] = []
        lane: deque[Ref] = deque()
        size = 0
        while (lane or self._free) and len(batch) < most and size < MAX_BATCH_BYTES:
            ref = (lane or self._free[0])[0]
            if most > 1 and is_alone(ref):
                if batch:
                    break
                most = 1
            if ref.text not in self._loaded:
                self._load(lane)
            lane = lane or self._free.popleft()
            if delivery := self._loaded.pop(lane.popleft().text):
                batch.append((ref, delivery))
                size += len(delivery.body)
        return batch

    def release(self, refs: Iterable[Ref]) -> None:
        """Free the next events of these entities. After a failure, they wait for a new listing."""
        for name in set(map(self._lane_of, refs)):
            if lane := self._lanes.get(name):
                self._free.appendleft(lane)

    def _lane_of(self, ref: Ref) -> str:
        return "all" if self._ordered else ref.entity or ref.text

    def _upcoming(self, current: deque[Ref]) -> Iterator[Ref]:
        yield from current
        for lane in self._free:
            yield from lane

    def _load(self, current: deque[Ref]) -> None:
        wanted: list[Ref] = []
        size = 0
        for ref in islice(self._upcoming(current), MAX_IN_FLIGHT):
            if ref.text not in self._loaded and size < MAX_BATCH_BYTES:
                wanted.append(ref)
                size += ref.size
        deliveries = load_deliveries(self._store, wanted)
        self._loaded |= {ref.text: each for ref, each in zip(wanted, deliveries, strict=True)}
