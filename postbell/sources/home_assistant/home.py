"""What one turn, a poll's or the watcher's, knows of the watched entities."""

from collections.abc import Iterable

import msgspec

from postbell.events import Event
from postbell.sources.base import Page, Poll
from postbell.sources.home_assistant.settings import HomeAssistantSettings
from postbell.sources.home_assistant.states import State
from postbell.sources.home_assistant.timeline import Entity, Timeline
from postbell.sources.snapshots import Memory

STATES_IN_A_PAGE = 500


class Cursor(msgspec.Struct):
    """Each entity's own place is in its snapshot."""

    follow_ups: int = 0
    """Polls in a row that left a state held, since the watcher's last turn."""
    unsettled_at: float = 0
    """When the core was last seen starting, or the watcher behind. Waits count from then."""


class Home:
    def __init__(self, settings: HomeAssistantSettings, poll: Poll, ids: Iterable[str]) -> None:
        self.cursor = msgspec.convert(poll.cursor or {}, Cursor)
        self._threshold = settings.location_threshold_meters
        self._memory = Memory(poll.snapshots, "entity:", Entity)
        self._entities = self._memory.get_many(ids)
        self._events: list[Event] = []

    def timeline(self, entity_id: str, start: State) -> Timeline:
        """An entity that is new to us begins, silently, at `start`."""
        if entity_id not in self._entities:
            self._entities[entity_id] = Entity.starting_at(start)
            self._memory.put(entity_id, self._entities[entity_id])
        return Timeline(entity_id, self._entities[entity_id], self._threshold, self._events)

    def save(self, timeline: Timeline) -> None:
        self._memory.put(timeline.entity_id, timeline.entity)

    def page(self) -> Page:
        """The events so far. Each timeline that made one must have been saved."""
        events = self._events.copy()
        self._events.clear()
        return Page(events, msgspec.to_builtins(self.cursor), self._memory.take_changes())
