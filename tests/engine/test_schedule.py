import pytest

from postbell.engine.polling import poll_source
from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.base import Page
from postbell.store import jobs, keys
from postbell.store.status import backfill_progress
from tests.engine.rig import event


def test_a_new_source_is_woken_at_once_and_only_once(rig):
    for _ in range(3):
        jobs.wake_due(rig.store)
        jobs.request_poll(rig.store, "in")
    assert rig.wakeups == [["poll", "in"]]


def test_the_next_poll_comes_after_freq_or_when_the_page_asks(rig):
    rig.poll()
    assert rig.due_in("source", "in") == pytest.approx(3600, abs=10)
    rig.add(poll_within=100)
    assert jobs.wake_due(rig.store) == (0, pytest.approx(100, abs=10), False)
    assert rig.due_in("source", "in") == pytest.approx(100, abs=10)


def test_a_notice_during_a_poll_brings_another_poll(rig):
    def notice(_poll):
        jobs.notify_sources(rig.store, ["in"])
        assert poll_source(rig.node, "in", "poll") == 0
        assert rig.wakeups == []
        return Page([], 1)

    rig.poll(notice)
    assert (len(rig.sources["in"].polls), rig.wakeups) == (1, [["poll", "in"]])


def test_a_backfill_gives_its_slot_to_a_waiting_source(rig, monkeypatch):
    monkeypatch.setattr("postbell.engine.node.TURN_SECONDS", 0)
    rig.start(sources=["in", "other"], sinks={"out": {"match": []}})
    pages = [Page([event(n)], n, progress=(n + 1, 10)) for n in range(10)]
    assert rig.poll(*pages[:4]) == 4
    jobs.request_poll(rig.store, "other")
    rig.redis.zincrby(keys.WAITING + "poll", -1000, "other")
    stored = rig.poll(*pages[4:])
    assert stored <= 3  # One page may still be on its way when the next is asked for.
    assert rig.sources["in"].polls[-1].last_page
    assert rig.wakeups == [["poll", "other"], ["poll", "in"]]
    assert backfill_progress(rig.store) == {"in": (4 + stored, 10)}
    rig.poll(*pages[6:8])
    rig.poll()
    assert backfill_progress(rig.store) == {}


def test_a_failing_source_keeps_its_pages_and_moves_to_the_slow_queue_until_it_works(rig):
    rig.start(sinks={"out": {"match": []}})
    assert rig.poll(Page([event("a")], 1), Unavailable("host is down")) == 1
    assert (rig.source()["state"], rig.source()["last_error"]) == ("failing", "host is down")
    assert poll_source(rig.node, "in", "poll") == 0
    assert rig.wakeups == [["slow", "in"]]
    rig.poll()
    rig.poll()
    assert [poll.login_timeout for poll in rig.sources["in"].polls] == [10, None, 10]
    assert (rig.source()["state"], rig.source()["last_error"]) == ("ok", None)


def test_an_account_that_is_slow_but_works_stays_on_the_slow_queue(rig, monkeypatch):
    monkeypatch.setattr("postbell.engine.polling.QUICK_LOGIN_SECONDS", 0)
    rig.poll(Unavailable("no login in time"))
    rig.poll()
    rig.wakeups.clear()
    jobs.request_poll(rig.store, "in")
    assert (rig.source()["state"], rig.wakeups) == ("ok", [["slow", "in"]])


def test_a_slow_login_is_tried_again_at_once_and_raises_no_alarm(rig, monkeypatch):
    monkeypatch.setattr("postbell.engine.polling.QUICK_LOGIN_SECONDS", 0)
    rig.start(sinks={"out": {"match": "postbell.*"}})
    rig.poll(Unavailable("no login in time"))
    assert (rig.wakeups, rig.sink()["backlog"]) == ([["slow", "in"]], 0)


def test_a_refused_login_is_tried_fewer_than_ten_times_a_day(rig):
    waited = 0
    for _ in range(9):
        rig.poll(CredentialsRejected("wrong password"))
        waited += rig.due_in("source", "in")
    assert rig.source()["state"] == "needs_login"
    assert waited > 86400
    jobs.notify_sources(rig.store, ["in"])
    assert rig.wakeups == []
    rig.start()  # The password may have been corrected.
    assert rig.due_in("source", "in") <= 0


@pytest.mark.parametrize("step", [Unavailable("throttled", retry_after=300), Page([], 1, wait=300)])
def test_a_wait_outlasts_manual_polls_and_restarts(rig, step):
    rig.poll(step)
    rig.start()
    jobs.wake_due(rig.store)
    jobs.request_poll(rig.store, "in")
    rig.poll()
    assert (rig.wakeups, rig.sources["in"].polls) == ([], [])
    assert rig.due_in("source", "in") == pytest.approx(300, abs=10)


def test_a_bug_in_a_source_is_reported_without_secrets(rig):
    rig.start(secret_key="k" * 40)
    rig.poll(KeyError("k" * 40 + "\x1b[2J"))
    assert rig.source()["last_error"].startswith("KeyError: '***")


def test_a_problem_stays_in_status_until_the_source_clears_it(rig):
    rig.add(problem="UID 7 cannot be read")
    rig.add()
    assert (rig.source()["state"], rig.source()["last_error"]) == ("ok", "UID 7 cannot be read")
    rig.add(problem="")
    assert rig.source()["last_error"] is None


def test_alarms_come_once_per_change_and_only_to_sinks_that_name_them(rig):
    rig.start(sinks={"out": {}, "alarm": {"match": "postbell.*"}})
    for script in [[], [Unavailable("down")], [Unavailable("still")], [], [], [Unavailable("x")]]:
        rig.poll(*script)
    rig.drain("alarm")
    assert [(it["event_type"], it["data"]["error"]) for it in rig.sinks["alarm"].events] == [
        ("postbell.source.failing", "down"),
        ("postbell.source.recovered", None),
        ("postbell.source.failing", "x"),
    ]
    assert (rig.sink()["backlog"], rig.source()["events"]) == (0, 0)
    assert rig.sources["in"].polls[-1].cursor is None


def test_the_job_of_a_dead_worker_is_woken_when_its_lease_ends(rig):
    jobs.begin_turn(rig.store, jobs.Lease("source", "in"), "poll", "account")
    rig.redis.zadd(keys.DUE + "source", {"in": 0})
    jobs.wake_due(rig.store)
    assert rig.wakeups == []
    assert 0 < rig.due_in("source", "in") <= 10.1
    rig.redis.delete(keys.LEASE + "source:in")
    rig.redis.zadd(keys.DUE + "source", {"in": 0})
    jobs.wake_due(rig.store)
    assert rig.wakeups == [["poll", "in"]]
