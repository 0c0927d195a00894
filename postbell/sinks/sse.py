"""Server-Sent Events, which the HTTP API streams from the stored history."""

from postbell.settings import Duration, SinkSettings, Token, setting
from postbell.sinks.base import Outlet


class SseSettings(SinkSettings):
    """Streams events to the clients that are connected, or that resume. It has no queue."""

    path: str = setting("", "Where clients connect, under `/NAME/`.")
    token: Token | None = setting(None, "Opens this sink's URL, and nothing else.")
    heartbeat_timeout: Duration = setting("30s", "Silence after which a client gets a heartbeat.")


class SseSink(Outlet[SseSettings]):
    settings_class = SseSettings
    mode = "stream"
    durable = False
