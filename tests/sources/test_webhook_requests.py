"""What the webhook source makes of a request, short of storing it."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from postbell.api.paths import inbound_paths
from postbell.config.loader import load_config
from postbell.errors import ConfigError
from postbell.events import encode_json
from postbell.sources.gateway import Request
from postbell.sources.webhook import WebhookSource
from postbell.sources.webhook_settings import WebhookSourceSettings
from tests.servers.deployment import WEBHOOK_SECRET

OTHER_SECRET = "whsec_b3RoZXIgc2VjcmV0IGZvciB0ZXN0cw=="
BEARER = {"authorization": "Bearer right"}
ENVELOPE = {"event_type": "a.b", "data": {}}


def post(body, headers=BEARER, **keys):
    """Returns the reply, and the events that went to the store."""
    events = []

    async def add(_source, added):
        events.extend(added)

    settings = WebhookSourceSettings(**{"type": "webhook", "token": "right"} | keys)
    request = Request(headers, body if isinstance(body, bytes) else json.dumps(body).encode())
    reply = asyncio.run(WebhookSource("in", settings).receive(request, SimpleNamespace(add=add)))
    assert (reply.status == 200) == bool(events)
    return reply, events


def event_of(body, headers=(), **keys):
    [event] = post(body, BEARER | dict(headers), **keys)[1]
    return event


def signed(body='{"é": 1}', secret=WEBHOOK_SECRET, age=0):
    moment = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": Webhook(secret).sign("msg_1", moment, body),
    }


def answer_to(headers, **keys):
    return post('{"é": 1}'.encode(), headers, **{"token": None, "secret": WEBHOOK_SECRET} | keys)[0]


def test_signatures_of_the_published_library_pass_also_during_a_rotation():
    assert answer_to(signed(age=200)).body == {"event_ids": ["msg_1"]}
    assert answer_to(signed(), secret=[OTHER_SECRET, WEBHOOK_SECRET]).status == 200
    several = signed()
    several["webhook-signature"] = f"v1a,AAAA v1,AAAA {several['webhook-signature']}"
    assert answer_to(several).status == 200


@pytest.mark.parametrize(
    ("signing", "changes", "cause"),
    [
        ({"secret": OTHER_SECRET}, {}, "check the secret"),
        ({"body": "{}"}, {}, "check the secret"),
        ({}, {"webhook-id": "msg_2"}, "check the secret"),
        ({}, {"webhook-signature": "v1,é ,"}, "check the secret"),
        ({"age": 400}, {}, "clocks"),
        ({"age": -400}, {}, "clocks"),
        ({}, {"webhook-timestamp": "nan"}, "Unix seconds"),
        ({}, {"webhook-timestamp": "9" * 5000}, "Unix seconds"),
        ({}, {"webhook-signature": "", "authorization": "Bearer "}, "needs the headers"),
    ],
)
def test_a_bad_signature_is_refused(signing, changes, cause):
    reply = answer_to(signed(**signing) | changes)
    assert reply.status == 401
    assert cause in reply.body["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        ({"authorization": "Basic YW55OnJpZ2h0"}, 200),
        ({"authorization": "Basic YW55OnJpZ2h0", "origin": "https://example.org"}, 401),
        ({"authorization": "Bearer wröng"}, 401),
        ({}, 401),
    ],
)
def test_a_token(headers, status):
    assert post({}, headers)[0].status == answer_to(headers, token="right").status == status


def test_only_an_id_that_names_the_request_makes_a_repeat():
    body = {"id": 7, "event_id": "of a calendar", "event": {"id": 0}}
    assert event_of(body).event_id != event_of(body).event_id
    assert len({event_of(ENVELOPE | {"event_id": ""}).event_id for _ in range(2)}) == 2
    assert len({event_of(body, id_from="event").event_id for _ in range(2)}) == 2
    assert event_of(body, {"idempotency-key": "k"}).event_id == "k"
    assert event_of(body, {"idempotency-key": "k", "webhook-id": "w"}).event_id == "w"
    assert event_of(body, {"webhook-id": "w"}, id_from="event.id").event_id == "0"
    assert event_of(body, {"x-delivery": "d"}, id_from="header:X-Delivery").event_id == "d"
    batch = post([ENVELOPE, ENVELOPE], BEARER | {"webhook-id": "w"})[1]
    assert [event.event_id for event in batch] == ["w:0", "w:1"]


def test_other_json_is_kept_whole():
    body = {"type": "a.b", "timestamp": "2027-01-02T09:30:00+01:00", "data": {"id": 4}}
    event = event_of(body, entity_from="data.id")
    assert (event.event_type, event.entity_id, event.data) == ("a.b", "4", body)
    assert event.occurred_at.isoformat() == body["timestamp"]
    for body in (ENVELOPE | {"more": 1}, ENVELOPE | {"id": 1}, {"type": [], "timestamp": 5}):
        assert event_of(body).data == body
    for body in ([], [ENVELOPE, 1], "text", None):
        assert event_of(body).data == {"value": body}
    assert event_of(ENVELOPE, format="json").data == ENVELOPE
    assert event_of(b'\xef\xbb\xbf{"type": "a\\nb"}\r\n').event_type == "webhook.received"


def test_numbers_keep_their_digits():
    body = b'{"a":[19.90,0.1000000000000000000001,0.00000001,1e5,123456789012345678901234567890]}'
    assert encode_json(event_of(body).data) == body
    assert encode_json(event_of(b'{"event_type":"a","data":%b}' % body).data) == body


def test_the_deepest_nesting_allowed():
    assert event_of(b"[" * 100 + b"]" * 99 + b",[]]")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "must be JSON"),
        (b"a=1&b=2", 400, "must be JSON"),
        (b'{"a": NaN}', 400, "must be JSON"),
        (b'"\\ud800"', 400, "must be JSON"),
        (b"9" * 5000, 400, "out of range"),
        (b'"\xe9"', 400, "UTF-8"),
        (b"1e400", 400, "exponent"),
        (b"1e-99999999999999999999", 400, "exponent"),
        (b"[" * 101 + b"]" * 101, 400, "100 levels"),
        (b'{"a":' * 100_000, 400, "100 levels"),
        ([ENVELOPE] * 1001, 413, "1000 events"),
        (ENVELOPE | {"event_type": ""}, 422, "event_type"),
        (ENVELOPE | {"event_type": "x" * 201}, 422, "event_type"),
        (ENVELOPE | {"occurred_at": "2027-01-02T09:30:00"}, 422, "occurred_at"),
        ([ENVELOPE, ENVELOPE | {"meta": 1}], 422, "index 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_with_its_cause(body, status, cause):
    reply, _ = post(body)
    assert reply.status == status
    assert cause in reply.body["detail"]


def test_a_compressed_body_is_refused():
    assert post(b"\x1f\x8b", BEARER | {"content-encoding": "gzip"})[0].status == 415


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ("webhook: {}", "needs a `token` or a `secret`"),
        ("webhook: {secret: whsec_a}", "base64"),
        ("webhook: {token: t, path: 'https://example.org/a'}", "no host"),
        ("webhook: {token: t, path: status}", "/status is taken"),
        ("..: {type: webhook, token: t}", "only dots"),
        ("webhook: {token: t}, b: {type: webhook, token: t, path: /hooks/webhook}", "also that of"),
    ],
)
def test_a_source_that_is_open_or_unreachable_stops_start_up(tmp_path, sources, cause):
    (tmp_path / "config.yaml").write_text(f"sources: {{{sources}}}")
    with pytest.raises(ConfigError, match=cause):
        inbound_paths(load_config(tmp_path / "config.yaml"))


@pytest.mark.parametrize("rest", [{"event_type": "a.b"}, ENVELOPE])
def test_an_event_id_counts_in_a_body_that_is_no_envelope(rest):
    first, repeat, other = (event_of({"event_id": "e1", "n": n, **rest}) for n in (1, 1, 2))
    assert first.event_id == repeat.event_id != other.event_id


def test_a_401_says_how_to_log_in():
    assert post({}, {})[0].headers == {"WWW-Authenticate": 'Basic realm="Postbell", Bearer'}
    assert answer_to({}).headers == {"WWW-Authenticate": "Signature"}
