"""Publishes to RabbitMQ, with many confirms under way at once."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from typing import Any

import amqp
import kombu

from postbell.errors import EventRefused, PostbellError, Unavailable
from postbell.sinks.queue_publisher import Message, Publisher, Verdicts

_ERRORS = (OSError, amqp.AMQPError)


class _Session:
    """A connection, with one channel whose confirms are matched to their messages."""

    def __init__(self, connection: Any, timeout: float) -> None:
        self.connection = connection
        self.socket = connection.connection.sock
        self.is_overdue = False
        self.producer: Any = None
        self.bound_keys: set[str] = set()
        self.tags = count(1)
        self.unconfirmed: dict[int, Message] = {}
        self._timeout = timeout
        self._due: float | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._watch, name="amqp-deadline", daemon=True).start()

    @contextmanager
    def deadline(self) -> Iterator[None]:
        self._due = time.monotonic() + self._timeout
        try:
            yield
        finally:
            self._due = None

    def is_alive(self) -> bool:
        try:
            self.connection.drain_events(timeout=0)
        except _ERRORS as error:
            return isinstance(error, TimeoutError)
        return True

    def take(self, tag: int, and_earlier: bool) -> list[Message]:
        tags = list(takewhile(tag.__ge__, self.unconfirmed)) if and_earlier else [tag]
        return [self.unconfirmed.pop(each) for each in tags]

    def abandon(self) -> None:
        self._ended.set()
        self._cut()
        self.connection.collect()

    def _watch(self) -> None:
        """py-amqp has waits with no timeout; cutting the socket ends them all."""
        while (left := self._seconds_left()) > 0:
            if self._ended.wait(left):
                return
        self.is_overdue = True
        self._cut()

    def _seconds_left(self) -> float:
        due = self._due
        return due - time.monotonic() if due else self._timeout

    def _cut(self) -> None:
        with suppress(OSError):  # Beneath TLS, whose own shutdown waits for the other side.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)


class AmqpPublisher(Publisher):
    _session: _Session | None = None

    def publish(self, messages: Sequence[Message]) -> Verdicts:
        verdicts: Verdicts = {}
        try:
            with self._connected() as session:
                self._prepare(session, messages)
                self._publish(session, messages, verdicts)
        except PostbellError as error:
            rest = [message for message in messages if message not in verdicts]
            if isinstance(error, EventRefused) and len(rest) > 1:
                return verdicts | self._publish_singly(rest)
            return verdicts | dict.fromkeys(rest, error)
        if self.queue and any(verdicts.values()):
            self.close()  # The queue may have been deleted; a new session declares it again.
        return verdicts

    def check(self) -> None:
        with self._connected() as session:
            if self.exchange and not self.queue:
                session.connection.default_channel.exchange_declare(self.exchange, "", passive=True)
        self.close()

    def close(self) -> None:
        if session := self._session:
            with suppress(*_ERRORS), session.deadline():
                session.connection.release()
            self._abandon()

    def _publish_singly(self, messages: Sequence[Message]) -> Verdicts:
        """A broker refuses a message by closing the channel, and does not say which it was."""
        verdicts: Verdicts = {}
        for message in messages:
            verdicts |= self.publish([message])
            if isinstance(error := verdicts[message], Unavailable) and not self._session:
                return dict.fromkeys(messages, error) | verdicts
        return verdicts

    @contextmanager
    def _connected(self) -> Iterator[_Session]:
        if self._session and not self._session.is_alive():
            self._abandon()
        try:
            self._session = self._session or _Session(self._connect(), self.timeout)
            with self._session.deadline():
                yield self._session
        except _ERRORS as error:
            failure = self._explain(error)
            self._abandon()
            raise failure from None

    def _connect(self) -> Any:
        tls = {
            "cert_reqs": ssl.CERT_REQUIRED,
            "server_hostname": self.url.hostname,
            "ca_certs": self.ca_file,
        }
        connection: Any = kombu.Connection(
            transport="pyamqp", ssl=self.url.scheme == "amqps" and tls, **self._login()
        )
        return connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)

    def _prepare(self, session: _Session, messages: Sequence[Message]) -> None:
        channel = session.connection.default_channel
        if not session.producer:
            self._declare(channel)
            channel.confirm_select()
            session.producer = kombu.Producer(channel, auto_declare=False)
        if self.queue and self.exchange:
            for key in {message.routing_key for message in messages} - session.bound_keys:
                channel.queue_bind(self.queue, self.exchange, key)
                session.bound_keys.add(key)

    def _declare(self, channel: Any) -> None:
        """What exists is left as it is, whatever its type and arguments."""
        if not self.queue:
            return
        try:
            channel.queue_declare(self.queue, passive=True)
        except amqp.NotFound:
            channel.queue_declare(self.queue, durable=True, auto_delete=False)
        if self.exchange:
            try:
                channel.exchange_declare(self.exchange, "topic", passive=True)
            except amqp.NotFound:
                channel.exchange_declare(self.exchange, "topic", durable=True, auto_delete=False)

    def _publish(self, session: _Session, messages: Sequence[Message], verdicts: Verdicts) -> None:
        returned: set[str] = set()

        def on_return(error: object, exchange: str, key: str, message: Any) -> None:
            returned.add(message.properties["message_id"])

        def on_ack(tag: int, and_earlier: bool) -> None:
            # An unroutable message is confirmed too, after its return.
            for message in session.take(tag, and_earlier):
                verdicts[message] = self._unroutable(message) if message.id in returned else None

        def on_nack(tag: int, and_earlier: bool) -> None:
            error = Unavailable(f"{self.address} rejected the message; its queue may be full.")
            verdicts.update(dict.fromkeys(session.take(tag, and_earlier), error))

        session.producer.channel.events.update(
            basic_return={on_return}, basic_ack={on_ack}, basic_nack={on_nack}
        )
        for message in messages:
            session.unconfirmed[next(session.tags)] = message
            self._send(session.producer, message)
        while session.unconfirmed:
            session.connection.drain_events()

    def _explain(self, error: Exception) -> PostbellError:
        session = self._session
        if isinstance(error, TimeoutError) or (session and session.is_overdue):
            return self._timed_out()
        if not session and isinstance(error, amqp.AccessRefused | amqp.NotAllowed):
            return Unavailable(f"{self.address} refused the user, password or virtual host.")
        if session and session.unconfirmed and isinstance(error, amqp.PreconditionFailed):
            return EventRefused(f"{self.address} refused the message: {error.reply_text}")
        return Unavailable(f"Cannot publish to {self.address}: {error}")

    def _abandon(self) -> None:
        if session := self._session:
            self._session = None
            session.abandon()
