"""The events of a `home_assistant` source."""

from datetime import datetime
from typing import Any

from postbell.events import Event
from postbell.sources.home_assistant.states import State

_OWN_KEYS = {
    "zone_update": ("zone_change", "gps_change", "gps_acc_change", "zone", "gps"),
    "geocoded_location_update": ("addr", "gps"),
    "next_alarm_changed": ("alarm_utc",),
    "generic_sensor_update": ("state",),
    "entity_update": ("state",),
    "entity_removed": ("state",),
}
EVENT_TYPES = {
    f"home_assistant.{kind}": {"kind", "entity_id", "updated_at", *keys}
    for kind, keys in _OWN_KEYS.items()
}


def kind_of(entity_id: str) -> str:
    if entity_id.startswith("device_tracker."):
        return "zone_update"
    if entity_id.endswith("_geocoded_location"):
        return "geocoded_location_update"
    if entity_id.endswith("_next_alarm"):
        return "next_alarm_changed"
    return "generic_sensor_update" if entity_id.startswith("sensor.") else "entity_update"


def change_event(entity_id: str, old: State | None, new: State, moment: datetime) -> Event:
    old = old or State.absent(moment)
    name = new.attributes.get("friendly_name") or old.attributes.get("friendly_name") or entity_id
    if new.value is None:
        kind, summary = "entity_removed", f"{name} was removed"
    else:
        before = "" if old.value is None else f"{old.value} → "
        kind, summary = kind_of(entity_id), f"{name}: {before}{new.value}"
    return Event(
        event_id=f"{entity_id}-{moment.isoformat()}",
        event_type=f"home_assistant.{kind}",
        entity_id=entity_id,
        occurred_at=moment,
        summary=" ".join(summary.split()),
        data={
            "kind": "generic_sensor_update" if kind == "entity_update" else kind,
            "entity_id": entity_id,
            **_details(kind, old, new),
            "updated_at": moment.isoformat(),
        },
    )


def _details(kind: str, old: State, new: State) -> dict[str, Any]:
    values = {"old": old.value, "new": new.value}
    before, after = old.attributes.get, new.attributes.get
    accuracy = after("gps_accuracy")
    if kind == "zone_update":
        return {
            "zone_change": True,
            "gps_change": any(before(key) != after(key) for key in ("latitude", "longitude")),
            "gps_acc_change": before("gps_accuracy") != accuracy,
            "zone": values,
            "gps": {"lat": after("latitude"), "lon": after("longitude"), "acc": accuracy},
        }
    if kind == "geocoded_location_update":
        gps = {"old": before("location"), "new": after("location"), "acc": accuracy}
        return {"addr": values, "gps": gps}
    return {"alarm_utc" if kind == "next_alarm_changed" else "state": values}
