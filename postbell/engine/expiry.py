"""Events that outlive the time to live that their sink asks for."""

import time
from typing import Any

from postbell.events import Delivery
from postbell.sinks.base import Outlet
from postbell.sinks.settings import QueuedSinkSettings
from postbell.store import jobs
from postbell.store.client import Store
from postbell.store.jobs import Lease
from postbell.store.queues import Ref, Result, Wanted, exchange_deliveries, load_deliveries

_SWEEP_SECONDS = 5
_SWEPT_AT_ONCE = 200


def is_expired(settings: QueuedSinkSettings, ref: Ref, delivery: Delivery, now: float) -> bool:
    """An event that a person has replayed or retried does not expire."""
    ttl = None if ref.mark else settings.time_to_live(delivery.event_type)
    return ttl is not None and now - delivery.created_at.timestamp() > ttl


def expire_unpulled(store: Store, lease: Lease, sink: Outlet[Any]) -> None:
    """A turn for a queue that clients pull: clear its front, in case none of them comes."""
    now = time.time()
    window = exchange_deliveries(store, lease, [], {}, Wanted("all", _SWEPT_AT_ONCE, True, 0, now))
    refs = [Ref.parse(text) for text in window.refs] if sink.mode == "pull" else []
    expired: list[tuple[str, Result]] = [
        (ref.text, "expired")
        for ref, delivery in zip(refs, load_deliveries(store, refs), strict=True)
        if delivery and is_expired(sink.settings, ref, delivery, now)
    ]
    backlog = exchange_deliveries(store, lease, expired, {}, None).backlog
    # Not all of them may have gone: a sink that was pushed to has some chained behind others.
    pause = 0 if backlog < window.backlog else _SWEEP_SECONDS
    jobs.end_turn(store, lease, delay=pause if backlog else None, hold=pause)
