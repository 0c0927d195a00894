"""How far an entity has moved."""

from math import asin, cos, radians, sin, sqrt
from typing import Annotated, Any

import msgspec

_EARTH_RADIUS_METERS = 6_371_000
_Degrees = Annotated[float, msgspec.Meta(ge=-360, le=360)]


def meters_between(before: dict[str, Any], after: dict[str, Any]) -> float | None:
    """Takes two states' attributes. None if either has no position."""
    try:
        (lat1, lon1), (lat2, lon2) = _position(before), _position(after)
    except msgspec.ValidationError:
        return None
    haversine = sin((lat2 - lat1) / 2) ** 2 + cos(lat1) * cos(lat2) * sin((lon2 - lon1) / 2) ** 2
    return 2 * _EARTH_RADIUS_METERS * asin(sqrt(min(max(haversine, 0), 1)))


def _position(attributes: dict[str, Any]) -> tuple[float, float]:
    given = attributes.get("location") or (attributes.get("latitude"), attributes.get("longitude"))
    latitude, longitude = msgspec.convert(given, tuple[_Degrees, _Degrees], strict=False)
    return radians(latitude), radians(longitude)
