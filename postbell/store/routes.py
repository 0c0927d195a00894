"""Which sinks get which events. The routes live in Redis, so that all workers agree."""

from functools import lru_cache

import msgspec

from postbell.matching import matches
from postbell.store import keys
from postbell.store.client import Store


class Route(msgspec.Struct):
    match: tuple[str, ...]
    durable: bool


class Destination(msgspec.Struct, frozen=True):
    """The sinks that get one type of event."""

    sinks: tuple[str, ...]
    durable: bool


class Routes:
    def __init__(self, revision: int, by_sink: dict[str, Route]) -> None:
        self.revision = revision
        self.by_sink = by_sink
        self.destination = lru_cache(maxsize=1000)(self._destination)

    def _destination(self, event_type: str) -> Destination:
        sinks = [name for name, route in self.by_sink.items() if matches(route.match, event_type)]
        return Destination(tuple(sinks), any(self.by_sink[name].durable for name in sinks))


def load_routes(store: Store) -> Routes:
    reads = store.redis.pipeline().hget(keys.STORE, "routes_revision").hgetall(keys.ROUTES)
    revision, routes = reads.execute()
    return Routes(
        int(revision or 0),
        {name.decode(): msgspec.json.decode(route, type=Route) for name, route in routes.items()},
    )
