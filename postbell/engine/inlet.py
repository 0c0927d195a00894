"""Stores what services push, for the watcher and the HTTP server."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NoReturn, TypeVar

import redis

from postbell.engine.node import Node
from postbell.engine.polling import push_turn
from postbell.errors import Unavailable
from postbell.events import Event
from postbell.sources.base import Page, Poll
from postbell.store import jobs
from postbell.store.encoding import Origin
from postbell.store.jobs import Fields, LeaseLost
from postbell.store.pages import NoRoom, PageWriter

PATIENCE_SECONDS = 30
"""How long a push waits for its source's turn."""
ADD_SECONDS = 10
"""How long events wait for a Redis that hangs. Senders commonly give up after 15 s."""
_MOST_IN_A_COMMIT = 200
"""A commit takes no further addition once it has this many events."""

T = TypeVar("T")
_Addition = tuple[Sequence[Event], "asyncio.Future[None]"]


def _take(waiting: deque[_Addition]) -> list[_Addition]:
    """Those for the next commit, leaving out any whose caller has stopped waiting."""
    taken, count = [], 0
    while waiting and count < _MOST_IN_A_COMMIT:
        events, stored = waiting.popleft()
        if not stored.cancelled():
            taken.append((events, stored))
            count += len(events)
    return taken


def _fail_with(error: Exception, _poll: Poll) -> NoReturn:
    raise error


class StoreInlet:
    def __init__(self, node: Node) -> None:
        self._node = node
        # Sources fill the loop's own threads with logins, which must not delay a push.
        self._threads = ThreadPoolExecutor(8, "inlet")
        self._additions: dict[str, deque[_Addition]] = {}
        self._writers: dict[str, asyncio.Task[None]] = {}

    async def wake(self, sources: Sequence[str]) -> None:
        await self._call(partial(jobs.notify_sources, self._node.store, sources))

    async def add(self, source: str, events: Sequence[Event]) -> None:
        """Events that arrive while one commit is being synced share the next."""
        stored = asyncio.get_running_loop().create_future()
        self._additions.setdefault(source, deque()).append((events, stored))
        if source not in self._writers:
            self._writers[source] = asyncio.create_task(self._write_additions(source))
        try:
            async with asyncio.timeout(ADD_SECONDS):
                await stored
        except TimeoutError:
            raise Unavailable(f"Redis did not answer within {ADD_SECONDS} s.") from None

    async def commit(self, source: str, pages: Callable[[Poll], Iterable[Page]]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not await self._call(partial(push_turn, self._node, source, pages)):
            if time.monotonic() > deadline:
                raise Unavailable(f"{source} is paused, or busy with a poll.")
            await asyncio.sleep(0.02)

    async def _write_additions(self, source: str) -> None:
        while taken := _take(self._additions[source]):
            await self._write(source, taken)
        del self._additions[source], self._writers[source]

    async def _write(self, source: str, additions: Sequence[_Addition]) -> None:
        events = [event for its_events, _ in additions for event in its_events]
        try:
            await self._call(partial(self._store, source, events))
        except Exception as error:
            for addition in additions:
                if len(additions) > 1 and not isinstance(error, Unavailable):
                    await self._write(source, [addition])  # One of them cannot be encoded.
                elif not addition[1].done():
                    addition[1].set_exception(error)
        else:
            for _, stored in additions:
                if not stored.done():
                    stored.set_result(None)

    def _store(self, source: str, events: Sequence[Event]) -> None:
        node = self._node
        job = jobs.read_job(node.store, "source", source, "id", "state", "paused", "removed")
        if job["paused"]:
            raise Unavailable(f"{source} is paused, until `postbell resume`.")
        if not job["id"] or job["removed"]:
            raise Unavailable(f"{source} is not among the store's sources at present.")
        settings = node.sources[source].settings
        origin = Origin(int(job["id"]), source, settings.type)
        writer = PageWriter(node.store, None, "", origin, "", "", node.routes(), settings.coalesce)
        state: Fields = {"state": "ok"} if job["state"] == "starting" else {}
        try:
            writer.commit(Page(events, None), {**state, "last_success": time.time()})
        except NoRoom as no_room:
            if job["state"] != "paused":
                # A turn that ends this way shows in `status`, and is resumed once there is room.
                push_turn(node, source, partial(_fail_with, no_room))
            raise
        finally:
            node.routes(writer.routes.revision)  # Or each later commit would be refused once.

    async def _call(self, call: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except (redis.RedisError, NoRoom, LeaseLost) as error:
            raise Unavailable(self._node.explain(error)) from None
