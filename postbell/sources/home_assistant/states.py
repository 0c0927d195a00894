"""Reads an entity's state in each of the forms that Home Assistant sends."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

TICK = timedelta(microseconds=1)
_USED_ATTRIBUTES = ("friendly_name", "latitude", "longitude", "gps_accuracy", "location")

Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class State(msgspec.Struct):
    """An entity at one moment. Times are by Home Assistant's clock."""

    value: str | None
    """None if the entity does not exist."""
    updated: datetime
    changed: datetime
    """When `value` was set. An update of attributes alone leaves it."""
    attributes: dict[str, Any] = {}
    follows: datetime | None = None
    """The `updated` of the state just before, which only a live change tells."""

    @classmethod
    def absent(cls, moment: datetime) -> "State":
        return cls(None, moment, moment)


class _FullState(msgspec.Struct):
    state: str
    last_updated: Moment
    last_changed: Moment | None = None
    attributes: dict[str, Any] | None = None


class Named(msgspec.Struct):
    """As much as is read of an entity that is not watched."""

    entity_id: str


class HistoryRow(msgspec.Struct):
    s: str | None
    lu: float
    lc: float | None = None
    a: dict[str, Any] | None = None

    def read(self) -> State:
        # This rounds to microseconds just as the core does, so ids match those of live changes.
        updated, changed = (datetime.fromtimestamp(it, UTC) for it in (self.lu, self.lc or self.lu))
        return State(self.s, updated, changed, _used(self.a))


class Change(msgspec.Struct):
    entity_id: str
    old: State | None
    new: State

    @property
    def is_in_sequence(self) -> bool:
        """False for a new entity, and after the clock was set back."""
        return self.old is not None and self.old.updated < self.new.updated


class _ChangeData(Named):
    old_state: msgspec.Raw
    new_state: msgspec.Raw


class StateChanged(msgspec.Struct):
    data: _ChangeData
    time_fired: Moment

    def read(self) -> Change:
        old, new = read_state(self.data.old_state), read_state(self.data.new_state)
        new = new or State.absent(self.time_fired.astimezone(UTC))
        new.follows = old.updated if old else None
        return Change(self.data.entity_id, old, new)


def read_state(raw: msgspec.Raw) -> State | None:
    """Raises `msgspec.ValidationError`."""
    full = _decode_state(raw)
    if full is None:
        return None
    changed = (full.last_changed or full.last_updated).astimezone(UTC)
    return State(full.state, full.last_updated.astimezone(UTC), changed, _used(full.attributes))


_decode_state = msgspec.json.Decoder(_FullState | None).decode


def _used(attributes: dict[str, Any] | None) -> dict[str, Any]:
    return {key: attributes[key] for key in _USED_ATTRIBUTES if attributes and key in attributes}
