"""Downloads mail in batches, and narrows a batch that fails down to the message at fault."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from time import monotonic

from postbell.sources.imap.errors import (
    CommandFailed,
    ConnectionLost,
    Garbled,
    NotUnderstood,
    Outage,
    Oversized,
    Refused,
    TimedOut,
)
from postbell.sources.imap.pace import FETCH_BYTES, Pace
from postbell.sources.imap.replies import Fetched, FetchResult
from postbell.sources.imap.session import Session

_PART = 2 * 2**20
_SMALL_PART = 128 * 2**10
_MOST_PARTS = 10_000
_ASSUMED_SIZE = 64 * 2**10
_REPLY_IN_BODY = re.compile(rb"\* +\d+ +FETCH", re.I)
_STAND_IN = b"Subject: Retrieval using the IMAP4 protocol failed"


@dataclass(slots=True)
class Mail:
    uid: int
    raw: bytes
    size: int
    flags: list[str]
    received_at: datetime | None
    omitted: str | None = None
    """Why `raw` holds only the headers."""


@dataclass(slots=True)
class Failure:
    uid: int
    reason: str
    seconds_lost: float = 0
    may_pass: bool = False
    """Such a failure often mends itself within moments, as when a mail is listed early."""


@dataclass(slots=True)
class Gone:
    """Deleted between the listing and the download."""

    uid: int


Outcome = Mail | Failure | Gone


class _NoBody(CommandFailed):
    """The server said OK, but did not give the mail."""


class Downloader:
    """Downloads from the session's open mailbox.

    `listed` has the sizes, which are only hints. `witnesses` are other UIDs of the mailbox: if
    those fail too, the server is down and no message is to blame.
    """

    def __init__(
        self, session: Session, listed: dict[int, Fetched], witnesses: Sequence[int] = ()
    ) -> None:
        self._session = session
        self._listed = listed
        self._witnesses = witnesses
        self._max_size = session.settings.max_message_size
        self._last_good: int | None = None

    def batches(
        self, uids: Sequence[int], pace: Pace, go_on: Callable[[], bool]
    ) -> Iterator[list[Outcome]]:
        """Yield an outcome for each UID, in order, for as long as `go_on` allows another batch.

        That batch is asked for before the yield, so the server works while the caller does.
        """
        most_alone = self._session.mails_per_fetch
        batch, started = self._start(uids, pace), monotonic()
        while batch:
            mails = {}
            if not self._is_large(batch[0]):
                mails = self._finish(batch)
                missing = [place for place, uid in enumerate(batch) if uid not in mails]
                pace.note(len(batch), len(missing), monotonic() - started)
                if len(missing) > most_alone:
                    del batch[missing[most_alone] :]
            outcomes: list[Outcome] = []
            held = 0
            for uid in batch:
                if held > FETCH_BYTES or (outcomes and isinstance(outcomes[-1], Failure)):
                    yield outcomes
                    outcomes, held = [], 0
                outcome = mails.get(uid) or self.alone(uid)
                outcomes.append(outcome)
                if isinstance(outcome, Mail):
                    self._last_good = uid
                    held += 0 if uid in mails else len(outcome.raw)
            uids = uids[len(batch) :] if go_on() else ()
            batch, started = self._start(uids, pace), monotonic()
            yield outcomes

    def alone(self, uid: int) -> Outcome:
        """Try one mail twice. Between the tries, make sure that the server serves others."""
        session, started = self._session, monotonic()
        try:
            return self._download(uid, _PART if self._is_large(uid) else None)
        except CommandFailed as error:
            first_error = error
        if not session.search([(uid, uid)]):
            return Gone(uid)
        maybe_outage = isinstance(first_error, (ConnectionLost, Refused))
        outage = self._others_fail_too(uid) if maybe_outage else False
        facts = session.facts
        if isinstance(first_error, NotUnderstood):
            session.facts = [fact for fact in facts if session.understands(fact, uid)]
        part = {TimedOut: _SMALL_PART, Oversized: _PART}.get(type(first_error))
        try:
            return self._download(uid, part)
        except CommandFailed as error:
            session.facts = facts
            if outage:
                raise Outage(f"No mail can be downloaded for now. {error}") from error
            cause = first_error if isinstance(error, NotUnderstood) else error
            unwitnessed_drop = outage is None and type(cause) is ConnectionLost
            may_pass = unwitnessed_drop or isinstance(cause, _NoBody)
            return Failure(uid, str(cause), monotonic() - started, may_pass)

    def _with_facts(self, item: str) -> str:
        return " ".join([*self._session.facts, item])

    def _size(self, uid: int) -> int:
        listed = self._listed.get(uid)
        return _ASSUMED_SIZE if listed is None or listed.size is None else listed.size

    def _is_large(self, uid: int) -> bool:
        return self._size(uid) > min(FETCH_BYTES, self._max_size)

    def _start(self, uids: Sequence[int], pace: Pace) -> list[int]:
        """Ask for the first of these mails, and return which. A large one is left for `alone`."""
        batch: list[int] = []
        room = pace.most_bytes
        for uid in uids[: pace.most_mails]:
            room -= self._size(uid)
            if batch and (room < 0 or self._is_large(uid)):
                break
            if self._is_large(uid):
                return [uid]
            batch.append(uid)
        if batch:
            self._session.start_fetch(batch, self._with_facts("BODY.PEEK[]"))
        return batch

    def _finish(self, batch: list[int]) -> dict[int, Mail]:
        """The mails of the batch that are beyond doubt."""
        result, failed = FetchResult(), False
        try:
            self._session.finish_fetch(result, max(FETCH_BYTES, sum(map(self._size, batch))))
        except Garbled:
            return {}
        except CommandFailed:
            failed = True
        mails = {}
        for uid in batch:
            fetched = result.by_uid.get(uid)
            if fetched and (raw := self._whole_body(uid, fetched)) and len(raw) <= self._max_size:
                mails[uid] = self._mail(uid, fetched, raw)
        if failed or len(mails) < len(batch):
            return {uid: mail for uid, mail in mails.items() if not self._may_be_mixed_up(mail)}
        return mails

    def _may_be_mixed_up(self, mail: Mail) -> bool:
        """Whether it could hold a missing reply, by a wrong UID or a length that overreaches."""
        other_size = mail.uid in self._listed and self._size(mail.uid) != mail.size
        return other_size or bool(_REPLY_IN_BODY.search(mail.raw))

    def _whole_body(self, uid: int, fetched: Fetched) -> bytes | None:
        raw = fetched.body
        if raw is None or fetched.contradicted or fetched.origin or _is_stand_in(raw):
            return None
        return raw if raw or self._size(uid) == 0 else None

    def _mail(self, uid: int, fetched: Fetched, raw: bytes, omitted: str | None = None) -> Mail:
        size = max(self._size(uid), self._max_size + 1) if omitted else len(raw)
        return Mail(uid, raw, size, fetched.flags or [], fetched.received_at, omitted)

    def _download(self, uid: int, part: int | None) -> Mail:
        """Download one mail: whole, or in parts of this size that each have a full deadline."""
        if self._size(uid) > self._max_size and not self._ends_within_limit(uid):
            return self._headers_only(uid)
        if part:
            fetched = self._in_parts(uid, part)
        else:
            fetched = self._fetch(uid, self._with_facts("BODY.PEEK[]"), 2 * self._size(uid))
        raw = self._whole_body(uid, fetched)
        if raw is None:
            raise _NoBody("The server lists this mail but does not give its content.")
        if len(raw) > self._max_size:
            return self._headers_only(uid)
        return self._mail(uid, fetched, raw)

    def _in_parts(self, uid: int, part: int) -> Fetched:
        """Stops soon after `max_message_size`."""
        first = self._fetch(uid, self._with_facts(f"BODY.PEEK[]<0.{part}>"), self._max_size)
        if not first.body or first.origin or len(first.body) > part:
            return first
        parts, total = [first.body], len(first.body)
        while total <= self._max_size and (len(parts[-1]) == part or total < self._size(uid)):
            fetched = self._fetch(uid, f"BODY.PEEK[]<{total}.{part}>", part)
            if not fetched.body and (len(parts[-1]) < part or total >= self._size(uid)):
                break
            in_place = fetched.origin == total and not fetched.contradicted
            if not fetched.body or not in_place or len(parts) == _MOST_PARTS:
                raise _NoBody("The server gave only a part of this mail.")
            parts.append(fetched.body)
            total += len(fetched.body)
        first.body = b"".join(parts)
        return first

    def _ends_within_limit(self, uid: int) -> bool:
        """Look for one byte past the limit, since a listed size can be wrong."""
        try:
            return self._fetch(uid, f"BODY.PEEK[]<{self._max_size}.1>").body == b""
        except (Refused, Garbled, _NoBody):
            return False

    def _headers_only(self, uid: int) -> Mail:
        fetched = self._fetch(uid, self._with_facts("BODY.PEEK[HEADER]"))
        if not fetched.header:
            raise _NoBody("The server lists this mail but does not give its headers.")
        why = f"The mail is larger than max_message_size ({self._max_size:,} bytes)."
        return self._mail(uid, fetched, fetched.header, why)

    def _fetch(self, uid: int, items: str, expected_bytes: int = 0) -> Fetched:
        result = FetchResult()
        self._session.start_fetch([uid], items)
        self._session.finish_fetch(result, min(expected_bytes, self._max_size))
        if fetched := result.by_uid.get(uid):
            return fetched
        # A reply without a UID is ours if it has the place and the size that the listing gave.
        listed = self._listed.get(uid)
        fetched = result.by_sequence.get(listed.sequence) if listed else None
        if listed and fetched and fetched.uid is None and fetched.size == listed.size:
            return fetched
        raise _NoBody("The server lists this mail but does not give its content.")

    def _others_fail_too(self, uid: int) -> bool | None:
        """None if there is no other mail to tell."""
        others = [other for other in self._witnesses if other != uid]
        # Some are random, so that no pattern of bad mail passes for an outage at every poll.
        chosen = [*others[-1:], *random.sample(others, min(len(others), 2)), *others[:1]]
        outage = None
        until = monotonic() + 1.5 * self._session.settings.timeout
        for other in dict.fromkeys([self._last_good, *chosen] if self._last_good else chosen):
            try:
                if self._sample(other):
                    return False
            except CommandFailed as failure:
                if isinstance(failure, (ConnectionLost, Refused)):
                    outage = True
            if monotonic() > until:
                break
        return outage

    def _sample(self, uid: int) -> bytes | None:
        size = self._size(uid)
        if size > _SMALL_PART:
            with suppress(NotUnderstood):
                return self._fetch(uid, "BODY.PEEK[]<0.1024>", size).body
        return self._fetch(uid, "BODY.PEEK[]", size).body


def _is_stand_in(raw: bytes) -> bool:
    """Exchange serves a notice in place of a mail it cannot convert. That never travelled."""
    if raw.find(_STAND_IN, 0, 4096) < 0:
        return False
    header = b"\n" + re.split(rb"\n\r?\n", raw, maxsplit=1)[0]
    return b"\n" + _STAND_IN in header and b"\nReceived:" not in header
