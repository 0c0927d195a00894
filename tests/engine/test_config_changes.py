import pytest

from postbell.errors import ConfigError, EventRefused, PostbellError, Unavailable
from postbell.sources.base import Page
from postbell.store import history, jobs, keys, nodes, repairs
from postbell.store.replay import Selection, replay
from postbell.store.routes import Route
from tests.engine.rig import event


def let_die(rig, node):
    rig.redis.zadd(keys.NODE_EXPIRY, {node.id: 1})
    for other in rig.nodes:
        if other.config.path != node.config.path:
            nodes.report_alive(rig.store, other.id)


def test_removed_jobs_keep_their_data_and_go_on_when_they_return(rig):
    rig.poll(Page([event("a")], 7))
    rig.start(sources=[], sinks={})
    assert (rig.source()["state"], rig.sink()["state"]) == ("removed", "removed")
    rig.wakeups.clear()
    jobs.wake_due(rig.store)
    jobs.request_poll(rig.store, "in")
    assert rig.wakeups == []
    rig.start()
    jobs.wake_due(rig.store)
    assert sorted(rig.wakeups) == [["deliver", "out"], ["poll", "in"]]
    rig.poll()
    assert (rig.sources["in"].polls[-1].cursor, rig.drain()) == (7, 1)


def test_sources_wait_while_there_is_no_sink(rig):
    rig.start(sinks={})
    assert rig.add(event("a")) == 0
    history.keep_up(rig.store)
    assert (rig.sources["in"].polls, rig.wakeups) == ([], [])
    assert rig.source()["state"] == "paused"
    rig.start()
    history.keep_up(rig.store)
    assert rig.wakeups == [["poll", "in"]]


def test_a_new_sink_starts_from_now_and_is_told_how_to_replay(rig, caplog):
    rig.add(event("a", "e"), event("b", "e"))
    with caplog.at_level("INFO"):
        rig.start(sinks={"out": {}, "new": {}})
    assert "postbell replay new --ids 1-2" in caplog.text
    assert rig.sink("new")["backlog"] == 0
    for _ in range(2):
        assert replay(rig.store, "new", Route.of(rig.sinks["new"]), Selection(1, 2)) == 2
    rig.drain("new")
    rig.drain()
    assert rig.sinks["new"].ids == ["a", "b", "a", "b"]
    assert rig.sinks["new"].events[0]["meta"] == {"replayed": True}
    assert rig.leftovers() == []


def test_a_removed_sinks_queue_moves_to_another_in_order(rig):
    rig.sinks["out"].respond = lambda event: Unavailable("down")
    rig.add(*(event(n, str(n % 3)) for n in range(2500)))
    rig.drain()
    rig.start(sinks={"new": {}})
    assert repairs.empty_queue(rig.store, "out", heir="new") == 2500
    assert rig.drain("new") == 2500
    ids = [it["id"] for it in rig.sinks["new"].events if it["entity_id"] == "1"]
    assert ids == sorted(ids)
    assert rig.leftovers() == []


def test_dead_letters_move_in_order_too(rig):
    rig.sinks["out"].respond = lambda event: event["entity_id"] and EventRefused("400")
    rig.add(*(event(n, "e") for n in range(20)))
    for n in range(20):
        rig.add(event(f"good {n}"))
        rig.drain_later(1)
    assert rig.sink()["dead"] > 10
    rig.start(sinks={"new": {}})
    repairs.empty_queue(rig.store, "out", heir="new")
    rig.drain("new")
    assert rig.sinks["new"].ids == [str(n) for n in range(20)]


def test_forgetting_leaves_no_key_of_that_name(rig):
    rig.start(sources=["src"], sinks={"dst": {}})
    rig.add(event("a", "e", receipt="r"), source="src", snapshots={"key": b"x"})
    with pytest.raises(PostbellError, match="still has 'dst'"):
        repairs.forget(rig.store, "sink", "dst")
    rig.start()
    assert repairs.forget(rig.store, "sink", "dst") == 1
    repairs.forget(rig.store, "source", "src")
    assert [key for key in rig.redis.scan_iter() if key.endswith((b":src", b":dst"))] == []
    assert (list(rig.status()["sources"]), rig.leftovers()) == (["in"], [])


def test_a_sink_stays_in_force_while_any_node_names_it(rig):
    old = rig.node
    rig.start(sinks={"new": {}}, file="new.yaml")
    rig.add(event("a"))
    assert (rig.sink("out")["backlog"], rig.sink("new")["backlog"]) == (1, 1)
    let_die(rig, old)
    assert rig.sink("out")["state"] == "removed"


def test_an_older_node_does_not_remove_the_sink_of_a_newer_one_that_is_down(rig):
    rig.start(sinks={"out": {}, "new": {}}, file="new.yaml")
    let_die(rig, rig.node)
    rig.add(event("a"))
    assert rig.sink("new")["backlog"] == 1


def test_another_key_or_format_stops_start_up(rig):
    rig.start(secret_key="a" * 32)
    with pytest.raises(ConfigError, match="secret_key"):
        rig.start(secret_key="b" * 32)
    assert rig.redis.hget(keys.STORE, "format") == b"1"
    rig.redis.hset(keys.STORE, "format", 2)
    with pytest.raises(ConfigError, match="format 2"):
        rig.start()
