"""The events of the `outlook` source. They follow the `imap` source's, with `id` for `uid`."""

from datetime import UTC, datetime
from hashlib import sha256

import msgspec

from postbell.events import Event
from postbell.mail.data_keys import ATTACHMENT_KEYS, MESSAGE_KEYS
from postbell.mail.events import mail_events
from postbell.sources.base import EventTypes
from postbell.sources.outlook.graph import Mime
from postbell.sources.outlook.settings import OutlookSettings
from postbell.sources.outlook.state import Mail

_KNOWN_MAIL = {"mailbox", "id", "message_id", "flags"}

EVENT_TYPES: EventTypes = {
    "outlook.message_received": _KNOWN_MAIL | MESSAGE_KEYS | {"size"},
    "outlook.attachment_received": _KNOWN_MAIL | ATTACHMENT_KEYS | {"size"},
    "outlook.message_failed": _KNOWN_MAIL | {"error"},
    "outlook.flags_changed": _KNOWN_MAIL | {"added", "removed"},
    "outlook.message_moved": _KNOWN_MAIL | {"previous_mailbox"},
    "outlook.message_deleted": _KNOWN_MAIL,
}


def received(settings: OutlookSettings, mail_id: str, mail: Mail, mime: Mime) -> list[Event]:
    size = None if mime.omitted else len(mime.raw)
    return mail_events(
        mime.raw,
        settings,
        source_type="outlook",
        event_id=_hash(settings, mail_id, "received"),
        entity_id=_hash(settings, mail_id),
        received_at=mail.received_at,
        extra={"mailbox": mail.mailbox, "id": mail_id, "flags": mail.flags, "size": size},
        omitted=mime.omitted,
    )


def changed(
    settings: OutlookSettings, mail_id: str, mail: Mail, kind: str, what: str, **more: object
) -> Event:
    """Counts the change in `mail`. Graph does not say when it happened."""
    mail.changes += 1
    known = {"mailbox": mail.mailbox, "id": mail_id, "message_id": mail.message_id}
    return Event(
        event_id=_hash(settings, mail_id, kind, mail.changes),
        event_type=f"outlook.{kind}",
        entity_id=_hash(settings, mail_id),
        occurred_at=datetime.now(UTC),
        summary=" ".join(f"Mail in {mail.mailbox}: {what}".split()),
        data=known | {"flags": mail.flags} | more,
    )


def _hash(settings: OutlookSettings, *parts: object) -> str:
    return sha256(msgspec.json.encode([settings.username.lower(), *parts])).hexdigest()[:32]
