"""A poll: fills each entity's gap from history, and compares with the current states."""

import asyncio
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TypeVar

import msgspec

from postbell.errors import Unavailable
from postbell.sources.base import Page, Poll
from postbell.sources.home_assistant.connection import Connection, UnknownCommand
from postbell.sources.home_assistant.home import STATES_IN_A_PAGE, Home
from postbell.sources.home_assistant.settings import HomeAssistantSettings
from postbell.sources.home_assistant.states import HistoryRow, Named, State, read_state
from postbell.sources.home_assistant.timeline import Timeline

WATCHER_LAG_SECONDS = 2
"""Time for the watcher to store the live changes that it received during a poll."""
_DAYS_RECORDED = 10
_OVERLAP = timedelta(milliseconds=1)
"""Both ends of a period are exclusive."""

T = TypeVar("T")


class _Config(msgspec.Struct):
    state: str = "RUNNING"


class CatchUp:
    def __init__(
        self,
        settings: HomeAssistantSettings,
        poll: Poll,
        connection: Connection,
        runner: asyncio.Runner,
    ) -> None:
        self._settings = settings
        self._connection = connection
        self._runner = runner
        self._home = Home(settings, poll, settings.entity_ids)
        self._started = time.time()
        self._has_history = True
        self._is_waiting = False
        self._problems: list[str] = []

    def pages(self) -> Iterator[Page]:
        states, absent = self._current_states(), State.absent(datetime.now(UTC))
        timelines = [self._home.timeline(name, state or absent) for name, state in states.items()]
        # A turn may end after any page, so busy entities must not always come first.
        for timeline in sorted(timelines, key=lambda it: it.entity.seen):
            current = states[timeline.entity_id]
            entity = timeline.entity
            if current and current.updated < entity.seen:
                timeline.rewind(current)
            elif not current or current.updated > entity.seen or entity.held:
                yield from self._fill_gap(timeline, current)
            elif entity.missing_since or not entity.exists:  # It is back, just as it was.
                timeline.rewind(current)
            else:
                continue
            self._home.save(timeline)
        yield self._last_page()

    def _current_states(self) -> dict[str, State | None]:
        """None for an entity that does not exist. One that cannot be read is left out."""
        states: dict[str, State | None] = dict.fromkeys(self._settings.entity_ids)
        for raw in self._call("get_states", list[msgspec.Raw]):
            try:
                entity_id = msgspec.json.decode(raw, type=Named).entity_id
            except msgspec.ValidationError as error:
                raise Unavailable(f"The reply to get_states cannot be read: {error}") from None
            if entity_id in states:
                try:
                    states[entity_id] = read_state(raw)
                except msgspec.ValidationError as error:
                    del states[entity_id]
                    self._problems.append(f"The state of {entity_id} cannot be read: {error}.")
        if unknown := [entity_id for entity_id, state in states.items() if not state]:
            self._problems.append(f"Home Assistant has no entity {', '.join(unknown)}.")
        return states

    def _fill_gap(self, timeline: Timeline, current: State | None) -> Iterator[Page]:
        entity = timeline.entity
        for rows in self._history(timeline, current):
            for start in range(0, len(rows), STATES_IN_A_PAGE):
                for state in rows[start : start + STATES_IN_A_PAGE]:
                    timeline.record(state)
                self._home.save(timeline)
                yield self._home.page()
        if current:
            entity.missing_since = None
            timeline.witness(current)
        elif entity.exists:
            entity.missing_since = entity.missing_since or time.time()
        timeline.release()
        if entity.held or entity.missing_since:
            self._stop_waiting_if_due(timeline)

    def _stop_waiting_if_due(self, timeline: Timeline) -> None:
        """The recorder may leave an entity out, so the wait for it has an end."""
        entity, cursor = timeline.entity, self._home.cursor
        if not self._is_running:  # Entities are still being loaded, and nothing is recorded yet.
            cursor.unsettled_at = time.time()
        lag = self._settings.recorder_lag if self._has_history else 0
        limit = self._started - max(lag, WATCHER_LAG_SECONDS)
        if cursor.unsettled_at < limit:
            timeline.release(held_before=limit)
            if entity.missing_since and entity.missing_since < limit and not entity.held:
                timeline.remove(datetime.fromtimestamp(entity.missing_since, UTC))
        self._is_waiting |= bool(entity.held or entity.missing_since)

    def _history(self, timeline: Timeline, current: State | None) -> Iterator[list[State]]:
        """The states after `seen`, a day at a time, since a reply has no pages."""
        entity = timeline.entity
        ends: list[datetime | None] = [None]
        if current:
            ends = [current.updated - timedelta(days) for days in reversed(range(_DAYS_RECORDED))]
        for end in ends:
            if self._has_history and (end is None or end > entity.seen):
                rows = self._period(timeline.entity_id, entity.seen, end)
                yield [state for state in rows if state.updated > entity.seen]

    def _period(self, entity_id: str, start: datetime, end: datetime | None) -> list[State]:
        try:
            found = self._call(
                "history/history_during_period",
                dict[str, list[HistoryRow]],
                entity_ids=[entity_id],
                start_time=start.isoformat(),
                **({"end_time": (end + _OVERLAP).isoformat()} if end else {}),
                significant_changes_only=False,
                include_start_time_state=False,
            )
        except UnknownCommand:
            self._has_history = False
            return []
        return sorted(map(HistoryRow.read, found.get(entity_id, ())), key=lambda it: it.updated)

    @cached_property
    def _is_running(self) -> bool:
        try:
            return self._call("get_config", _Config).state == "RUNNING"
        except UnknownCommand:
            return True

    def _last_page(self) -> Page:
        cursor = self._home.cursor
        # With a busy entity and no watcher something is always held, so follow-ups thin out.
        follow_up = WATCHER_LAG_SECONDS * 2 ** min(cursor.follow_ups, 16) + 0.1
        cursor.follow_ups = cursor.follow_ups + 1 if self._is_waiting else 0
        page = self._home.page()
        page.problem = " ".join(self._problems)
        page.poll_within = follow_up if self._is_waiting else None
        return page

    def _call(self, command: str, shape: type[T], **arguments: object) -> T:
        return self._runner.run(self._connection.call(command, shape, **arguments))
