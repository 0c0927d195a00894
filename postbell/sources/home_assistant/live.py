"""The watcher's subscription, which stores changes as they happen."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial

import msgspec

from postbell.errors import Unavailable
from postbell.sources.base import Page, Poll
from postbell.sources.home_assistant.connection import Connection
from postbell.sources.home_assistant.home import STATES_IN_A_PAGE, Home
from postbell.sources.home_assistant.settings import HomeAssistantSettings
from postbell.sources.home_assistant.states import TICK, Change, State, StateChanged
from postbell.sources.home_assistant.timeline import Timeline

_MOST_WAITING = 50_000
_PATIENCE_SECONDS = 300
_RETRY_SECONDS = 0.5

Commit = Callable[[Callable[[Poll], Iterable[Page]]], Awaitable[None]]


class Subscription:
    def __init__(
        self, settings: HomeAssistantSettings, commit: Commit, ask_for_poll: Callable[[], None]
    ) -> None:
        self._settings = settings
        self._commit = commit
        self._ask_for_poll = ask_for_poll
        self._watched = frozenset(settings.entity_ids)
        self._waiting: asyncio.Queue[Change | Exception] = asyncio.Queue(_MOST_WAITING)
        self._found_gap = False

    async def run(self, connection: Connection) -> None:
        """Until the connection fails. What it had received by then is stored first."""
        # `subscribe_trigger` would do the filtering, but only administrators may use it.
        await connection.call("subscribe_events", object, event_type="state_changed")
        # The core drops a client that stops reading, so reading goes on during a commit.
        reader = asyncio.create_task(self._read(connection))
        try:
            await self._store([])  # It makes follow-up polls prompt again.
            self._ask_for_poll()
            while True:
                await self._store_waiting()
        finally:
            reader.cancel()

    async def _read(self, connection: Connection) -> None:
        try:
            while True:
                event = await connection.next_event(StateChanged)
                if event.data.entity_id in self._watched:
                    await self._waiting.put(event.read())
        except msgspec.ValidationError as error:
            await self._waiting.put(Unavailable(f"A live change cannot be read: {error}"))
        except Exception as error:
            await self._waiting.put(error)

    async def _store_waiting(self) -> None:
        """Changes that arrive during one commit share the next."""
        taken = [await self._waiting.get()]
        while len(taken) < STATES_IN_A_PAGE and not self._waiting.empty():
            taken.append(self._waiting.get_nowait())
        if changes := [it for it in taken if isinstance(it, Change)]:
            await self._store(changes)
        if self._found_gap:
            self._found_gap = False
            self._ask_for_poll()
        if isinstance(taken[-1], Exception):
            raise taken[-1]

    async def _store(self, changes: list[Change]) -> None:
        """Outlasts a restart of the store, since these changes may be in no history."""
        deadline = time.time() + _PATIENCE_SECONDS
        while True:
            try:
                return await self._commit(partial(self._pages, changes))
            except Unavailable:
                if time.time() > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _pages(self, changes: list[Change], poll: Poll) -> Iterator[Page]:
        home = Home(self._settings, poll, {change.entity_id for change in changes})
        timelines: dict[str, Timeline] = {}
        is_behind = len(changes) == STATES_IN_A_PAGE
        for change in changes:
            start = change.old or State.absent(change.new.updated - TICK)
            timeline = timelines[change.entity_id] = home.timeline(change.entity_id, start)
            entity = timeline.entity
            was_held, seen = bool(entity.held), entity.seen
            if change.old:
                timeline.witness(change.old)
            timeline.witness(change.new)
            timeline.release()
            if not change.is_in_sequence or (entity.held and not was_held):
                self._found_gap = True
            # A poll has seen a later state, and the changes that lead to it are still coming.
            is_behind |= bool(entity.held) and entity.seen > seen
        for timeline in timelines.values():
            home.save(timeline)
        home.cursor.follow_ups = 0
        if is_behind:
            home.cursor.unsettled_at = time.time()
        yield home.page()
