"""A mail's bytes as events."""

from datetime import datetime
from hashlib import sha256
from typing import Any

from fast_mail_parser import ParseError, parse_email

from postbell.events import Event
from postbell.mail.errors import UnreadableMail
from postbell.mail.settings import MailSettings


def mail_events(
    raw: bytes,
    settings: MailSettings,
    *,
    source_type: str,
    event_id: str,
    entity_id: str,
    received_at: datetime | None,
    extra: dict[str, Any],
    omitted: str | None = None,
) -> list[Event]:
    """The mail's event, then one for each attachment if the settings ask for them."""
    try:
        mail = parse_email(raw.lstrip())
    except ParseError as error:
        raise UnreadableMail("The message cannot be parsed.") from error
    headers = {name.lower(): values[0] for name, values in mail.headers.items()}

    def addresses(found: list[Any]) -> list[Any]:
        if settings.address_format == "text":
            return [f"<{a.address}> {a.display_name or ''}".strip() for a in found if a]
        return [{"address": a.address, "name": a.display_name or ""} for a in found if a]

    shared = {
        "subject": mail.subject,
        "from": addresses([mail.from_]),
        "to": addresses(mail.to),
        "cc": addresses(mail.cc),
        "bcc": addresses(mail.bcc),
        "reply_to": addresses(mail.reply_to),
        "sender": None,
        "message_id": headers.get("message-id"),
        "in_reply_to": headers.get("in-reply-to"),
        "references": headers.get("references", "").split(),
        "date": mail.date_parsed and mail.date_parsed.isoformat(),
        "omitted": omitted,
        **extra,
    }
    data = shared | {
        "text": "\n".join(mail.text_plain),
        "html": "\n".join(mail.text_html) or None,
        "is_attachment": False,
        "attachments": [
            {
                "filename": part.filename,
                "content_type": part.mimetype,
                "size": len(part.content),
                "sha256": sha256(part.content).hexdigest(),
                "content_id": part.content_id,
                "inline": part.disposition == "inline",
            }
            for part in mail.attachments
        ],
    }

    def event(kind: str, suffix: str, data: dict[str, Any]) -> Event:
        return Event(
            event_id=event_id + suffix,
            event_type=f"{source_type}.{kind}_received",
            entity_id=entity_id,
            occurred_at=received_at or mail.date_parsed,
            summary=" ".join(mail.subject.split()),
            data=data,
        )

    events = [event("message", "", data)]
    if settings.get_attachments:
        for index, part in enumerate(mail.attachments, 1):
            own = {
                "is_attachment": True,
                "attachment_filename": part.filename,
                "attachment_body": part.content,
            }
            events.append(event("attachment", f"-{index}", shared | own))
    return events
