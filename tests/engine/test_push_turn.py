"""A turn for pushed pages leaves the source's polls and health alone."""

import pytest

from postbell.engine.polling import push_turn
from postbell.errors import Unavailable
from postbell.sources.base import Page
from postbell.store import jobs, keys
from tests.engine.rig import event


def push(rig):
    return push_turn(rig.node, "in", lambda _: [Page([event("pushed")], None)])


def test_the_next_poll_is_not_put_off(rig):
    rig.poll(Page((), None, poll_within=100))
    polled = jobs.read_job(rig.store, "source", "in", "last_turn")
    assert push(rig)
    assert 50 < rig.due_in("source", "in") < 101
    assert jobs.read_job(rig.store, "source", "in", "last_turn") == polled
    assert rig.source()["events"] == 1


def test_a_poll_that_waits_for_a_worker_stays_the_only_one(rig):
    rig.poll()
    jobs.request_poll(rig.store, "in")
    assert push(rig)
    assert rig.redis.zscore(keys.WAITING + "poll", "in")
    assert rig.due_in("source", "in") is None


def test_a_failing_source_takes_pushes_and_stays_failing(rig):
    rig.poll(Unavailable("down", retry_after=600))
    assert push(rig)
    assert (rig.source()["state"], rig.source()["events"]) == ("failing", 1)
    assert rig.due_in("source", "in") > 500


def test_a_failed_push_frees_the_source(rig):
    rig.poll()
    with pytest.raises(Unavailable, match="ZeroDivisionError"):
        push_turn(rig.node, "in", lambda _: 1 / 0)
    assert rig.source()["state"] == "ok"
    assert push(rig)


def test_a_push_during_a_poll_is_refused_and_asks_for_no_other(rig):
    pushed = []
    rig.poll(lambda _: pushed.append(push(rig)) or Page((), None))
    assert pushed == [False]
    assert rig.due_in("source", "in") > 3000
