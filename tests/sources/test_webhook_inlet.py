"""The way from a push to the store, on a real Redis."""

import asyncio
import threading

import pytest

from postbell.engine.inlet import StoreInlet
from postbell.errors import Unavailable
from postbell.sources.base import Page
from postbell.store import jobs
from tests.engine.rig import Rig, event


@pytest.fixture
def rig(shared_redis, tmp_path, monkeypatch):
    with Rig.on_empty_store(shared_redis.url, tmp_path, monkeypatch) as rig:
        yield rig


def add_at_once(rig, *events):
    async def add():
        inlet = StoreInlet(rig.node)
        additions = (inlet.add("in", [each]) for each in events)
        return await asyncio.gather(*additions, return_exceptions=True)

    return asyncio.run(add())


def test_a_push_needs_no_turn_and_moves_no_cursor(rig):
    def push_during_poll(_poll):
        assert add_at_once(rig, event(1), event(1)) == [None, None]
        return Page([event(2)], "second")

    rig.poll(Page([], "first"), push_during_poll)
    add_at_once(rig, event(3))
    rig.poll()
    assert (rig.sources["in"].polls[-1].cursor, rig.source()["events"]) == ("second", 3)


def test_an_event_that_cannot_be_encoded_fails_alone(rig):
    first, bad, last = add_at_once(rig, event(1), event(2, data=object()), event(3))
    assert (first, type(bad), last, rig.source()["events"]) == (None, TypeError, None, 2)


def test_a_pause_just_before_the_commit_holds(rig, monkeypatch):
    read_job = jobs.read_job

    def read_and_pause(*arguments):
        job = read_job(*arguments)
        jobs.set_paused(rig.store, "source", "in", paused=True)
        return job

    monkeypatch.setattr(jobs, "read_job", read_and_pause)
    [error] = add_at_once(rig, event(1))
    assert (type(error), rig.source()["events"]) == (Unavailable, 0)


def test_without_a_sink_the_source_says_so(rig):
    rig.start(sinks={})
    [error] = add_at_once(rig, event(1))
    assert isinstance(error, Unavailable)
    assert (rig.source()["state"], rig.source()["last_error"]) == ("paused", str(error))


def test_a_redis_that_hangs_holds_no_sender_for_long(rig, monkeypatch):
    answering, read_job = threading.Event(), jobs.read_job
    monkeypatch.setattr(jobs, "read_job", lambda *given: answering.wait() and read_job(*given))

    async def add():
        inlet = StoreInlet(rig.node)
        with monkeypatch.context() as patch:
            patch.setattr("postbell.engine.inlet.ADD_SECONDS", 0.01)
            for number in range(3):
                with pytest.raises(Unavailable, match="did not answer"):
                    await inlet.add("in", [event(number)])
        answering.set()
        await inlet.add("in", [event("later")])

    try:
        asyncio.run(add())
    finally:
        answering.set()
    rig.drain()
    assert sorted(rig.sinks["out"].ids) == ["0", "later"]  # The first was under way.
