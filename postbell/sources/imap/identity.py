"""Recognises mail by its content when UIDs cannot be trusted."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from hashlib import sha256

from postbell.sources.base import Snapshots
from postbell.sources.imap.cursor import Anchor
from postbell.sources.imap.download import Downloader, Mail
from postbell.sources.imap.errors import CommandFailed
from postbell.sources.imap.replies import Fetched
from postbell.sources.imap.session import Session

FINGERPRINT_BYTES = 2048
_ANCHOR_ITEMS = "RFC822.SIZE INTERNALDATE BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]"
_HEADER_END = re.compile(rb"\n\r?\n")
_MESSAGE_ID = re.compile(rb"^message-id:\s*(\S{1,200})", re.I | re.M)


def digest_of(content: bytes) -> str:
    return urlsafe_b64encode(sha256(content).digest()[:12]).decode()


def mailbox_key(mailbox: str) -> str:
    return digest_of(mailbox.encode())[:8]


def fingerprint_of(header: bytes, start: bytes, received_at: datetime | None) -> str | None:
    """Tells a mail by its header, first bytes and arrival; None if those could be another's too.

    The whole mail can stand for both `header` and `start`.
    """
    end = _HEADER_END.search(header)
    header = (header[: end.start()] if end else header).rstrip()
    if received_at is None or not _MESSAGE_ID.search(header):
        return None
    return digest_of(b"%d %s %s" % (received_at.timestamp(), header, start[:FINGERPRINT_BYTES]))


class Arrivals:
    """Counts the delivered mails that `after_delivery` is moving into a watched mailbox."""

    def __init__(self, snapshots: Snapshots, mailbox: str, digests: Iterable[str]) -> None:
        self.changes: dict[str, bytes | None] = {}
        self._prefix = f"moved:{mailbox_key(mailbox)}:"
        keys = [self._prefix + digest for digest in digests]
        records = snapshots.get(keys) if keys else []
        self._counts = {key: int(record or 0) for key, record in zip(keys, records, strict=True)}

    def expect(self, digest: str, count: int) -> None:
        key = self._prefix + digest
        self._counts[key] += count
        self.changes[key] = b"%d" % self._counts[key] if self._counts[key] else None

    def claim(self, digest: str) -> bool:
        """Whether this mail was expected. If so, it no longer is."""
        if expected := bool(self._counts.get(self._prefix + digest)):
            self.expect(digest, -1)
        return expected


class Copies:
    """Counts the copies of each content in one mailbox, for one page.

    A snapshot holds how many copies were ever delivered, and how many were met in the latest
    generation of UIDs. It is stored with the page, so a rescan can stop or restart anywhere.
    """

    def __init__(
        self, snapshots: Snapshots, mailbox: str, generation: int, digests: Iterable[str]
    ) -> None:
        self._snapshots = snapshots
        self._generation = generation
        prefix = f"mail:{mailbox_key(mailbox)}:"
        self._keys = {digest: prefix + digest for digest in digests}
        self._counted: dict[str, tuple[int, int]] = {}
        """How many copies this page has delivered, and met."""

    def is_repeat(self, digest: str) -> bool:
        """Whether more copies were delivered than this generation has met so far."""
        if not self._generation:
            return False
        delivered, met = self._totals(digest)
        return met < delivered

    def count(self, digest: str, *, repeat: bool) -> None:
        delivered, met = self._counted.get(digest, (0, 0))
        self._counted[digest] = delivered if repeat else delivered + 1, met + 1

    @property
    def changes(self) -> dict[str, bytes | None]:
        changes: dict[str, bytes | None] = {}
        for digest in self._counted:
            delivered, met = self._totals(digest)
            changes[self._keys[digest]] = b"%d %d %d" % (delivered, self._generation, met)
        return changes

    @cached_property
    def _stored(self) -> dict[str, bytes | None]:
        """Read as late as can be: while the store syncs the page before, it answers nobody."""
        return dict(zip(self._keys, self._snapshots.get([*self._keys.values()]), strict=True))

    def _totals(self, digest: str) -> tuple[int, int]:
        delivered, met = self._counted.get(digest, (0, 0))
        if record := self._stored[digest]:
            delivered_before, generation, met_before = map(int, record.split())
            delivered += delivered_before
            met += met_before if generation == self._generation else 0
        return delivered, met


def anchor_of(mail: Mail, digest: str, listed: Fetched | None) -> Anchor:
    received = mail.received_at.timestamp() if mail.received_at else None
    return Anchor(mail.uid, listed.size if listed else None, received, _id_in(mail.raw), digest)


def look_up_anchor(session: Session, uid: str) -> Anchor | None:
    """Describe the mail at this UID, or for `*` the last one, without downloading it."""
    try:
        fetched = _describe(session, uid, _ANCHOR_ITEMS)
    except CommandFailed:
        return None
    return _anchor_in(fetched) if fetched else None


def confirm_anchor(session: Session, anchor: Anchor, *, changed: bool) -> Anchor | None:
    """The anchor to keep, or None if other mail now has its UID.

    Only a mailbox that has `changed` is worth more than one command.
    """
    blank = Anchor(anchor.uid)
    if anchor == blank:
        return anchor
    try:
        fetched = _describe(session, str(anchor.uid), _ANCHOR_ITEMS)
        if changed and not _start_of(fetched):
            if not session.search([(anchor.uid, anchor.uid)]):
                return anchor
            fetched = _describe(session, str(anchor.uid), "BODY.PEEK[HEADER]") or fetched
    except CommandFailed:
        return blank  # Asking again would cost each poll a timeout or a login.
    now = _anchor_in(fetched) if fetched else blank
    differs = _differs(anchor, now)
    if not anchor.digest:
        same_id = anchor.message_id and anchor.message_id == now.message_id
        return None if differs and not same_id else anchor
    if not differs and (_start_of(fetched) or not changed):
        return anchor
    # Some servers revise a size or a date, and some tell nothing. The content has the last word.
    outcome = Downloader(session, {}).alone(anchor.uid)
    if isinstance(outcome, Mail):
        same = digest_of(outcome.raw) == anchor.digest
        return anchor_of(outcome, anchor.digest, fetched) if same else None
    return None if differs else blank


def _differs(old: Anchor, new: Anchor) -> bool:
    if old.message_id and old.size and (old.message_id, old.size) == (new.message_id, new.size):
        return False
    facts = (old.size, new.size), (old.received, new.received), (old.message_id, new.message_id)
    return any(before != after and None not in (before, after) for before, after in facts)


def _describe(session: Session, uid: str, items: str) -> Fetched | None:
    # Flag changes of other mail can come at any time, and have none of these items.
    described = {
        key: fetched
        for key, fetched in session.describe(uid, items).by_uid.items()
        if uid in ("*", str(key)) and (fetched.size is not None or _start_of(fetched))
    }
    return described[max(described)] if described else None


def _start_of(fetched: Fetched | None) -> bytes | None:
    """The header lines, which a simple server gives with the whole mail or not at all."""
    return (fetched.header or fetched.body) if fetched else None


def _anchor_in(fetched: Fetched) -> Anchor:
    assert fetched.uid
    received = fetched.received_at.timestamp() if fetched.received_at else None
    return Anchor(fetched.uid, fetched.size, received, _id_in(_start_of(fetched) or b""))


def _id_in(raw: bytes) -> str | None:
    end = _HEADER_END.search(raw)
    found = _MESSAGE_ID.search(raw, 0, end.start() if end else len(raw))
    return digest_of(found[1]) if found else None
