"""`postbell test-sink`."""

import re
import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from postbell.api.names import require_name
from postbell.cli.options import config_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.events import Delivery, Event
    from postbell.settings import SinkSettings
    from postbell.sinks.base import Sink

_SUMMARY = "Postbell test event"
_MAIL = f"""\
From: Postbell <postbell@example.org>
To: you@example.org
Subject: {_SUMMARY}
Message-ID: <test@example.org>
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary=part

--part

This was sent by postbell test-sink.
--part
Content-Disposition: attachment; filename=test.txt

A test attachment.
--part--
""".encode()
_READ_WITH = {"pull": "postbell pull --name", "stream": "postbell subscribe --sink"}


@click.command("test-sink")
@config_option
@click.argument("name")
def try_sink(config_path: Path, name: str) -> None:
    """Send one sample event straight to a sink. Postbell need not be running."""
    from postbell.config.loader import load_config
    from postbell.connectors import build_sink
    from postbell.logs import set_up_logs
    from postbell.redaction import Redactor, printable
    from postbell.sinks.base import Sink

    config = load_config(config_path)
    require_name("sink", name, config.sinks)
    sink = build_sink(name, config.sinks[name])
    if not isinstance(sink, Sink):
        click.echo(
            f"Nothing was sent: clients fetch the events of {name!r}. "
            f"While Postbell runs, read them with: {_READ_WITH[sink.mode]} {shlex.quote(name)}"
        )
        return
    redact = Redactor(config.secrets())
    set_up_logs(redact)
    delivery = _sample_delivery(sink.settings)
    if error := _send(sink, delivery):
        raise PostbellError(f"{name} did not take the test event: {printable(redact(str(error)))}")
    click.echo(f"{name} took a test event of type {delivery.event_type}.")


def _send(sink: "Sink[Any]", delivery: "Delivery") -> Exception | None:
    with closing(sink):
        try:
            sink.prepare(delivery)
            sink.start([delivery])
            while not (outcomes := sink.finished(0.1)):
                pass
        except Exception as error:  # It is shown only with its secrets masked.
            return error
    return outcomes[0][1]


def _sample_delivery(sink: "SinkSettings") -> "Delivery":
    from datetime import UTC, datetime

    from postbell.store.encoding import Origin, compress, decode_event, encode_event

    event = _sample_event(sink.match)
    event.meta = {"test": True}
    origin = Origin(0, "test-sink", event.event_type.partition(".")[0])
    return decode_event(0, compress(encode_event(event, origin, datetime.now(UTC).isoformat())))


def _sample_event(match: tuple[str, ...]) -> "Event":
    """A mail's event if the sink takes those, else an empty one of a type that it names."""
    from uuid import uuid4

    from postbell.events import Event
    from postbell.mail.events import mail_events
    from postbell.mail.settings import MailSettings
    from postbell.matching import matches

    event_id = f"test-{uuid4().hex}"
    for event in mail_events(
        _MAIL,
        MailSettings(type="imap", get_attachments=True),
        source_type="imap",
        event_id=event_id,
        entity_id=event_id,
        received_at=None,
        extra={"mailbox": "INBOX", "uid": 1, "uid_validity": 1, "flags": [], "size": len(_MAIL)},
    ):
        if matches(match, event.event_type):
            return event
    event_type = re.sub(r"\*+", "test", match[0]) if match else "test"
    return Event(
        event_id=event_id, event_type=event_type, entity_id=event_id, summary=_SUMMARY, data={}
    )
