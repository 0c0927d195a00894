"""The benchmarks' own checks, which stand behind every published figure."""

import email.policy
import json

import pytest

from benchmarks.measure import Course, fill_mailboxes, measure_backfill, verify
from benchmarks.programs import postbell
from benchmarks.receiver import Deliveries
from benchmarks.workload import Workload

WORKLOAD = Workload()


def test_workload_is_repeatable_well_formed_and_of_the_stated_size():
    raws = [WORKLOAD.mail(number) for number in range(600)]
    assert raws[7] == Workload().mail(7) != Workload(seed=2).mail(7)
    assert sum(map(len, raws)) / len(raws) == pytest.approx(28_000, rel=0.1)
    for raw in raws[:40]:
        mail = email.message_from_bytes(raw, policy=email.policy.default)
        assert [defect for part in mail.walk() for defect in part.defects] == []


def test_a_run_of_postbell_is_measured(dovecot, user):
    course = Course(dovecot, [user, f"{user}-2"], WORKLOAD, 200, sinks=2)
    fill_mailboxes(course)
    run = measure_backfill(postbell(), course)
    assert min(run.seconds, run.cpu_seconds, run.peak_bytes) > 0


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
