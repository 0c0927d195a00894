"""The webhook source through the installed command: what the source suite checks of the others."""

import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import pytest

from tests.servers.deployment import WEBHOOK_SECRET
from tests.servers.postbell import Postbell
from tests.servers.redis_server import RedisServer
from tests.servers.support import free_port, is_listening, wait_until
from tests.sinks.targets import read_lines

TOKEN, SERVER_TOKEN = "the-senders-token", "the-servers-token"
SOURCE = {"type": "webhook", "token": TOKEN, "secret": WEBHOOK_SECRET}


def start(postbell, command="run", **keys):
    keys = {"sources": {"in": SOURCE}, "sinks": {"file": {"path": "events.jsonl"}}} | keys
    port = free_port()
    postbell.configure(server={"port": port, "token": SERVER_TOKEN}, **keys)
    process = postbell.start(command)
    wait_until(lambda: is_listening(port))
    return process


def send(postbell, body, path="/hooks/in", token=TOKEN, method="POST", headers=()):
    """Returns the response, with its `json`. A dictionary is sent as JSON."""
    with closing(HTTPConnection("127.0.0.1", postbell.config["server"]["port"], 30)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {token}", **dict(headers)}
        connection.request(method, path, content, headers)
        response = connection.getresponse()
        response.json = json.loads(response.read())
        return response


def control(postbell, path):
    assert send(postbell, None, path, SERVER_TOKEN).status == 200


def envelope(event_id, **data):
    return {"event_id": event_id, "event_type": "test.thing", "data": data}


def delivered(postbell):
    postbell.wait_for("sink", "file", backlog=0)
    return read_lines(postbell.folder / "events.jsonl")


def assert_clean_logs(postbell):
    logs = postbell.logs()
    assert [text for text in ("Traceback", TOKEN, WEBHOOK_SECRET[6:]) if text in logs] == []


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Postbell(tmp_path_factory.mktemp("webhook")) as postbell:
        sinks = {"file": {"path": "events.jsonl", "when": "summary != 'unwanted'"}}
        start(postbell, sources={"in": SOURCE, "é {x}": SOURCE}, sinks=sinks, max_backlog="200kB")
        yield postbell
        assert_clean_logs(postbell)


def test_each_id_is_delivered_once_and_each_request_without_one(running):
    path, body = "/hooks/%C3%A9%20%7Bx%7D", b'{"type":"order.paid","total":19.90}'
    for headers in [{"Idempotency-Key": "k"}] * 2 + [{}] * 2:
        assert send(running, body, path, headers=headers).status == 200
    events = [event for event in delivered(running) if event["source"]["name"] == "é {x}"]
    assert [event["event_type"] for event in events] == ["order.paid"] * 3
    assert (running.folder / "events.jsonl").read_bytes().count(b'"data":' + body) == 3
    status = running.json("status")["sources"]["é {x}"]
    assert (status["state"], status["events"], status["last_error"]) == ("ok", 3, None)


def test_tokens_open_only_their_own_doors(running):
    refused = send(running, {}, token=SERVER_TOKEN)
    assert refused.status == 401
    assert "Bearer" in refused.headers["WWW-Authenticate"]
    assert send(running, None, "/status", method="GET").status == 401
    assert send(running, None, method="GET").status == 405


def test_the_limit_on_size_holds_however_the_body_comes(running):
    spaces = [b" " * 1_000_000]
    assert send(running, iter([b"{", *spaces * 3, b"}"])).status == 200
    assert send(running, b"{%b}" % (spaces[0] * 3)).status == 200
    assert send(running, iter([b"{", *spaces * 50, b"}"])).status == 413
    refusal = send(running, None, headers={"Content-Length": "50000001"})
    assert (refusal.status, "50000000 bytes" in refusal.json["detail"]) == (413, True)


def test_a_request_that_is_cut_off_stores_nothing(running):
    with closing(HTTPConnection("127.0.0.1", running.config["server"]["port"])) as connection:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": "500"}
        connection.request("POST", "/hooks/in", json.dumps(envelope("cut", whole=False)), headers)
    assert send(running, envelope("cut", whole=True)).status == 200
    assert [it["data"] for it in delivered(running) if it["event_id"] == "cut"] == [{"whole": True}]


def test_a_paused_source_has_senders_wait(running):
    control(running, "/sources/in/pause")
    refusal = send(running, envelope("paused"))
    control(running, "/sources/in/resume")
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "5")
    assert "paused" in refusal.json["detail"]
    assert "paused" not in [event["event_id"] for event in delivered(running)]
    assert send(running, envelope("paused")).status == 200


def test_at_max_backlog_senders_wait_and_status_says_why(running):
    control(running, "/sinks/file/pause")
    events = [envelope(f"big {number}", text=os.urandom(20_000).hex()) for number in range(15)]
    statuses = [send(running, event).status for event in events]
    accepted = statuses.count(200)
    assert 0 < accepted < len(events)
    assert statuses[accepted:] == [503] * (len(events) - accepted)
    assert send(running, events[0]).status == 200  # A repeat needs no room.
    assert "max_backlog" in running.wait_for("source", "in", state="paused")["last_error"]
    control(running, "/sinks/file/resume")
    running.wait_for("source", "in", state="ok", last_error=None)
    for event in events[accepted:]:
        wait_until(lambda it=event: send(running, it).status == 200)
    arrived = [it["event_id"] for it in delivered(running) if it["event_id"].startswith("big")]
    assert arrived == [event["event_id"] for event in events]


def test_one_postbell_feeds_another(running, tmp_path):
    url = f"http://127.0.0.1:{running.config['server']['port']}/hooks/in"
    sink = {"type": "webhook", "url": url, "secret": WEBHOOK_SECRET}
    fields = {"entity_id": "e", "occurred_at": "2027-01-02T09:30:00+01:00", "summary": "Hello"}
    with Postbell(tmp_path) as first:
        sinks = {"single": sink | {"sources": "a"}, "batched": sink | {"batch_size": 10}}
        start(first, sources={"a": SOURCE, "b": SOURCE}, sinks=sinks)
        for name in "ab":
            assert send(first, envelope("1", to=name) | fields, f"/hooks/{name}").status == 200
        first.wait_for("sink", "single", delivered=1)
        first.wait_for("sink", "batched", delivered=2)
    events = [event for event in delivered(running) if event["meta"]]
    assert all(fields.items() <= event.items() for event in events)
    assert sorted((it["event_id"], it["meta"]["origin"]["name"], it["data"]) for it in events) == [
        ("a:1", "a", {"to": "a"}),
        ("b:1", "b", {"to": "b"}),
    ]


def test_killing_a_server_or_redis_under_load_loses_and_repeats_nothing(tmp_path):
    """Each event is sent to two servers, until both have answered 200."""
    accepted, refusals, stopping = [], [], threading.Event()

    def is_accepted(postbell, event_id):
        try:
            response = send(postbell, envelope(event_id))
        except (OSError, HTTPException):
            return False
        if response.status != 200:
            refusals.append(response.status)
        return response.status == 200

    def keep_sending(postbell, series):
        for number in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count()):
            event_id = f"{series} {number}"
            wait_until(lambda it=event_id: is_accepted(postbell, it))
            accepted.append((postbell, event_id))

    def wait_for_more():
        for postbell in (one, two):
            before = len(accepted)
            wait_until(
                lambda it=postbell, at=before: [by for by, _ in accepted[at:]].count(it) > 40
            )

    with (
        RedisServer(tmp_path / "redis") as redis,
        Postbell(tmp_path / "one") as one,
        Postbell(tmp_path / "two") as two,
        ThreadPoolExecutor(8) as pool,
    ):
        # No workers yet: one that was cut off could repeat a delivery, which would blur the count.
        process = start(one, "api", redis=redis.url)
        start(two, "api", redis=redis.url)
        senders = [pool.submit(keep_sending, it, series) for it in (one, two) for series in "abcd"]
        try:
            wait_for_more()
            process.child("api").kill()
            wait_for_more()
            redis.kill()
            wait_until(lambda: len(refusals) > 10)
            redis.start()
            wait_for_more()
        finally:
            stopping.set()
        for sender in senders:
            sender.result()
        expected = sorted({event_id for _, event_id in accepted})
        assert set(refusals) == {503}
        one.wait_for("source", "in", state="ok", events=len(expected))
        one.start("worker")
        one.start("beat")
        assert sorted(event["event_id"] for event in delivered(one)) == expected
        assert_clean_logs(one)
        assert_clean_logs(two)
