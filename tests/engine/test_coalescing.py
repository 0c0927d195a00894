import threading
from decimal import Decimal

import pytest

from postbell.store import groups, history, keys
from tests.engine.rig import event
from tests.servers.support import wait_until


def rule(**keys):
    return {"match": "test.*", "strategy": "debounce", "window": "1h", **keys}


def release(rig):
    for name in rig.redis.zrange(keys.GROUPS_DUE, 0, -1):
        rig.redis.zadd(keys.GROUPS_DUE, {name: 1})
    groups.release_due_groups(rig.store)
    rig.drain()
    return rig.sinks["out"].events


def due(rig):
    return rig.redis.zrange(keys.GROUPS_DUE, 0, 0, withscores=True)[0][1]


def test_a_group_is_deduplicated_first_survives_a_restart_and_yields_one_event(rig):
    rig.start(coalesce=[rule()])
    rig.add(event("a", "e", data={"n": 1}, meta={"x": 1, "y": 1}), event("a", "e"))
    rig.add(event("b", "e", data={"m": 2}, meta={"y": 2}), event("a", "e"))
    groups.release_due_groups(rig.store)
    assert rig.drain() == 0
    (pending,) = groups.pending_groups(rig.store)
    assert (pending["count"], pending["source"], pending["window_seconds"]) == (2, "in", 3600)

    rig.start()
    (sent,) = release(rig)
    assert sent["event_id"].startswith("coalesced:test.thing:e:")
    assert sent["data"] == {"m": 2}
    assert sent["meta"] == {
        "x": 1,
        "y": 2,
        "coalesced": True,
        "coalesced_count": 2,
        "coalesced_event_ids": ["a", "b"],
        "first_seen_at": pending["first_seen_at"],
        "last_seen_at": pending["last_seen_at"],
    }
    assert (rig.add(event("b", "e")), rig.leftovers()) == (0, [])


def test_groups_are_by_type_and_entity_and_other_events_pass(rig):
    rig.start(coalesce=[rule()])
    rig.add(event(1, "e"), event(2, "f"), event(3, "e", "test.b"), event(4), event(5, "e", "x.y"))
    assert rig.drain() == 2
    assert [it["meta"] for it in release(rig) if "coalesced" in it["meta"]] == []
    assert rig.sink()["delivered"] == 5


def test_merge_joins_data_at_any_depth_and_keeps_it_exact(rig):
    rig.start(coalesce=[rule(aggregation="merge")])
    first = {"a": {"x": Decimal("0.10"), "y": 1}, "list": [1], "empty": [], "big": 2**63 + 1}
    rig.add(event(1, "e", data=first), event(2, "e", data={"a": {"y": None}, "list": [2]}))
    release(rig)
    assert history.read_event(rig.store, 1).endswith(
        b'"data":{"a":{"x":0.10,"y":null},"list":[2],"empty":[],"big":9223372036854775809}}'
    )


@pytest.mark.parametrize(
    ("keys", "is_put_off"),
    [({}, True), ({"max_wait": "1h"}, False), ({"strategy": "batch"}, False)],
)
def test_only_debounce_puts_the_release_off_and_only_up_to_max_wait(rig, keys, is_put_off):
    rig.start(coalesce=[rule(**keys)])
    rig.add(event(1, "e"))
    first = due(rig)
    wait_until(lambda: (now := rig.redis.time())[0] * 1000 + now[1] / 1000 > first - 3_599_995)
    rig.add(event(2, "e"))
    assert (due(rig) > first) == is_put_off


def test_with_several_releasers_each_member_is_delivered_once(rig):
    rig.start(coalesce=[rule(strategy="batch", window="2ms")])
    done = threading.Event()

    def keep_releasing():
        while not done.is_set():
            groups.release_due_groups(rig.store)

    releasers = [threading.Thread(target=keep_releasing) for _ in range(3)]
    for releaser in releasers:
        releaser.start()
    for number in range(150):
        rig.add(event(number, "e"))
    done.set()
    for releaser in releasers:
        releaser.join()
    sent = release(rig)
    members = [member for it in sent for member in it["meta"]["coalesced_event_ids"]]
    assert members == [str(number) for number in range(150)]
    assert 1 < len(sent) == len({it["event_id"] for it in sent})
    assert rig.leftovers() == []
