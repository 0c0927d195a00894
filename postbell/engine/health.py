"""Tells a receiver's outage from a bad event.

Attempts are numbered as they start. A failure counts against an event only if the event failed
before, and an attempt that started after that one succeeded. Any other failure may be the
receiver's, so the event is kept and the sink backs off.
"""

from operator import itemgetter

import msgspec

from postbell.errors import EventRefused, PostbellError, Unavailable
from postbell.store.queues import Failure

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
LONGEST_RETRY_GAP = 15 * 60
GIVE_UP_AFTER = 3 * 24 * 3600

_CERTAIN_OUTAGE = 3
"""With this many unexplained failures, even an attempt that began on a working sink is excused."""


class Attempt(msgspec.Struct):
    ref: str
    number: int
    earlier: Failure | None
    may_count: bool


class Health(msgspec.Struct):
    """One sink's record, kept in the store between turns."""

    attempts: int = 0
    last_success: int = 0
    unexplained: dict[str, int] = {}
    """The latest few events that failed after the last success, with their attempt numbers."""
    backoffs: int = 0
    probe_at: float = 0
    """When an event that failed is next tried without proof that the sink works."""
    told_to_wait: bool = False
    down_since: float = 0
    downtime: float = 0

    def is_down(self, ordered: bool) -> bool:
        """Whether only probes go out. After one failure, other events are still sent at once."""
        return self.told_to_wait or len(self.unexplained) >= (1 if ordered else 2)

    def begin(self, ref: str, earlier: Failure | None, ordered: bool) -> Attempt:
        self.attempts += 1
        is_proven = earlier is not None and self.last_success > earlier.attempt
        may_count = is_proven and not ordered and not self.is_down(ordered)
        return Attempt(ref, self.attempts, earlier, may_count)

    def succeeded(self, attempt: Attempt, now: float) -> None:
        self.last_success = max(self.last_success, attempt.number)
        if self.down_since:
            self.backoffs = 0
            self.unexplained = {
                ref: number for ref, number in self.unexplained.items() if number > attempt.number
            }
            if not self.unexplained and (not self.told_to_wait or now >= self.probe_at):
                self.recover(now)

    def recover(self, now: float) -> None:
        if self.down_since:
            self.downtime += now - self.down_since
        self.unexplained = {}
        self.backoffs = 0
        self.down_since = self.probe_at = 0
        self.told_to_wait = False

    def failed(
        self, attempt: Attempt, error: PostbellError, text: str, now: float, ordered: bool
    ) -> Failure:
        """Judge a failed attempt. The result says what becomes of its event."""
        earlier = attempt.earlier or Failure("suspect", text, now, 0, 0)
        failure = msgspec.structs.replace(
            earlier, error=text, time=now, attempt=attempt.number, attempts=earlier.attempts + 1
        )
        retry_after = error.retry_after if isinstance(error, Unavailable) else 0
        counts = attempt.may_count and len(self.unexplained) < _CERTAIN_OUTAGE
        if ordered or not (counts or earlier.strikes):
            failure.fate = "holding" if ordered else "suspect"
            self._blame_sink(attempt, retry_after, now)
            return failure
        uptime = (self.down_since or now) - self.downtime
        if not earlier.strikes:
            failure.first_strike = uptime
        failure.strikes += 1
        is_hopeless = isinstance(error, EventRefused) or (
            uptime - failure.first_strike >= GIVE_UP_AFTER
        )
        failure.fate = "dead" if counts and is_hopeless else "retrying"
        gap = min(2.0 ** min(failure.strikes - 1, 20), LONGEST_RETRY_GAP)
        failure.retry_at = now + max(gap, retry_after)
        if self.is_down(ordered):
            self._back_off(now)  # It was a probe, perhaps the only one.
        return failure

    def _blame_sink(self, attempt: Attempt, retry_after: float, now: float) -> None:
        if attempt.number > self.last_success:
            latest = sorted(
                (self.unexplained | {attempt.ref: attempt.number}).items(), key=itemgetter(1)
            )
            self.unexplained = dict(latest[-_CERTAIN_OUTAGE:])
        elif not retry_after:
            return
        self.down_since = self.down_since or now
        self._back_off(now)
        if retry_after:
            self.told_to_wait = True
            self.probe_at = max(self.probe_at, now + retry_after)

    def _back_off(self, now: float) -> None:
        # Failures of one round of attempts lengthen the back-off only once.
        if now >= self.probe_at:
            self.told_to_wait = False
            self.probe_at = now + min(FIRST_BACKOFF * 2 ** min(self.backoffs, 10), LONGEST_BACKOFF)
            self.backoffs += 1
