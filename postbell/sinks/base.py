"""The Sink contract. A sink only sends: order, retries and dead letters are not its job."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from postbell.errors import PostbellError
from postbell.events import Delivery
from postbell.settings import SinkSettings

S = TypeVar("S", bound=SinkSettings)

MAX_IN_FLIGHT = 200
"""Most events that are sent but not yet recorded as delivered, and so repeated after a crash."""

Outcome = tuple[Delivery, PostbellError | None]
"""None means that the receiver has the event; else `Unavailable` or `EventRefused`."""


class Sink(ABC, Generic[S]):
    """One configured receiver. Creating it does no I/O; one thread uses it at a time."""

    settings_class: ClassVar[type[SinkSettings]]
    durable: ClassVar[bool] = True
    """Whether an accepted event is safe with the receiver, so that its origin may be changed."""

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings

    @property
    def concurrency(self) -> int:
        """Most deliveries under way at once. With 1, the whole sink is in order."""
        return 1

    @abstractmethod
    def start(self, delivery: Delivery) -> None:
        """Begin a delivery. Its failure is an outcome, not an exception."""

    @abstractmethod
    def finished(self, wait: float) -> list[Outcome]:
        """Return the deliveries that have ended, waiting up to `wait` seconds for the first."""

    def close(self) -> None:
        """Abandon what is under way and free all connections. The sink may be used again."""

    def check(self) -> None:
        """Try to reach the receiver for `postbell check --connect`, sending no event."""


class BlockingSink(Sink[S]):
    """A sink that delivers one event at a time."""

    def __init__(self, name: str, settings: S) -> None:
        super().__init__(name, settings)
        self._outcomes: list[Outcome] = []

    @abstractmethod
    def deliver(self, delivery: Delivery) -> None:
        """Returning means that the receiver has the event. May be called twice for one event."""

    def start(self, delivery: Delivery) -> None:
        try:
            self.deliver(delivery)
        except PostbellError as error:
            self._outcomes.append((delivery, error))
        else:
            self._outcomes.append((delivery, None))

    def finished(self, wait: float) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes
