import pytest

from postbell.errors import Unavailable, Undeliverable
from postbell.sinks.base import Unreachable
from postbell.sinks.settings import QueuedSinkSettings
from postbell.sources.base import Page
from postbell.store import jobs
from postbell.store.failures import failed_events
from postbell.store.jobs import LeaseLost
from postbell.store.replay import Selection, replay
from postbell.store.routes import Route
from tests.engine.rig import event
from tests.engine.test_delivery import BROKEN, DAY, REFUSED, counts, fail


def test_one_entitys_events_share_a_batch_in_their_order(rig):
    sink = rig.sinks["out"]
    sink.batch_size = 100
    rig.add(*(event(n, "one") for n in range(1000)))
    rig.drain()
    assert sink.ids == [str(n) for n in range(1000)]
    assert (sink.batches, sink.most_at_once) == ([100] * 10, 1)


def test_few_events_go_out_alone_below_the_threshold(rig):
    sink = rig.sinks["out"]
    sink.batch_size, sink.batch_threshold = 20, 10
    rig.add(*(event(n) for n in range(23)))
    rig.drain()
    assert sink.batches == [20, 1, 1, 1]


@pytest.mark.parametrize("position", [0, 25, 49])
def test_a_bad_event_is_singled_out_of_its_batch(rig, position):
    rig.sinks["out"].batch_size = 50
    fail(rig, {str(position)}, REFUSED)
    rig.add(*(event(n) for n in range(50)))
    for _ in range(3):
        rig.drain_later(2)
    assert counts(rig) == (0, 49, 1)


def test_the_events_before_a_bad_one_of_their_entity_need_only_one_more_turn(rig):
    rig.sinks["out"].batch_size = 50
    fail(rig, {"40"}, REFUSED)
    rig.add(*(event(n, "one") for n in range(50)))
    for _ in range(2):
        rig.drain_later(2)
    assert counts(rig) == (10, 40, 0)


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("batch_size", [1, 10])
def test_what_a_sink_cannot_prepare_is_dead_at_once(rig, concurrency, batch_size):
    def prepare(delivery):
        if delivery.event_id in ("0", "3"):
            raise Undeliverable("the template needs a subject")

    rig.start(sinks={"out": {"concurrency": concurrency}})
    sink = rig.sinks["out"]
    sink.batch_size, sink.prepare = batch_size, prepare
    rig.add(*(event(n, "one") for n in range(5)))
    rig.drain()
    assert sink.attempts == ["1", "2", "4"]
    errors = [it.failure.error for it in failed_events(rig.store, "out")]
    assert (counts(rig), errors) == ((0, 3, 2), ["the template needs a subject"] * 2)


def test_max_retries_ends_in_a_dead_letter_but_not_during_an_outage(rig):
    rig.start(sinks={"out": {"max_retries": 4, "retry_interval": "100s"}})
    sink = rig.sinks["out"]
    sink.respond = lambda event: BROKEN
    rig.add(event("bad"), event("a"), event("b"))
    for _ in range(20):
        rig.drain_later(DAY)
    assert counts(rig) == (3, 0, 0)
    fail(rig, {"bad"}, BROKEN)
    while rig.sink()["delivered"] < 2:
        rig.drain_later(60)
    assert rig.due_in("sink", "out") == pytest.approx(100, abs=5)
    rig.drain_later(101)
    assert counts(rig) == (1, 2, 0)
    rig.drain_later(101)
    assert counts(rig) == (0, 2, 1)


def test_in_strict_order_max_retries_frees_the_sink(rig):
    rig.start(sinks={"out": {"max_retries": 3, "concurrency": 1}})
    fail(rig, {"bad"}, BROKEN)
    rig.add(event("bad"), event("good"))
    for _ in range(4):
        rig.drain_later(60)
    assert rig.sinks["out"].attempts == ["bad", "bad", "bad", "good"]
    assert counts(rig) == (0, 1, 1)


@pytest.mark.parametrize("outage", [Unreachable("refused"), Unavailable("429", retry_after=5)])
def test_in_strict_order_a_plain_outage_uses_up_no_attempt(rig, outage):
    rig.start(sinks={"out": {"max_retries": 2, "concurrency": 1}})
    rig.add(event("a"), event("b"))
    for error in [*[outage] * 6, BROKEN, None]:
        fail(rig, {"a"}, error)
        rig.drain_later(60)
    assert (rig.sinks["out"].ids, counts(rig)) == (["a", "b"], (0, 2, 0))


@pytest.mark.parametrize(("interval", "seconds"), [("100s", 100), (0, 0.5)])
def test_retry_interval_holds_in_strict_order(rig, interval, seconds):
    rig.start(sinks={"out": {"retry_interval": interval, "concurrency": 1}})
    fail(rig, {"bad"}, BROKEN)
    rig.add(event("bad"))
    rig.drain()
    assert rig.due_in("sink", "out") == pytest.approx(seconds, abs=5)


def test_expired_events_are_counted_and_earn_no_receipt(rig):
    rig.start(sinks={"out": {"event_ttl": {"short.*": "1m"}}})
    rig.sinks["out"].respond = lambda event: BROKEN
    rig.add(*(event(n, "e", "short.x", receipt="r") for n in range(300)), event("kept", "e"))
    rig.drain()
    fail(rig, (), None)
    rig.drain_later(61)
    assert (rig.sinks["out"].ids, rig.sink()["expired"]) == (["kept"], 300)
    rig.poll()
    assert (list(rig.sources["in"].polls[-1].receipts), rig.leftovers()) == ([], [])
    replay(rig.store, "out", Route.of(rig.sinks["out"]), Selection(1, 5))
    assert rig.drain() == 5


@pytest.mark.parametrize(
    ("keys", "event_type", "seconds"),
    [
        ({}, "a.b", None),
        ({"ttl_enabled": True}, "a.b", 3600),
        ({"ttl_enabled": False, "default_ttl": 5}, "a.b", None),
        ({"default_ttl": 5, "event_ttl": {"x.*": 6}}, "a.b", 5),
        ({"event_ttl": {"x.*": 6}}, "a.b", None),
        ({"default_ttl": 5, "event_ttl": {"*": 6, "a.*": 7, "a.b.*": 8}}, "a.b.c", 8),
        ({"event_ttl": {"a.b.c*": 7, "a.b.c": 8}}, "a.b.c", 8),
    ],
)
def test_time_to_live(keys, event_type, seconds):
    assert QueuedSinkSettings(type="x", **keys).time_to_live(event_type) == seconds


def test_a_paused_sink_ends_what_is_under_way_and_keeps_the_rest(rig):
    sink = rig.sinks["out"]
    sink.respond = lambda event: jobs.set_paused(rig.store, "sink", "out", paused=True)
    rig.add(*(event(n) for n in range(1000)))
    sent = rig.drain()
    rig.start()
    rig.wakeups.clear()
    rig.add(event("more"))
    jobs.wake_due(rig.store)
    assert (sent <= 200, rig.drain(), rig.wakeups) == (True, 0, [])
    assert (rig.sink()["state"], counts(rig)) == ("paused", (1001 - sent, sent, 0))
    jobs.set_paused(rig.store, "sink", "out", paused=False)
    assert rig.wakeups == [["deliver", "out"]]
    assert rig.drain() == 1001 - sent


def test_a_paused_source_stores_nothing_more_until_it_is_resumed(rig):
    def pause(_poll):
        jobs.set_paused(rig.store, "source", "in", paused=True)
        return Page([event("b")], 2)

    with pytest.raises(LeaseLost):
        rig.poll(Page([event("a")], 1), pause)
    assert (rig.add(event("b")), rig.source()["state"]) == (0, "paused")
    jobs.set_paused(rig.store, "source", "in", paused=False)
    assert rig.wakeups[-1] == ["poll", "in"]
    rig.poll()
    assert (rig.sources["in"].polls[-1].cursor, rig.source()["state"]) == (1, "ok")
