from collections import Counter

import pytest

from postbell.engine.polling import poll_source
from postbell.store import jobs, keys

HOUR = 3600
NAMES = [f"s{number}" for number in range(400)]


def poll_all(rig):
    for name in NAMES:
        rig.poll(source=name)
    return [rig.due_in("source", name) for name in NAMES]


def assert_spread(due):
    assert min(due) > 0
    assert max(due) <= HOUR
    tenths = Counter(int(seconds / HOUR * 10) for seconds in due)
    assert len(tenths) == 10
    assert max(tenths.values()) < 1.4 * len(due) / 10


def plan(rig, name, seconds_ago):
    seconds, microseconds = rig.redis.time()
    planned = round((seconds - seconds_ago) * 1000 + microseconds / 1000)
    rig.redis.hset(keys.SOURCE + name, "planned", planned)
    return planned


def test_polls_that_came_together_are_spread_and_again_after_an_outage(rig):
    rig.start(sources=NAMES)
    assert_spread(poll_all(rig))
    for name in NAMES:
        plan(rig, name, seconds_ago=2 * HOUR + 100)
    rig.redis.zadd(keys.DUE + "source", dict.fromkeys(NAMES, 0))
    assert_spread(poll_all(rig))


@pytest.mark.parametrize("seconds_ago", [600, -600])
def test_a_lone_source_waits_its_whole_interval_after_a_late_or_an_early_poll(rig, seconds_ago):
    plan(rig, "in", seconds_ago)
    rig.poll()
    assert HOUR - 10 < rig.due_in("source", "in") <= HOUR


def test_a_small_delay_does_not_add_up(rig):
    planned = plan(rig, "in", seconds_ago=0.5)
    rig.poll()
    assert rig.redis.zscore(keys.DUE + "source", "in") == planned + HOUR * 1000


def test_several_beats_wake_each_source_once(rig):
    rig.start(sources=NAMES)
    rig.start(sources=NAMES, file="second.yaml")
    for node in rig.nodes[1:] * 2:
        jobs.wake_due(node.store)
    assert sorted(name for _, name in rig.wakeups if name != "in") == sorted(NAMES)


class TestHomes:
    @pytest.fixture
    def workers(self, rig):
        rig.start(sources=["in", "other"])
        rig.start(sources=["in", "other"], file="second.yaml")
        first, second = rig.nodes[1:]
        for node in (first, second):
            jobs.report_home(node.store, node.leases.home, takes_polls=True)
            for source in node.sources.values():
                source.keeps_connection = True
        poll_source(first, "in", "poll")
        poll_source(second, "other", "poll")
        return first, second

    def pass_on(self, rig, node, name, seconds_ago=0):
        with pytest.raises(jobs.BelongsElsewhere) as elsewhere:
            poll_source(node, name, "poll")
        home = elsewhere.value.home
        rig.redis.zincrby(keys.PASSED + home, -1000 * seconds_ago, name)
        return home

    def polls(self, workers):
        return [len(node.sources["in"].polls) for node in workers]

    def test_a_poll_goes_to_the_worker_with_the_connection_once(self, rig, workers):
        first, second = workers
        assert self.pass_on(rig, second, "in") == first.leases.home
        assert rig.due_in("source", "in") <= 1  # In case the wake-up is lost.
        for _ in range(2):
            poll_source(first, "in", "poll", passed=True)
        assert self.polls(workers) == [2, 0]

    def test_beat_sends_it_there_and_then_to_all_if_it_is_lost(self, rig, workers):
        passed = []
        for _ in range(2):
            rig.redis.zadd(keys.DUE + "source", {"in": 0})
            assert rig.wakeups == []
            jobs.wake_due(rig.store, passed.extend)
        assert (passed, rig.wakeups) == ([["in", workers[0].leases.home]], [["poll", "in"]])

    def test_a_free_worker_takes_over_and_the_old_one_is_told(self, rig, workers):
        first, second = workers
        self.pass_on(rig, second, "in", seconds_ago=2)
        poll_source(second, "in", "poll")
        poll_source(first, "in", "poll", passed=True)
        assert self.polls(workers) == [1, 1]
        assert jobs.report_home(rig.store, first.leases.home, takes_polls=True) == ["in"]

    def test_a_worker_that_is_behind_itself_does_not(self, rig, workers):
        first, second = workers
        self.pass_on(rig, second, "in", seconds_ago=2)
        self.pass_on(rig, first, "other", seconds_ago=2)
        poll_source(second, "in", "poll")
        assert self.polls(workers) == [1, 0]
        assert rig.due_in("source", "in") <= 5

    def test_a_lost_wakeup_is_sent_again_although_all_workers_look_busy(self, rig, workers):
        first, second = workers
        self.pass_on(rig, second, "in", seconds_ago=11)
        self.pass_on(rig, first, "other", seconds_ago=2)
        rig.redis.zadd(keys.DUE + "source", {"in": 0, "other": 0})
        passed = []
        jobs.wake_due(rig.store, passed.extend)
        assert passed == [["in", first.leases.home]]
        poll_source(first, "in", "poll", passed=True)
        assert self.polls(workers) == [2, 0]

    def test_nobody_waits_for_a_dead_worker(self, rig, workers):
        first, second = workers
        rig.redis.zadd(keys.HOMES, {first.leases.home: 0})
        poll_source(second, "in", "poll")
        assert self.polls(workers) == [1, 1]
