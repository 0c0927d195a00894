"""What the mail tests share."""

import msgspec

from postbell.mail.events import mail_events
from postbell.mail.settings import MailSettings


def events_of(raw, /, *, omitted=None, received_at=None, **settings):
    return mail_events(
        raw.encode() if isinstance(raw, str) else raw,
        MailSettings(type="imap", **settings),
        source_type="imap",
        event_id="mail",
        entity_id="entity",
        received_at=received_at,
        extra={"uid": 7},
        omitted=omitted,
    )


def read(raw, /, **settings):
    """The mail event's data, as a sink receives it."""
    return msgspec.json.decode(msgspec.json.encode(events_of(raw, **settings)[0].data))


def multipart(*parts, header=b"", kind=b"mixed", boundary=b"b"):
    body = b"".join(b"--%s\r\n%s\r\n" % (boundary, part) for part in parts)
    declared = b'Content-Type: multipart/%s; boundary="%s"\r\n\r\n' % (kind, boundary)
    return header + declared + body + b"--%s--\r\n" % boundary
