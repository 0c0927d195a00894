"""All that the status page shows, in a reply whose size does not grow with the sources."""

from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
from pydantic import Field

from postbell.api.census import STATES, Census
from postbell.api.wire import Parameters
from postbell.store.client import Store
from postbell.store.failures import latest_failures
from postbell.store.history import LogEntry, read_event, read_log
from postbell.store.lag import redis_time, sink_lag, source_lag
from postbell.store.nodes import is_any_node_alive
from postbell.store.status import job_names, read_sinks, read_sources, read_usage
from postbell.store.throughput import read_throughput

SOURCE_ROWS = 25
EVENT_ROWS = 10
DEAD_ROWS = 20
_LONGEST_SUMMARY = 300


class OverviewQuery(Parameters):
    search: str = Field("", max_length=500, description="Words in a name, state or last error.")
    state: str = Field("", pattern=f"^({'|'.join(STATES)})?$")
    offset: int = Field(0, ge=0, description="How many matching sources to skip.")


class Overview:
    def __init__(self, store: Store, census: Census) -> None:
        self._store = store
        self._census = census
        # A summary is inside its event, which may be megabytes long.
        self._summary = lru_cache(maxsize=200)(self._read_summary)

    def read(self, query: OverviewQuery) -> dict[str, Any]:
        store = self._store
        sinks, lag = read_sinks(store, job_names(store, "sink")), sink_lag(store)
        recent = islice(read_log(store, newest_first=True, chunk=EVENT_ROWS), EVENT_ROWS)
        return {
            "time": redis_time(store),
            "running": is_any_node_alive(store),
            "store": read_usage(store),
            "sources": self._sources(query),
            "sinks": [{"name": name, "lag": lag.get(name, 0), **it} for name, it in sinks.items()],
            "throughput": read_throughput(store),
            "events": [self._event(entry) for entry in recent],
            "dead": self._dead(list(sinks)),
        }

    def _sources(self, query: OverviewQuery) -> dict[str, Any]:
        sources, lag = self._census.sources(), source_lag(self._store)
        words = query.search.casefold().split()

        def matches(name: str) -> bool:
            source = sources[name]
            text = f"{name} {source['state']} {source['last_error'] or ''}".casefold()
            return query.state in ("", source["state"]) and all(word in text for word in words)

        found = sorted(filter(matches, sources), key=lambda it: STATES.index(sources[it]["state"]))
        offset = min(query.offset, max(len(found) - 1, 0) // SOURCE_ROWS * SOURCE_ROWS)
        # Unlike the census, the rows are read afresh, so that a button's effect shows at once.
        shown = read_sources(self._store, found[offset : offset + SOURCE_ROWS])
        return {
            "states": Counter(source["state"] for source in sources.values()),
            "lag": max(lag.values(), default=0),
            "matching": len(found),
            "offset": offset,
            "page_size": SOURCE_ROWS,
            "rows": [{"name": name, "lag": lag.get(name, 0), **it} for name, it in shown.items()],
        }

    def _read_summary(self, entry: LogEntry) -> str:
        event = msgspec.json.decode(read_event(self._store, entry.id) or b"{}")
        return str(event.get("summary") or "")[:_LONGEST_SUMMARY]

    def _event(self, entry: LogEntry) -> dict[str, Any]:
        return {
            "id": entry.id,
            "stored_at": entry.stored_at,
            "source": entry.source,
            "event_type": entry.event_type,
            "summary": self._summary(entry),
        }

    def _dead(self, sinks: list[str]) -> list[dict[str, Any]]:
        """The events that hold up a sink in strict order, then the newest dead letters."""
        latest = (it for sink in sinks for it in latest_failures(self._store, sink, DEAD_ROWS))
        failed = [it for it in latest if it.needs_a_person]
        failed.sort(key=lambda it: (it.failure.fate != "holding", -it.ref.event_number))
        return [
            {"sink": sink, "state": failure.fate, "error": failure.error, **self._event(entry)}
            for sink, ref, failure in failed[:DEAD_ROWS]
            for entry in read_log(self._store, ref.event_number, ref.event_number)
        ]
