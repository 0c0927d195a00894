"""A sink keeps its name, and so its queue, while its type changes."""

import pytest
import yaml

from postbell.config.loader import load_config
from postbell.engine.node import Node
from tests.engine.rig import event
from tests.engine.test_delivery import BROKEN, counts, fail


def become(rig, **settings):
    path = rig.folder / "config.yaml"
    config = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump(config | {"sinks": {"out": settings}}))
    node = Node(load_config(path), rig.wakeups.extend)
    rig.nodes.append(node)
    node.join()
    rig.node.sinks["out"] = node.sinks["out"]


def test_a_pulled_queue_keeps_each_entitys_order_once_it_is_pushed(rig):
    fail(rig, {"a1"}, BROKEN)
    rig.add(event("a1", "a"), event("a2", "a"))
    rig.drain()
    become(rig, type="http_pull")
    rig.add(event("a3", "a"), event("b1", "b"), event("b2", "b"), event("free"))
    rig.start()
    fail(rig, {"a1", "b1"}, BROKEN)
    rig.add(event("a4", "a"), event("b3", "b"))
    for _ in range(3):
        rig.drain_later(60)
    assert rig.sinks["out"].ids == ["free"]
    fail(rig, (), None)
    for _ in range(3):
        rig.drain_later(1000)
    by_entity = sorted(rig.sinks["out"].ids, key=lambda name: name[0])
    assert by_entity == ["a1", "a2", "a3", "a4", "b1", "b2", "b3", "free"]
    assert (counts(rig), rig.leftovers()) == ((0, 8, 0), [])


@pytest.mark.parametrize("kind", ["http_pull", "sse"])
def test_a_sink_that_is_no_longer_pushed_to_is_no_longer_failing(rig, kind):
    fail(rig, {"a", "b"}, BROKEN)
    rig.add(event("a"), event("b"))
    rig.drain()
    assert rig.sink()["state"] == "failing"
    become(rig, type=kind)
    assert (rig.sink()["state"], rig.sink()["backlog"]) == ("ok", 2)


def test_an_expired_event_behind_a_live_one_does_not_keep_a_worker_busy(rig):
    rig.add(event("live", "e"), event("stale", "e", "short.x"))
    become(rig, type="http_pull", event_ttl={"short.*": "1ms"})
    rig.wakeups.clear()
    rig.drain()
    assert (rig.wakeups, rig.due_in("sink", "out")) == ([], pytest.approx(5, abs=4))
