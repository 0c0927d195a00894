"""Allowances in Redis, and how a turn waits for one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from postbell.errors import NotYet
from postbell.sources.base import Page
from postbell.store import keys
from postbell.store.quota import RedisQuota
from tests.engine.rig import event


@pytest.fixture
def wait_for(rig):
    """Spends, and gives 0 or the seconds to wait."""

    def spend(cost=1, key="a token", limit=10, per=1000):
        try:
            RedisQuota(rig.store).spend(key, cost, limit=limit, per=per)
        except NotYet as error:
            return error.retry_after
        return 0

    return spend


def let_pass(rig, seconds):
    for key in rig.redis.keys(f"{keys.QUOTA}*"):
        for member in rig.redis.zrange(key, 0, -1):
            rig.redis.zincrby(key, -seconds * 1000, member)


def test_the_wait_is_until_enough_has_left_the_window(rig, wait_for):
    for cost in (2, 3, 5):
        assert wait_for(cost) == 0
        let_pass(rig, 200)
    waits = [wait_for(cost) for cost in (1, 2, 3, 5, 6, 10)]
    assert waits == pytest.approx([400, 400, 600, 600, 800, 800], abs=60)
    let_pass(rig, 400)
    assert [bool(wait_for(cost)) for cost in (3, 2, 1, 0)] == [True, False, True, False]


def test_a_cost_above_the_limit_passes_alone(rig, wait_for):
    assert wait_for(25) == 0
    assert wait_for(1)
    let_pass(rig, 1000)
    assert wait_for(1) == 0
    assert wait_for(25)


def test_workers_share_the_limit_exactly(wait_for):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: wait_for(limit=120), range(200))).count(0) == 120


def test_keys_are_hashed_apart_and_expire(rig, wait_for):
    assert (wait_for(10), wait_for(10, key="another")) == (0, 0)
    stored = rig.redis.keys(f"{keys.QUOTA}*")
    assert [b"token" not in key and 0 < rig.redis.ttl(key) <= 1000 for key in stored] == [True] * 2


def test_a_short_period_leaves_a_long_one_of_the_same_key_alone(rig, wait_for):
    wait_for(10)
    let_pass(rig, 100)
    assert wait_for(per=60) == 0
    assert wait_for()


def test_a_clock_that_is_set_back_allows_no_more(rig, wait_for):
    wait_for(4)
    let_pass(rig, -100)
    assert [bool(wait_for(3)) for _ in range(3)] == [False, False, True]


def test_a_turn_that_must_wait_keeps_its_pages_and_is_no_failure(rig):
    assert rig.poll(Page([event(1)], "place"), NotYet("Wait.", retry_after=500)) == 1
    assert (rig.source()["state"], rig.source()["last_error"]) == ("ok", None)
    assert rig.due_in("source", "in") == pytest.approx(500, abs=60)
    assert rig.redis.hmget(keys.SOURCE + "in", "slow", "last_turn") == [None, None]
    assert rig.add(event(2)) == 0
    rig.redis.hdel(keys.SOURCE + "in", "hold_until")
    assert rig.add(event(2)) == 1
    assert rig.sources["in"].polls[-1].cursor == "place"
