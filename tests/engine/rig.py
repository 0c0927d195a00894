"""The engine on a real Redis, in the test's own thread, with connectors that follow a script."""

import json
import threading
from contextlib import closing, contextmanager

import redis
import yaml

from postbell.config.loader import load_config
from postbell.engine.node import Node
from postbell.engine.polling import poll_source
from postbell.sinks.base import Sink
from postbell.sources.base import Page, Source
from postbell.store import keys
from postbell.testing.engine import EngineRig
from postbell.testing.engine import event as event


class ScriptedSource(Source):
    """Yields its `script`: pages, errors to raise, or functions of the poll that return a page."""

    account = "first"

    def __init__(self, name, settings):
        super().__init__(name, settings)
        self.script = []
        self.polls = []

    def poll(self, poll):
        self.polls.append(poll)
        while self.script:
            step = self.script.pop(0)
            if isinstance(step, Exception):
                raise step
            yield step(poll) if callable(step) else step


class ScriptedSink(Sink):
    """`respond` returns an event's error, or None. The last started is the first to finish."""

    batch_size = batch_threshold = 1

    def __init__(self, name, settings):
        super().__init__(name, settings)
        self.respond = lambda event: None
        self.attempts = []
        self.batches = []
        self.events = []
        self.most_at_once = 0
        self._started = []

    @property
    def concurrency(self):
        return self.settings.concurrency

    @property
    def ids(self):
        return [event["event_id"] for event in self.events]

    @property
    def ordered(self):
        return self.concurrency == 1

    def start(self, batch):
        self.attempts += [delivery.event_id for delivery in batch]
        self.batches.append(len(batch))
        self._started.append(batch)
        self.most_at_once = max(self.most_at_once, len(self._started))

    def finished(self, wait):
        started, self._started = self._started, []
        return [(batch, self._answer(batch)) for batch in reversed(started)]

    def _answer(self, batch):
        events = [json.loads(delivery.body) for delivery in batch]
        error = next(filter(None, map(self.respond, events)), None)
        if not error:
            self.events += events
        return error


class Rig(EngineRig):
    def __init__(self, url, folder):
        self.url = url
        self.folder = folder
        self.wakeups = []
        self.nodes = []
        self.sources = {}
        self.sinks = {}
        self.start()

    @classmethod
    @contextmanager
    def on_empty_store(cls, url, folder, monkeypatch):
        with redis.from_url(url) as client:
            client.flushall()
        with closing(cls(url, folder)) as rig:
            rig.take_over_clock(monkeypatch)
            yield rig

    def start(self, sources=("in",), sinks=None, file="config.yaml", coalesce=(), **keys):
        """Start a node; with the same `file`, that is a restart."""
        sinks = {"out": {}} if sinks is None else sinks
        config = {
            "redis": self.url,
            "sources": {
                name: {"type": "mock", "freq": "1h", "coalesce": list(coalesce)} for name in sources
            },
            "sinks": {
                name: {"type": "webhook", "url": "http://127.0.0.1/unused", **settings}
                for name, settings in sinks.items()
            },
            **keys,
        }
        (self.folder / file).write_text(yaml.safe_dump(config))
        self.node = node = Node(load_config(self.folder / file), self.wakeups.extend)
        self.nodes.append(node)
        self.store, self.redis = node.store, node.store.redis
        node.sources = {n: ScriptedSource(n, it) for n, it in node.config.sources.items()}
        node.sinks = {n: ScriptedSink(n, it) for n, it in node.config.sinks.items()}
        node.sink_locks = {name: threading.Lock() for name in sinks}
        self.sources |= node.sources
        self.sinks |= node.sinks
        node.join()

    def poll(self, *script, source="in"):
        self.sources[source].script = list(script)
        queue = "slow" if self.redis.hget(keys.SOURCE + source, "slow") else "poll"
        return poll_source(self.node, source, queue)

    def add(self, *events, source="in", **page):
        return self.poll(Page(events, None, **page), source=source)

    def due_in(self, kind, name):
        due = self.redis.zscore(keys.DUE + kind, name)
        seconds, microseconds = self.redis.time()
        return due and due / 1000 - seconds - microseconds / 1e6

    def close(self):
        for node in self.nodes:
            node.store.close()
