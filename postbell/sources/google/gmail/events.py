"""Gmail's messages and changes as events."""

from base64 import urlsafe_b64decode
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from postbell.events import Event
from postbell.mail.addresses import read_addresses
from postbell.mail.data_keys import ATTACHMENT_KEYS, MESSAGE_KEYS
from postbell.mail.errors import UnreadableMail
from postbell.mail.events import MAX_SUMMARY, mail_events
from postbell.mail.headers import (
    Fields,
    decoded_values,
    first,
    header_text,
    read_fields,
    split_header,
)
from postbell.sources.base import EventTypes
from postbell.sources.google.filters import is_dropped
from postbell.sources.google.gmail.api import Message, Stub
from postbell.sources.google.gmail.settings import GmailSettings
from postbell.sources.google.gmail.state import Change

_IDS = ("threadId", "messageId")
_OWN_KEYS = {*_IDS, "snippet", "allTo", "allCc", "labelIds"}
EVENT_TYPES: EventTypes = {
    "gmail.message_received": _OWN_KEYS | MESSAGE_KEYS,
    "gmail.message_sent": _OWN_KEYS | MESSAGE_KEYS,
    "gmail.attachment_received": _OWN_KEYS | ATTACHMENT_KEYS,
    "gmail.message_deleted": _IDS,
    "gmail.message_failed": (*_IDS, "error"),
    "gmail.label_added": (*_IDS, "labelIds", "allLabelIds"),
    "gmail.label_removed": (*_IDS, "labelIds", "allLabelIds"),
    "gmail.history_gap": ("emailAddress", "historyId"),
}
_EPOCH = datetime.fromtimestamp(0, UTC)
_NOBODY = {"name": "", "email": ""}


class Mail:
    """A message as Gmail gave it: whole, as header fields, or as no more than its ids."""

    def __init__(self, message: Message, settings: GmailSettings) -> None:
        self._message = message
        self._settings = settings
        self._omitted: str | None = None
        self._raw = self._content()
        self._fields: Fields = read_fields(split_header(self._raw, 0, len(self._raw))[0])

    @property
    def is_dropped(self) -> bool:
        texts = {
            "subject": self._text("subject"),
            "snippet": self._message.snippet,
            "sender": self._text("from"),
        }
        return is_dropped(self._settings.filters, texts.__getitem__)

    def events(self, label_ids: Collection[str]) -> list[Event]:
        """`label_ids` are those that it arrived with."""
        mail, *others = (replace(it, summary=it.summary or "(no subject)") for it in self._read())
        if "SENT" not in label_ids:
            return [mail, *others]
        sent = replace(mail, event_type="gmail.message_sent")
        if "INBOX" not in label_ids:
            return [sent, *others]
        return [sent, replace(mail, event_id=f"{mail.event_id}-received"), *others]

    def _content(self) -> bytes:
        message, limit = self._message, self._settings.max_message_size
        if message.raw is not None:
            try:
                raw = urlsafe_b64decode(f"{message.raw}==")
            except ValueError:
                self._omitted = "Gmail sent content that is not base64."
                return b""
            if len(raw) <= limit:
                return raw
            header = split_header(raw, 0, len(raw))[0]
        else:
            fields = message.payload.headers if message.payload else []
            lines = (f"{it.name}: {''.join(it.value.splitlines())}\r\n" for it in fields)
            header = "".join(lines).encode()
        if self._settings.reads_content:
            self._omitted = f"The message is larger than `max_message_size`, {limit:,} bytes."
        return header

    def _read(self) -> list[Event]:
        message, data = self._message, self._data()
        problem = self._omitted
        if self._settings.reads_content:
            try:
                return mail_events(
                    self._raw,
                    self._settings,
                    source_type="gmail",
                    event_id=message.id,
                    entity_id=message.id,
                    received_at=self._received_at(),
                    extra=data,
                    omitted=self._omitted,
                )
            except UnreadableMail as error:
                problem = str(error)
        event = Event(
            event_id=message.id,
            event_type="gmail.message_received",
            entity_id=message.id,
            occurred_at=self._received_at(),
            summary=" ".join(data["subject"].split())[:MAX_SUMMARY],
            data=data | {"omitted": problem},
        )
        return [event]

    def _data(self) -> dict[str, Any]:
        to = self._people("to")
        return _ids(self._message) | {
            "snippet": self._message.snippet,
            "from": next(iter(self._people("from")), _NOBODY),
            "to": next(iter(to), _NOBODY),
            "allTo": to,
            "allCc": self._people("cc"),
            "subject": self._text("subject"),
            "date": self._text("date"),
            "labelIds": self._message.label_ids,
        }

    def _text(self, name: str) -> str:
        return header_text(first(self._fields, name), "").strip()

    def _people(self, name: str) -> list[dict[str, str]]:
        return [
            {"name": person, "email": address}
            for value in decoded_values(self._fields, name, "")
            for address, person in read_addresses(value)
        ]

    def _received_at(self) -> datetime:
        try:
            if self._message.internal_date is not None:
                return _EPOCH + timedelta(milliseconds=self._message.internal_date)
        except OverflowError:  # An imported mail brings its own date.
            pass
        return datetime.now(UTC)


class GoneMail(Mail):
    """One that was deleted before it could be fetched."""

    def __init__(self, stub: Stub, settings: GmailSettings) -> None:
        super().__init__(Message(stub.id, stub.thread_id, stub.label_ids or []), settings)
        self._omitted = "The message was deleted before it could be read."


def deletion(stub: Stub) -> Event:
    return _about(stub, "deleted", "message_deleted", "A message was deleted for good", {})


def failure(stub: Stub, error: str) -> Event:
    return _about(stub, "failed", "message_failed", "A message cannot be read", {"error": error})


def label_change(change: Change, all_label_ids: list[str]) -> Event:
    verb = change.kind.removeprefix("label_")
    return _about(
        change.message,
        f"{change.record_id}-lab-{verb[:3]}",
        change.kind,
        f"Label {verb}: {', '.join(change.label_ids)}",
        {"labelIds": change.label_ids, "allLabelIds": all_label_ids},
    )


def gap(address: str, history_id: int) -> Event:
    return Event(
        event_id=f"gap-{address}-{history_id}",
        event_type="gmail.history_gap",
        entity_id=address,
        occurred_at=datetime.now(UTC),
        summary="Gmail forgot its history; changes to older mail may have been missed",
        data={"emailAddress": address, "historyId": str(history_id)},
    )


def _about(stub: Stub, suffix: str, kind: str, summary: str, data: dict[str, Any]) -> Event:
    return Event(
        event_id=f"{stub.id}-{suffix}",
        event_type=f"gmail.{kind}",
        entity_id=stub.id,
        occurred_at=datetime.now(UTC),  # The history has no times.
        summary=summary,
        data=_ids(stub) | data,
    )


def _ids(message: Stub | Message) -> dict[str, Any]:
    return {"threadId": message.thread_id, "messageId": message.id}
