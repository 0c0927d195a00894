"""How many events were stored and delivered in each minute of the last hour."""

from itertools import pairwise

import msgspec

from postbell.store.client import Store

MINUTES = 60


class Minute(msgspec.Struct):
    start: int
    """In seconds since 1970."""
    stored: int = 0
    delivered: int = 0


def sample_throughput(store: Store) -> None:
    """Call it often: only the first call in a minute writes."""
    store.run("sample_throughput", minutes=MINUTES)


def read_throughput(store: Store) -> list[Minute]:
    """Oldest first; the last is still going on."""
    result = store.run("sample_throughput", minutes=MINUTES, read=True)
    now = result["current"][0]
    minutes = {number: Minute(number * 60) for number in range(now - MINUTES + 1, now + 1)}
    for before, after in pairwise([*result["samples"], result["current"]]):
        minute = minutes[before[0]]
        minute.stored = after[1] - before[1]
        minute.delivered = max(after[2] - before[2], 0)  # A forgotten sink takes its count along.
    return list(minutes.values())
