import random

from postbell.errors import EventRefused
from postbell.sources.base import Page
from postbell.store import history, jobs
from tests.engine.rig import Rig, event
from tests.servers.redis_server import RedisServer


def big(name, event_type="test.thing"):
    """About 10 KB, compressed or not."""
    noise = random.Random(str(name)).randbytes(9300)
    return event(name, event_type=event_type, data={"noise": noise})


def stored_ids(rig):
    return [entry.id for entry in history.read_log(rig.store)]


def fill(rig, source="in", event_type="test.thing"):
    pages = (Page([big(f"{source}{n}", event_type)], n) for n in range(100))
    return rig.poll(*pages, source=source)


def test_delivered_history_makes_room_oldest_first(rig):
    rig.start(max_backlog="100 KB")
    for n in range(30):
        rig.add(big(n))
        rig.drain()
    kept = stored_ids(rig)
    assert 8 <= len(kept) <= 10
    assert kept == list(range(31 - len(kept), 31))
    assert rig.status()["store"]["stored_bytes"] <= 100_000


def test_retention_takes_history_and_spares_what_is_owed_or_dead(rig):
    rig.start(retention=0)
    rig.sinks["out"].respond = lambda it: EventRefused("400") if it["id"] == 1 else None
    rig.add(event("dead"), event("delivered"))
    rig.drain()
    rig.add(event("owed"))
    history.keep_up(rig.store)
    assert stored_ids(rig) == [1, 3]


def test_history_stays_within_retention(rig):
    rig.add(event("a"))
    rig.drain()
    history.keep_up(rig.store)
    assert stored_ids(rig) == [1]


def test_at_the_limit_a_source_pauses_and_later_goes_on_from_its_cursor(rig):
    rig.start(max_backlog="100 KB")
    stored = fill(rig)
    assert 8 <= stored <= 10
    assert rig.source()["state"] == "paused"
    assert "max_backlog" in rig.source()["last_error"]
    assert "max_backlog" in rig.status()["store"]["warning"]
    rig.wakeups.clear()
    jobs.notify_sources(rig.store, ["in"])
    history.keep_up(rig.store)
    assert (rig.wakeups, rig.due_in("source", "in")) == ([], None)

    rig.drain()
    history.keep_up(rig.store)
    assert rig.wakeups == [["poll", "in"]]
    rig.poll()
    assert rig.sources["in"].polls[-1].cursor == stored - 1
    assert (rig.source()["state"], rig.status()["store"]["warning"]) == ("ok", None)


def test_only_the_sources_of_the_largest_queue_pause(rig):
    sinks = {"stuck": {"match": "a.*"}, "out": {"match": "b.*"}}
    rig.start(sources=["in", "other"], sinks=sinks, max_backlog="200 KB")
    fill(rig, "in", "a.thing")
    for n in range(30):
        assert rig.add(big(n, "b.thing"), source="other") == 1
        rig.drain()
    assert (rig.source()["state"], rig.source("other")["state"]) == ("paused", "ok")
    assert fill(rig, "other", "b.thing") <= 3


def test_a_page_larger_than_the_limit_still_passes(rig):
    rig.start(max_backlog="20 KB")
    assert rig.add(*(big(n) for n in range(10))) == 10
    assert rig.drain() == 10


def test_the_limit_is_at_most_half_of_maxmemory(tmp_path):
    with RedisServer(tmp_path, maxmemory=8_000_000) as server:
        rig = Rig(server.url, tmp_path)
        assert rig.status()["store"]["max_backlog"] == 4_000_000
        rig.add(*(big(n) for n in range(50)))
        rig.drain()
        rig.redis.config_set("maxmemory", rig.redis.info()["used_memory"] - 100_000)
        assert rig.add(event("fits once history has gone")) == 1
        assert 1 not in stored_ids(rig)
        rig.redis.config_set("maxmemory", 1)
        assert rig.add(event("too much")) == 0
        assert "maxmemory" in rig.source()["last_error"]
        assert rig.drain() == 1
        rig.close()
