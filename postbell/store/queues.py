"""A sink's queue, as the worker that drains it sees it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from postbell.events import Delivery
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import decode_event
from postbell.store.jobs import Fields, Lease, LeaseLost

Fate = Literal["suspect", "retrying", "holding", "dead"]
"""Where a failed event waits: for proof that the sink works, for its own next attempt, at the
head of a sink that keeps strict order, or for a person."""


class Ref(msgspec.Struct, frozen=True):
    """An event's place in one queue; `lua/shared/4-queues.lua` defines the text."""

    text: str
    event_number: int
    size: int
    entity: str
    mark: str
    event_type: str

    @classmethod
    def parse(cls, text: str) -> "Ref":
        number, _rank, size, entity, _receipt, mark, event_type = text.split(":", 6)
        return cls(text, int(number), int(size), entity, mark.partition(".")[0], event_type)


class Failure(msgspec.Struct):
    fate: Fate
    error: str
    time: float
    attempt: int
    """The sink's running number of the attempt that failed."""
    attempts: int
    strikes: int = 0
    """Failures since the first one that counted against the event."""
    first_strike: float = 0
    """On the sink's clock, which stands still during outages."""
    retry_at: float = 0


Result = Failure | Literal["expired"] | None
"""What became of an event. None means delivered."""


class Wanted(msgspec.Struct):
    """What to list next; see `lua/exchange_deliveries.lua`."""

    listing: Literal["all", "in_order", "probes"]
    most: int
    unproven: bool
    """Whether to include the suspects whose attempts came after `proven_through`."""
    proven_through: int
    time: float


class Window(msgspec.Struct):
    """The front of a queue. Listing a ref does not take it out."""

    refs: Sequence[str] = ()
    failures: dict[str, Failure] = {}
    next_retry: float | None = None
    backlog: int = 0
    others_wait: bool = False
    paused: bool = False


def exchange_deliveries(
    store: Store,
    lease: Lease,
    results: Sequence[tuple[str, Result]],
    fields: Fields,
    wanted: Wanted | None,
) -> Window:
    """Record results, in the order in which they came, and list what to send next."""
    reply = store.run(
        "exchange_deliveries",
        lease=lease,
        results=[(ref, *_filing(result)) if result else (ref,) for ref, result in results],
        fields=fields,
        wanted=wanted,
    )
    if "refused" in reply:
        raise LeaseLost("The deliveries could not be recorded: the lease ran out.")
    return Window(
        list(reply["refs"]),
        {ref: msgspec.json.decode(text, type=Failure) for ref, text in reply["failures"].items()},
        reply.get("next_retry"),
        reply["backlog"],
        reply["others_wait"],
        reply["paused"],
    )


def _filing(result: Failure | str) -> tuple[object, ...]:
    if isinstance(result, str):
        return (result,)
    score = result.attempt if result.fate == "suspect" else result.retry_at
    return result.fate, msgspec.json.encode(result).decode(), score


def load_deliveries(store: Store, refs: Sequence[Ref]) -> list[Delivery | None]:
    """None stands for an event that was dropped and trimmed since it was listed."""
    bodies = store.redis.hmget(keys.EVENTS, [ref.event_number for ref in refs]) if refs else []
    return [
        decode_event(ref.event_number, body, ref.mark) if body else None
        for ref, body in zip(refs, bodies, strict=True)
    ]
