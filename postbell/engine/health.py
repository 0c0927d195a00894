"""Tells a receiver's outage from a bad event.

A failure counts against an event only if the event failed before, and the receiver has accepted
another since that attempt began. Any other failure may be the receiver's: the event is kept as a
suspect, and if nothing newer succeeds, the sink backs off and probes.
"""

from operator import itemgetter

import msgspec

from postbell.errors import EventRefused, PostbellError, Unavailable
from postbell.sinks.base import Unreachable
from postbell.sinks.settings import PushSinkSettings
from postbell.store.queues import Failure

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
LONGEST_RETRY_GAP = 15 * 60
GIVE_UP_AFTER = 3 * 24 * 3600

_CERTAIN_OUTAGE = 3
"""With this many unexplained failures, no failure counts, whatever succeeded before them."""
_WAIT_KEPT_BY_RESTART = 300


class Attempt(msgspec.Struct):
    ref: str
    number: int
    earlier: Failure | None
    may_count: bool


class Health(msgspec.Struct):
    """One sink's record, kept in the store between turns. Attempts are numbered as they begin."""

    ordered: bool = False
    attempts: int = 0
    newest_success: int = 0
    proven_through: int = 0
    """The receiver has accepted an event since the attempts up to this one began."""
    unexplained: dict[str, int] = {}
    """The latest few events that failed after `newest_success`, with their attempts."""
    is_refusing: bool = False
    """Whether the latest of them was refused: the receiver answers, so probes are cheap."""
    told_to_wait: bool = False
    backoffs: int = 0
    probe_at: float = 0
    """When a suspect is next tried without proof that the receiver works."""
    failing_since: float = 0
    downtime: float = 0
    singles: set[int] = set()
    """The ids in the latest batches that failed. Each goes alone, to show which is at fault."""

    @property
    def is_down(self) -> bool:
        """Whether only probes go out. After one failure, other events are still sent at once."""
        return self.told_to_wait or len(self.unexplained) >= (1 if self.ordered else 2)

    def is_probe_due(self, now: float) -> bool:
        return bool(self.failing_since) and now >= self.probe_at

    def probe_soon(self, now: float) -> None:
        """After a restart or a repair. The sink may have a new address, so even a wait is cut."""
        self.probe_at = min(self.probe_at, now + _WAIT_KEPT_BY_RESTART * self.told_to_wait)

    def begin(self, ref: str, earlier: Failure | None) -> Attempt:
        """`ref` is the first event of the batch."""
        self.attempts += 1
        is_proven = earlier is not None and earlier.attempt <= self.proven_through
        return Attempt(ref, self.attempts, earlier, is_proven and not self.ordered)

    def succeeded(self, attempt: Attempt, now: float) -> None:
        self.newest_success = max(self.newest_success, attempt.number)
        self.proven_through = self.attempts
        if self.failing_since:
            self.backoffs = 0
            self.unexplained = {
                ref: number for ref, number in self.unexplained.items() if number > attempt.number
            }
            self._recover_if_explained(now)

    def recover(self, now: float) -> None:
        if self.failing_since:
            self.downtime += now - self.failing_since
        self.unexplained = {}
        self.failing_since = self.probe_at = self.backoffs = 0
        self.told_to_wait = False

    def failed(
        self,
        attempt: Attempt,
        error: PostbellError,
        text: str,
        now: float,
        limits: PushSinkSettings,
    ) -> Failure:
        """Judge a failed attempt. The result says what becomes of its event."""
        earlier = attempt.earlier or Failure("suspect", text, now, 0, 0)
        failure = msgspec.structs.replace(
            earlier, error=text, time=now, attempt=attempt.number, attempts=earlier.attempts + 1
        )
        counts = attempt.may_count and len(self.unexplained) < _CERTAIN_OUTAGE
        if self.ordered or not (counts or earlier.strikes):
            failure.fate = "holding" if self.ordered else "suspect"
            self._blame_receiver(attempt, error, now)
            if self.ordered and not (isinstance(error, Unreachable) or _retry_after(error)):
                self._count_in_strict_order(failure, now, limits)
            return failure
        self._blame_event(failure, error, counts, now, limits)
        self.unexplained.pop(attempt.ref, None)
        self._recover_if_explained(now)
        if self.is_down:
            self._back_off(now)  # It was a probe, perhaps the only one.
        return failure

    def _count_in_strict_order(
        self, failure: Failure, now: float, limits: PushSinkSettings
    ) -> None:
        """No other event can vouch for the receiver, so all but a plain outage counts."""
        self._strike(failure, now, counts=True)
        if _is_out_of_attempts(failure.strikes, limits):
            failure.fate = "dead"
        elif limits.retry_interval:
            self.probe_at = now + limits.retry_interval

    def _blame_event(
        self,
        failure: Failure,
        error: PostbellError,
        counts: bool,
        now: float,
        limits: PushSinkSettings,
    ) -> None:
        is_strike = counts or not self.failing_since
        age = self._strike(failure, now, counts=is_strike)
        is_old = limits.max_retries is None and age >= GIVE_UP_AFTER
        is_hopeless = counts and (is_old or isinstance(error, EventRefused))
        # The attempt that made the event a suspect counts too.
        is_spent = is_strike and _is_out_of_attempts(failure.strikes + 1, limits)
        failure.fate = "dead" if is_hopeless or is_spent else "retrying"
        gap = limits.retry_interval or min(2.0 ** min(failure.strikes - 1, 20), LONGEST_RETRY_GAP)
        failure.retry_at = now + max(gap, _retry_after(error))

    def _strike(self, failure: Failure, now: float, *, counts: bool) -> float:
        """Returns how long the event has been failing, outages aside."""
        uptime = (self.failing_since or now) - self.downtime
        if not failure.strikes:
            failure.first_strike = uptime
        failure.strikes += counts
        return uptime - failure.first_strike

    def _blame_receiver(self, attempt: Attempt, error: PostbellError, now: float) -> None:
        if attempt.number > self.newest_success:
            failures = self.unexplained | {attempt.ref: attempt.number}
            self.unexplained = dict(sorted(failures.items(), key=itemgetter(1))[-_CERTAIN_OUTAGE:])
            self.is_refusing = isinstance(error, EventRefused)
        elif not _retry_after(error):
            return
        self.failing_since = self.failing_since or now
        self._back_off(now)
        if _retry_after(error):
            self.told_to_wait = True
            self.probe_at = max(self.probe_at, now + _retry_after(error))

    def _back_off(self, now: float) -> None:
        # Failures of one round of attempts lengthen the back-off only once.
        if now >= self.probe_at:
            self.told_to_wait = False
            self.probe_at = now + min(FIRST_BACKOFF * 2 ** min(self.backoffs, 10), LONGEST_BACKOFF)
            self.backoffs += 1

    def _recover_if_explained(self, now: float) -> None:
        if not self.unexplained and (not self.told_to_wait or now >= self.probe_at):
            self.recover(now)


def _retry_after(error: PostbellError) -> float:
    return error.retry_after if isinstance(error, Unavailable) else 0


def _is_out_of_attempts(attempts: int, limits: PushSinkSettings) -> bool:
    return limits.max_retries is not None and attempts >= limits.max_retries
