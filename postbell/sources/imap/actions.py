"""Carries out `after_delivery` on the mails whose receipts have come back."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from time import time

import msgspec

from postbell.sources.base import Poll
from postbell.sources.imap.changes import Changes
from postbell.sources.imap.cursor import Cursor
from postbell.sources.imap.errors import CommandFailed, MailboxFailed, Refused
from postbell.sources.imap.identity import Arrivals, digest_of, look_up_anchor
from postbell.sources.imap.mailboxes import find_mailboxes, find_or_create, is_same
from postbell.sources.imap.receipts import Receipt, Recogniser
from postbell.sources.imap.recorder import Findings
from postbell.sources.imap.replies import Mailbox
from postbell.sources.imap.session import Session

log = logging.getLogger(__name__)

_BATCH = 250
"""Keeps a command under 8,192 bytes even with each UID as a range, next to a mailbox's name."""
_MOST_REFUSALS = 12
"""For one mailbox in one poll: enough to narrow a batch down to the mail at fault."""
_LONGEST_BACKOFF = 900
_ADVICE = {
    "attachments": "set `get_attachments`, `attachment_store` or `raw`",
    "body": "`body` was not `full` at the time",
    "other events": "`delete` needs a durable sink for each of them, unlike `move`",
}


class Attempt(msgspec.Struct, omit_defaults=True):
    """What is known of an unfinished action. It is a snapshot until its receipt is done."""

    failures: int = 0
    due: float = 0
    error: str = ""
    rule: str = ""
    """The `after_delivery` that failed. A corrected one need not wait."""
    copy_from: tuple[str, int, int] | None = None
    """The mailbox, UIDVALIDITY and lowest UID at which an earlier try may have left a copy."""


class Actions:
    """One poll's receipts. Any step may be cut off and repeated."""

    def __init__(self, session: Session, poll: Poll, cursor: Cursor) -> None:
        self._session = session
        self._snapshots = poll.snapshots
        self._cursor = cursor
        self._rule = session.settings.after_delivery
        self._recogniser = Recogniser(session)
        receipts = [msgspec.json.decode(text, type=Receipt) for text in poll.receipts]
        saved = poll.snapshots.get([_key(receipt) for receipt in receipts]) if receipts else []
        self._pending = {
            receipt: msgspec.json.decode(record or b"{}", type=Attempt)
            for receipt, record in zip(receipts, saved, strict=True)
        }

    @property
    def problem(self) -> str:
        failed = [each for each, attempt in self._pending.items() if attempt.error]
        if not failed:
            return ""
        latest = max(failed, key=lambda each: self._pending[each].due)
        return (
            f"Mail whose after_delivery failed, still being retried: {len(failed)}. "
            f"Mailbox {latest.mailbox}: {self._pending[latest].error}"
        )

    @property
    def retry_times(self) -> list[float]:
        return [attempt.due for attempt in self._pending.values() if attempt.error]

    def run(self, mailboxes: Sequence[Mailbox]) -> Iterator[Findings]:
        watched = {mailbox.name: mailbox for mailbox in mailboxes if self._rule.changes_mail}
        due: dict[str, list[Receipt]] = defaultdict(list)
        dropped = []
        rule, now = self._rule.model_dump_json(), time()
        for receipt, attempt in self._pending.items():
            if receipt.mailbox not in watched:
                dropped.append(receipt)
            elif self._rule.delete and receipt.undelivered:
                part = receipt.undelivered
                self._leave_alone(receipt, f"no sink got its {part}; {_ADVICE[part]}")
                dropped.append(receipt)
            elif attempt.due <= now or attempt.rule != rule:
                due[receipt.mailbox].append(receipt)
        if dropped:
            yield self._done(dropped)
        for name, receipts in due.items():
            yield from self._serve(watched[name], receipts)

    def _serve(self, mailbox: Mailbox, receipts: list[Receipt]) -> Iterator[Findings]:
        batches, refusals = self._batches(receipts), 0
        while batches and not self._session.throttled:
            batch = batches.pop()
            try:
                yield from self._act(mailbox, batch)
            except (CommandFailed, MailboxFailed) as error:
                refusals += 1
                if not isinstance(error, Refused) or refusals == _MOST_REFUSALS:
                    yield self._failed(batch + [each for rest in batches for each in rest], error)
                    return
                if half := len(batch) // 2:
                    batches += [batch[half:], batch[:half]]
                else:
                    yield self._failed(batch, error)
            else:
                yield self._done(batch)

    def _batches(self, receipts: list[Receipt]) -> list[list[Receipt]]:
        """The last is first. Retries are shuffled, so that bad mail cannot block the same rest."""
        fresh = [each for each in receipts if not self._pending[each].failures]
        retried = [each for each in receipts if self._pending[each].failures]
        fresh.sort(key=lambda each: each.uid)
        random.shuffle(retried)
        size = min(self._session.window, _BATCH)
        groups = fresh, retried
        return [each[at : at + size] for each in groups for at in range(0, len(each), size)][::-1]

    def _act(self, mailbox: Mailbox, batch: list[Receipt]) -> Iterator[Findings]:
        target, copied = None, set[Receipt]()
        if self._rule.move:
            target = find_or_create(self._session, self._rule.move)
            if is_same(self._session, mailbox, target):
                target = None
            else:
                copied = yield from self._prepare_move(batch, mailbox, target)
        opened = self._session.select(mailbox)
        current = []
        for receipt in batch:
            if receipt.uid_validity == opened.status.uid_validity:
                current.append(receipt)
            else:
                self._leave_alone(receipt, "the mailbox's UIDVALIDITY has changed since")
        mails = self._recogniser.in_place(current) if current else []
        changes, uids = Changes(self._session, opened), [each.uid for each in mails]
        changes.add_flags(uids, self._rule.flags)
        if target:
            changes.delete([each.uid for each in mails if each in copied])
            changes.move([each.uid for each in mails if each not in copied], target)
        elif self._rule.delete:
            changes.delete(uids)

    def _prepare_move(
        self, batch: list[Receipt], origin: Mailbox, target: Mailbox
    ) -> Generator[Findings, None, set[Receipt]]:
        """Return the mails that an earlier try has copied, and store where the rest will land."""
        uid_validity, uid_next, exists = self._session.examine(target)
        if uid_next is None:
            last = look_up_anchor(self._session, "*") if exists else None
            uid_next = last.uid + 1 if last else 1
        tried = {
            each: place[2] if place[1] == uid_validity else 1
            for each in batch
            if (place := self._pending[each].copy_from) and place[0] == target.name
        }
        copied = set[Receipt]()
        # A mailbox of all mail, as Gmail has, still shows a mail that was moved.
        if tried and "\\all" not in origin.flags:
            copied = self._recogniser.copied(list(tried), min(tried.values()))
        for each in set(batch) - copied:
            self._pending[each].copy_from = target.name, uid_validity, uid_next
        findings = self._saved(batch)
        if any(each.name == target.name for each in find_mailboxes(self._session)[0]):
            digests = Counter(each.digest for each in batch if each not in tried)
            arrivals = Arrivals(self._snapshots, target.name, digests)
            for digest, count in digests.items():
                arrivals.expect(digest, count)
            findings.snapshots |= arrivals.changes
        yield findings
        return copied

    def _leave_alone(self, receipt: Receipt, reason: str) -> None:
        self._cursor.note_left_alone(f"UID {receipt.uid} in {receipt.mailbox}: {reason}.")
        log.info("imap.left_alone mailbox=%r uid=%d: %s", receipt.mailbox, receipt.uid, reason)

    def _failed(self, receipts: list[Receipt], error: Exception) -> Findings:
        rule, now = self._rule.model_dump_json(), time()
        for receipt in receipts:
            attempt = self._pending[receipt]
            attempt.failures += 1
            attempt.due = now + min(2 ** min(attempt.failures, 20), _LONGEST_BACKOFF)
            attempt.error, attempt.rule = str(error), rule
        return self._saved(receipts)

    def _saved(self, receipts: list[Receipt]) -> Findings:
        return Findings(
            snapshots={_key(each): msgspec.json.encode(self._pending[each]) for each in receipts}
        )

    def _done(self, receipts: list[Receipt]) -> Findings:
        saved = [each for each in receipts if self._pending.pop(each) != Attempt()]
        # The copy of a mail with the same bytes must not pass for that of one that still waits.
        digests = {each.digest for each in receipts}
        twins = [
            each for each, it in self._pending.items() if it.copy_from and each.digest in digests
        ]
        for twin in twins:
            self._pending[twin].copy_from = None
        findings = self._saved(twins)
        findings.snapshots |= dict.fromkeys(map(_key, saved))
        findings.receipts_done = [each.text for each in receipts]
        findings.downloaded, self._recogniser.downloaded = self._recogniser.downloaded, 0
        return findings


def _key(receipt: Receipt) -> str:
    return "action:" + digest_of(receipt.text.encode())
