"""Which sinks get which events. The routes live in Redis, so that all workers agree."""

import time
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from typing import Any

import msgspec

from postbell.errors import Undeliverable
from postbell.events import Event
from postbell.matching import matches
from postbell.sinks.base import Outlet
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import entity_hash, short_hash
from postbell.store.queues import Failure


class Route(msgspec.Struct):
    match: tuple[str, ...]
    sources: tuple[str, ...]
    when: str | None
    durable: bool
    queued: bool

    @classmethod
    def of(cls, sink: Outlet[Any]) -> "Route":
        wishes = sink.settings
        return cls(wishes.match, wishes.sources, wishes.when, sink.durable, sink.mode != "stream")

    def selects(self, source: str, event_type: str) -> bool:
        """Whether the sink wants such events, `when` aside."""
        return matches(self.match, event_type) and any(
            source == glob or fnmatchcase(source, glob) for glob in self.sources
        )

    def accepts(self, event: Callable[[], dict[str, Any]]) -> bool:
        """Whether `when` holds. Raises `Undeliverable` if it cannot be applied to the event."""
        if self.when is None:
            return True
        from postbell.conditions import holds  # Most configs never need its library.

        return holds(self.when, event())


class Destination(msgspec.Struct, frozen=True):
    """The queues that get an event."""

    sinks: tuple[str, ...]
    durable: bool
    dead: tuple[tuple[str, str], ...] = ()
    """Sinks whose `when` failed, each with the `Failure` of its dead letter."""


class Routes:
    def __init__(self, revision: int, by_sink: dict[str, Route]) -> None:
        self.revision = revision
        self.by_sink = by_sink
        self._candidates = lru_cache(maxsize=50_000)(self._find_candidates)

    def is_wanted(self, source: str, event_type: str) -> bool:
        return any(route.selects(source, event_type) for route in self.by_sink.values())

    def destination(self, source: str, event_type: str, body: bytes) -> Destination:
        candidates, is_conditional = self._candidates(source, event_type)
        if not is_conditional:
            return candidates
        event = cache(partial(msgspec.json.decode, body))
        sinks, dead = [], []
        for name in candidates.sinks:
            try:
                if self.by_sink[name].accepts(event):
                    sinks.append(name)
            except Undeliverable as error:
                failure = Failure("dead", str(error), time.time(), attempt=0, attempts=0)
                dead.append((name, msgspec.json.encode(failure).decode()))
        return Destination(tuple(sinks), self._any_durable(sinks), tuple(dead))

    def _find_candidates(self, source: str, event_type: str) -> tuple[Destination, bool]:
        sinks = [
            name
            for name, route in self.by_sink.items()
            if route.queued and route.selects(source, event_type)
        ]
        is_conditional = any(self.by_sink[name].when for name in sinks)
        return Destination(tuple(sinks), self._any_durable(sinks)), is_conditional

    def _any_durable(self, sinks: list[str]) -> bool:
        return any(self.by_sink[name].durable for name in sinks)


_RECEIPT_FIELD = 4


class _Carrier(msgspec.Struct):
    """An event that has a receipt."""

    event: Event
    destination: Destination
    fields: list[object]


def _receipt_to_earn(carriers: list[_Carrier]) -> str | None:
    """What the source gets back once the sinks that want these events have accepted them."""
    kept = sum(each.destination.durable for each in carriers)
    if not kept or any(each.destination.dead for each in carriers):
        return None
    event = carriers[0].event
    return event.receipt if kept == len(carriers) else event.partial_receipt


class Routing:
    """Describes one source's events to `lua/shared/5-storing.lua`."""

    def __init__(self, routes: Routes, source: str) -> None:
        self._routes = routes
        self._source = source
        self._destinations: dict[Destination, int] = {}
        self._events: list[list[object]] = []
        self._by_receipt: dict[str, list[_Carrier]] = defaultdict(list)

    def add(self, event: Event, body: bytes, group: object = False) -> None:
        destination = self._routes.destination(self._source, event.event_type, body)
        fields = [
            short_hash(event.event_id, 12),
            event.event_type,
            entity_hash(self._source, event.entity_id),
            self._destinations.setdefault(destination, len(self._destinations) + 1),
            "",
            group,
        ]
        self._events.append(fields)
        if event.receipt:
            self._by_receipt[event.receipt].append(_Carrier(event, destination, fields))

    def arguments(self) -> dict[str, object]:
        for carriers in self._by_receipt.values():
            if receipt := _receipt_to_earn(carriers):
                for carrier in carriers:
                    carrier.fields[_RECEIPT_FIELD] = receipt
        return {
            "routes_revision": self._routes.revision,
            "routes": list(self._destinations),
            "events": self._events,
        }


def load_routes(store: Store) -> Routes:
    reads = store.redis.pipeline().hget(keys.STORE, "routes_revision").hgetall(keys.ROUTES)
    revision, routes = reads.execute()
    return Routes(
        int(revision or 0),
        {name.decode(): msgspec.json.decode(route, type=Route) for name, route in routes.items()},
    )
