import json
from decimal import Decimal

import pytest
import redis
from pydantic import ValidationError

from postbell.errors import EventRefused, Unavailable, Undeliverable
from tests.sinks.calls import delivery, make_sink, send, unique_name
from tests.sinks.conftest import LARGEST_MESSAGE
from tests.sinks.relay import Relay

on_rabbitmq = pytest.mark.parametrize("broker", ["rabbitmq"], indirect=True)
on_redis = pytest.mark.parametrize("broker", ["redis_broker"], indirect=True)


@pytest.fixture
def queue():
    return unique_name()


@pytest.fixture
def exchange():
    return unique_name()


@pytest.fixture
def relay(broker):
    with Relay(broker.port) as relay:
        relay.url = broker.url.replace(str(broker.port), str(relay.port))
        yield relay


def test_the_event_arrives_as_a_persistent_json_message(open_sink, broker, consumer, queue):
    event = delivery(data={"text": "Grüße 🙂", "amount": Decimal("1.10")})
    sink = open_sink("queue", url=broker.url, queue=queue)
    assert send(sink, event) + send(sink, event) + send(sink, delivery("2")) == [None] * 3
    messages = consumer.take(queue)
    first, again, other = (message.properties for message in messages)
    assert json.loads(messages[0].body) == json.loads(event.body)
    assert "1.10" in str(messages[0].body)
    assert messages[0].content_type == "application/json"
    assert (first["delivery_mode"], first["type"]) == (2, "test.thing")
    assert first["message_id"] == again["message_id"] != other["message_id"]
    consumer.declare(queue, durable=True)  # RabbitMQ would refuse this for a transient queue.


@pytest.mark.parametrize(("kind", "binding"), [("topic", "mail.*"), ("direct", "mail.new")])
def test_only_the_unroutable_event_fails(
    open_sink, broker, consumer, queue, exchange, kind, binding
):
    consumer.declare(queue, exchange, binding, kind)
    sink = open_sink("queue", url=broker.url, exchange=exchange)
    lost = delivery("2", "mail.new.other")
    errors = send(sink, delivery("1", "mail.new"), lost, delivery("3", "mail.new"))
    assert [type(error) for error in errors] == [type(None), Unavailable, type(None)]
    assert "'mail.new.other'" in str(errors[1])
    assert [each.delivery_info["routing_key"] for each in consumer.take(queue)] == ["mail.new"] * 2

    consumer.declare(queue, exchange, "mail.new.other", kind)
    assert send(sink, lost) == [None]
    assert consumer.ids(queue) == ["2"]


def test_an_unknown_exchange_is_a_failure(open_sink, broker, exchange):
    errors = send(open_sink("queue", url=broker.url, exchange=exchange), delivery(), delivery("2"))
    assert all(isinstance(error, Unavailable) and exchange in str(error) for error in errors)


def test_a_queue_beside_an_exchange_gets_every_event(open_sink, broker, consumer, queue, exchange):
    sink = open_sink("queue", url=broker.url, exchange=exchange, queue=queue)
    assert send(sink, delivery("1", "a.b")) == [None]
    consumer.declare(other := unique_name(), exchange, "#")
    assert send(sink, delivery("2", "c.d")) == [None]
    assert (consumer.ids(queue), consumer.ids(other)) == (["1", "2"], ["2"])


def test_a_fixed_routing_key(open_sink, broker, consumer, queue, exchange):
    consumer.declare(queue, exchange, "fixed", "direct")
    sink = open_sink("queue", url=broker.url, exchange=exchange, routing_key="fixed")
    assert send(sink, delivery()) == [None]
    assert consumer.ids(queue) == ["1"]


@pytest.mark.parametrize("size", [10, 900_000], ids=["confirm", "write"])
def test_a_frozen_broker_meets_the_deadline(open_sink, broker, consumer, queue, size):
    sink = open_sink("queue", url=broker.url, queue=queue, timeout="1s")
    assert send(sink, delivery()) == [None]
    broker.kill("SIGSTOP")
    try:
        errors = send(sink, *(delivery(n, data={"text": "x" * size}) for n in range(20)))
        errors += send(sink, delivery()) if size == 10 else []  # Connecting has one too.
    finally:
        broker.kill("SIGCONT")
    assert all("did not answer within 1 s" in str(error) for error in errors)


def test_a_connection_lost_while_idle_is_no_failure(open_sink, relay, consumer, queue):
    sink = open_sink("queue", url=relay.url, queue=queue)
    assert send(sink, delivery("1")) == [None]
    relay.stop()
    relay.start()
    assert send(sink, delivery("2")) == [None]
    assert consumer.ids(queue) == ["1", "2"]


def test_tls_is_verified(open_sink, broker, broker_tls, consumer, queue):
    def attempt(url, **keys):
        return send(open_sink("queue", url=url, queue=queue, **keys), delivery())[0]

    other_name = broker.tls_url.replace("127.0.0.1", "localhost")
    assert "certificate verify failed" in str(attempt(broker.tls_url))
    assert "mismatch" in str(attempt(other_name, ca_file=broker_tls.ca))
    assert attempt(broker.tls_url, ca_file=broker_tls.ca) is None
    assert consumer.ids(queue) == ["1"]


def test_a_wrong_password_is_named_but_not_shown(open_sink, broker, queue):
    url = f"{broker.url.split(':')[0]}://someone:hunter2%2Fx@127.0.0.1:{broker.port}"
    sink = open_sink("queue", url=url, queue=queue)
    with pytest.raises(Unavailable, match="refused the user") as raised:
        sink.check()
    assert "hunter2" not in f"{raised.value} {send(sink, delivery())}"
    open_sink("queue", url=broker.url, queue=queue).check()


@on_rabbitmq
def test_a_full_queue_rejects_and_keeps_its_arguments(open_sink, broker, consumer, queue):
    consumer.declare(queue, queue_arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    sink = open_sink("queue", url=broker.url, queue=queue)
    assert send(sink, delivery("1")) == [None]
    assert "may be full" in str(send(sink, delivery("2")))
    assert consumer.ids(queue) == ["1"]


@on_rabbitmq
def test_a_deleted_queue_is_a_failure_and_is_made_again(open_sink, broker, consumer, queue):
    sink = open_sink("queue", url=broker.url, queue=queue)
    assert send(sink, delivery("1")) == [None]
    consumer.channel.queue_delete(queue)
    assert "has no queue" in str(send(sink, delivery("2")))
    assert send(sink, delivery("2")) == [None]
    assert consumer.ids(queue) == ["2"]


@on_rabbitmq
def test_an_oversized_message_is_refused_alone(open_sink, broker, consumer, queue):
    huge = delivery("2", data={"text": "x" * LARGEST_MESSAGE})
    errors = send(open_sink("queue", url=broker.url, queue=queue), delivery(), huge, delivery("3"))
    assert [type(error) for error in errors] == [type(None), EventRefused, type(None)]
    assert set(consumer.ids(queue)) == {"1", "3"}


@on_redis
def test_an_error_of_redis_does_not_quote_the_event(open_sink, broker, queue):
    with redis.from_url(broker.url) as client:
        client.set(queue, "not a list")
    (error,) = send(open_sink("queue", url=broker.url, queue=queue), delivery())
    assert "WRONGTYPE" in str(error)
    assert "body" not in str(error)


def test_a_type_too_long_for_amqp_is_undeliverable():
    with pytest.raises(Undeliverable, match="255"):
        make_sink("queue", url="amqp://127.0.0.1", queue="q").prepare(delivery("1", "é" * 128))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"queue": None}, "needs `queue` or `exchange`"),
        ({"routing_key": "k"}, "needs `exchange`"),
        ({"queue": "q" * 256}, "at most 255"),
        ({"url": "memory://"}, "must be a URL like"),
        ({"url": "amqp://a//;amqp://b//"}, "one URL"),
        ({"url": "rediss://host/0?ssl_cert_reqs=none"}, "always verified"),
        ({"url": "amqp://user:12/hunter2@host//"}, "%2F"),
        ({"url": "redis://host/first"}, "its number"),
    ],
)
def test_bad_settings_name_their_cause(keys, message):
    with pytest.raises(ValidationError, match=message) as raised:
        make_sink("queue", **{"url": "amqp://127.0.0.1", "queue": "q", **keys})
    assert "hunter2" not in str(raised.value)
