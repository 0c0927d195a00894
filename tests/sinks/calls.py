"""The users' side of a broker, and single calls of a sink."""

import json
import uuid
from datetime import UTC, datetime

import kombu

from postbell.connectors import SINKS, build_sink
from postbell.events import Event
from postbell.store.encoding import Origin, compress, decode_event, encode_event


def unique_name():
    return f"name-{uuid.uuid4().hex[:12]}"


def make_sink(kind, **keys):
    return build_sink("out", SINKS.settings_class(kind).model_validate({"type": kind, **keys}))


def delivery(name="1", event_type="test.thing", data=None, created_at=None, **fields):
    event = Event(event_id=str(name), event_type=event_type, data=data or {}, **fields)
    created_at = (created_at or datetime.now(UTC)).isoformat()
    return decode_event(7, compress(encode_event(event, Origin(1, "in", "mock"), created_at)))


def send(sink, *deliveries):
    """The error of each, or None."""
    for each in deliveries:
        sink.prepare(each)
        sink.start([each])
    errors = {batch[0]: error for batch, error in sink.finished(1)}
    return [errors[each] for each in deliveries]


class Consumer:
    """A kombu program that reads queues."""

    def __init__(self, server):
        self.connection = kombu.Connection(server.url)
        self.channel = self.connection.default_channel

    def declare(self, queue, exchange=None, key="", kind="topic", **options):
        exchange = exchange and kombu.Exchange(exchange, kind)
        kombu.Queue(queue, exchange, key, **options)(self.channel).declare()

    def take(self, queue):
        return list(iter(lambda: self.channel.basic_get(queue, no_ack=True), None))

    def ids(self, queue):
        return [json.loads(message.body)["event_id"] for message in self.take(queue)]

    def close(self):
        self.connection.release()
