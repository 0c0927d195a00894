import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from cloudevents.core.formats.json import JSONFormat
from standardwebhooks import Webhook, WebhookVerificationError

from postbell.events import Event
from postbell.sinks.webhook import WebhookSink
from postbell.sinks.webhook_settings import WebhookSettings
from postbell.store.encoding import Origin, compress, decode_event, encode_event
from tests.servers.receiver import Receiver

NEW, OLD = "whsec_bmV3IHNlY3JldA==", "whsec_b2xkIHNlY3JldA=="
NOW = datetime(2027, 1, 2, 9, 30, tzinfo=UTC)


def delivery(number, mark="", **fields):
    fields.setdefault("data", {"sum": Decimal("0.10")})
    event = Event(event_id=f"e{number}", event_type="test.thing", **fields)
    body = encode_event(event, Origin(1, "my shop/é", "mock"), NOW.isoformat())
    return decode_event(number, compress(body), mark)


@pytest.fixture
def post():
    """Sends one batch, and returns its request."""
    with Receiver() as receiver:

        def post(*batch, **keys):
            settings = WebhookSettings(type="webhook", url=receiver.url, **keys)
            with closing(WebhookSink("app", settings)) as sink:
                for each in batch:
                    sink.prepare(each)
                sink.start(batch)
                assert sink.finished(20) == [(batch, None)]
            return receiver.requests[-1]

        yield post


def test_a_payload_is_what_is_sent_and_signed(post):
    request = post(delivery(1), payload={"sum": "#root.data.sum", "n": [1]}, secret=NEW)
    assert request.body == b'{"sum":0.10,"n":[1]}'
    Webhook(NEW).verify(request.body, dict(request.headers))


@pytest.mark.parametrize(("size", "ids"), [(200, [1, 2, 3]), (200, [1]), (1, [1])])
def test_a_batch_is_always_an_array(post, size, ids):
    request = post(*map(delivery, ids), batch_size=size, secret=NEW)
    assert [it["id"] for it in Webhook(NEW).verify(request.body, dict(request.headers))] == ids


def test_the_id_of_a_batch_follows_its_members(post):
    batches = [(1, 2), (2, 1), (1, 3), (1, 2, 3), (1,)]
    ids = [post(*map(delivery, each), batch_size=9).headers["webhook-id"] for each in batches]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 4


def test_either_secret_verifies_during_a_rotation(post):
    request = post(delivery(1), secret=[NEW, OLD])
    for secret in (NEW, OLD):
        assert Webhook(secret).verify(request.body, dict(request.headers))["id"] == 1
    with pytest.raises(WebhookVerificationError):
        Webhook("whsec_b3RoZXI=").verify(request.body, dict(request.headers))


def test_the_cloudevents_package_reads_an_event(post):
    request = post(delivery(7, "replayed", entity_id="a", summary="Hi"), format="cloudevents")
    assert request.headers["content-type"] == "application/cloudevents+json"
    event = from_http_event(HTTPMessage(dict(request.headers), request.body))
    assert event.get_attributes() == {
        "specversion": "1.0",
        "id": "e7",
        "source": "urn:postbell:source:my%20shop%2F%C3%A9",
        "type": "test.thing",
        "time": NOW,
        "subject": "a",
        "datacontenttype": "application/json",
        "postbellid": "7",
        "postbellsummary": "Hi",
        "postbellmeta": '{"replayed":true}',
    }
    assert request.body.endswith(b'"data":{"sum":0.10}}')


def test_it_reads_a_batch_of_payloads_without_subjects(post):
    keys = {"format": "cloudevents", "batch_size": 2, "payload": {"n": "#root.id"}}
    request = post(delivery(1), delivery(2, entity_id=""), **keys)
    assert request.headers["content-type"] == "application/cloudevents-batch+json"
    events = [JSONFormat().read(None, json.dumps(member)) for member in request.event]
    assert [(it.get_id(), it.get_subject(), it.get_data()) for it in events] == [
        ("e1", None, {"n": 1}),
        ("e2", None, {"n": 2}),
    ]
