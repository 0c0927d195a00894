"""The diff of two texts by paragraph."""

import random
from collections import Counter

import pytest

from postbell.sources.google.drive.diff import content_diff


def diff(old, new, most_sections=5):
    return content_diff("\n\n".join(old), "\n\n".join(new), most_sections, 300)


def test_each_edit_is_a_section_and_only_the_first_are_quoted():
    result = diff("a-b-c-d-e", "A-b-cx-d-", most_sections=2)
    assert result["changes"] == [{"before": "a", "after": "A"}, {"before": "", "after": "x"}]
    assert result["totalChangedSections"] == 3
    assert (result["addedCharCount"], result["removedCharCount"]) == (2, 2)


def test_a_long_paragraph_is_quoted_where_it_differs():
    [change] = diff(["x" * 5000 + "old" + "y" * 5000], ["x" * 5000 + "new" + "y" * 5000])["changes"]
    assert "old" in change["before"]
    assert "new" in change["after"]
    assert len(change["before"]) == len(change["after"]) == 300


def test_the_sections_account_for_the_whole_difference():
    chance = random.Random(1)
    for _ in range(500):
        old, new = (chance.choices("abcdefgh", k=chance.randrange(12)) for _ in range(2))
        changes = diff(old, new, most_sections=100)["changes"]
        removed, added = (
            Counter(word for change in changes for word in change[side].split())
            for side in ("before", "after")
        )
        assert Counter(old) + added == Counter(new) + removed
        assert bool(changes) == (old != new)


@pytest.mark.parametrize("period", [1, 2, 1000])
def test_large_repetitive_text_with_edits_far_apart(period):
    """At this size, a quadratic diff would not end within the test's time limit."""
    old = [str(number % period) for number in range(100_000)]
    result = diff(old, ["first", *old[1:-1], "last"])
    assert result["changes"][0]["after"].startswith("first")
    assert result["addedCharCount"] + result["removedCharCount"] < 1000


def test_too_many_paragraphs_between_edits_are_one_section():
    old = ["x"] * 100_001
    assert diff(old, ["first", *old[1:-1], "last"])["totalChangedSections"] == 1
