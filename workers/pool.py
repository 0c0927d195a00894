"""A pool of threads in which a poll that waits on a silent server takes up no slot.

Threads cannot be interrupted, and a silent server may only be slow. So such a poll keeps its
thread until its own deadline, and the worker takes another wake-up in its place.
"""

import resource
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from celery import bootsteps
from celery.concurrency.thread import TaskPool
from celery.worker import state

from postbell.engine.patience import patience

LOOK_SECONDS = 0.125
SPARE_THREADS_PER_SLOT = 64


class LendingPool(TaskPool):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.slots = int(self.limit or 1)
        self._most_silent = self.slots * SPARE_THREADS_PER_SLOT
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if descriptors != resource.RLIM_INFINITY:
            self._most_silent = min(self._most_silent, descriptors // 4)
        self.executor = self._new_executor()
        self._most_lent = 0
        self._busy_clocks: set[int] = set()
        self._still_since: dict[tuple[int, int], float] = {}

    def on_apply(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return super().on_apply(partial(self._run, target), *args, **kwargs)

    def slots_to_lend(self) -> int:
        """One for each task whose thread's CPU clock has stood still for longer than is usual.

        Accounts tend to hang in runs, as when a host goes down. To get through one at twice the
        pace, those that have only just fallen silent count twice.
        """
        now = time.monotonic()
        readings = [(clock, time.clock_gettime_ns(clock)) for clock in self._busy_clocks.copy()]
        self._still_since = {it: self._still_since.get(it, now) for it in readings}
        usual = patience.seconds
        silences = [now - it for it in self._still_since.values() if now - it >= usual]
        fresh = sum(seconds < 2 * usual for seconds in silences)
        return min(len(silences) + min(fresh, self.slots), self._most_silent)

    def end_spare_threads(self, lent: int) -> None:
        """An executor never ends its idle threads, so it is replaced once most loans are over."""
        self._most_lent = max(self._most_lent, lent)
        if self._most_lent > 2 * lent + self.slots:
            self.executor.shutdown(wait=False)
            self.executor, self._most_lent = self._new_executor(), 0

    def _new_executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.slots + self._most_silent)

    def _run(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if sys.platform != "linux":  # Elsewhere, one thread cannot read another's clock.
            return target(*args, **kwargs)
        clock = time.pthread_getcpuclockid(threading.get_ident())
        self._busy_clocks.add(clock)
        try:
            return target(*args, **kwargs)
        finally:
            self._busy_clocks.discard(clock)


class LendSlots(bootsteps.StartStopStep):
    """Sets how many wake-ups the worker may hold: one for each slot, its own or lent."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, parent: Any) -> None:
        self._consumer, self._timer = parent, None
        parent.on_task_message.add(self._look_soon)
        self._look_soon()

    def stop(self, parent: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def _look_soon(self, *_: object) -> None:
        if not self._timer:
            self._timer = self._consumer.timer.call_after(LOOK_SECONDS, self._adjust)

    def _adjust(self) -> None:
        consumer, self._timer = self._consumer, None
        if state.reserved_requests:  # An idle worker is left to sleep.
            self._look_soon()
        lent = consumer.pool.slots_to_lend()
        consumer.pool.end_spare_threads(lent)
        consumer.qos.value = consumer.pool.slots + lent
