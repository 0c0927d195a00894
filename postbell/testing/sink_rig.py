"""Real sinks on a Redis of their own, and the receivers that a test can read and disturb."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import yaml

from postbell.broker import new_celery_app, send_wakeups
from postbell.config.loader import load_config
from postbell.data_dir import DataDir
from postbell.engine.node import Node
from postbell.engine.polling import push_turn
from postbell.events import Event
from postbell.sinks.base import Sink
from postbell.sources.base import Page
from postbell.store.private_server import PrivateServer
from postbell.testing.engine import EngineRig
from postbell.testing.process import Process
from postbell.testing.waiting import wait_until

POISON = "poison.thing"


class Target:
    """A sink's receiver. It is up once made; `request.addfinalizer` ends it."""

    keys: dict[str, Any]
    """The sink's section of the config, with its `type`."""
    can_refuse = False
    """Whether it has `refuse` and `relent`."""
    accepts_while_holding = False
    """Whether an event that is held has arrived, so that a crash must repeat it."""

    def __init__(self, folder: Path, request: pytest.FixtureRequest) -> None:
        self.folder = folder

    def received(self) -> list[Any]:
        """The accepted events as JSON values, in order, repeats included."""
        raise NotImplementedError

    def stop(self) -> None:
        """Fail every delivery, until `start`."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def hold(self) -> None:
        """Let no delivery end, until `release`."""
        raise NotImplementedError

    def is_holding(self) -> bool:
        """Whether a delivery is being held."""
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError

    def refuse(self) -> None:
        """Fail the events of the type `POISON`, until `relent`."""
        raise NotImplementedError

    def relent(self) -> None:
        raise NotImplementedError

    def turn(self, rig: "SinkRig", name: str) -> None:
        rig.drain_later(60, name)

    def for_workers(self) -> Mapping[str, object]:
        """Called before real workers take over. Returns top-level keys that it then needs."""
        return {}


NewTarget = Callable[[type[Target]], Target]


class SinkRig(EngineRig):
    """All that it starts ends with `stack`."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._redis_server = PrivateServer(DataDir(folder), "suite.sock")
        stack.enter_context(closing(self._redis_server)).start()

    def start(self, top_level: Mapping[str, object] | None = None, /, **targets: Target) -> None:
        self._targets = targets
        document = {
            "redis": self._redis_server.url,
            "sources": {"in": {"type": "mock", "freq": "1d"}},
            # The source's own events are left out.
            "sinks": {name: it.keys | {"match": "*.thing"} for name, it in targets.items()},
            **(top_level or {}),
        }
        (self._folder / "config.yaml").write_text(yaml.safe_dump(document))
        config = load_config(self._folder / "config.yaml")
        app = self._stack.enter_context(new_celery_app(lambda: config))
        self.node = Node(config, partial(send_wakeups, app))
        self.store = self._stack.enter_context(closing(self.node.store))
        for sink in self.node.sinks.values():
            if isinstance(sink, Sink):
                self._stack.callback(sink.close)
        self.node.join()

    def start_workers(self) -> Process:
        command = [sys.executable, "-m", "postbell", "run"]
        process = Process(command, self._folder / "postbell.log", cwd=self._folder).start()
        self._stack.callback(lambda: print(process.logs()))  # Shown for a test that failed.
        self._stack.callback(process.teardown)
        return process

    def add(self, *events: Event) -> None:
        wait_until(lambda: push_turn(self.node, "in", lambda _: [Page(events, None)]))

    def turns(self, count: int = 8) -> None:
        for _ in range(count):
            for name, target in self._targets.items():
                target.turn(self, name)

    def counts(self, name: str = "out") -> tuple[int, ...]:
        return tuple(self.sink(name)[key] for key in ("delivered", "backlog", "dead"))
