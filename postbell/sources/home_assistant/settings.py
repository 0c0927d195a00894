"""The keys of a `home_assistant` source."""

import re
from typing import ClassVar

from pydantic import Field, field_validator

from postbell.settings import (
    ConfigFile,
    Duration,
    SourceSettings,
    TextList,
    Token,
    setting,
    split_url,
)

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}
_WORDS = r"[a-z0-9]+(?:_+[a-z0-9]+)*"


class HomeAssistantSettings(SourceSettings):
    variables: ClassVar[dict[str, str]] = {"access_token": "HOME_ASSISTANT_TOKEN"}

    url: str = Field(
        description="The WebSocket API, such as `ws://homeassistant.local:8123/api/websocket`, "
        "or the `http(s)://` address of the home page."
    )
    access_token: Token = Field(description="A long-lived access token, of any user.")
    entity_ids: TextList = Field(description="The entities to watch.")
    location_threshold_meters: float = setting(
        0,
        "Drop a geocoded location that is nearer than this to the last one reported.",
        ge=0,
        allow_inf_nan=False,
    )
    recorder_lag: Duration = setting(
        "10s",
        "Longest wait for a change to show in history. "
        "Keep it above the recorder's `commit_interval`.",
    )
    timeout: Duration = setting("2m", "Deadline for the login, and for one whole command.")
    ca_file: ConfigFile | None = setting(None, "PEM file of a private CA to trust.")

    @field_validator("url")
    @classmethod
    def _websocket_url(cls, text: str) -> str:
        url = split_url(text)
        if url.scheme not in _SCHEMES or not url.hostname:
            raise ValueError("must be like ws://homeassistant.local:8123/api/websocket")
        if "@" in url.netloc or url.query or url.fragment:
            raise ValueError("must have no user, query or fragment; the login is `access_token`")
        path = url.path.rstrip("/") or "/api/websocket"
        return f"{_SCHEMES[url.scheme]}://{url.netloc.lower()}{path}"

    @field_validator("entity_ids")
    @classmethod
    def _entity_ids(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        ids = tuple(dict.fromkeys(it.strip().lower() for it in given))
        if not ids:
            raise ValueError("must list at least one entity")
        for entity_id in ids:
            if not re.fullmatch(rf"{_WORDS}\.{_WORDS}", entity_id):
                raise ValueError(f"{entity_id!r} is not one entity id, such as sensor.front_door")
        return ids
