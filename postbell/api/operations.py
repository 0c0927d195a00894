"""What both the command line and the HTTP API do to the store, with the checks before it."""

import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from heapq import merge
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from postbell.api.names import NotFound, require_name
from postbell.config.model import NodeConfig
from postbell.errors import PostbellError
from postbell.settings import parse_duration
from postbell.store import accounts, jobs, repairs
from postbell.store.client import Store
from postbell.store.failures import FailedEvent, by_id, failed_after, failed_events
from postbell.store.history import LogEntry, read_event
from postbell.store.jobs import Kind, read_job
from postbell.store.nodes import is_any_node_alive
from postbell.store.replay import Selection, replay
from postbell.store.routes import Route, load_routes
from postbell.store.status import is_job, job_names, some_job_names

_MOST_COMPARED = 200


def names_to_suggest(store: Store, kind: Kind) -> set[str]:
    """None among very many, where comparing is slow and some name is always close."""
    names = some_job_names(store, kind, _MOST_COMPARED + 1)
    return set(names) if len(names) <= _MOST_COMPARED else set()


def require_job(store: Store, kind: Kind, name: str) -> None:
    if not is_job(store, kind, name):
        require_name(kind, name, names_to_suggest(store, kind))


class EventFilter(NamedTuple):
    source: str | None = None
    event_type: str | None = None
    """A glob."""

    def takes_type(self, event_type: str) -> bool:
        return not self.event_type or fnmatchcase(event_type, self.event_type)

    def takes(self, source: str, event_type: str) -> bool:
        return (not self.source or source == self.source) and self.takes_type(event_type)

    def takes_entry(self, entry: LogEntry) -> bool:
        return self.takes(entry.source, entry.event_type)


def event_filter(
    config: NodeConfig, store: Store, source: str | None, event_type: str | None
) -> EventFilter:
    if source and source not in config.source_names:
        require_job(store, "source", source)
    return EventFilter(source, event_type)


def require_pollable(store: Store, source: str) -> None:
    job = read_job(store, "source", source, "state", "removed", "paused", "hold_until", "error")
    if job["removed"] or (not job["state"] and is_any_node_alive(store)):
        raise PostbellError(
            f"No running Postbell has {source!r} among its sources; "
            "`postbell reload` applies a changed config."
        )
    if job["paused"]:
        raise PostbellError(f"{source} is paused; `postbell resume` ends that.")
    if (until := int(job["hold_until"] or 0) / 1000) > time.time():
        raise PostbellError(
            f"{source} was told to wait until {datetime.fromtimestamp(until):%Y-%m-%d %H:%M:%S}. "
            f"{job['error'] or ''}"
        )


def set_paused(store: Store, kind: Kind, name: str, *, paused: bool) -> None:
    jobs.set_paused(store, kind, name, paused=paused)
    if kind == "source":
        accounts.touch(store, [name])


def _chosen_sinks(config: NodeConfig, store: Store, sink: str | None) -> list[str]:
    sinks = job_names(store, "sink")
    if sink is None:
        return sinks
    require_name("sink", sink, {*config.sink_names, *sinks})
    return [sink]


def find_failed(
    config: NodeConfig, store: Store, sink: str | None, ids: Collection[int] = ()
) -> list[FailedEvent]:
    """The failed events of one sink or of all, dead or not. Each of `ids` must be among them."""
    sinks = _chosen_sinks(config, store, sink)
    failed = [event for name in sinks for event in failed_events(store, name)]
    numbers = set(ids)
    if missing := numbers - {event.ref.event_number for event in failed}:
        raise NotFound(
            f"No failed event has id {min(missing)}; `postbell dead --failing` lists them."
        )
    return [event for event in failed if not numbers or event.ref.event_number in numbers]


def list_failed(
    config: NodeConfig, store: Store, sink: str | None, after: int, *, failing: bool
) -> Iterator[FailedEvent]:
    """`failed_after`, for one sink or for all."""
    sinks = _chosen_sinks(config, store, sink)
    return merge(*(failed_after(store, name, after, failing=failing) for name in sinks), key=by_id)


def resolve_failed(
    config: NodeConfig, store: Store, sink: str | None, ids: Collection[int], *, retry: bool
) -> int:
    """Retry or drop the failed events with these ids, or with none given, all dead letters."""
    chosen = (
        it for it in find_failed(config, store, sink, ids) if ids or it.failure.fate == "dead"
    )
    return sum(
        repairs.resolve_failures(store, name, [event.ref for event in events], retry=retry)
        for name, events in groupby(chosen, lambda event: event.sink)
    )


def describe_failed(store: Store, failed: FailedEvent, *, whole: bool) -> dict[str, Any]:
    event = read_event(store, failed.ref.event_number) or b"{}"
    return {
        "id": failed.ref.event_number,
        "sink": failed.sink,
        "state": "retrying" if failed.failure.fate == "suspect" else failed.failure.fate,
        "attempts": failed.failure.attempts,
        "failed_at": datetime.fromtimestamp(failed.failure.time, UTC).isoformat(),
        "error": failed.failure.error,
        "summary": msgspec.json.decode(event).get("summary"),
        "event": msgspec.Raw(event) if whole else None,
    }


def parse_moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        pass
    try:
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    except ValueError:
        raise ValueError("give a time like 2027-01-02T09:30, or an age like 2h.") from None


def replay_events(config: NodeConfig, store: Store, sink: str, selection: Selection) -> int:
    route = _routes_with(config, store, sink)[sink]
    if selection.source is not None:
        require_job(store, "source", selection.source)
    return replay(store, sink, route, selection)


def move_queue(config: NodeConfig, store: Store, from_sink: str, sink: str) -> int:
    routes = _routes_with(config, store, sink)
    require_job(store, "sink", from_sink)
    if from_sink in routes:
        raise PostbellError(
            f"Sink {from_sink!r} is in use; remove it from the config and reload first."
        )
    if not routes[sink].queued:
        raise PostbellError(f"Sink {sink!r} has no queue to move events to.")
    return repairs.empty_queue(store, from_sink, heir=sink)


def _routes_with(config: NodeConfig, store: Store, sink: str) -> dict[str, Route]:
    routes = load_routes(store).by_sink
    if sink in config.sink_names and sink not in routes:
        raise PostbellError(f"Sink {sink!r} is new; start or reload Postbell first.")
    require_name("sink", sink, routes)
    return routes
