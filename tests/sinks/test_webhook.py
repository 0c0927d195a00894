import base64
import json
import os
import resource
import socket
import ssl
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
import trustme
from pydantic import ValidationError
from standardwebhooks import Webhook, WebhookVerificationError

from postbell.errors import EventRefused, Unavailable
from postbell.events import Delivery
from postbell.sinks.webhook import WebhookSink
from postbell.sinks.webhook_settings import WebhookSettings
from tests.servers.receiver import Receiver

KEY = base64.b64encode(bytes(range(200, 232))).decode()


@pytest.fixture
def make_sink():
    sinks = []

    def make(url, **keys):
        sinks.append(WebhookSink("app", WebhookSettings(type="webhook", url=url, **keys)))
        return sinks[-1]

    yield make
    for sink in sinks:
        sink.close()


def delivery(event_id="1", source="support", **data):
    body = json.dumps({"event_id": event_id, **data}, ensure_ascii=False).encode()
    return (Delivery(1, datetime.now(UTC), source, event_id, "test.event", body),)


def send_all(sink, deliveries):
    for each in deliveries:
        sink.start(each)
    errors = {}
    while len(errors) < len(deliveries):
        outcomes = sink.finished(20)
        assert outcomes
        errors.update(outcomes)
    return [errors[each] for each in deliveries]


def send(sink, one=None):
    return send_all(sink, [one or delivery()])[0]


def test_posts_the_body_as_json_with_the_given_headers(receiver, make_sink):
    sink = make_sink(receiver.url + "/é?a=1", headers={"X-Key": "k: 1", "User-Agent": "mine"})
    sent = delivery(text="Grüße " * 400_000)
    assert send(sink, sent) is None
    [request] = receiver.requests
    assert request.body == sent[0].body
    assert request.path == "/hook/%C3%A9?a=1"
    assert request.headers["Content-Type"] == "application/json"
    assert request.headers["X-Key"] == "k: 1"
    assert request.headers.get_all("User-Agent") == ["mine"]
    assert "Expect" not in request.headers
    assert "webhook-signature" not in request.headers


def test_a_login_in_the_url_becomes_basic_authentication(receiver, make_sink):
    assert send(make_sink(receiver.url.replace("//", "//me@x.org:p%2Fw@"))) is None
    expected = "Basic " + base64.b64encode(b"me@x.org:p/w").decode()
    assert receiver.requests[0].headers["Authorization"] == expected


@pytest.mark.parametrize("secret", [f"whsec_{KEY}", KEY, KEY.rstrip("="), "my-hook-secret"])
def test_the_published_verifier_accepts_the_signature(receiver, make_sink, secret):
    send_all(make_sink(receiver.url, secret=secret), [delivery("a.b", text="ü"), delivery("2")])
    assert len(receiver.requests) == 2
    for request in receiver.requests:
        assert Webhook(secret).verify(request.body, dict(request.headers)) == request.event
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(request.body + b" ", dict(request.headers))


def test_webhook_id_is_stable_and_differs_by_source_and_event(receiver, make_sink):
    for source, event_id in [("a", "b.c"), ("a", "b.c"), ("a.b", "c"), ("b", "b.c"), ("a", "é\n")]:
        send(make_sink(receiver.url), delivery(event_id, source))
    ids = [request.headers["webhook-id"] for request in receiver.requests]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 4
    assert not any("." in each for each in ids)


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        ([200, 201, 202, 204, 299], type(None)),
        ([400, 413, 422], EventRefused),
        ([301, 307, 401, 403, 404, 408, 409, 410, 429, 500, 503, 599], Unavailable),
    ],
)
def test_the_status_decides(receiver, make_sink, statuses, verdict):
    receiver.respond = lambda event: (event["status"], {"Location": receiver.url})
    errors = send_all(make_sink(receiver.url), [delivery(status=each) for each in statuses])
    assert [type(error) for error in errors] == [verdict] * len(statuses)
    assert len(receiver.requests) == len(statuses)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("1.5", 1.5),
        ("43200", 43200),
        ("9" * 400, 86400),
        ("Fri, 31 Dec 2100 23:59:59 GMT", 86400),
        ("Sun Nov  6 08:49:37 1994", 0),
        ("Fri, 31 Dec 99999999999999 23:59:59 GMT", 0),
        *((garbage, 0) for garbage in ["", "-5", "nan", "inf", "soon", "²", "1 2 3 4 5"]),
    ],
)
def test_retry_after(receiver, make_sink, value, seconds):
    receiver.respond = lambda event: (429, {"retry-AFTER": value})
    assert send(make_sink(receiver.url)).retry_after == seconds


def test_retry_after_as_a_date_counts_for_that_answer_only(receiver, make_sink):
    sink = make_sink(receiver.url)
    receiver.respond = lambda event: (503, {"Retry-After": formatdate(time.time() + 600, usegmt=1)})
    assert 570 < send(sink).retry_after <= 600
    receiver.respond = lambda event: 503
    assert send(sink).retry_after == 0


def test_requests_run_at_once_over_connections_that_are_kept(receiver, make_sink):
    together = threading.Barrier(16)
    sink = make_sink(receiver.url)
    for _ in range(3):
        receiver.respond = lambda event: (together.wait(20), 200)[1]
        assert send_all(sink, [delivery(str(n)) for n in range(16)]) == [None] * 16
        receiver.respond = lambda event: 200
        assert send(sink) is None
    assert receiver.connections == 16


def test_a_kept_connection_that_the_server_closed_is_no_failure(receiver, make_sink):
    sink = make_sink(receiver.url)
    assert send(sink) is None
    receiver.stop()
    receiver.start()
    assert send(sink) is None
    answers = iter([None, 200])  # Closed just as the request arrives.
    receiver.respond = lambda event: next(answers)
    assert send(sink) is None


def test_a_slow_answer_times_out_and_holds_up_no_other(receiver, make_sink):
    release = threading.Event()
    receiver.respond = lambda event: 200 if event["event_id"] == "quick" or release.wait(20) else 0
    sink = make_sink(receiver.url, timeout="1s")
    slow, quick = delivery("slow"), delivery("quick")
    sink.start(slow)
    assert sink.finished(0) == []
    sink.start(quick)
    assert sink.finished(20) == [(quick, None)]
    [(ended, error)] = sink.finished(20)
    release.set()
    assert ended is slow
    assert isinstance(error, Unavailable)
    assert "timed out" in str(error)


def test_close_abandons_requests_and_the_sink_works_again(receiver, make_sink):
    sink = make_sink(receiver.url)
    sink.start(delivery("abandoned"))
    sink.close()
    assert sink.finished(0) == []
    assert send(sink, delivery("next")) is None
    assert receiver.events == [{"event_id": "next"}]


def test_an_endless_response_is_cut_off_and_its_status_counts(make_sink):
    def flood(server):
        with server.accept()[0] as connection, pytest.raises(ConnectionError):
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                connection.sendall(b"x" * 65536)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=flood, args=[server])
        thread.start()
        assert send(make_sink(f"http://127.0.0.1:{server.getsockname()[1]}", timeout="1h")) is None
        thread.join()


def test_loopback_is_not_sent_through_a_proxy(receiver, make_sink, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert send(make_sink(receiver.url), delivery("near")) is None
        assert send(make_sink("http://app.invalid/hook"), delivery("far")) is None
    assert (receiver.events, proxy.events) == ([{"event_id": "near"}], [{"event_id": "far"}])


def test_errors_name_the_host_and_nothing_secret(receiver, make_sink):
    sink = make_sink(receiver.url.replace("//", "//hush:hush@") + "/hush?key=hush")
    errors = []
    for answer in [(500, {}, b"hush"), (400, {}, b"hush"), (302, {"Location": "/hush"}), None]:
        receiver.respond = lambda event, answer=answer: answer
        errors.append(send(sink))
    receiver.stop()
    errors.append(send(sink))
    with pytest.raises(Unavailable) as checked:
        sink.check()
    for error in [*errors, checked.value]:
        assert f"127.0.0.1:{receiver.port}" in str(error)
        assert "hush" not in str(error)


def test_works_in_a_process_with_over_1024_open_files(receiver, make_sink):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1030)]
    try:
        with closing(make_sink(receiver.url)) as sink:
            assert send_all(sink, [delivery(str(n)) for n in range(8)]) == [None] * 8
    finally:
        for file in files:
            os.close(file)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def tls_receiver(host, ca_file):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(context)
    return Receiver(tls=context)


def test_tls_is_verified(make_sink, tmp_path, monkeypatch):
    ca_file, other_ca = tmp_path / "ca é.pem", tmp_path / "other.pem"
    trustme.CA().cert_pem.write_to_path(other_ca)
    with tls_receiver("127.0.0.1", ca_file) as receiver:
        assert "ca_file" in str(send(make_sink(receiver.url)))
        with pytest.raises(Unavailable, match="certificate"):
            make_sink(receiver.url).check()
        make_sink(receiver.url, ca_file=ca_file).check()
        assert receiver.requests == []
        assert send(make_sink(receiver.url, ca_file=ca_file)) is None
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
        assert send(make_sink(receiver.url)) is None
        assert isinstance(send(make_sink(receiver.url, ca_file=other_ca)), Unavailable)


def test_a_certificate_for_another_host_is_rejected(make_sink, tmp_path):
    with tls_receiver("other.example.org", tmp_path / "ca.pem") as receiver:
        error = send(make_sink(receiver.url, ca_file=tmp_path / "ca.pem"))
        assert isinstance(error, Unavailable)
        assert receiver.requests == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "ftp://example.org/hush"}, "https://"),
        ({"url": "example.org/hush"}, "https://"),
        ({"url": "https:///hush"}, "names a host"),
        ({"url": "https://me:hush/x@example.org"}, "%2F"),
        ({"url": "https://example.org/hush\r\nX: 1"}, "line break"),
        ({"url": "https://bücher.example/hush"}, "xn--"),
        ({"url": "https://<host>/hush"}, "host name"),
        ({"headers": {"X-Key": "hush\r\nX-Other: 1"}}, "X-Key has a line break"),
        ({"headers": {"Authorization Bearer hush": "1"}}, "invalid name"),
        ({"headers": {"X-Key": "a", "hush": ""}}, "header 2 has no value"),
        ({"headers": {"Content-Length": "1"}}, "set by Postbell"),
        ({"headers": {"X-Key": "hush", "x-key": "hush"}}, "twice"),
        *(({"secret": secret}, "openssl rand") for secret in ["", "whsec_", "hush1", "hushé"]),
        ({"concurrency": 0}, "greater than or equal to 1"),
        ({"concurrency": 129}, "128"),
        ({"timeout": "0"}, "zero"),
        ({"ca_file": "missing.pem"}, "cannot read"),
    ],
)
def test_bad_settings_are_refused_without_showing_them(keys, message):
    with pytest.raises(ValidationError, match=message) as caught:
        WebhookSettings(**{"type": "webhook", "url": "https://example.org", **keys})
    assert "hush" not in str(caught.value)
