"""The contract for what services push, where that is more than a notice to one source."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from postbell.events import Event

if TYPE_CHECKING:
    from postbell.sources.base import Page, Poll, Source

S = TypeVar("S", bound="Source[Any]")


class Inlet(Protocol):
    """The way into the store. A call returns once it is durable, or raises `Unavailable`."""

    async def wake(self, sources: Sequence[str]) -> None:
        """Have these sources polled."""

    async def add(self, source: str, events: Sequence[Event]) -> None:
        """Store events that move no cursor. Ids that the source has stored before are dropped."""

    async def commit(self, source: str, pages: "Callable[[Poll], Iterable[Page]]") -> None:
        """Give the source a turn, as soon as it is free, with `pages` in place of its `poll`.

        It runs in a thread and, like `poll`, may be closed after any page and called again.
        """


@dataclass(frozen=True)
class Request:
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    body: object = None
    """Sent as JSON. For a refusal, `{"detail": "the cause"}`."""
    headers: Mapping[str, str] = field(default_factory=dict)


Endpoint = Callable[[Request, Inlet], Awaitable[Reply]]
Listener = Callable[[Inlet], Awaitable[None]]


class Gateway(Generic[S]):
    """Receives for all sources of one type. Making it does no I/O, but may raise ConfigError."""

    def __init__(self, sources: Sequence[S]) -> None:
        self.sources = sources

    def endpoints(self) -> Mapping[str, Endpoint]:
        """The paths that take a POST on the HTTP server, not percent-encoded.

        The server's token is not asked for: each endpoint checks its sender itself. If it raises
        `Unavailable`, the answer is 503.
        """
        return {}

    def listeners(self) -> Mapping[str, Listener]:
        """By a name for the log. Every watcher runs each, and again after an error."""
        return {}
