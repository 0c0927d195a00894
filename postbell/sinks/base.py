"""The Sink contract. A sink only sends: order, retries and dead letters are not its job."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, Literal, TypeVar

from postbell.errors import PostbellError, Unavailable
from postbell.events import Delivery
from postbell.settings import SinkSettings
from postbell.sinks.settings import PushSinkSettings

S = TypeVar("S", bound=SinkSettings)
P = TypeVar("P", bound=PushSinkSettings)

MAX_IN_FLIGHT = 200
"""Most events that are sent but not yet recorded as delivered, and so repeated after a crash."""
MAX_BATCH_BYTES = 4_000_000
"""A batch takes no further event once it is this large."""

Batch = Sequence[Delivery]
"""Events that succeed or fail together, in their order. One that has failed comes alone."""
Outcome = tuple[Batch, PostbellError | None]
"""None means that the receiver has the batch; else `Unavailable` or `EventRefused`."""


class Unreachable(Unavailable):
    """A failure that no event can have caused, such as a refused connection or a full disk."""


class Outlet(Generic[S]):
    """Anything under `sinks`. Creating it does no I/O."""

    settings_class: ClassVar[type[SinkSettings]]
    mode: ClassVar[Literal["push", "pull", "stream"]]
    """Workers push to it, clients pull its queue, or it has no queue and streams history."""
    durable: ClassVar[bool] = True
    """Whether an accepted event is safe with the receiver, so that its origin may be changed."""

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings

    @property
    def ordered(self) -> bool:
        """Whether all events keep their order, so that a failing one holds up the rest."""
        return False

    def check(self) -> None:
        """Try to reach the receiver for `postbell check --connect`, sending no event."""


class Sink(Outlet[P], ABC):
    """A receiver that workers push to. One thread uses it at a time."""

    mode = "push"

    @property
    def concurrency(self) -> int:
        """Most batches under way at once."""
        return 1

    @property
    def batch_size(self) -> int:
        """Most events in a batch, up to `MAX_IN_FLIGHT`. No batch waits to be filled."""
        return 1

    @property
    def batch_threshold(self) -> int:
        """With fewer events waiting, each goes out alone."""
        return 1

    def prepare(self, delivery: Delivery) -> None:
        """Called before each attempt; may replace `body`. `Undeliverable` makes a dead letter."""

    @abstractmethod
    def start(self, batch: Batch) -> None:
        """Begin a delivery. Its failure is an outcome, not an exception."""

    @abstractmethod
    def finished(self, wait: float) -> list[Outcome]:
        """Return the deliveries that have ended, waiting up to `wait` seconds for the first."""

    def close(self) -> None:
        """Abandon what is under way and free all connections. The sink may be used again."""


class BlockingSink(Sink[P]):
    """A sink that delivers one batch at a time."""

    def __init__(self, name: str, settings: P) -> None:
        super().__init__(name, settings)
        self._outcomes: list[Outcome] = []

    @abstractmethod
    def deliver(self, batch: Batch) -> None:
        """Returning means that the receiver has the events. Needs a deadline of its own."""

    def start(self, batch: Batch) -> None:
        try:
            self.deliver(batch)
        except PostbellError as error:
            self._outcomes.append((batch, error))
        else:
            self._outcomes.append((batch, None))

    def finished(self, wait: float) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes
