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
from postbell.engine.listening import Listeners
from postbell.engine.node import Node
from postbell.engine.polling import retry_delay
from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.sources.gateway import Listener
from postbell.store import jobs
from postbell.store.status import read_jobs
from postbell.store.watchers import WatcherLease

ROUND_SECONDS = 1
MOST_ROUNDS_PUT_OFF = 10
STEADY_SECONDS = 60
"""A connection that lasted this long starts its back-off afresh."""
NO_PUSH_SECONDS = 6 * 3600
"""How long until a server that offered no push is asked again."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, node: Node, capacity: int) -> None:
        self._node = node
        self._inlet = StoreInlet(node)
        needs = {name: node.sources[name].watch_connections for name in node.config.sources}
        self._lease = WatcherLease(node.store, {k: v for k, v in needs.items() if v}, capacity)
        self._listeners = Listeners(node)
        self._listening: dict[str, asyncio.Task[None]] = {}
        self._resting_listeners: set[str] = set()
        self._is_warned = False
        self._rounds_put_off = 0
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
        finally:
            for task in [*self._watches.values(), *self._listening.values()]:
                task.cancel()
            with suppress(redis.RedisError):
                self._lease.give_up()

    async def _in_store_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._store_thread, call)

    async def _keep_share(self) -> None:
        while True:
            # While Redis is away the connections stay; the node's heartbeat reports that.
            with suppress(redis.RedisError):
                self._follow(await self._in_store_thread(self._node.accounts.catch_up))
                share = await self._in_store_thread(self._lease.renew)
                self._warn_of_unwatched()
                for name in self._watches.keys() - share:
                    self._watches.pop(name).cancel()
                unwatched = list(share - self._watches.keys())
                for name in await self._in_store_thread(partial(self._working, unwatched)):
                    self._watches[name] = asyncio.create_task(self._watch(name))
            for name in self._listeners.names() - self._listening.keys():
                self._listening[name] = asyncio.create_task(self._listen(name))
            await asyncio.sleep(ROUND_SECONDS)

    def _follow(self, changed: set[str]) -> None:
        """Stop what has old settings, or waits out a failure that the change may have ended."""
        in_file = any(name in self._node.config.sources for name in changed)
        outdated = set(self._resting_listeners) if in_file else set()
        for name in changed:
            push = self._node.accounts.pushes.get(name)
            self._lease.set_account(name, push.connections if push else 0)
            outdated |= self._listeners.set_account(name, push.listeners if push else ())
            self._failures.pop(name, None)
            if name in self._watches:
                self._watches.pop(name).cancel()
        for name in outdated & self._listening.keys():
            self._listening.pop(name).cancel()
        self._resting_listeners -= outdated

    def _warn_of_unwatched(self) -> None:
        if self._lease.unwatched and not self._is_warned:
            log.warning(
                "watch.limited %d source(s) are only polled; "
                "raise the limit on open files or add a watcher",
                self._lease.unwatched,
            )
        self._is_warned = bool(self._lease.unwatched)

    def _working(self, names: list[str]) -> list[str]:
        """Only a poll may find out whether a login works, so that bad ones stay rare."""
        may_wait = names and self._rounds_put_off < MOST_ROUNDS_PUT_OFF
        if may_wait and jobs.count_waiting(self._node.store, "poll"):
            self._rounds_put_off += 1  # A notice would only join the polls that wait for a worker.
            return []
        self._rounds_put_off = 0
        found = read_jobs(self._node.store, "source", names, "state", "removed", "paused")
        return [name for name, job in found.items() if job == {"state": "ok"}]

    async def _watch(self, name: str) -> None:
        started = time.monotonic()
        try:
            source = await asyncio.to_thread(self._node.sources.__getitem__, name)
            source.inlet = self._inlet
            await source.watch(partial(self._notice, name))
            delay: float = NO_PUSH_SECONDS
        except Exception as error:
            delay = self._back_off(name, error, time.monotonic() - started)
        await asyncio.sleep(delay)
        del self._watches[name]

    async def _listen(self, name: str) -> None:
        listener: Listener | None = None
        while True:
            started = time.monotonic()
            try:
                listener = listener or await asyncio.to_thread(self._listeners.build, name)
                if listener:
                    await listener(self._inlet)
                return
            except Exception as error:
                if isinstance(error, CredentialsRejected):
                    self._resting_listeners.add(name)
                await asyncio.sleep(self._back_off(name, error, time.monotonic() - started))
                self._resting_listeners.discard(name)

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
