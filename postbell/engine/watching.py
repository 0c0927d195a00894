"""Listens for the push notices of this watcher's share of sources, and enqueues polls for them."""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import redis

from postbell.engine.inlet import StoreInlet
from postbell.engine.node import Node
from postbell.engine.polling import retry_delay
from postbell.errors import PostbellError, Unavailable
from postbell.sources.gateway import Listener
from postbell.store import jobs
from postbell.store.status import read_jobs
from postbell.store.watchers import WatcherLease

ROUND_SECONDS = 1
STEADY_SECONDS = 60
"""A connection that lasted this long starts its back-off afresh."""
NO_PUSH_SECONDS = 6 * 3600
"""How long until a server that offered no push is asked again."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, node: Node, capacity: int) -> None:
        self._node = node
        names = [name for name, source in node.sources.items() if source.pushes]
        if len(names) > capacity:
            log.warning(
                "watch.limited to %d of %d sources; raise the limit on open files or add a watcher",
                capacity,
                len(names),
            )
        self._inlet = StoreInlet(node)
        for name in names:
            node.sources[name].inlet = self._inlet
        self._lease = WatcherLease(node.store, names, capacity)
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._failures: Counter[str] = Counter()
        self._noticed: set[str] = set()
        self._any_noticed = asyncio.Event()
        # Sources fill the loop's own threads with logins, which must not delay a notice.
        self._store_thread = ThreadPoolExecutor(1)

    async def run(self) -> None:
        """Until cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_share())
                group.create_task(self._enqueue_polls())
                for gateway in self._node.gateways:
                    for name, listener in gateway.listeners().items():
                        group.create_task(self._listen(name, listener))
        finally:
            with suppress(redis.RedisError):
                self._lease.give_up()

    async def _in_store_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._store_thread, call)

    async def _keep_share(self) -> None:
        while True:
            # While Redis is away the connections stay; the node's heartbeat reports that.
            with suppress(redis.RedisError):
                share = await self._in_store_thread(self._lease.renew)
                for name in self._watches.keys() - share:
                    self._watches.pop(name).cancel()
                unwatched = list(share - self._watches.keys())
                for name in await self._in_store_thread(partial(self._working, unwatched)):
                    self._watches[name] = asyncio.create_task(self._watch(name))
            await asyncio.sleep(ROUND_SECONDS)

    def _working(self, names: list[str]) -> list[str]:
        """Only a poll may find out whether a login works, so that bad ones stay rare."""
        found = read_jobs(self._node.store, "source", names, "state", "removed", "paused")
        return [name for name, job in found.items() if job == {"state": "ok"}]

    async def _watch(self, name: str) -> None:
        started = time.monotonic()
        try:
            await self._node.sources[name].watch(partial(self._notice, name))
            delay: float = NO_PUSH_SECONDS
        except Exception as error:
            delay = self._back_off(name, error, time.monotonic() - started)
        await asyncio.sleep(delay)
        del self._watches[name]

    async def _listen(self, name: str, listener: Listener) -> None:
        while True:
            started = time.monotonic()
            try:
                await listener(self._inlet)
                return
            except Exception as error:
                await asyncio.sleep(self._back_off(name, error, time.monotonic() - started))

    def _back_off(self, name: str, error: Exception, lasted: float) -> float:
        self._failures[name] = 1 if lasted > STEADY_SECONDS else self._failures[name] + 1
        if self._failures[name] == 2:  # Servers drop connections now and then; once is no news.
            trace = None if isinstance(error, PostbellError) else error
            log.warning("watch.failing %s: %s", name, self._node.explain(error), exc_info=trace)
        delay = retry_delay(error, self._failures[name], longest=300)
        asked = error.retry_after if isinstance(error, Unavailable) else 0
        return max(asked, delay * random.uniform(0.5, 1))

    def _notice(self, name: str) -> None:
        self._noticed.add(name)
        self._any_noticed.set()

    async def _enqueue_polls(self) -> None:
        while True:
            await self._any_noticed.wait()
            self._any_noticed.clear()
            names, self._noticed = list(self._noticed), set()
            try:
                await self._in_store_thread(partial(jobs.notify_sources, self._node.store, names))
            except redis.RedisError:
                for name in names:
                    self._notice(name)
                await asyncio.sleep(ROUND_SECONDS)
