"""Reports flag changes and deletions, by comparing one mailbox with its ledger."""

from collections.abc import Iterator, Mapping, Sequence
from time import time

from postbell.events import Event
from postbell.sources.imap.cursor import Tracking
from postbell.sources.imap.errors import CommandFailed, Garbled, MailboxFailed, Refused
from postbell.sources.imap.ledger import Known, Ledger, by_block, first_uid, lasting
from postbell.sources.imap.recorder import Findings, Recorder
from postbell.sources.imap.replies import MAX_UID, Fetched, Mailbox, MailboxStatus, Opened
from postbell.sources.imap.session import MOST_UIDS, Session

_GROUP = 1000
_SAMPLE = 50
_LISTING = 20_000
_BUSY_SECONDS = 60
_SPOT_CHECK_SECONDS = 600


def align_ledger(recorder: Recorder) -> Iterator[Findings]:
    """Empty a ledger that was not kept up, so that old differences are not reported as news."""
    settings, cursor = recorder.settings, recorder.cursor
    wanted = settings.track_flags, settings.track_deletions
    if wanted != (cursor.tracking.wanted if cursor.tracking else (False, False)):
        cursor.tracking = Tracking(wanted) if any(wanted) else None
        if cleared := Ledger(recorder.snapshots, recorder.mailbox).clear():
            yield Findings(snapshots=cleared)


class Tracker:
    """Yields a page only for a difference, so a look that is cut off just starts again."""

    def __init__(
        self, session: Session, mailbox: Mailbox, recorder: Recorder, state: Tracking
    ) -> None:
        self._session = session
        self._mailbox = mailbox
        self._recorder = recorder
        self._cursor = recorder.cursor
        self._state = state
        self._ledger = Ledger(recorder.snapshots, mailbox.name)

    def look(self, *, busy: bool) -> Iterator[Findings]:
        """`busy` says that mail waits to be read. A failure here holds up none of it."""
        state = self._state
        if busy and time() < state.busy_until:
            return
        try:
            opened = self._session.examine_changes(self._mailbox)
            if opened.status.uid_validity != self._cursor.uid_validity:
                return
            if self._session.settings.track_flags:
                yield from self._follow_flags(opened)
            yield from self._follow_uids(opened.status)
            state.problem = ""
        except (CommandFailed, MailboxFailed) as error:
            state.problem = str(error)
        state.busy_until = int(time()) + _BUSY_SECONDS if busy else 0

    def _follow_flags(self, opened: Opened) -> Iterator[Findings]:
        state, modseq, uid_next = self._state, opened.highest_modseq, opened.status.uid_next
        groups = self._ledger.groups(sorted(self._ledger.blocks, reverse=True), _GROUP)
        if modseq is None:
            yield from self._compare_some(groups)
        elif modseq != state.modseq:
            rose = state.modseq is not None and modseq > state.modseq
            if not rose or (changed := self._changed_since()) is None:
                for group in groups:
                    yield from self._compare(self._ledger.read(group))
            else:
                blocks = sorted(by_block(changed).keys() & self._ledger.blocks.keys())
                for group in self._ledger.groups(blocks, _GROUP):
                    yield from self._report_flags(self._ledger.read(group), changed)
            state.modseq_works = True if rose else None
            state.spot_check = state.spot_check or int(time()) + _SPOT_CHECK_SECONDS
        else:
            revision = self._cursor.revision
            if uid_next != state.uid_next:
                state.modseq_works = False
            if state.modseq_works is False or time() >= state.spot_check:
                yield from self._compare_some(groups)
                state.spot_check = int(time()) + _SPOT_CHECK_SECONDS
            elif state.modseq_works is None and groups:
                # HIGHESTMODSEQ has not been seen to rise yet, so it may be stuck.
                [newest, *_] = self._ledger.groups(groups[0], _SAMPLE)
                yield from self._compare(dict(sorted(self._ledger.read(newest).items())[-_SAMPLE:]))
            if self._cursor.revision != revision:
                state.modseq_works = False
        state.modseq, state.uid_next = modseq, uid_next

    def _changed_since(self) -> dict[int, Fetched] | None:
        """None if the server cannot say so in one whole answer."""
        try:
            uids = f"1:{max(self._cursor.highest_uid, 1)}"
            return self._session.fetch(uids, "FLAGS", f" (CHANGEDSINCE {self._state.modseq})")
        except (Refused, Garbled):
            return None

    def _compare_some(self, groups: list[list[int]]) -> Iterator[Findings]:
        """The newest mail, which changes most, and the next share of the rest."""
        older = [group for group in groups[1:] if group[-1] < self._state.compared] or groups[1:]
        for group in groups[:1] + older[:1]:
            yield from self._compare(self._ledger.read(group))
        self._state.compared = older[0][-1] if older else 0

    def _compare(self, known: dict[int, Known]) -> Iterator[Findings]:
        yield from self._report_flags(known, self._fetch_flags(sorted(known)))

    def _fetch_flags(self, uids: Sequence[int]) -> dict[int, Fetched]:
        fetched: dict[int, Fetched] = {}
        step = min(self._session.window, MOST_UIDS)
        for start in range(0, len(uids), step):
            fetched |= self._session.fetch(",".join(map(str, uids[start : start + step])), "FLAGS")
        return fetched

    def _report_flags(self, known: dict[int, Known], now: dict[int, Fetched]) -> Iterator[Findings]:
        events, changed = [], {}
        for uid in sorted(known.keys() & now.keys()):
            before, told = known[uid].flags, now[uid].flags
            if told is None or (flags := lasting(told)) == before:
                continue
            changed[uid] = mail = Known(flags, known[uid].message_id)
            if before is None:
                continue
            added, removed = _without(flags, before), _without(before, flags)
            if signs := [f"+{flag}" for flag in added] + [f"-{flag}" for flag in removed]:
                what = " ".join(signs)
                events.append(
                    self._event("flags_changed", uid, mail, what, added=added, removed=removed)
                )
        yield from self._page(events, changed)

    def _follow_uids(self, status: MailboxStatus) -> Iterator[Findings]:
        """List the mailbox if the count does not add up: for deletions, and for unknown mail."""
        cursor, state, ledger = self._cursor, self._state, self._ledger
        all_read = not cursor.backlog and not cursor.retries
        adds_up = state.knows_all and all_read and ledger.total == status.exists
        if adds_up or (status.exists is not None and self._situation(status) == state.listed_at):
            return
        uids = self._list_all(status)
        existing = set(uids)
        present = by_block(uid for uid in uids if cursor.has_passed(uid))
        summaries = {block: (len(each), sum(each)) for block, each in present.items()}
        blocks = sorted(summaries.keys() | ledger.blocks.keys())
        differing = [block for block in blocks if summaries.get(block) != ledger.blocks.get(block)]
        # Mail that drops out of a server's window is still there.
        visible_from = uids[0] if uids and self._session.hides_old_mail(status.exists) else 0
        for group in ledger.groups(differing, _GROUP):
            known = ledger.read(group)
            listed = {uid for block in group for uid in present.get(block, ())}
            gone, unknown = sorted(known.keys() - existing), sorted(listed - known.keys())
            changed: dict[int, Known | None] = dict.fromkeys(gone)
            fetched = self._fetch_flags(unknown)
            for uid in unknown:
                flags = fetched[uid].flags if uid in fetched else None
                changed[uid] = Known(None if flags is None else lasting(flags))
            events = [
                self._event("message_deleted", uid, known[uid], "deleted")
                for uid in gone
                if self._session.settings.track_deletions and uid >= visible_from
            ]
            yield from self._page(events, changed)
        state.knows_all, state.listed_at = all_read, self._situation(status)

    def _situation(self, status: MailboxStatus) -> list[int | None]:
        return [status.exists, status.uid_next, self._ledger.total, len(self._cursor.backlog)]

    def _list_all(self, status: MailboxStatus) -> list[int]:
        groups = self._ledger.groups(sorted(self._ledger.blocks), _LISTING)
        starts = {1, *(first_uid(group[0]) for group in groups[1:])}
        # Mail that the ledger lacks is taken to be evenly spread.
        parts = max((status.exists or 0) - self._ledger.total, 0) // _LISTING + 1
        starts |= {self._cursor.highest_uid * part // parts + 1 for part in range(parts)}
        lows = sorted(starts)
        uids: list[int] = []
        for low, end in zip(lows, [*lows[1:], MAX_UID + 1], strict=True):
            uids += self._session.search([(low, end - 1)]) if status.exists != 0 else []
        if len(uids) < (status.exists or 0):
            raise Garbled(f"The server counts {status.exists} mails but lists {len(uids)}.")
        return uids

    def _page(self, events: list[Event], changed: Mapping[int, Known | None]) -> Iterator[Findings]:
        if changed:
            self._cursor.revision += bool(events)
            yield Findings(events, self._ledger.write(changed))

    def _event(self, kind: str, uid: int, mail: Known, what: str, **more: list[str]) -> Event:
        recorder, cursor = self._recorder, self._cursor
        return Event(
            event_id=recorder.id_of(uid, kind, what, cursor.generation, cursor.revision),
            event_type=f"imap.{kind}",
            entity_id=recorder.id_of(uid),
            summary=f"UID {uid} in {recorder.mailbox}: {what}",
            data=recorder.place(uid)
            | {"message_id": mail.message_id, "flags": mail.flags or [], **more},
        )


def _without(flags: list[str], others: list[str]) -> list[str]:
    """Case does not tell flags apart."""
    unwanted = set(map(str.lower, others))
    return [flag for flag in flags if flag.lower() not in unwanted]
