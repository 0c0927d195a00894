"""The state of every source and sink, as `postbell status` shows it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.disk import disk_warning
from postbell.store.history import Usage
from postbell.store.jobs import Kind
from postbell.store.lag import sink_lag, source_lag
from postbell.store.nodes import is_any_node_alive

_CHUNK = 500
"""Redis serves nobody else during a script."""
_COMMON = ("state", "removed", "paused", "error")


def job_names(store: Store, kind: Kind) -> list[str]:
    return sorted(name.decode() for name in store.redis.smembers(keys.NAMES + kind))


def is_job(store: Store, kind: Kind, name: str) -> bool:
    return bool(store.redis.sismember(keys.NAMES + kind, name))


def some_job_names(store: Store, kind: Kind, most: int) -> list[str]:
    return [name.decode() for name in store.redis.srandmember(keys.NAMES + kind, most)]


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


def read_sources(store: Store, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    jobs = read_jobs(store, "source", names, *_COMMON, "last_success", "problem", "events")
    return {name: _source_status(job) for name, job in jobs.items()}


def read_sinks(store: Store, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    jobs = read_jobs(store, "sink", names, *_COMMON, "backlog", "delivered", "expired")
    return {name: _sink_status(job) for name, job in jobs.items()}


def read_usage(store: Store) -> dict[str, Any]:
    stored, owed, limit = (
        int(value or 0)
        for value in store.redis.hmget(keys.STORE, "stored_bytes", "owed_bytes", "max_backlog")
    )
    return {
        "stored_bytes": stored,
        "owed_bytes": owed,
        "max_backlog": limit,
        "warning": disk_warning(store) or Usage(owed, limit).warning,
    }


def read_status(
    store: Store, new_sources: Iterable[str], new_sinks: Iterable[str]
) -> dict[str, Any]:
    """The given names are shown as starting, should the store not know them yet."""
    return {
        "sources": read_sources(store, sorted({*job_names(store, "source"), *new_sources})),
        "sinks": read_sinks(store, sorted({*job_names(store, "sink"), *new_sinks})),
        "lag": {"sources": source_lag(store), "sinks": sink_lag(store)},
        "running": is_any_node_alive(store),
        "store": read_usage(store),
    }
