"""Puts an entity's states in order, whichever way they came, and reports its changes.

History is complete but some seconds late; `get_states` and live changes are prompt, but may lie
beyond a gap. So a state is held until it is known that nothing is missing before it.
"""

import time
from bisect import bisect_left
from datetime import datetime

import msgspec

from postbell.events import Event
from postbell.sources.home_assistant.distance import meters_between
from postbell.sources.home_assistant.events import change_event, kind_of
from postbell.sources.home_assistant.states import State

MOST_HELD = 10_000
"""Reached only if no poll runs. What comes later is then left to history."""
_NO_VALUE = ("unknown", "unavailable")


class Held(msgspec.Struct):
    state: State
    since: float


class Entity(msgspec.Struct):
    """What is stored of an entity."""

    seen: datetime
    """All states up to this one are dealt with."""
    exists: bool
    last: State | None
    """The latest state with a real value, which the next is compared with."""
    held: list[Held] = []
    """Oldest first."""
    missing_since: float | None = None
    """When `get_states` first lacked it."""

    @classmethod
    def starting_at(cls, state: State) -> "Entity":
        has_value = state.value is not None and state.value not in _NO_VALUE
        return cls(state.updated, state.value is not None, state if has_value else None)


class Timeline:
    """Changes its `entity`, and appends to `events`."""

    def __init__(
        self, entity_id: str, entity: Entity, threshold_meters: float, events: list[Event]
    ) -> None:
        self.entity_id = entity_id
        self.entity = entity
        self._events = events
        is_geocoded = kind_of(entity_id) == "geocoded_location_update"
        self._threshold = threshold_meters if is_geocoded else 0

    def witness(self, state: State) -> None:
        """Take a live change or a current state. `release` then reports it, if it can."""
        held = self.entity.held
        if state.updated <= self.entity.seen or len(held) >= MOST_HELD:
            return
        place = bisect_left(held, state.updated, key=lambda it: it.state.updated)
        if place == len(held) or held[place].state.updated != state.updated:
            held.insert(place, Held(state, time.time()))
        elif state.follows:
            held[place].state = state

    def release(self, held_before: float = 0) -> None:
        """Report the held states that follow on without a gap, or have waited long enough."""
        held = self.entity.held
        while held and (held[0].since < held_before or self._follows_on(held[0].state)):
            self._advance(held.pop(0).state)

    def record(self, state: State) -> None:
        """Take history's next row."""
        held = self.entity.held
        while held and held[0].state.updated <= state.updated:
            self._advance(held.pop(0).state)
        self._advance(state)

    def rewind(self, current: State) -> None:
        """Go on from a state that is no newer than `seen`, as after the clock was set back."""
        self.release(held_before=float("inf"))
        self._report(current, current.updated)
        self.entity.seen = current.updated

    def remove(self, moment: datetime) -> None:
        """Report a removal whose true time is unknown."""
        self._report(State.absent(moment), moment)

    def _follows_on(self, state: State) -> bool:
        return state.follows is not None and state.follows <= self.entity.seen

    def _advance(self, state: State) -> None:
        seen = self.entity.seen
        if state.updated > seen:
            self._report(state, state.changed if state.changed > seen else state.updated)
            self.entity.seen = state.updated

    def _report(self, state: State, moment: datetime) -> None:
        entity, last = self.entity, self.entity.last
        existed, entity.exists = entity.exists, state.value is not None
        entity.missing_since = None
        if state.value is None:
            entity.last = None
            if existed:
                self._events.append(change_event(self.entity_id, last, state, moment))
        elif state.value in _NO_VALUE:
            return
        elif last and last.value == state.value:
            if not self._threshold:  # A threshold counts from the last place reported.
                entity.last = state
        elif not (last and self._is_near(last, state)):
            entity.last = state
            self._events.append(change_event(self.entity_id, last, state, moment))

    def _is_near(self, last: State, state: State) -> bool:
        meters = meters_between(last.attributes, state.attributes) if self._threshold else None
        return meters is not None and meters < self._threshold
