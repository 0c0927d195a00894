import logging
import threading
from datetime import UTC, datetime, timedelta

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack
from apprise.plugins.telegram import NotifyTelegram
from pydantic import ValidationError

from postbell.errors import EventRefused, Unavailable
from tests.servers.receiver import Receiver
from tests.sinks.calls import delivery, make_sink, send

TOKEN = "TIiajkdnlazkcOXrIdevi7FQ"
MARKUP = "<!channel> @everyone <b>x</b> [bank](http://example.org) *y*"


@pytest.fixture
def service():
    with Receiver() as receiver:
        receiver.address = f"127.0.0.1:{receiver.port}"
        yield receiver


def mail(subject="Invoice 7", text="Please pay.", sender=None):
    sender = sender or {"address": "ada@example.org", "name": "Ada"}
    data = {"subject": subject, "from": [sender], "text": text}
    return delivery("1", "imap.message_received", data, summary=subject)


def notified(service, event, url=None, **keys):
    sink = make_sink("notify", url=url or f"json://{service.address}/hook", **keys)
    assert send(sink, event) == [None]
    return service.events[-1]


@pytest.mark.parametrize(
    ("event", "title", "body"),
    [
        (mail(), "Invoice 7", "From Ada <ada@example.org>\n\nPlease pay."),
        (mail("", None, "<a@example.org> A"), "(no subject)", "From <a@example.org> A"),
        (delivery(summary="It rained"), "test.thing", "It rained"),
        (delivery(), "test.thing", "data={}"),
    ],
)
def test_the_default_wording(service, event, title, body):
    sent = notified(service, event)
    assert (sent["title"], sent["message"]) == (title, body)


def test_templates_are_filled_once_and_cut(service):
    event = mail("#root.id\r\nBcc: x", "x" * 50)
    keys = {"title": "New: #root.data.subject", "body": "#root.data.text", "max_body_length": 9}
    sent = notified(service, event, **keys)
    assert (sent["title"], sent["message"]) == ("New: #root.id  Bcc: x", "xxxxxxxx…")
    assert notified(service, mail(), body="#root.data.html")["message"].startswith("From Ada")


def test_ntfy(service):
    sent = notified(service, mail(text=MARKUP), f"ntfy://{service.address}/mail?mode=private")
    assert (sent["topic"], sent["title"]) == ("mail", "Invoice 7")
    assert sent["message"].endswith(MARKUP)
    assert not sent.get("markdown") and "X-Markdown" not in service.requests[0].headers


def test_mail_stays_text_in_slack(service, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", service.url)
    service.respond = lambda event: (200, {}, b"ok")
    sent = notified(service, mail(MARKUP, MARKUP), f"slack://T1JJ3T3L2/A1BRTD4JD/{TOKEN}")
    assert sent["mrkdwn"] is False
    for text in (sent["attachments"][0]["title"], sent["attachments"][0]["text"]):
        assert "&lt;!channel&gt; @\u200beveryone &lt;b&gt;" in text


def test_mail_stays_text_in_telegram(service, monkeypatch):
    monkeypatch.setattr(NotifyTelegram, "notify_url", service.url)
    service.respond = lambda event: (200, {}, b'{"ok": true, "result": {}}')
    sent = notified(service, mail(MARKUP, MARKUP), f"tgram://123456789:{TOKEN}/4242")
    assert sent["parse_mode"] == "HTML"
    assert sent["text"].count("&lt;b&gt;x&lt;/b&gt;") == 2


def test_mail_stays_text_in_discord_but_a_template_may_mention(service, monkeypatch):
    monkeypatch.setattr(NotifyDiscord, "notify_url", service.url)
    url = f"discord://{'1' * 18}/{TOKEN * 3}"
    sent = notified(service, mail(MARKUP, MARKUP), url, body="@here #root.data.text")
    safe = "\\<!channel\\> @\u200beveryone \\<b\\>x\\</b\\> \\[bank\\](http://example.org) \\*y\\*"
    assert sent["content"] == f"{safe}\r\n@here {safe}"


@pytest.mark.parametrize(
    ("status", "kind"), [(400, EventRefused), (401, Unavailable), (503, Unavailable)]
)
def test_a_failure_shows_its_status_and_no_secret(service, caplog, status, kind):
    caplog.set_level(logging.DEBUG, "apprise")
    service.respond = lambda event: (status, {}, f'{{"error": "no topic {TOKEN}"}}'.encode())
    sink = make_sink("notify", urls=[f"ntfy://{service.address}/{TOKEN}?mode=private"])
    seen = []
    handler = logging.Handler()
    handler.emit = seen.append
    logging.root.addHandler(handler)
    try:
        (error,) = send(sink, mail())
    finally:
        logging.root.removeHandler(handler)
    assert (type(error), str(error)) == (kind, f"ntfy answered with status {status}.")
    assert seen == []


def test_a_silent_service_meets_the_deadline(service):
    over = threading.Event()
    service.respond = lambda event: over.wait(20) and 200
    sink = make_sink("notify", url=f"json://{service.address}", timeout="200ms")
    (error,) = send(sink, mail())
    over.set()
    assert isinstance(error, Unavailable)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"nosuch://{TOKEN}", "not a URL that Apprise can use"),
        (f"tgram://{TOKEN}", "not a URL that Apprise can use"),
        ([], "one URL"),
        (["json://127.0.0.1/a", "json://127.0.0.1/b"], "a sink of its own"),
        ("json://127.0.0.1/a, json://127.0.0.1/b", "a sink of its own"),
        (f"tgram://123456789:{TOKEN}/1/2", "several recipients"),
    ],
)
def test_a_bad_url_is_refused_unseen(url, message):
    with pytest.raises(ValidationError, match=message) as raised:
        make_sink("notify", urls=url)
    assert TOKEN not in str(raised.value)


def toast_sink(monkeypatch, *desktops, **keys):
    monkeypatch.setattr("postbell.sinks.notify_desktop._DESKTOPS", desktops)
    return make_sink("win11toast", **keys)


@pytest.mark.parametrize(
    ("entity", "data", "body"),
    [
        ("e", {"n": 1, "status": "s", "title": "t"}, "entity=e | title=t; status=s"),
        (None, {"a": {"b": 1}, "list": [], "c": 2, "d": 3, "e": 4}, "a.b=1; c=2; d=3"),
        (None, {"list": [1]}, 'data={"list":[1]}'),
        (None, {"name": "x" * 300}, "name=" + "x" * 214 + "…"),
    ],
)
def test_a_toast_is_worded_as_in_inboxclaw(service, monkeypatch, entity, data, body):
    sink = toast_sink(monkeypatch, "nosuch://", f"json://{service.address}")
    old = delivery(created_at=datetime.now(UTC) - timedelta(minutes=1))
    assert send(sink, old, delivery(data=data, entity_id=entity)) == [None, None]
    assert [(sent["title"], sent["message"]) for sent in service.events] == [("test.thing", body)]


def test_without_a_desktop_events_are_passed_over_with_one_warning(monkeypatch, caplog):
    sink = toast_sink(monkeypatch, "nosuch://")
    assert send(sink, delivery("1"), delivery("2")) == [None, None]
    assert caplog.text.count("No desktop") == 1
    assert "No desktop" in str(send(sink, delivery(meta={"test": True})))
