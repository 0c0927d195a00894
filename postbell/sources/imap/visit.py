"""One visit to one mailbox: its new mail, the retries that are due, and some of its backlog."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator
from time import monotonic, time

from postbell.sources.base import Poll
from postbell.sources.imap.cursor import Cursor, MailboxCursor
from postbell.sources.imap.download import Downloader
from postbell.sources.imap.errors import CommandFailed, Outage, Oversized, Refused
from postbell.sources.imap.identity import confirm_anchor, look_up_anchor
from postbell.sources.imap.pace import Pace
from postbell.sources.imap.recorder import Findings, Recorder
from postbell.sources.imap.replies import MAX_UID, Fetched, Mailbox
from postbell.sources.imap.session import MOST_UIDS, Session

log = logging.getLogger(__name__)

_VISIT_SECONDS = 2
_RETRIES_PER_POLL = 10
_OUTAGE_SECONDS = 12
"""After this long, a few waiting mails that all fail are reported one by one."""
_FEW = 10


class Visit:
    """Opens the mailbox and sees what there is to do. The cursor always matches what was yielded.

    `may_fetch(is_backlog)` says whether the poll has room for another download.
    """

    def __init__(
        self,
        session: Session,
        account: str,
        mailbox: Mailbox,
        cursor: Cursor,
        poll: Poll,
        may_fetch: Callable[[bool], bool],
    ) -> None:
        self._started = monotonic()
        self._session = session
        self._settings = session.settings
        self._poll = poll
        self._may_fetch = may_fetch
        self._status = session.examine(mailbox)
        self._new: list[int] = []
        known = cursor.mailboxes.get(mailbox.name)
        if known is None:
            self.cursor = self._begin_scan(generation=0)
        elif known.uid_validity == self._status.uid_validity and self._look_for_new(known):
            self.cursor = known
        else:
            log.warning("imap.rescan account=%s mailbox=%r", account, mailbox.name)
            self._new = []
            self.cursor = self._begin_scan(known.generation + 1)
        self.cursor.uid_next, self.cursor.exists = self._status.uid_next, self._status.exists
        cursor.mailboxes[mailbox.name] = self.cursor
        self._pace = Pace(session, self.cursor, poll.page_bytes)
        self.recorder = Recorder(
            self._settings, account, mailbox.name, self.cursor, poll.snapshots, cursor.first_poll
        )

    @property
    def has_new_mail(self) -> bool:
        return bool(self._new)

    def skip_present_mail(self, first_poll: int) -> None:
        """Start from now. A later rescan tells old mail by its date, so hash what that misses."""
        cursor = self.cursor
        cursor.unwanted_end = cursor.scan_end
        cursor.backlog, cursor.total = [], 0
        if cursor.scan_end and not self._received_before(cursor.scan_end, first_poll):
            cursor.backlog = [(max(cursor.scan_end - self._session.window + 1, 1), cursor.scan_end)]

    def read(self, *, with_retries: bool, may_stay: bool) -> Iterator[Findings]:
        """With `may_stay`, go on through the backlog until new mail comes."""
        try:
            yield from self._read(with_retries)
            # Opening a mailbox again costs the server time in proportion to its size.
            while may_stay and self.cursor.backlog and self._may_fetch(True) and self._is_quiet():
                yield from self._read_backlog()
        except Outage:
            if self.cursor.outage_since is None:
                self.cursor.outage_since = int(time())
                yield Findings()
            raise
        self.cursor.outage_since = None

    def _is_quiet(self) -> bool:
        self._session.noop()  # Some servers show new mail only after this.
        above = [(self.cursor.highest_uid + 1, MAX_UID)]
        return not self._new and not self._session.search(above, self._spread(self.cursor))

    def _received_before(self, uid: int, moment: int) -> bool:
        if (anchor := self.cursor.anchor) and anchor.received:
            return anchor.received < moment
        try:
            mail = self._session.describe(str(uid), "INTERNALDATE").by_uid.get(uid)
        except CommandFailed:
            return False
        return bool(mail and mail.received_at and mail.received_at.timestamp() < moment)

    def _read(self, with_retries: bool) -> Iterator[Findings]:
        cursor = self.cursor
        # New mail overtakes only a backlog that would keep it waiting.
        nearly_done = cursor.total - cursor.done <= 2 * self._settings.batch_size
        if nearly_done:
            yield from self._read_backlog()
        yield from self._read_new()
        if with_retries:
            yield from self._retry()
        if not nearly_done:
            yield from self._read_backlog()

    def _retry(self) -> Iterator[Findings]:
        retries, started = self.cursor.retries, monotonic()
        due = sorted((retry.due, uid) for uid, retry in retries.items() if retry.due <= time())
        for _, uid in due[:_RETRIES_PER_POLL]:
            if self._new or monotonic() - started > _VISIT_SECONDS or not self._may_fetch(False):
                return
            listed = self._describe(str(uid)) if retries[uid].has_size else {}
            yield self.recorder.record([Downloader(self._session, listed).alone(uid)], listed)

    def _begin_scan(self, generation: int) -> MailboxCursor:
        cursor = MailboxCursor(self._status.uid_validity, generation)
        if self._status.exists != 0:
            self._extend_backlog(cursor, self._status.exists or 0)
            cursor.scan_end = cursor.highest_uid
        return cursor

    def _extend_backlog(self, cursor: MailboxCursor, count: int) -> None:
        """Put all unread mail in the backlog, so that what arrives next need not wait for it."""
        _, uid_next, exists = self._status
        # A UID past a believable UIDNEXT is no mail's, or that of one that has only just come.
        ceiling = uid_next if uid_next and uid_next > (exists or 0) else MAX_UID + 1
        anchor = look_up_anchor(self._session, "*")
        if anchor and anchor.uid < ceiling:
            last = anchor.uid
        else:
            listed = self._session.search([(cursor.highest_uid + 1, MAX_UID)])
            listed = [uid for uid in listed if uid < ceiling]
            if ceiling > MAX_UID:
                self._drop_phantoms(listed, count)
            anchor, last = None, max(listed, default=0)
        if last > cursor.highest_uid:
            cursor.backlog.append((cursor.highest_uid + 1, last))
            cursor.highest_uid, cursor.anchor = last, anchor
            cursor.total += count

    def _drop_phantoms(self, listed: list[int], count: int) -> None:
        """Drop UIDs from the top that no mail has. The cursor would pass all mail to come."""
        for _ in range(min(len(listed), _FEW)):
            try:
                if listed[-1] in self._session.fetch(str(listed[-1]), "FLAGS"):
                    return
            except CommandFailed:
                break
            listed.pop()
        del listed[count or len(listed) :]

    def _look_for_new(self, cursor: MailboxCursor) -> bool:
        """List the new mail; False if the server has reused UIDs. No change costs one command."""
        _, uid_next, exists = self._status
        changed = (uid_next, exists) != (cursor.uid_next, cursor.exists)
        quiet = not changed and uid_next == cursor.highest_uid + 1 and not cursor.gaps
        growth = (exists or 0) - (cursor.exists or 0)
        flooded = growth > self._session.window
        if not quiet and not flooded:
            ranges = [(gap.low, gap.high) for gap in cursor.gaps]
            ranges.append((cursor.highest_uid + 1, MAX_UID))
            listed = self._session.search(ranges, self._spread(cursor))
            self._new = [uid for uid in listed if uid not in cursor.retries]
        lowered = uid_next and uid_next != cursor.uid_next and uid_next <= cursor.highest_uid
        if lowered and not any(uid > cursor.highest_uid for uid in self._new):
            return False
        if cursor.anchor and (quiet or changed or self._new):
            anchor = confirm_anchor(self._session, cursor.anchor, changed=changed)
            if anchor is None:
                return False
            cursor.anchor = anchor
        if flooded:
            self._extend_backlog(cursor, growth)
        elif not self._new:
            cursor.gaps = [gap for gap in cursor.gaps if gap.until > time()]
        return True

    def _spread(self, cursor: MailboxCursor) -> int:
        """The sparser the UIDs, the wider the range that holds a given number of mails."""
        return max(cursor.highest_uid // (self._status.exists or 1), 1)

    def _read_new(self) -> Iterator[Findings]:
        if self._new and self._may_fetch(False):
            uids = self._new[: min(self._session.window, MOST_UIDS)]
            listed = self._describe(",".join(map(str, uids)))
            for findings, last in self._download(uids, listed, is_backlog=False):
                self._new = self._new[bisect_right(self._new, last) :]
                yield findings

    def _read_backlog(self) -> Iterator[Findings]:
        """Read up to one window of mail, crossing any empty ranges before it."""
        cursor = self.cursor
        while cursor.backlog and self._may_fetch(True):
            low, high = cursor.backlog[0]
            uids, end = self._next_window(low, high)
            listed = self._describe(f"{low}:{end}")
            # The position never comes back, so a mail that either answer names counts.
            uids = sorted({*uids, *(uid for uid in listed if low <= uid <= end)})
            if uids:
                for findings, last in self._download(uids, listed, is_backlog=True):
                    count = bisect_right(uids, last)
                    passed, uids = uids[:count], uids[count:]
                    cursor.pass_backlog(passed, last if uids else end)
                    yield findings
                return
            cursor.pass_backlog([], end)

    def _next_window(self, low: int, high: int) -> tuple[list[int], int]:
        """The next UIDs of a range, and the UID up to which that list is complete."""
        window = self._pace.window
        end = min(low + window * self._spread(self.cursor) - 1, high)
        while True:
            try:
                uids = self._session.search([(low, end)])
            except (Refused, Oversized):
                if end - low < window:
                    raise
                end = low + (end - low) // 4
            else:
                return (uids[:window], uids[window - 1]) if len(uids) > window else (uids, end)

    def _describe(self, uid_set: str) -> dict[int, Fetched]:
        """Sizes, and dates where they matter. A bad mail must not make this fail for all."""
        items = "RFC822.SIZE" if self.recorder.cutoff is None else "RFC822.SIZE INTERNALDATE"
        try:
            described = self._session.describe(uid_set, items).by_uid
        except CommandFailed:
            return {}
        return {uid: mail for uid, mail in described.items() if mail.size is not None}

    def _download(
        self, uids: list[int], listed: dict[int, Fetched], *, is_backlog: bool
    ) -> Iterator[tuple[Findings, int]]:
        """Yield findings, each with the UID up to which `uids` are dealt with."""
        cursor, recorder = self.cursor, self.recorder
        wanted = uids
        if is_backlog:
            old = {uid for uid in listed if recorder.is_too_old(uid, listed[uid].received_at)}
            wanted = [uid for uid in uids if uid not in old and uid not in cursor.retries]
        if not wanted:
            yield Findings(), uids[-1]
            return
        known_good = [cursor.anchor.uid] if cursor.anchor else []
        witnesses = [*known_good, *wanted, *self._new]
        since = cursor.outage_since
        if since and time() - since > _OUTAGE_SECONDS and len(wanted) <= _FEW:
            witnesses = []
        downloader = Downloader(self._session, listed, witnesses)
        # On a slow server, stay long enough that opening and listing are the lesser part.
        until = monotonic() + max(_VISIT_SECONDS, 4 * (monotonic() - self._started))

        def go_on() -> bool:
            return not self._poll.last_page and monotonic() < until and self._may_fetch(is_backlog)

        for outcomes in downloader.batches(wanted, self._pace, go_on):
            last = outcomes[-1].uid
            yield recorder.record(outcomes, listed), uids[-1] if last == wanted[-1] else last
