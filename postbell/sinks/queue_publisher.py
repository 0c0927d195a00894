"""What publishing to AMQP and to Redis have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from postbell.errors import PostbellError, Unavailable
from postbell.sinks.queue_settings import PORTS, BrokerSettings

_PERSISTENT = 2
_LONGEST_TIMEOUT = 86400


@dataclass(eq=False)
class Message:
    id: str
    routing_key: str
    body: bytes
    properties: dict[str, Any]
    """Further arguments of kombu's `publish`."""


Verdicts = dict[Message, PostbellError | None]
"""None means that the broker has the message."""


class Publisher(ABC):
    """One connection to a broker, made when it is first needed."""

    def __init__(
        self, url: SecretStr, settings: BrokerSettings, exchange: str | None, queue: str | None
    ) -> None:
        self.url = urlsplit(url.get_secret_value())
        self.exchange = exchange
        self.queue = queue
        self.timeout = min(settings.timeout, _LONGEST_TIMEOUT)
        self.ca_file = settings.ca_file and str(settings.ca_file)
        self.address = self.url.netloc.rpartition("@")[2]
        """All of the URL that errors name."""

    @abstractmethod
    def publish(self, messages: Sequence[Message]) -> Verdicts:
        """Send all, then wait for the broker's word on each, for `timeout` at most."""

    @abstractmethod
    def check(self) -> None:
        """Log in, and create nothing."""

    @abstractmethod
    def close(self) -> None: ...

    def _login(self) -> dict[str, Any]:
        """Given in parts, since kombu shows a URL in its errors."""
        return {
            "hostname": self.url.hostname,
            "port": self.url.port or PORTS[self.url.scheme],
            "userid": unquote(self.url.username or "") or None,
            "password": unquote(self.url.password or "") or None,
            "virtual_host": unquote(self.url.path[1:]) or None,
            "connect_timeout": self.timeout,
        }

    def _send(self, producer: Any, message: Message) -> None:
        producer.publish(
            message.body,
            exchange=self.exchange or "",
            routing_key=message.routing_key,
            mandatory=True,
            delivery_mode=_PERSISTENT,
            message_id=message.id,
            content_type="application/json",
            content_encoding="utf-8",
            **message.properties,
        )

    def _unroutable(self, message: Message) -> Unavailable:
        if not self.exchange:
            return Unavailable(f"{self.address} has no queue {self.queue!r}.")
        return Unavailable(
            f"No queue is bound to the exchange {self.exchange!r} at {self.address} "
            f"for the routing key {message.routing_key!r}; bind one, or narrow `match`."
        )

    def _timed_out(self) -> Unavailable:
        return Unavailable(
            f"{self.address} did not answer within {self.timeout:g} s; "
            "it may be frozen, or short of memory or disk space."
        )
