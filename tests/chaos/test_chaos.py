from dataclasses import replace

import pytest

from tests.chaos.faults import faults_of
from tests.chaos.fleet import Fleet
from tests.chaos.ledger import Arrival, compare
from tests.chaos.run import Chaos, draw

SENT = {("a", "one"): "first text", ("a", "two"): "second text"}
ONE, TWO = Arrival("a", "one", "first text", "x", 1), Arrival("a", "two", "second text", "y", 2)
SLOW = {"fail over: master frozen", "fail over: by command"}
"""Each takes Sentinel some 15 seconds to heal, so only the long run has room for them."""


@pytest.mark.timeout(400)
def test_no_mail_is_lost_in_a_short_run(tmp_path):
    faults = [fault for fault in faults_of("redis") if fault.name not in SLOW]
    plan = draw(faults, len({fault.name for fault in faults}), seed=1)
    with Fleet(tmp_path, accounts=4, broker="redis") as fleet:
        report = Chaos(fleet, plan, mails=2000, seconds=10, seed=1).run()
    print(report)
    assert report.verdict.passed
    assert (report.verdict.arrived, report.faults.total()) == (2000, len(plan))


def test_a_seed_fixes_the_plan_and_every_kind_of_fault_is_in_it():
    faults = faults_of("rabbitmq")
    assert draw(faults, 200, seed=1) == draw(faults, 200, seed=1) != draw(faults, 200, seed=2)
    assert {it.name for it in draw(faults, 30, seed=1)} == {it.name for it in faults}


def test_a_faithful_repeat_passes():
    verdict = compare(SENT, [ONE, TWO, ONE])
    assert verdict.passed
    assert (verdict.arrived, verdict.repeats) == (2, 1)


@pytest.mark.parametrize(
    ("arrivals", "count"),
    [
        ([ONE, ONE], "lost"),
        ([ONE, TWO, replace(ONE, event_id="z")], "repeats_with_another_event_id"),
        ([ONE, replace(TWO, event_id="x")], "event_ids_shared_by_mails"),
        ([ONE, replace(TWO, number=1)], "ids_shared_by_mails"),
        ([ONE, TWO, replace(TWO, text="first text")], "wrong"),
    ],
)
def test_each_broken_promise_fails_the_run(arrivals, count):
    verdict = compare(SENT, arrivals)
    assert not verdict.passed
    assert getattr(verdict, count) == 1
