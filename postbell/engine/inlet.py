"""Stores what services push, for the watcher and the HTTP server."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import redis

from postbell.engine.node import Node
from postbell.engine.polling import push_turn
from postbell.errors import Unavailable
from postbell.events import Event
from postbell.sources.base import Page, Poll
from postbell.store import jobs
from postbell.store.encoding import Origin
from postbell.store.jobs import LeaseLost
from postbell.store.pages import NoRoom, PageWriter

PATIENCE_SECONDS = 30
"""How long a push waits for its source's turn."""
_MOST_IN_A_COMMIT = 200

T = TypeVar("T")
_Addition = tuple[Sequence[Event], "asyncio.Future[None]"]


class StoreInlet:
    def __init__(self, node: Node) -> None:
        self._node = node
        # Sources fill the loop's own threads with logins, which must not delay a push.
        self._threads = ThreadPoolExecutor(8, "inlet")
        self._additions: dict[str, list[_Addition]] = {}
        self._writers: dict[str, asyncio.Task[None]] = {}

    async def wake(self, sources: Sequence[str]) -> None:
        await self._call(partial(jobs.notify_sources, self._node.store, sources))

    async def add(self, source: str, events: Sequence[Event]) -> None:
        """Events that arrive while one commit is being synced share the next."""
        stored = asyncio.get_running_loop().create_future()
        self._additions.setdefault(source, []).append((events, stored))
        if source not in self._writers:
            self._writers[source] = asyncio.create_task(self._write_additions(source))
        await asyncio.shield(stored)

    async def commit(self, source: str, pages: Callable[[Poll], Iterable[Page]]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not await self._call(partial(push_turn, self._node, source, pages)):
            if time.monotonic() > deadline:
                raise Unavailable(f"{source} is paused, or busy with a poll.")
            await asyncio.sleep(0.02)

    async def _write_additions(self, source: str) -> None:
        waiting = self._additions[source]
        while taken := waiting[:_MOST_IN_A_COMMIT]:
            del waiting[: len(taken)]
            events = [event for its_events, _ in taken for event in its_events]
            try:
                await self._call(partial(self._store, source, events))
            except Exception as error:
                for _, stored in taken:
                    stored.set_exception(error)
            else:
                for _, stored in taken:
                    stored.set_result(None)
        del self._additions[source], self._writers[source]

    def _store(self, source: str, events: Sequence[Event]) -> None:
        node = self._node
        job = jobs.read_job(node.store, "source", source, "id", "paused", "removed")
        if not job["id"] or job["paused"] or job["removed"]:
            raise Unavailable(f"{source} is paused or removed.")
        settings = node.sources[source].settings
        origin = Origin(int(job["id"]), source, settings.type)
        writer = PageWriter(node.store, None, "", origin, "", "", node.routes(), settings.coalesce)
        writer.commit(Page(events, None), {"last_success": time.time()})

    async def _call(self, call: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except (redis.RedisError, NoRoom, LeaseLost) as error:
            raise Unavailable(self._node.explain(error)) from None
