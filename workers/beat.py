"""Beat's scheduler. The schedule is in Redis, so any number of beats may run at once."""

import logging
import math
import time
from collections import deque
from functools import partial
from typing import Any

from celery.beat import Scheduler

from postbell.broker import QUEUES, queue_length
from postbell.engine.current import node_of
from postbell.engine.homes import pass_home
from postbell.store import groups, history, jobs

TICK_SECONDS = 0.2
SHORTEST_TICK_SECONDS = 0.01
BUSY_JOBS_PER_SECOND = 50
BUSY_TICK_SECONDS = 0.1
"""A busy beat wakes jobs in batches, which costs it, Redis and the workers less."""
UPKEEP_SECONDS = 1
LOST_AFTER_SECONDS = 2
"""How long a wake-up may be in neither the broker's queue nor a worker's hands."""

log = logging.getLogger("postbell.beat")


class DueScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._node = node_of(self.app)
        self._pause = TICK_SECONDS
        self._woken_at: deque[float] = deque([-math.inf], BUSY_JOBS_PER_SECOND)
        self._next_upkeep = 0.0
        self._missing_since: dict[str, dict[tuple[str, int], float]] = {name: {} for name in QUEUES}
        self._is_warned = False
        self._last_error = ""

    def tick(self, *args: Any, **kwargs: Any) -> float:
        store = self._node.store
        try:
            woken, next_due, has_groups = jobs.wake_due(store, partial(pass_home, self.app))
            more_groups = has_groups and groups.release_due_groups(store)
            if time.monotonic() >= self._next_upkeep:
                self._keep_up()
        except Exception as error:  # Redis or the broker is away; the schedule keeps.
            if self._last_error != str(error):
                log.warning("beat.stalled %s", self._node.explain(error))
            self._last_error = str(error)
            return TICK_SECONDS
        # A job that was just woken may be due again soon, so beat looks more often for a while.
        self._pause = SHORTEST_TICK_SECONDS if woken else min(4 * self._pause, TICK_SECONDS)
        self._woken_at.extend([time.monotonic()] * woken)
        if more_groups or not next_due:
            return 0
        if self._is_busy():
            return BUSY_TICK_SECONDS
        return min(self._pause, max(next_due, SHORTEST_TICK_SECONDS))

    def _is_busy(self) -> bool:
        return time.monotonic() - self._woken_at[0] < 1

    def _keep_up(self) -> None:
        usage, more = history.keep_up(self._node.store)
        self._next_upkeep = 0 if more else time.monotonic() + UPKEEP_SECONDS
        if usage.warning and not self._is_warned:
            log.warning("store.filling %s", usage.warning)
        self._is_warned = bool(usage.warning)
        for queue in QUEUES:
            self._resend_lost(queue)
        self._last_error = ""

    def _resend_lost(self, queue: str) -> None:
        """Queues are first in, first out: if one holds fewer wake-ups than are awaited, it is
        the oldest that are gone. So a long wait for a worker piles up no second wake-up."""
        store, now = self._node.store, time.monotonic()
        awaited = jobs.count_waiting(store, queue)
        shortfall = awaited - queue_length(self.app, queue) if awaited else 0
        missing = jobs.longest_waiting(store, queue, shortfall) if shortfall > 0 else []
        since = {wakeup: self._missing_since[queue].get(wakeup, now) for wakeup in missing}
        self._missing_since[queue] = since
        if lost := [wakeup for wakeup in missing if now - since[wakeup] >= LOST_AFTER_SECONDS]:
            jobs.resend_wakeups(store, queue, lost)
