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

SILENCE_SECONDS = 0.25
SPARE_THREADS_PER_SLOT = 64


class LendingPool(TaskPool):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.slots = int(self.limit or 1)
        self._most_silent = self.slots * SPARE_THREADS_PER_SLOT
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if descriptors != resource.RLIM_INFINITY:
            self._most_silent = min(self._most_silent, descriptors // 4)
        self.executor = ThreadPoolExecutor(self.slots + self._most_silent)
        self._busy_clocks: set[int] = set()
        self._cpu_times: dict[int, int] = {}

    def on_apply(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return super().on_apply(partial(self._run, target), *args, **kwargs)

    def count_silent(self) -> int:
        """The tasks that have used no CPU at all since the last call."""
        before = self._cpu_times
        self._cpu_times = {it: time.clock_gettime_ns(it) for it in self._busy_clocks.copy()}
        return min(len(before.items() & self._cpu_times.items()), self._most_silent)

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
    """Sets how many wake-ups the worker may hold: one for each slot and each silent poll."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, parent: Any) -> None:
        self._timer = parent.timer.call_repeatedly(SILENCE_SECONDS, self._adjust, (parent,))

    def stop(self, parent: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def _adjust(self, consumer: Any) -> None:
        consumer.qos.value = consumer.pool.slots + consumer.pool.count_silent()
