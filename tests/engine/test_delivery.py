import random

import pytest

from postbell.errors import EventRefused, Unavailable
from postbell.sinks.base import MAX_IN_FLIGHT
from postbell.store import keys, repairs
from postbell.store.failures import failed_events
from postbell.store.jobs import LeaseLost
from tests.engine.rig import event

DAY = 86400
REFUSED = EventRefused("400")
BROKEN = Unavailable("500")


def fail(rig, ids, error):
    rig.sinks["out"].respond = lambda event: error if event["event_id"] in ids else None


def resolve(rig, *, retry):
    refs = [failed.ref for failed in failed_events(rig.store, "out")]
    return repairs.resolve_failures(rig.store, "out", refs, retry=retry)


def counts(rig):
    sink = rig.sink()
    return sink["backlog"], sink["delivered"], sink["dead"]


def test_entities_go_out_side_by_side_and_each_in_order(rig):
    rig.add(*(event(n, entity=str(n % 40)) for n in range(1000)))
    rig.drain()
    ids = [int(name) for name in rig.sinks["out"].ids]
    for entity in range(40):
        assert [n for n in ids if n % 40 == entity] == list(range(entity, 1000, 40))
    assert rig.sinks["out"].most_at_once == 16
    assert rig.leftovers() == []


def test_concurrency_one_keeps_the_whole_sink_in_order(rig):
    rig.start(sources=["in", "other"], sinks={"out": {"concurrency": 1}})
    rig.add(*(event(n, entity=str(n // 3)) for n in range(700)), progress=(700, 900))
    rig.add(*(event(n, entity="one") for n in range(700, 1400)), source="other")
    rig.add(event(1400, entity="0"), event(1401))
    rig.drain()
    assert rig.sinks["out"].ids == [str(n) for n in range(1402)]


def test_a_queued_backfill_delays_neither_new_events_nor_other_sources(rig):
    rig.start(sources=["in", "other"])
    rig.add(*(event(n) for n in range(2000)), progress=(2000, 9000))
    rig.add(event("new"))
    rig.add(event("other"), source="other", progress=(1, 2))
    rig.drain()
    assert {"new", "other"} <= set(rig.sinks["out"].attempts[:5])


def test_few_events_are_ever_sent_but_unrecorded(rig):
    rig.start(sinks={"out": {"concurrency": 128}})
    sink, unrecorded = rig.sinks["out"], []
    sink.respond = lambda event: unrecorded.append(
        len(sink.attempts) - int(rig.redis.hget(keys.SINK + "out", "delivered") or 0)
    )
    rig.add(*(event(n) for n in range(1000)))
    rig.drain()
    assert 128 <= max(unrecorded) <= MAX_IN_FLIGHT


def test_a_refused_event_is_dead_once_another_passes_and_releases_its_entity(rig):
    fail(rig, {"bad"}, REFUSED)
    rig.add(event("bad", "e"), event("after", "e"), event("other"))
    rig.drain()
    assert rig.sinks["out"].attempts == ["bad", "other", "bad", "after"]
    assert counts(rig) == (0, 2, 1)
    assert rig.sink()["state"] == "ok"
    assert rig.sink()["last_error"] == "event 1: 400"


def test_a_dead_letter_is_kept_until_it_is_retried_and_is_then_marked(rig):
    fail(rig, {"bad"}, REFUSED)
    rig.add(event("bad", meta={"own": 1}), event("other"))
    rig.drain()
    fail(rig, (), None)
    assert rig.drain_later(30 * DAY) == 0
    assert resolve(rig, retry=True) == 1
    rig.drain()
    assert rig.sinks["out"].events[-1]["meta"] == {"own": 1, "retried": True}
    assert rig.sink() == {
        "state": "ok",
        "backlog": 0,
        "delivered": 2,
        "dead": 0,
        "expired": 0,
        "last_error": None,
    }
    assert rig.leftovers() == []


def test_a_dropped_dead_letter_leaves_nothing_behind(rig):
    fail(rig, {"bad"}, REFUSED)
    rig.add(event("bad", "e"), event("other"))
    rig.drain()
    assert resolve(rig, retry=False) == 1
    rig.drain()
    assert rig.sinks["out"].ids == ["other"]
    assert rig.leftovers() == []


@pytest.mark.parametrize("error", [REFUSED, BROKEN])
@pytest.mark.parametrize("passing", [0, 100])
def test_an_outage_of_any_length_gives_nothing_up(rig, error, passing):
    sink = rig.sinks["out"]
    sink.respond = lambda event: error if len(sink.events) >= passing else None
    rig.add(*(event(n) for n in range(300)))
    rig.drain()
    for _ in range(12):
        before = len(sink.attempts)
        assert 0 < rig.due_in("sink", "out") <= 60
        rig.drain_later(DAY)
        assert 1 <= len(sink.attempts) - before <= (67 if error is REFUSED else 4)
    assert counts(rig) == (300 - passing, passing, 0)
    assert rig.sink()["state"] == "failing"
    assert len(set(sink.attempts[-6:])) == 6
    fail(rig, (), None)
    rig.drain_later(60)
    assert counts(rig) == (0, 300, 0)
    assert rig.sink()["state"] == "ok"
    assert rig.leftovers() == []


def test_new_events_do_not_cut_a_back_off_short(rig):
    rig.sinks["out"].respond = lambda event: BROKEN
    rig.add(event("a"), event("b"))
    for _ in range(8):
        rig.drain_later(60)
    rig.wakeups.clear()
    before = len(rig.sinks["out"].attempts)
    rig.add(event("c"))
    rig.drain()
    assert (rig.wakeups, len(rig.sinks["out"].attempts)) == ([], before)


def test_after_a_lone_failure_the_next_event_goes_out_at_once(rig):
    fail(rig, {"bad"}, REFUSED)
    rig.add(event("bad"))
    for _ in range(8):
        rig.drain_later(60)
    assert counts(rig) == (1, 0, 0)
    rig.wakeups.clear()
    rig.add(event("good"))
    assert rig.wakeups == [["deliver", "out"]]
    rig.drain()
    assert counts(rig) == (0, 1, 1)


def test_a_long_run_of_bad_events_does_not_pass_for_an_outage(rig):
    fail(rig, {str(n) for n in range(500)}, REFUSED)
    rig.add(*(event(n) for n in range(500)), event("good"))
    rig.drain()
    rig.drain_later(1)
    assert rig.sinks["out"].ids == ["good"]


def test_good_events_between_runs_of_refused_ones_are_found_at_the_first_probe(rig):
    rig.sinks["out"].respond = lambda event: None if 40 < event["id"] <= 45 else REFUSED
    rig.add(*(event(n) for n in range(85)))
    rig.drain()
    rig.drain_later(1)
    assert rig.sink()["delivered"] == 5


@pytest.mark.parametrize("bad", [{"19"}, {"3", "18", "19"}])
def test_events_refused_at_the_end_of_a_burst_become_dead_letters(rig, bad):
    fail(rig, bad, REFUSED)
    rig.add(*(event(n) for n in range(20)))
    for _ in range(3):
        rig.drain_later(2)
    assert counts(rig) == (0, 20 - len(bad), len(bad))
    assert rig.sink()["state"] == "ok"


def test_a_failing_event_holds_only_its_entity_and_is_dead_after_three_days(rig):
    fail(rig, {"bad"}, BROKEN)
    rig.add(event("bad", "e"), event("after", "e"))
    for half_days in range(6):
        rig.add(event(half_days))
        rig.drain_later(DAY / 2)
        assert counts(rig) == (2, half_days + 1, 0)
    rig.add(event("last"))
    rig.drain_later(DAY / 2 + 1)
    assert counts(rig) == (0, 8, 1)


def test_time_in_an_outage_does_not_age_a_failing_event(rig):
    fail(rig, {"bad"}, BROKEN)
    rig.add(event("bad"), event("good"))
    rig.drain()
    rig.sinks["out"].respond = lambda event: BROKEN
    rig.add(event("a"), event("b"))
    rig.drain()
    rig.drain_later(10 * DAY)
    fail(rig, {"bad"}, BROKEN)
    for name in "cd":
        rig.add(event(name))
        rig.drain_later(3600)
    assert counts(rig) == (1, 5, 0)


def test_retry_after_holds_the_whole_sink(rig):
    fail(rig, {"a"}, Unavailable("429", retry_after=500))
    rig.add(event("a"))
    rig.drain()
    rig.add(event("b"))
    assert rig.due_in("sink", "out") == pytest.approx(500, abs=10)
    fail(rig, (), None)
    assert rig.drain_later(400) == 0
    rig.start()
    assert rig.drain() == 0
    assert rig.drain_later(101) == 2


def test_in_strict_order_a_failing_event_holds_the_sink_until_it_is_dropped(rig):
    rig.start(sinks={"out": {"concurrency": 1}})
    fail(rig, {"bad"}, REFUSED)
    rig.add(event("first"), event("bad"), event("last"))
    for _ in range(5):
        rig.drain_later(DAY)
    assert counts(rig) == (2, 1, 0)
    assert set(rig.sinks["out"].attempts) == {"first", "bad"}
    resolve(rig, retry=False)
    rig.drain()
    assert rig.sinks["out"].ids == ["first", "last"]
    assert rig.sink()["state"] == "ok"
    assert rig.leftovers() == []


def test_events_set_aside_rejoin_the_line_when_order_becomes_strict(rig):
    rig.sinks["out"].respond = lambda event: BROKEN
    rig.add(*(event(n) for n in range(40)))
    rig.drain()
    rig.start(sinks={"out": {"concurrency": 1}})
    rig.drain()
    assert rig.sinks["out"].ids == [str(n) for n in range(40)]


def test_a_sink_that_raises_loses_nothing(rig):
    rig.sinks["out"].respond = lambda event: 1 / 0
    rig.add(event("a"), event("b"))
    rig.drain()
    assert "ZeroDivisionError" in rig.sink()["last_error"]
    fail(rig, (), None)
    assert rig.drain_later(60) == 2


def test_a_turn_that_lost_its_lease_records_nothing(rig):
    rig.sinks["out"].respond = lambda event: rig.redis.delete(keys.LEASE + "sink:out") and None
    rig.add(event("a"))
    with pytest.raises(LeaseLost):
        rig.drain()
    assert counts(rig) == (1, 0, 0)


@pytest.mark.parametrize("seed", range(24))
def test_whatever_the_receiver_does_each_event_arrives_once_and_in_order(rig, seed):
    dice = random.Random(seed)
    rig.start(sinks={"out": {"concurrency": dice.choice([1, 2, 16])}})
    sink, number = rig.sinks["out"], 0
    sink.batch_size = dice.choice([1, 7, 200])
    for _ in range(25):
        size, failing = dice.randrange(40), dice.choice([0, 0.1, 0.5, 1])
        events = [event(number + n, dice.choice([None, *"abcdef"])) for n in range(size)]
        number += rig.add(*events, progress=dice.choice([None, (1, 2)]))
        sink.respond = lambda _, p=failing: (
            Unavailable("503", retry_after=dice.choice([0, 0, 5])) if dice.random() < p else None
        )
        rig.drain_later(dice.choice([0, 1, 100]))
        assert rig.sink()["backlog"] == 0 or rig.due_in("sink", "out") is not None or rig.wakeups
        rig.wakeups.clear()
    fail(rig, (), None)
    rig.drain_later(1000)
    assert sorted(map(int, sink.ids)) == list(range(number))
    for entity in "abcdef":
        ids = [it["id"] for it in sink.events if it["entity_id"] == entity]
        assert ids == sorted(ids)
    assert rig.leftovers() == []
