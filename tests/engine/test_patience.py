import pytest

from postbell.engine.patience import Patience
from postbell.errors import Unavailable


@pytest.mark.parametrize(
    ("answers", "expected"),
    [([], 0.5), ([0.01] * 9 + [9] * 3, 0.25), ([0.01] * 50 + [0.8] * 9, 1.6), ([30] * 9, 4)],
)
def test_patience_follows_what_most_recent_polls_took(answers, expected):
    patience = Patience()
    for seconds in answers:
        patience.note_answer(seconds)
    assert patience.seconds == expected


def test_only_polls_that_worked_count(rig, monkeypatch):
    noted = []
    monkeypatch.setattr("postbell.engine.polling.patience.note_answer", noted.append)
    rig.poll(Unavailable("timed out"))
    rig.poll()
    assert len(noted) == 1
