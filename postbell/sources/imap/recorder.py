"""Turns what was downloaded into events, and moves the mailbox's cursor to match."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256

import msgspec

from postbell.events import Event
from postbell.mail.errors import UnreadableMail
from postbell.mail.events import mail_events
from postbell.sources.base import Snapshots
from postbell.sources.imap.cursor import MailboxCursor
from postbell.sources.imap.download import Failure, Gone, Mail, Outcome
from postbell.sources.imap.identity import Arrivals, Copies, anchor_of, digest_of, fingerprint_of
from postbell.sources.imap.ledger import Known, Ledger, lasting
from postbell.sources.imap.receipts import Receipt, undelivered_part
from postbell.sources.imap.replies import Fetched
from postbell.sources.imap.settings import ImapSettings

log = logging.getLogger(__name__)

_RECEIVED = "imap.message_received"


@dataclass
class Findings:
    """A page without the parts that concern the whole account."""

    events: list[Event] = field(default_factory=list)
    snapshots: dict[str, bytes | None] = field(default_factory=dict)
    downloaded: int = 0
    receipts_done: Sequence[str] = ()


@dataclass
class Recorder:
    settings: ImapSettings
    account: str
    mailbox: str
    cursor: MailboxCursor
    snapshots: Snapshots
    first_poll: int

    @property
    def cutoff(self) -> float | None:
        """A scan leaves out mail that the server received before this time."""
        since = self.settings.since.timestamp() if self.settings.since else None
        return since if self.settings.start_from_beginning else max(self.first_poll, since or 0)

    def is_too_old(self, uid: int, received_at: datetime | None) -> bool:
        if uid > self.cursor.scan_end or received_at is None or (cutoff := self.cutoff) is None:
            return False
        return received_at.timestamp() < cutoff

    def record(self, outcomes: Sequence[Outcome], listed: dict[int, Fetched]) -> Findings:
        cursor = self.cursor
        mails = [outcome for outcome in outcomes if isinstance(outcome, Mail)]
        digests = {mail.uid: digest_of(mail.raw) for mail in mails}
        copies = Copies(self.snapshots, self.mailbox, cursor.generation, digests.values())
        moves = self.settings.after_delivery.move
        arrivals = Arrivals(self.snapshots, self.mailbox, digests.values() if moves else ())
        events: list[Event] = []
        for outcome in outcomes:
            if isinstance(outcome, Mail):
                digest = digests[outcome.uid]
                found = self._read(outcome, digest, copies, moved=arrivals.claim(digest))
                if self.settings.after_delivery.changes_mail:
                    self._add_receipt(found, outcome, digest, listed.get(outcome.uid))
                events += found
            elif isinstance(outcome, Gone):
                self._forget(outcome.uid)
            else:
                events += self._fail(outcome)
            if retry := cursor.retries.get(outcome.uid):
                retry.has_size = outcome.uid in listed
        for mail in reversed(mails):
            if mail.uid == cursor.highest_uid:
                cursor.anchor = anchor_of(mail, digests[mail.uid], listed.get(mail.uid))
        snapshots = copies.changes | arrivals.changes | self._note_flags(events)
        return Findings(events, snapshots, sum(len(mail.raw) for mail in mails))

    def _add_receipt(
        self, events: list[Event], mail: Mail, digest: str, listed: Fetched | None
    ) -> None:
        if not events or events[0].event_type != _RECEIVED:
            return
        if any(event.data["omitted"] for event in events):
            return
        receipt = Receipt(
            self.mailbox,
            self.cursor.uid_validity,
            mail.uid,
            listed.size if listed and listed.size is not None else mail.size,
            fingerprint_of(mail.raw, mail.raw, mail.received_at),
            digest,
            undelivered_part(events[0], self.settings),
        )
        whole = receipt.text
        partial = receipt.partial.text if len(events) > 1 else None
        for event in events:
            event.receipt, event.partial_receipt = whole, partial

    def _note_flags(self, events: list[Event]) -> dict[str, bytes | None]:
        """Changes count from the flags that the mail's own event gave."""
        if not self.cursor.tracking:
            return {}
        mails = [event.data for event in events if event.event_type == _RECEIVED]
        return Ledger(self.snapshots, self.mailbox).write(
            {mail["uid"]: Known(lasting(mail["flags"]), mail["message_id"]) for mail in mails}
        )

    def _read(self, mail: Mail, digest: str, copies: Copies, *, moved: bool) -> list[Event]:
        events: list[Event] = []
        if not self.is_too_old(mail.uid, mail.received_at):
            repeat = mail.uid <= self.cursor.scan_end and copies.is_repeat(digest)
            if not repeat and not moved and mail.uid > self.cursor.unwanted_end:
                try:
                    events = self._events(mail, digest)
                except UnreadableMail as error:
                    return self._fail(Failure(mail.uid, str(error)))
            copies.count(digest, repeat=repeat)
        self.cursor.mark_read(mail.uid)
        return events

    def _events(self, mail: Mail, digest: str) -> list[Event]:
        return mail_events(
            mail.raw,
            self.settings,
            source_type="imap",
            event_id=self.id_of(mail.uid, digest),
            entity_id=self.id_of(mail.uid),
            received_at=mail.received_at,
            extra=self.place(mail.uid) | {"flags": mail.flags, "size": mail.size},
            omitted=mail.omitted,
        )

    def _fail(self, failure: Failure) -> list[Event]:
        if failure.uid <= self.cursor.unwanted_end:
            return []
        retry = self.cursor.mark_failed(failure.uid, failure.seconds_lost)
        if retry.reported or (failure.may_pass and retry.attempts == 1):
            return []
        retry.reported = failure.reason[:200]
        event = Event(
            event_id=self.id_of(failure.uid, "failed", self.cursor.generation),
            event_type="imap.message_failed",
            entity_id=self.id_of(failure.uid),
            summary=f"Cannot read UID {failure.uid} in {self.mailbox}",
            data=self.place(failure.uid) | {"error": failure.reason},
        )
        return [event]

    def _forget(self, uid: int) -> None:
        log.warning(
            "imap.message_gone account=%s mailbox=%r uid=%d", self.account, self.mailbox, uid
        )
        self.cursor.mark_gone(uid)

    def place(self, uid: int) -> dict[str, object]:
        return {"mailbox": self.mailbox, "uid": uid, "uid_validity": self.cursor.uid_validity}

    def id_of(self, uid: int, *more: str | int) -> str:
        parts = self.account, self.mailbox, self.cursor.uid_validity, uid, *more
        return sha256(msgspec.json.encode(parts)).hexdigest()[:32]
