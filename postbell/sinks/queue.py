"""The queue sink, and what it shares with the Celery sink."""

from abc import abstractmethod
from functools import cached_property
from pkgutil import resolve_name
from typing import TypeVar

from pydantic import SecretStr

from postbell.errors import Undeliverable
from postbell.events import Delivery
from postbell.http.standard_webhooks import webhook_id
from postbell.sinks.base import MAX_IN_FLIGHT, Batch, Outcome, Sink
from postbell.sinks.queue_publisher import Message, Publisher
from postbell.sinks.queue_settings import LONGEST_NAME, BrokerSettings, QueueSettings

B = TypeVar("B", bound=BrokerSettings)


class BrokerSink(Sink[B]):
    """Publishes all that was started in one go, and then waits for the confirms."""

    concurrency = MAX_IN_FLIGHT

    def __init__(self, name: str, settings: B) -> None:
        super().__init__(name, settings)
        self._started: list[tuple[Batch, list[Message]]] = []

    @abstractmethod
    def destination(self) -> tuple[SecretStr, str | None, str | None]:
        """The broker's URL, the exchange and the queue."""

    @abstractmethod
    def message(self, delivery: Delivery) -> Message: ...

    @cached_property
    def batch_size(self) -> int:
        """Where a broker may fail one event and take the next, each is a batch of its own. Then
        it repeats no other, and its entity's next event waits for the confirm."""
        _, _, queue = self.destination()
        return MAX_IN_FLIGHT if self._is_redis and queue else 1

    def start(self, batch: Batch) -> None:
        self._started.append((batch, [self.message(delivery) for delivery in batch]))

    def finished(self, wait: float) -> list[Outcome]:
        started, self._started = self._started, []
        if not started:
            return []
        verdicts = self._publisher.publish([each for _, messages in started for each in messages])
        return [
            (batch, next(filter(None, (verdicts[each] for each in messages)), None))
            for batch, messages in started
        ]

    def check(self) -> None:
        self._publisher.check()

    def close(self) -> None:
        self._started = []
        self._publisher.close()

    @property
    def _is_redis(self) -> bool:
        url, _, _ = self.destination()
        return url.get_secret_value().lower().startswith("redis")

    @cached_property
    def _publisher(self) -> Publisher:
        """Imported only now, so that loading a config needs no kombu."""
        url, exchange, queue = self.destination()
        name = "queue_redis:RedisPublisher" if self._is_redis else "queue_amqp:AmqpPublisher"
        kind: type[Publisher] = resolve_name(f"postbell.sinks.{name}")
        return kind(url, self.settings, exchange, queue)


class QueueSink(BrokerSink[QueueSettings]):
    settings_class = QueueSettings

    def destination(self) -> tuple[SecretStr, str | None, str | None]:
        return self.settings.url, self.settings.exchange, self.settings.queue

    def prepare(self, delivery: Delivery) -> None:
        if len(delivery.event_type.encode()) > LONGEST_NAME:
            raise Undeliverable(f"A message's type can have at most {LONGEST_NAME} bytes.")

    def message(self, delivery: Delivery) -> Message:
        settings = self.settings
        fixed_key = settings.routing_key if settings.exchange else settings.queue
        return Message(
            id=webhook_id(delivery).decode(),
            routing_key=fixed_key or delivery.event_type,
            body=delivery.body,
            properties={"type": delivery.event_type, "app_id": "postbell"},
        )
