"""Prometheus metrics. They come from the store, so every API server reports the whole fleet."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from postbell.api.census import STATES, Census
from postbell.broker import QUEUES
from postbell.store.client import Store
from postbell.store.history import last_id
from postbell.store.jobs import count_waiting
from postbell.store.lag import polling_has_stalled, redis_time, sink_lag, source_lag
from postbell.store.status import job_names, read_sinks, read_usage

MOST_NAMED_SOURCES = 100
"""With more sources than this, none gets a series of its own."""


def _family(
    name: str, description: str, values: float | Mapping[str, float], label: str = ""
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, Mapping):
        return kind(f"postbell_{name}", description, values)
    family = kind(f"postbell_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class StoreCollector(Collector):
    def __init__(self, store: Store, census: Census) -> None:
        self._store = store
        self._census = census

    def collect(self) -> Iterator[Metric]:
        yield from self._sources()
        yield from self._schedule()
        yield from self._sinks()
        yield from self._storage()

    def _sources(self) -> Iterator[Metric]:
        sources, now = self._census.sources(), redis_time(self._store)
        states = Counter(dict.fromkeys(STATES, 0))
        states.update(source["state"] for source in sources.values())
        yield _family("sources", "Sources in each state.", states, "state")
        active = {
            name: it for name, it in sources.items() if it["state"] not in ("paused", "removed")
        }
        ages = {
            name: max(now - datetime.fromisoformat(source["last_success"]).timestamp(), 0)
            for name, source in active.items()
            if source["last_success"]
        }
        oldest = max(ages.values(), default=0)
        yield _family("poll_age_seconds", "Longest time since a source's last success.", oldest)
        named = active if len(active) <= MOST_NAMED_SOURCES else {}
        yield _family(
            "source_poll_age_seconds",
            "Time since the source's last success.",
            {name: ages[name] for name in named if name in ages},
            "source",
        )
        yield _family(
            "source_failing",
            "1 if the source fails or needs a login.",
            {name: it["state"] in ("failing", "needs_login") for name, it in named.items()},
            "source",
        )

    def _schedule(self) -> Iterator[Metric]:
        store = self._store
        latest = max(source_lag(store).values(), default=0)
        yield _family("poll_lag_seconds", "Longest time that a due poll has waited.", latest)
        yield _family("polling_stalled", "1 if polling has stalled.", polling_has_stalled(store))
        waiting = {queue: count_waiting(store, queue) for queue in QUEUES}
        yield _family("waiting_tasks", "Tasks that wait for a worker.", waiting, "queue")

    def _sinks(self) -> Iterator[Metric]:
        sinks, lag = read_sinks(self._store, job_names(self._store, "sink")), sink_lag(self._store)
        for name, key, description in [
            ("sink_backlog_events", "backlog", "Events that the sink has yet to accept."),
            ("sink_dead_letters", "dead", "Events that wait for a person to retry or drop them."),
            ("sink_delivered_events_total", "delivered", "Events that the sink accepted."),
            ("sink_expired_events_total", "expired", "Events that outlived their time to live."),
        ]:
            yield _family(name, description, {sink: it[key] for sink, it in sinks.items()}, "sink")
        yield _family(
            "sink_oldest_undelivered_seconds",
            "Time since the oldest event of the sink's backlog was stored.",
            {sink: lag.get(sink, 0) for sink in sinks},
            "sink",
        )
        failing = {sink: it["state"] == "failing" for sink, it in sinks.items()}
        yield _family("sink_failing", "1 if the sink's receiver is down.", failing, "sink")

    def _storage(self) -> Iterator[Metric]:
        usage = read_usage(self._store)
        yield _family("events_total", "Events stored.", last_id(self._store))
        yield _family("stored_bytes", "Size of all stored events.", usage["stored_bytes"])
        yield _family(
            "owed_bytes", "Size of undelivered events and dead letters.", usage["owed_bytes"]
        )
        yield _family("max_backlog_bytes", "The size at which sources pause.", usage["max_backlog"])
