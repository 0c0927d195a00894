"""The stored events for all SSE clients of one process, and the frames that each one gets."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import msgspec
import redis

from postbell.api.operations import EventFilter
from postbell.errors import Undeliverable
from postbell.events import Delivery
from postbell.store.client import Store
from postbell.store.history import LogEntry, last_id
from postbell.store.routes import Route
from postbell.store.status import read_jobs
from postbell.store.tailing import Stretch, read_after, wait_and_read

_KEPT_STRETCHES = 8
_RETRY_SECONDS = 0.25
_HEARTBEAT = b"event: heartbeat\ndata: ping\n\n"


def _info(text: str) -> bytes:
    return f"event: info\ndata: {text}\n\n".encode()


class Feed:
    """Clients that keep up share one blocking read. One that lags reads the history at its own
    pace, so nothing piles up for it here."""

    def __init__(self, store: Store, routes: Mapping[str, Route]) -> None:
        self._store = store
        self._routes = routes
        self._selects = lru_cache(50_000)(
            lambda sink, source, event_type: routes[sink].selects(source, event_type)
        )
        self._recent: deque[Stretch] = deque(maxlen=_KEPT_STRETCHES)
        self._head = 0
        self._reading: asyncio.Task[Stretch | None] | None = None
        self._paused: set[str] = set()
        self._closed = False

    def close(self) -> None:
        """End every stream."""
        self._closed = True
        if self._reading:
            self._reading.cancel()

    def newest_id(self) -> int:
        """Where a new client starts. Blocks."""
        self._note_pauses()
        return last_id(self._store)

    async def frames(
        self, sink: str, wanted: EventFilter, position: int, newest: int, heartbeat: float
    ) -> AsyncIterator[bytes]:
        yield _info("connected")
        if position > newest:
            yield self._render(sink, wanted, Stretch(position, newest, [], []), position)
            position = newest
        next_heartbeat = time.monotonic() + heartbeat
        while not self._closed:
            chunk = b""
            if stretch := await self._next(sink, position, next_heartbeat - time.monotonic()):
                render = partial(self._render, sink, wanted, stretch, position)
                chunk = await asyncio.to_thread(render) if self._routes[sink].when else render()
                position = stretch.last
            if chunk or time.monotonic() >= next_heartbeat:
                yield chunk or _HEARTBEAT
                next_heartbeat = time.monotonic() + heartbeat

    async def _next(self, sink: str, position: int, patience: float) -> Stretch | None:
        """None if there is nothing to send yet."""
        try:
            if sink in self._paused:
                await asyncio.sleep(min(_RETRY_SECONDS, patience))
                await asyncio.to_thread(self._note_pauses)
                return None
            for stretch in self._recent:
                if stretch.after <= position < stretch.last:
                    return stretch
            if position < self._head:
                stretch = await asyncio.to_thread(self._read, read_after, position)
                return None if sink in self._paused else stretch
        except redis.RedisError:
            await asyncio.sleep(_RETRY_SECONDS)
            return None
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read_on(position))
        reading = self._reading
        await asyncio.wait([reading], timeout=patience)
        read = reading.result() if reading.done() and not self._closed else None
        return read if read and read.after == position and sink not in self._paused else None

    async def _read_on(self, position: int) -> Stretch | None:
        try:
            stretch = await asyncio.to_thread(self._read, wait_and_read, position)
        except redis.RedisError:
            await asyncio.sleep(_RETRY_SECONDS)
            return None
        if stretch.last < position:
            self._recent.clear()  # Redis lost data, and will give these ids to other events.
        elif stretch.last > position:
            self._recent.append(stretch)
        self._head = stretch.last
        return stretch

    def _read(self, read: Callable[..., Stretch], position: int) -> Stretch:
        stretch = read(self._store, position, self._is_wanted)
        self._note_pauses()
        return stretch

    def _is_wanted(self, entry: LogEntry) -> bool:
        return any(self._selects(sink, entry.source, entry.event_type) for sink in self._routes)

    def _note_pauses(self) -> None:
        jobs = read_jobs(self._store, "sink", list(self._routes), "paused")
        self._paused = {name for name, job in jobs.items() if "paused" in job}

    def _render(self, sink: str, wanted: EventFilter, stretch: Stretch, position: int) -> bytes:
        frames = [_info(loss)] if (loss := stretch.loss_after(position)) else []
        route = self._routes[sink]
        for event in stretch.events:
            if (
                event.id > position
                and self._selects(sink, event.source, event.event_type)
                and wanted.takes_type(event.event_type)
            ):
                try:
                    if route.accepts(partial(_as_stored, event)):
                        frames.append(
                            b"id: %d\nevent: message\ndata: %b\n\n" % (event.id, event.body)
                        )
                except Undeliverable as error:
                    frames.append(_info(f"skipped event {event.id}: {error}"))
        return b"".join(frames)


def _as_stored(event: Delivery) -> dict[str, Any]:
    """As `when` sees it on every other sink: without its `id`."""
    members: dict[str, Any] = msgspec.json.decode(event.body)
    del members["id"]
    return members
