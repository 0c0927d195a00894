"""One turn of a sink: take its lease, send what is queued, and record how each delivery ended."""

import logging
import time
from typing import Any

import msgspec

from postbell.engine.expiry import expire_unpulled, is_expired
from postbell.engine.health import Attempt, Health
from postbell.engine.lineup import Lineup
from postbell.engine.node import Node
from postbell.errors import PostbellError, Unavailable
from postbell.events import Delivery
from postbell.sinks.base import MAX_IN_FLIGHT, Batch, Outcome, Sink
from postbell.store import jobs
from postbell.store.jobs import Lease, LeaseLost, Turn
from postbell.store.queues import Failure, Ref, Result, Wanted, Window, exchange_deliveries

_WINDOW = 256
_PROBES_WHILE_REFUSING = 64
_BURST = 20
_LINGER_ROUNDS = 3
_LINGER_SECONDS = 0.02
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
        sink = node.sinks[name]
        if not isinstance(sink, Sink):
            expire_unpulled(node.store, lease, sink)
            return 0
        with node.sink_locks[name]:  # A turn that lost its lease may still be using the sink.
            return DeliveryTurn(node, lease, turn, sink).run()


class _Sent(msgspec.Struct):
    batch: Batch
    refs: list[Ref]
    """Those of the batch, and of the events between them that were withheld."""
    results: list[Result]
    """For each ref, should the batch be delivered."""
    size: int
    attempt: Attempt


class DeliveryTurn:
    def __init__(self, node: Node, lease: Lease, turn: Turn, sink: Sink[Any]) -> None:
        self.node = node
        self.lease = lease
        self.sink = sink
        self.has_ttl = sink.settings.has_ttl
        self.health = msgspec.json.decode(turn.job.get("health", "{}"), type=Health)
        self.health.ordered = sink.ordered
        if "probe_now" in turn.job:
            self.health.probe_soon(time.time())
        self.state = turn.job["state"]
        self.error = turn.job.get("error")
        self.lineup = Lineup(node.store, self.health.ordered)
        self.window = Window()
        self.probing = False
        self.in_flight: dict[Delivery, _Sent] = {}
        """By each batch's first event."""
        self.events_in_flight = self.bytes_in_flight = 0
        self.results: list[tuple[str, Result]] = []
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
        while self._start_deliveries() or self.results or self._more_is_coming():
            if self.in_flight:
                for outcome in self._finished():
                    self._judge(*outcome)
            if (
                self._room() < self.sink.batch_size <= self._room() + len(self.results)
                or time.monotonic() - self.exchanged >= _EXCHANGE_SECONDS
                or not (self.in_flight or self._may_start())
            ):
                self._exchange()

    def _more_is_coming(self) -> bool:
        """During a burst, waiting a moment for the next page costs less than a new turn."""
        if self.delivered < _BURST or self.window.backlog or self.ending:
            return False
        for _ in range(_LINGER_ROUNDS):
            time.sleep(_LINGER_SECONDS)
            self._exchange()
            if self.lineup:
                return True
        return False

    def _room(self) -> int:
        return MAX_IN_FLIGHT - self.events_in_flight - len(self.results)

    def _may_start(self) -> bool:
        return (
            bool(self.lineup)
            and len(self.in_flight) < self.sink.concurrency
            and self._room() >= self.sink.batch_size
            and self.bytes_in_flight < _MOST_BYTES_IN_FLIGHT
            and (self.probing or not self.health.is_down)
            and not self.ending
            and not self.node.stopping.is_set()
        )

    def _start_deliveries(self) -> bool:
        """True if any are under way."""
        while self._may_start():
            waiting = self.window.backlog - self.events_in_flight - len(self.results)
            is_batched = waiting >= self.sink.batch_threshold and not self.probing
            taken = self.lineup.take(self.sink.batch_size if is_batched else 1, self._is_alone)
            if not self.node.leases.is_valid(self.lease):
                raise LeaseLost("The lease ran out, so nothing more is sent.")
            self._start(taken)
        return bool(self.in_flight)

    def _is_alone(self, ref: Ref) -> bool:
        return ref.text in self.window.failures or ref.event_number in self.health.singles

    def _start(self, taken: list[tuple[Ref, Delivery]]) -> None:
        refs = [ref for ref, _ in taken]
        results = [self._withhold(ref, delivery) for ref, delivery in taken]
        batch = [each for (_, each), result in zip(taken, results, strict=True) if not result]
        if not batch:
            self._settle(refs, results)
            return
        first = refs[results.index(None)].text
        attempt = self.health.begin(first, self.window.failures.get(first))
        sent = _Sent(batch, refs, results, sum(len(each.body) for each in batch), attempt)
        self.in_flight[batch[0]] = sent
        self.events_in_flight += len(refs)
        self.bytes_in_flight += sent.size
        try:
            self.sink.start(batch)
        except Exception as error:
            self._judge(batch, self._unexpected(error))

    def _withhold(self, ref: Ref, delivery: Delivery) -> Result:
        """Prepare the event, or say why it is not to be sent."""
        if self.has_ttl and is_expired(self.sink.settings, ref, delivery, time.time()):
            return "expired"
        try:
            self.sink.prepare(delivery)
        except Exception as error:
            return Failure("dead", self.node.explain(error), time.time(), attempt=0, attempts=1)
        return None

    def _finished(self) -> list[Outcome]:
        try:
            return self.sink.finished(_EXCHANGE_SECONDS)
        except Exception as error:
            self.sink.close()
            failure = self._unexpected(error)
            return [(sent.batch, failure) for sent in self.in_flight.values()]

    def _unexpected(self, error: Exception) -> PostbellError:
        log.error("sink.crashed %s", self.lease.name, exc_info=error)
        return Unavailable(self.node.explain(error))

    def _judge(self, batch: Batch, error: PostbellError | None) -> None:
        sent = self.in_flight.pop(batch[0])
        self.events_in_flight -= len(sent.refs)
        self.bytes_in_flight -= sent.size
        self.health.singles.discard(batch[0].id)
        if error is None:
            self.health.succeeded(sent.attempt, time.time())
            self.delivered += len(batch)
            self._settle(sent.refs, sent.results)
            return
        text = self.node.explain(error)
        failure = self.health.failed(sent.attempt, error, text, time.time(), self.sink.settings)
        if self.health.told_to_wait:
            self.probing = False
        if len(batch) > 1:
            kept = sorted(self.health.singles)[-MAX_IN_FLIGHT:]
            self.health.singles = {*kept, *(delivery.id for delivery in batch)}
            failure.fate = "holding" if failure.fate == "dead" else failure.fate
        # The store ignores the results of events that are chained behind a failed one.
        self._record(sent.refs, [result or failure for result in sent.results])

    def _settle(self, refs: list[Ref], results: list[Result]) -> None:
        self._record(refs, results)
        self.lineup.release(refs)

    def _record(self, refs: list[Ref], results: list[Result]) -> None:
        for ref, result in zip(refs, results, strict=True):
            self.results.append((ref.text, result))
            if isinstance(result, Failure):
                self.error = f"event {ref.event_number}: {result.error}"
                if result.fate == "dead":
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
        if is_mid_round and not window.paused:
            return
        self.window = window
        self.probing = wanted is not None and health.is_down
        self.lineup.replace(
            window.refs, [ref for sent in self.in_flight.values() for ref in sent.refs]
        )
        found_no_probe = wanted and wanted.unproven and not window.refs and not self.in_flight
        if (found_no_probe and not window.paused) or not window.backlog:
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
