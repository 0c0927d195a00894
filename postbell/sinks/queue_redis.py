"""Publishes to the lists that kombu's consumers read on Redis, in one pipeline."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import kombu
import redis
from kombu.exceptions import BatchPublishError  # type: ignore[attr-defined]
from kombu.transport import redis as transport

from postbell.errors import Unavailable
from postbell.sinks.queue_publisher import Message, Publisher, Verdicts

_ERRORS = (OSError, redis.RedisError, BatchPublishError)

Binding = tuple[str, str, str]
"""Routing key, regular expression and queue."""


class _Channel(transport.Channel):
    """kombu drops a message that no binding takes. So the bindings are read once, and both
    our check and its routing use that copy."""

    bindings: list[Binding]

    def load_bindings(self, exchange: str, own_queue: str | None) -> None:
        # Redis does not know an exchange's type, but only a topic's bindings have a pattern.
        self.bindings = [
            (key, pattern or re.escape(key) + "$", queue)
            for key, pattern, queue in super().get_table(exchange)
        ]
        if own_queue:
            self.bindings.append(("#", "", own_queue))
        self.exchange_declare(exchange, "topic")

    def get_table(self, exchange: str) -> list[Binding]:
        return self.bindings

    def is_routable(self, routing_key: str) -> bool:
        return any(re.match(pattern, routing_key) for _, pattern, _ in self.bindings)


class _Transport(transport.Transport):
    Channel = _Channel


class RedisPublisher(Publisher):
    _connection: Any = None

    def publish(self, messages: Sequence[Message]) -> Verdicts:
        verdicts: Verdicts = dict.fromkeys(messages)
        try:
            with self._connected() as channel:
                if self.exchange:
                    channel.load_bindings(self.exchange, self.queue)
                producer: Any = kombu.Producer(channel, auto_declare=False)
                with producer.batch():
                    for message in messages:
                        if self.exchange and not channel.is_routable(message.routing_key):
                            verdicts[message] = self._unroutable(message)
                        else:
                            self._send(producer, message)
        except Unavailable as error:
            return dict.fromkeys(messages, error)
        return verdicts

    def check(self) -> None:
        with self._connected():
            self.close()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(*_ERRORS):
                connection.release()

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection.default_channel
        except _ERRORS as error:
            self.close()
            raise self._explain(error) from None

    def _connect(self) -> Any:
        tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
        login: dict[str, Any] = self._login() | {"virtual_host": self.url.path.strip("/") or "0"}
        connection: Any = kombu.Connection(
            transport=f"{__name__}:{_Transport.__name__}",
            ssl=self.url.scheme == "rediss" and tls | {"ssl_ca_certs": self.ca_file},
            transport_options={
                "ack_emulation": False,
                "socket_timeout": self.timeout,
                "socket_connect_timeout": self.timeout,
            },
            **login,
        )
        return connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)

    def _explain(self, error: BaseException) -> Unavailable:
        if isinstance(error, BatchPublishError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, redis.TimeoutError):
            return self._timed_out()
        if isinstance(error, redis.AuthenticationError):
            return Unavailable(f"{self.address} refused the user or password.")
        # A pipeline's error starts with the command, which holds the event.
        reason = str(error).rpartition("caused error: ")[2]
        return Unavailable(f"Cannot publish to {self.address}: {reason}")
