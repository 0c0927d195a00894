"""What only a person may decide: the fate of failed events, and of removed sources and sinks."""

from collections.abc import Sequence

from postbell.errors import PostbellError
from postbell.store.client import Store
from postbell.store.jobs import Kind
from postbell.store.queues import Ref

_CHUNK = 1000


def resolve_failures(store: Store, sink: str, refs: Sequence[Ref], *, retry: bool) -> int:
    """Retry or drop failed events. Returns how many were still there."""
    texts = [ref.text for ref in refs]
    chunks = (texts[start : start + _CHUNK] for start in range(0, len(texts), _CHUNK))
    return sum(
        store.run("resolve_failures", sink=sink, refs=chunk, retry=retry)["resolved"]
        for chunk in chunks
    )


def empty_queue(store: Store, sink: str, heir: str | None = None) -> int:
    """Move all that a removed sink is owed to `heir`, or drop it. Returns how many events."""
    total = 0
    while taken := store.run("empty_queue", sink=sink, heir=heir, most=_CHUNK)["taken"]:
        total += taken
    return total


def retire(store: Store, kind: Kind, name: str) -> None:
    if not store.run("retire_job", kind=kind, name=name)["retired"]:
        raise PostbellError(
            f"A running Postbell still has {name!r} in its config; run `postbell reload` first."
        )


def forget(store: Store, kind: Kind, name: str) -> int:
    """Delete all state of a job that no living node names. Returns the events dropped with it."""
    retire(store, kind, name)
    dropped = empty_queue(store, name) if kind == "sink" else 0
    store.run("forget_job", kind=kind, name=name)
    return dropped
