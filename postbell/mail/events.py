"""A mail's bytes as events."""

import re
from datetime import datetime
from hashlib import sha256
from typing import Any

from msgspec.json import encode
from pybase64 import b64encode_as_string

from postbell.errors import PostbellError
from postbell.events import Event
from postbell.mail.addresses import read_addresses
from postbell.mail.attachment_store import store_attachment
from postbell.mail.auto_replies import is_auto_reply
from postbell.mail.bounces import read_bounce
from postbell.mail.content import Attachment, Content, joined_text, sort_parts
from postbell.mail.dates import read_date
from postbell.mail.errors import UnreadableMail
from postbell.mail.headers import (
    Fields,
    decode_words,
    decoded_values,
    first,
    header_text,
    unfolded_values,
)
from postbell.mail.parts import Structure
from postbell.mail.plain_text import MAX_HTML_TOKENS, html_to_text
from postbell.mail.settings import MailSettings

MAX_SUMMARY = 1000
MAX_REPEATED_BYTES = 20_000_000
"""For the header fields that one mail's attachment events repeat, in all."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MESSAGE_ID = re.compile(r"<[^<>]++>")

Data = dict[str, Any]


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
    """The mail's event, then one for each attachment if the settings ask for them.

    `extra` joins each event's data. `omitted` says why `raw` is only the header block.
    Raises `UnreadableMail`, or `Unavailable` when the attachment store fails.
    """
    try:
        data, attachments, date = _read(raw, settings, omitted)
    except PostbellError:
        raise
    except Exception as error:  # One mail must never stop its mailbox.
        raise UnreadableMail(f"The message cannot be read ({type(error).__name__}).") from error

    def event(kind: str, suffix: str, data: Data) -> Event:
        return Event(
            event_id=event_id + suffix,
            event_type=f"{source_type}.{kind}_received",
            entity_id=entity_id,
            occurred_at=received_at or date,
            summary=summary,
            data=data | extra,
        )

    summary = " ".join(_CONTROL.sub(" ", data["subject"]).split())[:MAX_SUMMARY]
    events = [event("message", "", data)]
    for number, attachment in enumerate(attachments, 1):
        events.append(event("attachment", f"-{number}", attachment))
    return events


def _read(
    raw: bytes, settings: MailSettings, omitted: str | None
) -> tuple[Data, list[Data], datetime | None]:
    """The data of the mail's event and of its attachments' events, and the mail's date."""
    mail = Structure(raw)
    fields = mail.fields
    if not fields and not omitted and not any(part.content for part in mail.parts):
        raise UnreadableMail("The message is empty.")
    content = sort_parts(mail.parts)
    if omitted:
        content = Content(content.charset)

    date = read_date(first(fields, "date"))
    header = _header_data(fields, content.charset, date, settings)
    header["bounce"] = read_bounce(fields, header["subject"], mail.parts)
    header["auto_reply"] = not header["bounce"] and is_auto_reply(fields, header["subject"])
    text, html, unread = _body(content, settings) if not omitted else (None, None, None)
    data = header | {
        "text": text,
        "html": html,
        "is_attachment": False,
        "attachments": [_listing(attachment, settings) for attachment in content.attachments],
        "omitted": omitted or mail.unread or unread,
    }
    attachments = []
    if settings.get_attachments and content.attachments:
        attachments = _attachment_data(header, data, content.attachments, settings)
    if settings.headers:
        data["headers"] = {
            name: [decode_words(value) for value in decoded_values(fields, name, content.charset)]
            for name in fields
        }
    if settings.raw:
        data["raw"] = None if omitted else b64encode_as_string(raw)
    return data, attachments, date


def _header_data(
    fields: Fields, charset: str, date: datetime | None, settings: MailSettings
) -> Data:
    as_text = settings.address_format == "text"

    def addresses(name: str) -> list[Any]:
        if name not in fields:
            return []
        return [
            f"<{address}> {person}".rstrip() if as_text else {"address": address, "name": person}
            for value in decoded_values(fields, name, charset)
            for address, person in read_addresses(value)
        ]

    return {
        "subject": header_text(first(fields, "subject"), charset).strip(),
        "from": addresses("from"),
        "to": addresses("to"),
        "cc": addresses("cc"),
        "bcc": addresses("bcc"),
        "reply_to": addresses("reply-to"),
        "sender": next(iter(addresses("sender")), None),
        "message_id": next(iter(_message_ids(fields, "message-id")), None),
        "in_reply_to": next(iter(_message_ids(fields, "in-reply-to")), None),
        "references": _message_ids(fields, "references"),
        "date": date.isoformat() if date else None,
    }


def _message_ids(fields: Fields, name: str) -> list[str]:
    """Each in angle brackets, even where the sender left them out."""
    if name not in fields:
        return []
    value = header_text(unfolded_values(fields, name).replace("\n", " "), "")
    if bracketed := _MESSAGE_ID.findall(value):
        return bracketed
    words = [word for word in re.split(r"[\s<>,]", value) if word]
    return [f"<{word}>" for word in words if "@" in word or len(words) == 1]


def _body(content: Content, settings: MailSettings) -> tuple[str | None, str | None, str | None]:
    """The text, the HTML, and why the text is incomplete."""
    if settings.body == "none":
        return None, None, None
    text = joined_text(content.text)
    lacks_text = not text or content.is_html_first
    html = joined_text(content.html) if settings.body == "full" or lacks_text else ""
    unread = None
    if html and lacks_text:
        shown, is_whole = html_to_text(html)
        text = f"{shown}\n{text}" if text else shown
        if not is_whole:
            unread = f"The text ends after {MAX_HTML_TOKENS:,} tags and texts of the HTML."
    return text, html if html and settings.body == "full" else None, unread


def _listing(attachment: Attachment, settings: MailSettings) -> Data:
    digest = sha256(attachment.content).hexdigest()
    listing = {
        "filename": attachment.filename,
        "content_type": attachment.content_type,
        "size": len(attachment.content),
        "sha256": digest,
        "content_id": attachment.content_id,
        "inline": attachment.inline,
    }
    if store := settings.attachment_store:
        listing["url"] = store_attachment(store, settings.s3, digest, attachment.content)
    return listing


def _attachment_data(
    header: Data, mail: Data, attachments: list[Attachment], settings: MailSettings
) -> list[Data]:
    omitted = mail["omitted"]
    if len(encode(header)) * len(attachments) > MAX_REPEATED_BYTES:
        header = _header_data({}, "", None, settings) | {"bounce": None, "auto_reply": False}
        omitted = "The header fields are too large to repeat; the mail's own event has them."
    shared = header | {"text": None, "html": None, "is_attachment": True, "omitted": omitted}
    found = []
    for attachment, listing in zip(attachments, mail["attachments"], strict=True):
        data = shared | {"attachments": [listing], "attachment_filename": attachment.filename}
        if "url" in listing:
            data |= {"attachment_body": None, "attachment_url": listing["url"]}
        else:
            data["attachment_body"] = b64encode_as_string(attachment.content)
        found.append(data)
    return found
