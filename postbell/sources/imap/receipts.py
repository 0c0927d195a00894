"""A receipt names a delivered mail so that it can be recognised before anything is done to it."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from postbell.events import Event
from postbell.sources.imap.download import Downloader, Failure, Mail
from postbell.sources.imap.errors import CommandFailed, Refused
from postbell.sources.imap.identity import FINGERPRINT_BYTES, digest_of, fingerprint_of
from postbell.sources.imap.replies import MAX_UID, Fetched
from postbell.sources.imap.session import MOST_UIDS, Session
from postbell.sources.imap.settings import ImapSettings

_MARKS = f"RFC822.SIZE INTERNALDATE BODY.PEEK[HEADER] BODY.PEEK[]<0.{FINGERPRINT_BYTES}>"


class Receipt(msgspec.Struct, array_like=True, frozen=True):
    mailbox: str
    uid_validity: int
    uid: int
    size: int
    """As the server lists it."""
    fingerprint: str | None
    digest: str
    undelivered: str | None
    """The part of the mail that no sink got, which `delete` would destroy."""

    @property
    def partial(self) -> "Receipt":
        """For a mail of whose events the durable sinks wanted only some."""
        return msgspec.structs.replace(self, undelivered=self.undelivered or "other events")

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def undelivered_part(event: Event, settings: ImapSettings) -> str | None:
    if settings.raw:
        return None
    if settings.body != "full":
        return "body"
    has_files = settings.get_attachments or settings.attachment_store
    return "attachments" if event.data["attachments"] and not has_files else None


class Recogniser:
    """Finds the mails of receipts in the session's open mailbox."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.downloaded = 0

    def in_place(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Those whose UID still holds the mail that was delivered."""
        listed: dict[int, Fetched] = {}
        step = self._session.settings.batch_size
        for start in range(0, len(receipts), step):
            uids = ",".join(str(receipt.uid) for receipt in receipts[start : start + step])
            with suppress(CommandFailed):
                listed |= self._session.describe(uids, _MARKS).by_uid
        sure = {each for each in receipts if _has_fingerprint(listed.get(each.uid), each)}
        doubted = sorted({each.uid for each in receipts if each not in sure})
        present = self._session.search([(uid, uid) for uid in doubted])
        digests = {uid: self._digest_at(uid, listed) for uid in present}
        return [each for each in receipts if each in sure or digests.get(each.uid) == each.digest]

    def copied(self, receipts: Sequence[Receipt], from_uid: int) -> set[Receipt]:
        """Those that have a copy at or above this UID. One copy stands for one receipt."""
        wanted, sizes = set(receipts), {receipt.size for receipt in receipts}
        uids = self._session.search([(from_uid, MAX_UID)])
        step = min(self._session.window, MOST_UIDS)
        for start in range(0, len(uids), step):
            some = uids[start : start + step]
            listed = self._session.fetch(",".join(map(str, some)), "RFC822.SIZE")
            for uid in some:
                if wanted and (uid not in listed or listed[uid].size in sizes):
                    digest = self._digest_at(uid, listed)
                    wanted -= {next((each for each in wanted if each.digest == digest), None)}
        return set(receipts) - wanted

    def _digest_at(self, uid: int, listed: dict[int, Fetched]) -> str | None:
        outcome = Downloader(self._session, listed).alone(uid)
        if isinstance(outcome, Failure):
            raise Refused(f"UID {uid} cannot be read to confirm it. {outcome.reason}")
        if not isinstance(outcome, Mail):
            return None
        self.downloaded += len(outcome.raw)
        return digest_of(outcome.raw)


def _has_fingerprint(now: Fetched | None, receipt: Receipt) -> bool:
    if now is None or not now.header or not now.body or receipt.fingerprint is None:
        return False
    same_size = now.size == receipt.size
    return (
        same_size and fingerprint_of(now.header, now.body, now.received_at) == receipt.fingerprint
    )
