"""Where the reading of an account stands. Its size does not grow with the number of mails."""

from collections.abc import Sequence
from time import time

from msgspec import Struct

_MOST_GAPS = 20
_GAP_REACH = 1000
_GAP_SECONDS = 900
_EAGER_SECONDS = 600
_LONGEST_BACKOFF = 6 * 3600
_NOTICE_SECONDS = 24 * 3600


class Anchor(Struct, omit_defaults=True):
    """The mail at the highest UID. Other mail there shows that the server has reused UIDs."""

    uid: int
    size: int | None = None
    received: float | None = None
    message_id: str | None = None
    digest: str | None = None


class Retry(Struct, omit_defaults=True):
    attempts: int = 0
    since: int = 0
    due: float = 0
    has_size: bool = False
    """Otherwise the server is not asked for it again: that may be what hangs or drops."""
    reported: str | None = None
    """The reason given in `imap.message_failed`, once that is sent."""


class Gap(Struct, array_like=True):
    """UIDs that were passed without mail. They are watched for a while, as mail can show late."""

    low: int
    high: int
    until: float


class Tracking(Struct, omit_defaults=True):
    """How far the search for flag changes and deletions is. The flags are in the ledger."""

    wanted: tuple[bool, bool]
    """`track_flags` and `track_deletions`."""
    modseq: int | None = None
    uid_next: int | None = None
    modseq_works: bool | None = None
    """True once it rose, False once it missed a change."""
    spot_check: int = 0
    """When flags are next compared, whatever `modseq` says."""
    compared: int = 0
    """The block at which the comparison of older mail stands."""
    knows_all: bool = False
    """The ledger had every mail when the mailbox was last listed."""
    listed_at: list[int | None] = []
    busy_until: int = 0
    problem: str = ""


class LeftAlone(Struct):
    """Delivered mail that `after_delivery` must not touch. It shows in `status` for a day."""

    count: int
    latest: str
    until: int


class MailboxCursor(Struct, omit_defaults=True):
    uid_validity: int
    generation: int = 0
    """Counts the times that the UIDs lost their meaning."""
    highest_uid: int = 0
    """Mail above it is new. It rests on a mail that was read, never on the server's word alone."""
    scan_end: int = 0
    """The highest UID when this generation began."""
    unwanted_end: int = 0
    """With `start_from_beginning: false`, the highest UID at the first poll."""
    backlog: list[tuple[int, int]] = []
    """Ascending ranges below `highest_uid` that are still to be read."""
    done: int = 0
    total: int = 0
    retries: dict[int, Retry] = {}
    outage_since: int | None = None
    """Since when no mail at all could be downloaded."""
    cautious_until: int = 0
    """Until when the server gets only one FETCH at a time."""
    gaps: list[Gap] = []
    anchor: Anchor | None = None
    uid_next: int | None = None
    exists: int | None = None
    tracking: Tracking | None = None
    revision: int = 0
    """Counts the pages of tracked changes, so that a change that recurs gets a new `event_id`."""

    def has_passed(self, uid: int) -> bool:
        """Whether the mail at this UID has been read or left out."""
        waiting = uid in self.retries or any(low <= uid <= high for low, high in self.backlog)
        return uid <= self.highest_uid and not waiting

    def pass_backlog(self, listed: Sequence[int], end: int) -> None:
        """Move the backfill position past `end`. `listed` are the UIDs on the way."""
        low, high = self.backlog[0]
        if end > self.highest_uid - _GAP_REACH:
            for before, after in zip([low - 1, *listed], [*listed, end + 1], strict=True):
                self._watch_gap(before + 1, after - 1)
        self.backlog[:1] = [(end + 1, high)] if end < high else []
        self.done = min(self.done + len(listed), self.total) if self.backlog else self.total

    def mark_read(self, uid: int) -> None:
        self.retries.pop(uid, None)
        if uid > self.highest_uid:
            self._watch_gap(self.highest_uid + 1, uid - 1)
            self.highest_uid = uid
        elif gap := self._gap_at(uid):
            self.gaps.remove(gap)
            self._watch_gap(gap.low, uid - 1)
            self._watch_gap(uid + 1, gap.high)

    def mark_gone(self, uid: int) -> None:
        self.retries.pop(uid, None)
        if uid <= self.highest_uid and not self._gap_at(uid):
            self._watch_gap(uid, uid)

    def mark_failed(self, uid: int, seconds_lost: float) -> Retry:
        """Wait a share of the failure's age, and longer than the try kept other mail waiting."""
        retry = self.retries.setdefault(uid, Retry(since=int(time())))
        retry.attempts += 1
        age = time() - retry.since
        backoff = max(
            age if age > _EAGER_SECONDS else age / 4, 2 * retry.attempts, 2 * seconds_lost
        )
        retry.due = time() + min(backoff, _LONGEST_BACKOFF)
        return retry

    def _watch_gap(self, low: int, high: int) -> None:
        if low <= high:
            self.gaps.append(Gap(max(low, high - _GAP_REACH), high, int(time()) + _GAP_SECONDS))
            self.gaps = sorted(self.gaps, key=lambda gap: gap.low)[-_MOST_GAPS:]

    def _gap_at(self, uid: int) -> Gap | None:
        return next((gap for gap in self.gaps if gap.low <= uid <= gap.high), None)


class Cursor(Struct, omit_defaults=True):
    first_poll: int
    mailboxes: dict[str, MailboxCursor] = {}
    last_served: str | None = None
    """The next poll starts after this mailbox, so that a huge one starves no other."""
    downloaded: dict[int, int] = {}
    """Bytes in each of the last 24 hours, kept only under a daily limit."""
    failures: dict[str, str] = {}
    """Why each failing mailbox failed."""
    problem: str = ""
    """As last shown, so that a change is a change of the cursor and gets stored."""
    acting: bool = False
    """The last turn ended amid `after_delivery` actions."""
    left_alone: LeftAlone | None = None

    def recently_left_alone(self) -> LeftAlone | None:
        return self.left_alone if self.left_alone and time() < self.left_alone.until else None

    def note_left_alone(self, why: str) -> None:
        before = self.recently_left_alone()
        count = before.count + 1 if before else 1
        self.left_alone = LeftAlone(count, why, int(time()) + _NOTICE_SECONDS)

    def downloaded_today(self) -> int:
        hour = int(time() // 3600)
        return sum(size for then, size in self.downloaded.items() if then >= hour - 24)

    def count_download(self, size: int) -> None:
        hour = int(time() // 3600)
        self.downloaded = {then: n for then, n in self.downloaded.items() if then >= hour - 24}
        self.downloaded[hour] = self.downloaded.get(hour, 0) + size
