"""The order in which the listed events of one sink may start."""

from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice

from postbell.events import Delivery
from postbell.store.client import Store
from postbell.store.queues import Ref, load_deliveries

_MOST_LOADED = 64
_MOST_LOADED_BYTES = 4_000_000


class Lineup:
    """Offers one event per entity at a time, and loads events shortly before they are needed."""

    def __init__(self, store: Store, ordered: bool) -> None:
        self._store = store
        self._ordered = ordered
        self._free: deque[Ref] = deque()
        self._behind: dict[str, deque[Ref]] = {}
        self._loaded: dict[str, Delivery | None] = {}

    def __bool__(self) -> bool:
        return bool(self._free)

    def replace(self, listed: Iterable[str], in_flight: Collection[Ref]) -> None:
        """Start from a new listing, which names each entity's events in their order."""
        under_way = {ref.text for ref in in_flight}
        self._free = deque()
        self._behind = {self._lane(ref): deque() for ref in in_flight}
        refs = [Ref.parse(text) for text in listed if text not in under_way]
        for ref in refs:
            lane = self._lane(ref)
            if lane in self._behind:
                self._behind[lane].append(ref)
            else:
                self._behind[lane] = deque()
                self._free.append(ref)
        self._loaded = {
            ref.text: self._loaded[ref.text] for ref in refs if ref.text in self._loaded
        }

    def take(self) -> tuple[Ref, Delivery] | None:
        while self._free:
            if self._free[0].text not in self._loaded:
                self._load()
            ref = self._free.popleft()
            if delivery := self._loaded.pop(ref.text):
                return ref, delivery
        return None

    def delivered(self, ref: Ref) -> None:
        """Free the next event of this entity. After a failure, it waits for a new listing."""
        if behind := self._behind.get(self._lane(ref)):
            self._free.appendleft(behind.popleft())

    def _lane(self, ref: Ref) -> str:
        return "all" if self._ordered else ref.entity or ref.text

    def _load(self) -> None:
        upcoming = (each for ref in self._free for each in (ref, *self._behind[self._lane(ref)]))
        wanted: list[Ref] = []
        size = 0
        for ref in islice(upcoming, _MOST_LOADED):
            if ref.text not in self._loaded and size < _MOST_LOADED_BYTES:
                wanted.append(ref)
                size += ref.size
        deliveries = load_deliveries(self._store, wanted)
        self._loaded |= {ref.text: each for ref, each in zip(wanted, deliveries, strict=True)}
