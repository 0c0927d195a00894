"""How far behind polls and deliveries are, in seconds by Redis's clock."""

import time

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.jobs import LEASE_SECONDS

STALL_SECONDS = 20
"""Longer than it takes for a dead worker's work to go on elsewhere."""
_SECOND_LOOK_SECONDS = 0.3


def redis_time(store: Store) -> float:
    seconds, microseconds = store.redis.time()
    return float(seconds + microseconds / 1e6)


def source_lag(store: Store) -> dict[str, float]:
    """For each source whose poll is a second or more late, by how much."""
    now = redis_time(store)
    # Each sorted set, with the ticks per second of its scores.
    waits = dict.fromkeys((keys.DUE + "source", keys.WAITING + "poll", keys.WAITING + "slow"), 1e3)
    waits |= dict.fromkeys(store.run("list_host_lines")["lines"], 1e6)
    late: dict[str, float] = {}
    for key, ticks in waits.items():
        waiting = store.redis.zrangebyscore(key, "-inf", (now - 1) * ticks, withscores=True)
        for name, since in waiting:
            late[name.decode()] = max(late.get(name.decode(), 0), round(now - since / ticks, 1))
    return late


def sink_lag(store: Store) -> dict[str, float]:
    """For each sink with a backlog, how long ago its oldest undelivered event was stored."""
    ages = store.run("read_sink_lag", most=1000)["sinks"]
    return {name: round(age / 1000, 1) for name, age in ages.items()}


def polling_has_stalled(store: Store) -> bool:
    """Whether beat or a queue's workers have stopped. Workers that are only behind have not."""

    def survey() -> tuple[bool, set[tuple[str, str]]]:
        result = store.run(
            "survey_polling", patience_ms=STALL_SECONDS * 1000, lease_ms=LEASE_SECONDS * 1000
        )
        return result["overdue"], set(result["unserved"].items())

    overdue, unserved = survey()
    if overdue or not unserved:
        return overdue
    time.sleep(_SECOND_LOOK_SECONDS)  # A busy worker may just have been between two polls.
    return bool(unserved & survey()[1])
