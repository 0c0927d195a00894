"""One turn of a sink: take its lease, send what is queued, and record how each delivery ended."""

import logging
import time

import msgspec

from postbell.engine.health import Attempt, Health
from postbell.engine.lineup import Lineup
from postbell.engine.node import Node
from postbell.errors import PostbellError, Unavailable
from postbell.events import Delivery
from postbell.sinks.base import MAX_IN_FLIGHT, Outcome
from postbell.store import jobs
from postbell.store.jobs import Lease, LeaseLost, Turn
from postbell.store.queues import Failure, Ref, Wanted, Window, exchange_deliveries

_WINDOW = 256
_PROBES_WHILE_REFUSING = 64
_EXCHANGE_SECONDS = 0.1
"""The longest that a result goes unrecorded, or a newly queued event unnoticed."""
_MOST_BYTES_IN_FLIGHT = 100_000_000

log = logging.getLogger(__name__)


def drain_sink(node: Node, name: str) -> int:
    """Give the sink a turn, if it is free. Returns the number of events delivered."""
    lease = Lease("sink", name)
    with node.leases.turn(lease, "deliver") as turn:
        if not turn:
            return 0
        with node.sink_locks[name]:  # A turn that lost its lease may still be using the sink.
            return DeliveryTurn(node, lease, turn).run()


class DeliveryTurn:
    def __init__(self, node: Node, lease: Lease, turn: Turn) -> None:
        self.node = node
        self.lease = lease
        self.sink = node.sinks[lease.name]
        self.health = msgspec.json.decode(turn.job.get("health", "{}"), type=Health)
        self.health.ordered = self.sink.concurrency == 1
        if "probe_now" in turn.job:
            self.health.probe_soon(time.time())
        self.state = turn.job["state"]
        self.error = turn.job.get("error")
        self.lineup = Lineup(node.store, self.health.ordered)
        self.window = Window()
        self.probing = False
        self.in_flight: dict[Delivery, tuple[Ref, Attempt]] = {}
        self.bytes_in_flight = 0
        self.results: list[tuple[str, Failure | None]] = []
        self.started = self.exchanged = time.monotonic()
        self.ending = False
        self.delivered = 0

    def run(self) -> int:
        try:
            self._drain()
        except BaseException:
            self.sink.close()
            raise
        self._end()
        return self.delivered

    def _drain(self) -> None:
        self._exchange()
        while self._start_deliveries() or self.results:
            if self.in_flight:
                for outcome in self._finished():
                    self._judge(*outcome)
            unrecorded = len(self.results) + len(self.in_flight)
            if (
                unrecorded >= MAX_IN_FLIGHT
                or time.monotonic() - self.exchanged >= _EXCHANGE_SECONDS
                or not (self.in_flight or self._may_start())
            ):
                self._exchange()

    def _may_start(self) -> bool:
        return (
            bool(self.lineup)
            and not self.ending
            and not self.node.stopping.is_set()
            and (self.probing or not self.health.is_down)
            and len(self.in_flight) < self.sink.concurrency
            and len(self.in_flight) + len(self.results) < MAX_IN_FLIGHT
            and self.bytes_in_flight < _MOST_BYTES_IN_FLIGHT
        )

    def _start_deliveries(self) -> bool:
        """True if any are under way."""
        while self._may_start() and (taken := self.lineup.take()):
            if not self.node.leases.is_valid(self.lease):
                raise LeaseLost("The lease ran out, so nothing more is sent.")
            ref, delivery = taken
            attempt = self.health.begin(ref.text, self.window.failures.get(ref.text))
            self.in_flight[delivery] = ref, attempt
            self.bytes_in_flight += len(delivery.body)
            try:
                self.sink.start(delivery)
            except Exception as error:
                self._judge(delivery, self._unexpected(error))
        return bool(self.in_flight)

    def _finished(self) -> list[Outcome]:
        try:
            return self.sink.finished(_EXCHANGE_SECONDS)
        except Exception as error:
            self.sink.close()
            failure = self._unexpected(error)
            return [(delivery, failure) for delivery in self.in_flight]

    def _unexpected(self, error: Exception) -> PostbellError:
        log.error("sink.crashed %s", self.lease.name, exc_info=error)
        return Unavailable(self.node.explain(error))

    def _judge(self, delivery: Delivery, error: PostbellError | None) -> None:
        ref, attempt = self.in_flight.pop(delivery)
        self.bytes_in_flight -= len(delivery.body)
        if error is None:
            self.health.succeeded(attempt, time.time())
            self.lineup.delivered(ref)
            self.results.append((ref.text, None))
            self.delivered += 1
            return
        failure = self.health.failed(attempt, error, self.node.explain(error), time.time())
        if self.health.told_to_wait:
            self.probing = False
        self.results.append((ref.text, failure))
        self.error = f"event {ref.event_number}: {failure.error}"
        if failure.fate == "dead":
            log.warning("sink.dead_letter %s: %s", self.lease.name, self.error)

    def _exchange(self) -> None:
        """Record the results, and line up what may go out now."""
        now, health = time.time(), self.health
        self.ending = self.node.turn_is_over(self.started, self.window.others_wait)
        is_mid_round = self.probing and health.is_down and bool(self.lineup) and not self.ending
        wanted = None if is_mid_round else self._wanted(now)
        window = exchange_deliveries(
            self.node.store, self.lease, self.results, self._fields(), wanted
        )
        self.results = []
        self.exchanged = time.monotonic()
        if is_mid_round:
            return
        self.window = window
        self.probing = wanted is not None and health.is_down
        self.lineup.replace(window.refs, [ref for ref, _ in self.in_flight.values()])
        found_no_probe = wanted and wanted.unproven and not window.refs and not self.in_flight
        if found_no_probe or not window.backlog:
            health.recover(now)  # The events that failed are gone, so nothing speaks of an outage.

    def _wanted(self, now: float) -> Wanted | None:
        health = self.health
        is_probe_due = health.is_probe_due(now)
        if self.ending or (health.is_down and (self.in_flight or not is_probe_due)):
            return None
        if health.ordered:
            return Wanted("in_order", _WINDOW, is_probe_due, health.proven_through, now)
        if health.is_down:
            most = _PROBES_WHILE_REFUSING if health.is_refusing else 1
            return Wanted("probes", most, is_probe_due, health.proven_through, now)
        return Wanted("all", _WINDOW, is_probe_due, health.proven_through, now)

    def _fields(self) -> dict[str, str | None]:
        return {
            "state": "failing" if self.health.failing_since else "ok",
            "error": self.error,
            "health": msgspec.json.encode(self.health).decode(),
        }

    def _end(self) -> None:
        now, health, fields = time.time(), self.health, self._fields()
        if fields["state"] != self.state:
            if health.failing_since:
                log.warning("sink.failing %s: %s", self.lease.name, self.error)
            else:
                log.info("sink.ok %s", self.lease.name)
        if health.is_down:
            next_times = [health.probe_at or now]
        elif self.window.backlog and (self.ending or self.window.refs):
            next_times = [now]
        else:
            next_times = [each for each in (self.window.next_retry, health.probe_at) if each]
        delay = min(next_times) - now if next_times else None
        hold = health.probe_at - now if health.is_down else 0
        jobs.end_turn(self.node.store, self.lease, fields, delay=delay, hold=hold)
