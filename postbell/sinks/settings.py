"""The keys that sinks with a queue share."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from postbell.matching import matches
from postbell.settings import DURATION_SCHEMA, Duration, SinkSettings, Text, parse_duration, setting

_INBOXCLAW_TTL = 3600


class QueuedSinkSettings(SinkSettings):
    default_ttl: Duration | None = setting(
        None, "Events older than this expire unsent, and are counted. Absent: none expires."
    )
    event_ttl: dict[Text, Duration] = setting(
        {}, "Time to live by event type: the exact type, else the longest glob that matches."
    )
    ttl_enabled: bool | None = setting(
        None, "False turns the two keys above off. True makes `default_ttl` 1h if it is absent."
    )

    @property
    def has_ttl(self) -> bool:
        asked = bool(self.default_ttl or self.event_ttl)
        return asked if self.ttl_enabled is None else self.ttl_enabled

    def time_to_live(self, event_type: str) -> float | None:
        if not self.has_ttl:
            return None
        if globs := [glob for glob in self.event_ttl if matches([glob], event_type)]:
            return self.event_ttl[event_type if event_type in globs else max(globs, key=len)]
        return self.default_ttl or (_INBOXCLAW_TTL if self.ttl_enabled else None)


class PushSinkSettings(QueuedSinkSettings):
    max_retries: Annotated[int, Field(ge=0)] | None = setting(
        None,
        "Attempts, outages aside, after which a failing event is a dead letter. Absent: 3 days.",
    )
    retry_interval: Annotated[float, BeforeValidator(parse_duration), DURATION_SCHEMA] | None = (
        setting(
            None,
            "Time between the attempts of a failing event. Absent or 0: from 1s, doubling to 15m.",
        )
    )
