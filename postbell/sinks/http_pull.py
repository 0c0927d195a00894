"""A queue that clients fetch from, and confirm to, over the HTTP API."""

from postbell.settings import ByteSize, Duration, Settings, Token, setting
from postbell.sinks.base import Outlet
from postbell.sinks.settings import QueuedSinkSettings


class PullPaths(Settings):
    extract: str = setting("extract", "Where clients fetch, under `/NAME/`.")
    mark_processed: str = setting("mark-processed", "Where clients confirm, under `/NAME/`.")


class HttpPullSettings(QueuedSinkSettings):
    """Keeps events until a client has fetched and confirmed them."""

    path: PullPaths = setting({}, "The sink's two URLs.")
    token: Token | None = setting(None, "Opens this sink's URLs, and nothing else.")
    max_batch_size: int = setting(1000, "Most events in one reply.", ge=1, le=10_000)
    max_batch_bytes: ByteSize = setting(
        "10 MB", "Most bytes of events in one reply. A larger event comes alone."
    )
    lease: Duration | None = setting(
        None,
        "How long fetched events are kept from other fetches. "
        "Absent: each fetch repeats what is unconfirmed.",
    )


class HttpPullSink(Outlet[HttpPullSettings]):
    settings_class = HttpPullSettings
    mode = "pull"

    @property
    def ordered(self) -> bool:
        return True
