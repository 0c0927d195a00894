"""The state of every source and sink, as `postbell status` shows it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.history import Usage
from postbell.store.jobs import Kind
from postbell.store.nodes import is_any_node_alive

_CHUNK = 2000


def job_names(store: Store, kind: Kind) -> list[str]:
    return sorted(name.decode() for name in store.redis.smembers(keys.NAMES + kind))


def backfill_progress(store: Store) -> dict[str, tuple[int, int]]:
    return {
        name.decode(): msgspec.json.decode(progress, type=tuple[int, int])
        for name, progress in store.redis.hgetall(keys.PROGRESS).items()
    }


def read_jobs(
    store: Store, kind: Kind, names: Sequence[str], *fields: str
) -> dict[str, dict[str, Any]]:
    """For each name, those of the fields that are set."""
    jobs: dict[str, dict[str, Any]] = {}
    for start in range(0, len(names), _CHUNK):
        chunk = names[start : start + _CHUNK]
        jobs |= store.run("read_jobs", kind=kind, names=chunk, fields=fields)["jobs"]
    return {name: jobs[name] for name in names}


def _read_all(
    store: Store, kind: Kind, new: Iterable[str], *fields: str
) -> dict[str, dict[str, Any]]:
    return read_jobs(store, kind, sorted({*job_names(store, kind), *new}), *fields)


def _state(job: dict[str, Any]) -> str:
    return next(
        (mark for mark in ("removed", "paused") if mark in job), job.get("state", "starting")
    )


def _time(seconds: str | None) -> str | None:
    return datetime.fromtimestamp(float(seconds), UTC).isoformat() if seconds else None


def _source_status(job: dict[str, Any]) -> dict[str, Any]:
    return {
        "state": _state(job),
        "last_success": _time(job.get("last_success")),
        "last_error": job.get("error") or job.get("problem") or None,
        "events": int(job.get("events", 0)),
    }


def _sink_status(job: dict[str, Any]) -> dict[str, Any]:
    backlog, dead = int(job.get("backlog", 0)), job.get("dead", 0)
    return {
        "state": _state(job),
        "backlog": backlog,
        "delivered": int(job.get("delivered", 0)),
        "dead": dead,
        "expired": int(job.get("expired", 0)),
        "last_error": job.get("error") if job.get("failed") else None,
    }


def read_status(
    store: Store, new_sources: Iterable[str], new_sinks: Iterable[str]
) -> dict[str, Any]:
    """The given names are shown as starting, should the store not know them yet."""
    common = ("state", "removed", "paused", "error")
    sources = _read_all(store, "source", new_sources, *common, "last_success", "problem", "events")
    sinks = _read_all(store, "sink", new_sinks, *common, "backlog", "delivered", "expired")
    stored, owed, limit = (
        int(value or 0)
        for value in store.redis.hmget(keys.STORE, "stored_bytes", "owed_bytes", "max_backlog")
    )
    return {
        "sources": {name: _source_status(job) for name, job in sources.items()},
        "sinks": {name: _sink_status(job) for name, job in sinks.items()},
        "running": is_any_node_alive(store),
        "store": {
            "stored_bytes": stored,
            "owed_bytes": owed,
            "max_backlog": limit,
            "warning": Usage(owed, limit).warning,
        },
    }
