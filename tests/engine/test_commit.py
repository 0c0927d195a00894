from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest

from postbell.sources.base import Page
from postbell.store import history, jobs, keys
from postbell.store.encoding import Origin
from postbell.store.jobs import Lease, LeaseLost
from postbell.store.pages import PageWriter
from postbell.store.routes import load_routes
from tests.engine.rig import event


def writer_for(rig):
    lease = Lease("source", "in")
    turn = jobs.begin_turn(rig.store, lease, "poll", "account")
    origin = Origin(1, "in", "mock")
    return PageWriter(
        rig.store, lease, "poll", origin, "account", turn.cursor, load_routes(rig.store)
    )


def dump(rig):
    return {key: rig.redis.dump(key) for key in rig.redis.scan_iter()}


def test_the_envelope_has_every_key(rig):
    when = datetime(2027, 1, 2, 9, 30, tzinfo=timezone(timedelta(hours=1)))
    rig.add(event("a", "e", occurred_at=when, summary="Žluť", data={"n": 1}))
    rig.drain()
    (sent,) = rig.sinks["out"].events
    assert datetime.fromisoformat(sent.pop("created_at")).utcoffset() == timedelta(0)
    assert sent == {
        "id": 1,
        "event_id": "a",
        "event_type": "test.thing",
        "entity_id": "e",
        "occurred_at": "2027-01-02T09:30:00+01:00",
        "summary": "Žluť",
        "source": {"id": 1, "name": "in", "type": "mock"},
        "meta": {},
        "data": {"n": 1},
    }


def test_decimals_stay_exact(rig):
    rig.add(event("a", data={"amount": Decimal("12345678901234567.10")}))
    assert b'"amount":12345678901234567.10' in history.read_event(rig.store, 1)


def test_known_ids_are_dropped_within_and_across_pages_but_not_across_sources(rig):
    rig.start(sources=["in", "other"])
    assert rig.add(event("a"), event("b"), event("a")) == 2
    assert rig.add(event("b"), event("c")) == 1
    assert rig.add(event("a"), source="other") == 1
    assert rig.source()["events"] == 3


def test_ids_stay_known_for_thirty_days_though_their_events_are_trimmed(rig):
    rig.start(retention=0)
    rig.add(event("a"))
    rig.drain()
    history.keep_up(rig.store)
    assert history.read_event(rig.store, 1) is None
    (key,) = rig.redis.keys(keys.KNOWN + "*")
    assert rig.redis.ttl(key) >= 30 * 86400 - 60
    period = int(key.split(b":")[2])
    rig.redis.rename(key, f"{keys.KNOWN}{period - 1}:in")
    assert rig.add(event("a")) == 0


def test_each_sink_gets_what_its_match_selects(rig):
    rig.start(sinks={"all": {}, "updates": {"match": "*.updated"}, "none": {"match": []}})
    rig.add(event("a", event_type="x.created"), event("b", event_type="x.updated"))
    for name in rig.node.sinks:
        rig.drain(name)
    received = {name: sorted(sink.ids) for name, sink in rig.node.sinks.items()}
    assert received == {"all": ["a", "b"], "updates": ["b"], "none": []}
    assert rig.leftovers() == []


def test_a_commit_wakes_each_of_its_sinks_once(rig):
    rig.poll(Page([event("a")], 1), Page([event("b")], 2))
    assert rig.wakeups == [["deliver", "out"]]


def test_cursor_and_snapshots_come_back_in_the_next_poll(rig):
    rig.poll(Page([], {"uid": 2**40}, {"a[1]": b"\x00\xff", "a[2]": b"2", "a1": b"", "b": b"3"}))
    rig.poll(Page([], {"uid": 2**41}, {"a[2]": None}))
    rig.poll()
    poll = rig.sources["in"].polls[-1]
    assert poll.cursor == {"uid": 2**41}
    assert poll.snapshots.get(["a[1]", "a[2]"]) == [b"\x00\xff", None]
    assert dict(poll.snapshots.scan("a[")) == {"a[1]": b"\x00\xff"}


def test_a_backfill_sees_its_last_page_and_stores_none_after_one_that_failed(rig):
    def next_page(poll):
        (count,) = poll.snapshots.get(["count"])
        number = int(count or 0) + 1
        data = {"unencodable": object()} if number == 30 else {}
        return Page([event(number, data=data)], number, {"count": b"%d" % number}, progress=(0, 50))

    assert rig.poll(*[next_page] * 50) == 29
    assert rig.source()["state"] == "failing"
    rig.poll()
    poll = rig.sources["in"].polls[-1]
    assert (poll.cursor, poll.snapshots.get(["count"])) == (29, [b"29"])


def test_the_last_page_of_a_backfill_is_stored_before_the_source_goes_on(rig):
    def count_stored(_poll):
        return Page([], int(rig.redis.hget(f"{keys.SOURCE}in", "events")))

    assert rig.poll(Page([event(1)], 0, progress=(1, 1)), count_stored) == 1
    rig.poll()
    assert rig.sources["in"].polls[-1].cursor == 1


def test_another_account_starts_afresh_and_the_first_keeps_its_place(rig):
    source = rig.sources["in"]
    rig.poll(Page([], 7, {"key": b"x"}))
    source.account = "second"
    rig.poll(Page([], 1))
    assert (source.polls[-1].cursor, source.polls[-1].snapshots.get(["key"])) == (None, [None])
    source.account = "first"
    rig.poll()
    assert source.polls[-1].cursor == 7


def test_a_worker_that_lost_its_lease_changes_nothing(rig):
    stale = writer_for(rig)
    rig.redis.delete(keys.LEASE + "source:in")
    writer_for(rig)
    before = dump(rig)
    with pytest.raises(LeaseLost, match="lease"):
        stale.commit(Page([event("a")], 1, {"key": b"x"}), {"state": "ok"})
    jobs.end_turn(rig.store, stale.lease, {"state": "failing"}, delay=0)
    assert jobs.renew_leases(rig.store, [stale.lease]) == [False]
    assert dump(rig) == before


def test_a_repeated_call_changes_nothing(rig):
    writer = writer_for(rig)
    writer.commit(Page([event("a")], 1), {})
    before = dump(rig)
    writer.cursor = ""
    with pytest.raises(LeaseLost, match="cursor"):
        writer.commit(Page([event("a")], 1), {})
    assert dump(rig) == before


def test_a_page_follows_the_routes_at_its_commit(rig):
    writer = writer_for(rig)
    rig.start(sinks={"out": {}, "new": {}})
    writer.commit(Page([event("a")], 1), {})
    assert rig.sink("new")["backlog"] == 1


def test_a_page_may_be_larger_than_lua_can_unpack(rig):
    events = [event(n, entity=str(n % 5000)) for n in range(9000)]
    assert rig.add(*events, snapshots={str(n): b"x" for n in range(9000)}) == 9000
    assert rig.drain() == 9000
    assert rig.leftovers() == []
