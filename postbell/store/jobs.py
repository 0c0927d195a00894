"""Turns, leases and wake-ups of jobs. A job is a source to poll or a sink to drain."""

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from postbell.errors import PostbellError
from postbell.store import keys
from postbell.store.client import Store

LEASE_SECONDS = 10
_HOME_SECONDS = 4
MOST_RECEIPTS = 2000
"""How many receipts one poll is handed."""

Kind = Literal["source", "sink"]
KINDS: tuple[Kind, ...] = ("source", "sink")
Fields = Mapping[str, str | int | float | bytes | None]
"""Changes to a job's hash. None deletes a field."""


class LeaseLost(PostbellError):
    """The turn is over: its lease ran out, and another worker may have the job."""


class BelongsElsewhere(PostbellError):
    """Another worker has the source's connection, and should get this wake-up."""

    def __init__(self, home: str) -> None:
        super().__init__(f"The source is polled by worker {home}.")
        self.home = home


class Lease(msgspec.Struct, frozen=True):
    kind: Kind
    name: str
    token: str = msgspec.field(default_factory=secrets.token_hex)


class Turn(msgspec.Struct):
    """A job as it stood when its lease was taken."""

    job: dict[str, str]
    cursor: str = ""
    receipts: Sequence[str] = ()
    routes_revision: int = 0


class Room(msgspec.Struct):
    """What a paused source waits for: `bytes` of room for events to these `sinks`."""

    sinks: Sequence[str] = ()
    bytes: int = 0


def job_key(kind: Kind, name: str) -> str:
    return (keys.SOURCE if kind == "source" else keys.SINK) + name


def _milliseconds(seconds: float) -> int:
    return max(0, round(seconds * 1000))


def begin_turn(
    store: Store,
    lease: Lease,
    queue: str,
    account: str | None = None,
    *,
    home: str | None = None,
    passed: bool = False,
) -> Turn | None:
    """Take the lease. None means that the job is busy, held back or not for this queue.

    With this worker's id as `home`, it may raise `BelongsElsewhere`. `passed` says that the
    wake-up was passed on for that reason.
    """
    result = store.run(
        "begin_turn",
        lease=lease,
        lease_ms=LEASE_SECONDS * 1000,
        queue=queue,
        account=account,
        most_receipts=MOST_RECEIPTS,
        home=home,
        passed=passed,
    )
    if "pass_to" in result:
        raise BelongsElsewhere(result["pass_to"])
    if "job" not in result:
        return None
    del result["wakeups"]
    return Turn(**result)


def end_turn(
    store: Store,
    lease: Lease,
    fields: Fields | None = None,
    *,
    delay: float | None,
    hold: float = 0,
    pause: Room | None = None,
    finished: bool = False,
    interval: float | None = None,
    in_line: bool = False,
) -> None:
    """Give up the lease. The next turn comes after `delay` or a wake-up, never within `hold`.

    If `delay` is the rest of an `interval`, the turn may come sooner, where fewer others do.
    """
    store.run(
        "end_turn",
        lease=lease,
        fields=fields or {},
        delay_ms=None if delay is None else _milliseconds(max(delay, hold)),
        hold_ms=_milliseconds(hold),
        pause=pause,
        finished=finished,
        interval_ms=None if interval is None else _milliseconds(interval),
        in_line=in_line,
    )


def report_home(store: Store, home: str, *, takes_polls: bool) -> list[str]:
    """Returns the sources that were this worker's, and have been polled by another since."""
    lease_ms = _HOME_SECONDS * 1000 if takes_polls else None
    return list(store.run("report_home", home=home, lease_ms=lease_ms)["moved"])


def renew_leases(store: Store, leases: Sequence[Lease]) -> list[bool]:
    return list(store.run("renew_leases", leases=leases, lease_ms=LEASE_SECONDS * 1000)["renewed"])


def request_poll(store: Store, name: str) -> None:
    """A person asks for a poll, which cuts a back-off short. During a poll, another follows it."""
    store.run("wake_sources", names=[name], manual=True)


def notify_sources(store: Store, names: Sequence[str]) -> None:
    """Like `request_poll`, but a source that is failing or paused goes on waiting."""
    store.run("wake_sources", names=names, manual=False)


def set_paused(store: Store, kind: Kind, name: str, *, paused: bool) -> None:
    """The job must exist. A paused sink's queue goes on filling."""
    store.run("pause_job", kind=kind, name=name, paused=paused)


def wake_due(
    store: Store, pass_home: Callable[[Sequence[tuple[str, str]]], None] | None = None
) -> tuple[int, float, bool]:
    """Wake the jobs that are due. Returns how many, the seconds until the next one is, and
    whether any coalescing group is open.

    `pass_home` gets pairs of a source and the worker to whose own queue its wake-up should go.
    """
    result = store.run("wake_due", most=1000, passes_home=pass_home is not None)
    if pass_home and result["passed"]:
        pass_home(result["passed"])
    return result["woken"], max(result.get("next_ms", math.inf), 0) / 1000, result["has_groups"]


def count_waiting(store: Store, queue: str) -> int:
    return int(store.redis.zcard(keys.WAITING + queue))


def longest_waiting(store: Store, queue: str, count: int) -> list[tuple[str, int]]:
    """The names that have waited longest for a worker, each with its wake-up's time."""
    found = store.redis.zrange(keys.WAITING + queue, 0, count - 1, withscores=True)
    return [(name.decode(), int(sent)) for name, sent in found]


def resend_wakeups(store: Store, queue: str, lost: Sequence[tuple[str, int]]) -> None:
    kind = "sink" if queue == "deliver" else "source"
    store.run("resend_wakeups", kind=kind, queue=queue, lost=lost)


def read_job(store: Store, kind: Kind, name: str, *fields: str) -> dict[str, Any]:
    """The fields as text; absent ones are None."""
    values = store.redis.hmget(job_key(kind, name), fields)
    return {field: value and value.decode() for field, value in zip(fields, values, strict=True)}
