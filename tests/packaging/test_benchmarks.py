"""The benchmarks' own checks, which stand behind every published figure."""

import email.policy
import json
from xml.etree import ElementTree

import pytest

from benchmarks.chart import draw_chart
from benchmarks.distant_relay import DistantRelay
from benchmarks.measure import Course, fill_mailboxes, measure_backfill, verify
from benchmarks.programs import limit, postbell
from benchmarks.receiver import Deliveries
from benchmarks.unusual_mail import BrokenMail, HugeMail, TinyMail
from benchmarks.workload import Workload

WORKLOAD = Workload()


def test_workload_is_repeatable_well_formed_and_of_the_stated_size():
    raws = [WORKLOAD.mail(number) for number in range(600)]
    assert raws[7] == Workload().mail(7) != Workload(seed=2).mail(7)
    assert sum(map(len, raws)) / len(raws) == pytest.approx(28_000, rel=0.1)
    for raw in raws[:40]:
        mail = email.message_from_bytes(raw, policy=email.policy.default)
        assert [defect for part in mail.walk() for defect in part.defects] == []


@pytest.mark.parametrize(("workload", "size"), [(TinyMail, 2000), (HugeMail, 5e6 * 78 / 57)])
def test_unusual_mail_has_the_stated_size(workload, size):
    sizes = list(map(len, map(workload().mail, range(5))))
    assert sum(sizes) / len(sizes) == pytest.approx(size, rel=0.15)


def test_every_broken_mail_is_damaged():
    workload = BrokenMail()
    assert all(workload.mail(number) != WORKLOAD.mail(number) for number in range(40))


def test_a_run_of_postbell_is_measured(dovecot, user):
    course = Course(dovecot, [user, f"{user}-2"], BrokenMail(), 200, sinks=2)
    fill_mailboxes(course)
    run = measure_backfill(postbell(), course)
    assert min(run.seconds, run.cpu_seconds, run.peak_bytes) > 0


def test_the_relay_delays_each_round_trip_and_loses_nothing(dovecot, user):
    with DistantRelay(dovecot, round_trip=0.1) as relay:
        course = Course(dovecot, [user], WORKLOAD, 40, relay=relay)
        fill_mailboxes(course)
        run = measure_backfill(limit(), course)
    assert run.seconds > 0.2


def test_the_chart_ranks_programs_and_draws_medians_to_scale():
    chart = ElementTree.fromstring(draw_chart({"celery": [1, 2, 9], "postbell": [6]}, "A race"))
    bars = {
        bar.get("class"): int(bar.find("{*}rect").get("width")) for bar in chart.findall("{*}g")
    }
    assert list(bars) == ["postbell", "celery"]
    assert bars["postbell"] == pytest.approx(3 * bars["celery"], abs=2)


def test_a_sink_that_got_nothing_fails_a_run():
    deliveries = Deliveries()
    deliveries.add(b'["<workload.0@example.org>", "<workload.0@example.org>"]', b"/hook/0")
    with pytest.raises(RuntimeError, match="for each sink"):
        verify(deliveries, WORKLOAD, 1, sinks=2)


@pytest.mark.parametrize(
    ("numbers", "complaint"),
    [([0], "each of 2"), ([0, 1, 1], "each of 2"), ([0, 1], "wrong `subject`")],
)
def test_missing_repeated_or_wrong_mail_fails_a_run(numbers, complaint):
    deliveries = Deliveries()
    for number in numbers:
        data = {
            "message_id": f"<workload.{number}@example.org>",
            "subject": "Not this",
            "from": [{"name": ""}],
            "text": "",
            "html": None,
            "attachments": [],
        }
        deliveries.add(json.dumps({"data": data}).encode())
    with pytest.raises(RuntimeError, match=complaint):
        verify(deliveries, WORKLOAD, 2)
