"""Exact amounts, and the clock that the tests of the money sources move."""

from datetime import timedelta
from decimal import Decimal

import pytest

from postbell.events import encode_json
from postbell.sources import money


def pass_days(monkeypatch, days):
    """For the source and its stand-in alike."""
    later = money.now() + timedelta(days)
    monkeypatch.setattr(money, "now", lambda: later)


@pytest.mark.parametrize(
    ("sent", "written"),
    [
        ("-0.10", b"-0.10"),
        ("+007.50", b"7.50"),
        (".5", b"0.5"),
        (12, b"12"),
        (Decimal("90071992547409.93"), b"90071992547409.93"),
    ],
)
def test_an_amount_keeps_its_digits(sent, written):
    assert encode_json(money.exact_amount(sent)) == written


@pytest.mark.parametrize("sent", ["NaN", "Infinity", "1,50", "1_0", "", None, True, [1]])
def test_what_is_no_amount(sent):
    with pytest.raises(ValueError, match="not a number"):
        money.exact_amount(sent)
