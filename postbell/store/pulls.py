"""A sink's queue, as the clients that pull it see it. Only a confirmation takes an event out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from postbell.errors import PostbellError
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.queues import Ref

MOST_BATCHES = 10_000
MOST_BATCH_BYTES = 8_000_000
"""Bounds on one sink's batch records. A ref takes some 70 bytes."""
_CHUNK = 1000


class TooManyLeases(PostbellError):
    """The sink hands out no more until a batch is confirmed or its lease ends."""


class Survey(NamedTuple):
    paused: bool
    last_batch: int
    backlog_by_type: dict[str, int]
    leased: list[Ref]


def survey(store: Store, sink: str, *, leases: bool) -> Survey:
    while "again" in (found := store.run("survey_pull", sink=sink, leases=leases, most=_CHUNK)):
        pass
    leased = [Ref.parse(text) for batch in found["leased"] for text in msgspec.json.decode(batch)]
    return Survey(found["paused"], found["last_batch"], found["types"], leased)


def ready_refs(store: Store, sink: str, rank: float) -> Iterator[tuple[Ref, float]]:
    """The queue from this rank on, each ref with its rank."""
    previous: dict[bytes, float] = {}
    while True:
        # Ranks may tie, so each chunk starts at the rank with which the last one ended.
        chunk = store.redis.zrangebyscore(
            keys.READY + sink, rank, "+inf", 0, _CHUNK + 1, withscores=True
        )
        new = [(text, its_rank) for text, its_rank in chunk if text not in previous]
        for text, rank in new:
            yield Ref.parse(text.decode()), rank
        if not new or len(chunk) <= _CHUNK:
            return
        previous = dict(chunk)


def expire_refs(store: Store, sink: str, refs: Sequence[Ref]) -> None:
    for start in range(0, len(refs), _CHUNK):
        store.run("expire_refs", sink=sink, refs=[ref.text for ref in refs[start : start + _CHUNK]])


def open_batch(
    store: Store, sink: str, refs: Sequence[Ref], lease: float | None, surveyed: Survey
) -> int | None:
    """Returns the new batch's id, or None if the survey is out of date."""
    result = store.run(
        "open_batch",
        msgspec.json.encode([ref.text for ref in refs]),
        sink=sink,
        lease_ms=lease and round(lease * 1000),
        last_batch=surveyed.last_batch,
        most_batches=MOST_BATCHES,
        most_bytes=MOST_BATCH_BYTES,
    )
    if result.get("refused") == "full":
        raise TooManyLeases("Too many batches are leased; confirm one, or wait for a lease to end.")
    return result.get("batch")


def confirm_batch(store: Store, sink: str, batch: int, ids: Sequence[int] | None) -> int | None:
    """Returns how many of the events were still owed, or None if the batch is unknown."""
    texts = None if ids is None else list(map(str, ids))
    return store.run("confirm_batch", sink=sink, batch=str(batch), ids=texts).get("confirmed")
