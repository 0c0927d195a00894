"""One turn of a source: take its lease, commit its pages, and decide when it is polled again."""

import logging
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress

import msgspec
import redis

from postbell.engine.node import Node
from postbell.engine.patience import patience
from postbell.engine.write_behind import WriteBehind
from postbell.errors import CredentialsRejected, NotYet, PostbellError, Unavailable
from postbell.events import Event
from postbell.sources.base import Page, Poll
from postbell.sources.slots import InLine
from postbell.store import jobs
from postbell.store.encoding import Origin, short_hash
from postbell.store.jobs import MOST_RECEIPTS, Fields, Lease, LeaseLost, Turn
from postbell.store.pages import NoRoom, PageWriter, StoredSnapshots

QUICK_LOGIN_SECONDS = 10
"""An account that takes longer, or fails, is polled on the slow queue."""
LONGEST_TURN_SECONDS = 30
_IN_LINE_SECONDS = 300
"""A source in line is woken when its turn comes. This is only for a line that was lost."""

Pages = Callable[[Poll], Iterable[Page]]

log = logging.getLogger(__name__)


def poll_source(node: Node, name: str, queue: str, *, passed: bool = False) -> int:
    """Give the source a turn, if it is free. Returns the number of events stored.

    Raises `BelongsElsewhere`; the wake-up that is sent for that reason is `passed`.
    """
    source = node.sources[name]
    home = node.leases.home if source.keeps_connection else None

    def pages(poll: Poll) -> Iterable[Page]:
        # A change of settings ends the lease, but may have come just before it began.
        if name not in node.sources or node.sources[name] is not source:
            raise NotYet("The settings have changed.", retry_after=0)
        return source.poll(poll)

    turn = _run_turn(node, name, queue, pages, home, passed=passed)
    return turn.stored if turn else 0


def push_turn(node: Node, name: str, pages: Pages) -> bool:
    """Store pages that were pushed. False if some are left, as when the source is not free."""
    turn = _run_turn(node, name, "push", pages)
    if turn and turn.error:
        raise Unavailable(node.explain(turn.error))
    return bool(turn and turn.finished)


def _run_turn(
    node: Node,
    name: str,
    queue: str,
    pages: Pages,
    home: str | None = None,
    *,
    passed: bool = False,
) -> "PollTurn | None":
    lease = Lease("source", name)
    account = short_hash(f"{node.sources[name].settings.type}:{node.sources[name].account}", 8)
    with node.leases.turn(lease, queue, account, home=home, passed=passed) as begun:
        if not begun:
            return None
        turn = (PushTurn if queue == "push" else PollTurn)(node, lease, begun, queue, account)
        turn.run(pages)
        return turn


def retry_delay(error: Exception, failures: int, longest: float) -> float:
    """Seconds until the next login, after this many failures in a row."""
    if isinstance(error, CredentialsRejected):
        # Servers ban an address after some 100 bad logins a day, for all of its accounts.
        return min(300 * 3.0 ** min(failures - 1, 4), 6 * 3600)
    return min(2.0 ** min(failures - 1, 10), longest)


def _closable(pages: Iterable[Page]) -> Generator[Page, None, None]:
    yield from pages


class PollTurn:
    def __init__(self, node: Node, lease: Lease, turn: Turn, queue: str, account: str) -> None:
        self.node = node
        self.lease = lease
        self.job = turn.job
        self.source = node.sources[lease.name]
        self.writer = PageWriter(
            node.store,
            lease,
            queue,
            Origin(int(turn.job["id"]), lease.name, self.source.settings.type),
            account,
            turn.cursor,
            node.routes(turn.routes_revision),
            self.source.settings.coalesce,
        )
        self.behind = WriteBehind(self._commit, StoredSnapshots(node.store, lease.name, account))
        self.poll = Poll(
            msgspec.json.decode(turn.cursor or "null"),
            self.behind,
            login_timeout=None if queue == "slow" else QUICK_LOGIN_SECONDS,
            page_bytes=node.max_backlog // 4,
            receipts=list(turn.receipts),
        )
        self.started = time.monotonic()
        self.first_page_seconds: float | None = None
        self.last_page = Page((), None)
        self.others_wait = False
        self.stored = 0
        self.receipts_done = 0
        self.finished = False
        self.error: Exception | None = None

    def run(self, pages: Pages) -> None:
        try:
            self.finished = self._commit_pages(pages)
        except (LeaseLost, redis.RedisError):
            raise
        except Exception as error:
            self.error = error
            self._stop_at(error)
        else:
            self._succeed(self.finished)

    def _stop_at(self, error: Exception) -> None:
        if isinstance(error, NoRoom):
            self._pause(error)
        elif isinstance(error, InLine):
            jobs.end_turn(self.node.store, self.lease, delay=_IN_LINE_SECONDS, in_line=True)
        elif isinstance(error, NotYet):
            self._end({}, delay=0, hold=error.retry_after, finished=False)
        else:
            self._fail(error)

    def _commit_pages(self, make_pages: Pages) -> bool:
        """False if the turn ended before the source did."""
        self.writer.require_a_sink()
        with closing(self.behind), closing(_closable(make_pages(self.poll))) as pages:
            for page in pages:
                if self.first_page_seconds is None:
                    self.first_page_seconds = time.monotonic() - self.started
                self.behind.commit(page)
                if self.poll.last_page or page.wait:
                    return bool(page.wait)
                # A new turn looks at all that the source watches, and lets in the wake-ups from
                # `celery call` or Flower, which wait unseen.
                longest = min(self.source.settings.freq, LONGEST_TURN_SECONDS)
                is_pressed = self.others_wait or time.monotonic() - self.started > longest
                self.poll.last_page = self.node.turn_is_over(self.started, is_pressed)
        return True

    def _commit(self, page: Page) -> None:
        fields = dict(self._healthy()) if page.events else {}
        if page.problem is not None:
            fields["problem"] = self.node.explain(PostbellError(page.problem))
        committed = self.writer.commit(page, fields)
        self.stored += committed.stored
        self.others_wait = committed.others_wait
        self.receipts_done += len(page.receipts_done)
        self.last_page = page

    def _healthy(self) -> Fields:
        return {"state": "ok", "error": None, "failures": None, "last_success": time.time()}

    def _succeed(self, finished: bool) -> None:
        elapsed = time.monotonic() - self.started
        self._raise_alarm("recovered", f"{self.lease.name} works again", {"state": "ok"})
        if self.job["state"] != "ok":
            log.info("source.ok %s", self.lease.name)
        fields = dict(self._healthy())
        patience.note_answer(self.first_page_seconds or elapsed)
        if (self.first_page_seconds or elapsed) < QUICK_LOGIN_SECONDS:
            fields["slow"] = None
        more_receipts = self.receipts_done and len(self.poll.receipts) == MOST_RECEIPTS
        delay = self.source.settings.freq - elapsed if finished and not more_receipts else 0
        interval = None if self.last_page.wait else self.source.settings.freq
        if self.last_page.poll_within is not None and self.last_page.poll_within < delay:
            delay, interval = self.last_page.poll_within, None
        hold = self.last_page.wait
        self._end(fields, delay=delay, hold=hold, finished=finished, interval=interval)

    def _fail(self, error: Exception) -> None:
        text = self.node.explain(error)
        state = "needs_login" if isinstance(error, CredentialsRejected) else "failing"
        # A new kind of failure starts its own back-off, and so does progress.
        goes_on = self.job["state"] == state and not self.stored
        failures = int(self.job.get("failures", 0)) + 1 if goes_on else 1
        if text != self.job.get("error"):
            trace = None if isinstance(error, PostbellError) else error
            log.warning("source.%s %s: %s", state, self.lease.name, text, exc_info=trace)
        details = {"state": state, "error": text}
        fields: Fields = {**details, "failures": failures, "slow": 1}
        hold = error.retry_after if isinstance(error, Unavailable) else 0
        if state == "failing" and self._ran_out_of_login_time():
            # The poll is not over: it goes on with the account's full timeout.
            self._end(fields, delay=0, hold=hold, finished=False)
            return
        self._raise_alarm("failing", f"{self.lease.name} is failing: {text}", details)
        longest = min(max(self.source.settings.freq, 30), 900)
        self._end(fields, delay=retry_delay(error, failures, longest), hold=hold)

    def _ran_out_of_login_time(self) -> bool:
        limit = self.poll.login_timeout
        is_late = limit is not None and time.monotonic() - self.started >= limit
        return is_late and self.first_page_seconds is None

    def _pause(self, no_room: NoRoom) -> None:
        if self.job["state"] != "paused":
            log.warning("source.paused %s: %s", self.lease.name, no_room)
        fields = {"state": "paused", "error": str(no_room), "last_turn": self.job["turns"]}
        jobs.end_turn(self.node.store, self.lease, fields, delay=None, pause=no_room.room)

    def _end(
        self,
        fields: Fields,
        *,
        delay: float,
        hold: float,
        finished: bool = True,
        interval: float | None = None,
    ) -> None:
        if finished:
            fields = {**fields, "last_turn": self.job["turns"]}
        jobs.end_turn(
            self.node.store,
            self.lease,
            fields,
            delay=delay,
            hold=hold,
            finished=finished,
            interval=interval,
        )

    def _raise_alarm(self, change: str, summary: str, details: dict[str, str]) -> None:
        """Store `postbell.source.<change>`, once per change, if a sink asks for it."""
        if self.job.get("alarm", "recovered") == change:
            return
        event = Event(
            event_id=f"postbell.source.{change}:{self.lease.token}",
            event_type=f"postbell.source.{change}",
            entity_id=f"postbell.source:{self.lease.name}",
            summary=summary,
            data={"source": self.lease.name, "error": None} | details,
        )
        events = [event] if self.writer.routes.is_wanted(self.lease.name, event.event_type) else []
        page = Page(events, msgspec.Raw(self.writer.cursor or "null"))
        with suppress(NoRoom, Unavailable):  # The alarm is raised by a later turn.
            self.writer.commit(page, {"alarm": change}, counted=False)


class PushTurn(PollTurn):
    """It is no poll: it neither puts off the next one, nor says whether the account works."""

    def _healthy(self) -> Fields:
        return {"last_success": time.time()}

    def _succeed(self, finished: bool) -> None:
        self._keep_schedule()

    def _stop_at(self, error: Exception) -> None:
        if isinstance(error, NoRoom):
            self._pause(error)
        else:
            self._keep_schedule()

    def _keep_schedule(self) -> None:
        delay = None
        if due_in := self.job.get("poll_due_in_ms"):
            delay = max(float(due_in) / 1000 - (time.monotonic() - self.started), 0)
        jobs.end_turn(self.node.store, self.lease, delay=delay)
