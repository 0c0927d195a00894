"""The engine on a real Redis, in the test's own thread."""

import time
from types import SimpleNamespace
from typing import Any

import pytest

from postbell.engine.delivery import drain_sink
from postbell.engine.node import Node
from postbell.events import Event
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.status import read_status

_OWED_PREFIXES = (
    *(keys.READY, keys.FOLLOWERS, keys.TAILS, keys.SUSPECT, keys.RETRYING, keys.DEAD),
    *(keys.FAILURES, keys.OWED, keys.RECEIPTS, keys.LEASE, keys.GROUPS, keys.MEMBERS),
)


def event(
    name: object, entity: str | None = None, event_type: str = "test.thing", **fields: Any
) -> Event:
    fields.setdefault("data", {})
    return Event(event_id=str(name), event_type=event_type, entity_id=entity, **fields)


class EngineRig:
    """A subclass sets `node` and its `store`."""

    node: Node
    store: Store
    skipped = 0.0
    """Seconds by which the sinks' clock is ahead."""

    def take_over_clock(self, monkeypatch: pytest.MonkeyPatch) -> None:
        clock = SimpleNamespace(
            time=lambda: time.time() + self.skipped, monotonic=time.monotonic, sleep=time.sleep
        )
        monkeypatch.setattr("postbell.engine.delivery.time", clock)

    def drain(self, sink: str = "out") -> int:
        return drain_sink(self.node, sink)

    def drain_later(self, seconds: float, sink: str = "out") -> int:
        """Skip ahead on the sink's clock, past any hold that Redis's clock would enforce."""
        self.skipped += seconds
        self.store.redis.hdel(keys.SINK + sink, "hold_until")
        return self.drain(sink)

    def status(self, kind: str | None = None, name: str | None = None) -> Any:
        report = read_status(self.store, (), ())
        return report[f"{kind}s"][name] if kind else report

    def source(self, name: str = "in") -> Any:
        return self.status("source", name)

    def sink(self, name: str = "out") -> Any:
        return self.status("sink", name)

    def leftovers(self) -> list[str]:
        """The keys that must be gone once nothing is owed."""
        names = map(bytes.decode, self.store.redis.keys())
        found = [key for key in names if key.startswith(_OWED_PREFIXES)]
        return found + ["owed_bytes"] * bool(self.status()["store"]["owed_bytes"])
