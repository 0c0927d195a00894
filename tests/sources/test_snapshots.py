"""What sources remember of items, and the differences between two versions."""

from decimal import Decimal

import pytest

from postbell.sources.snapshots import Memory, differences
from tests.sources.rig import MemorySnapshots


class Stored(MemorySnapshots):
    def scan(self, prefix):
        return super().scan(prefix) * 2  # As Redis may.

    def commit(self, memory):
        self |= memory.take_changes()
        for key in [key for key, value in self.items() if value is None]:
            del self[key]


@pytest.fixture
def stored():
    snapshots = Stored()
    memory = Memory(snapshots, "item:", int)
    for number, name in enumerate("abc"):
        memory.put(name, number, listing=1)
    snapshots.commit(memory)
    return snapshots


def test_differences():
    before = {"same": [1], "changed": 1, "gone": 2, "null": None, "etag": 1}
    after = {"same": [1], "changed": 0, "new": "", "etag": 2}
    assert differences(before, after, ignore=["etag"]) == {
        "changed": {"before": 1, "after": 0},
        "gone": {"before": 2, "after": None},
        "new": {"before": None, "after": ""},
    }


def test_changes_show_before_and_after_they_are_stored(stored):
    memory = Memory(stored, "item:", int)
    memory.drop("b")
    memory.put("c", 7)
    memory.put("d", 8)
    for _ in range(2):
        assert memory.get_many("dcbaax") == {"a": 0, "c": 7, "d": 8}
        assert sorted(memory.items()) == [("a", 0), ("c", 7), ("d", 8)]
        assert (memory.get("a"), memory.get("b")) == (0, None)
        stored.commit(memory)
    assert memory.take_changes() == {}


def test_a_listing_that_spans_turns_finds_what_it_lacks(stored):
    first = Memory(stored, "item:", int)
    first.put("a", 0, listing=2)
    stored.commit(first)
    second = Memory(stored, "item:", int)
    second.put("c", 2, listing=2)
    assert list(second.unlisted(2)) == [("b", 1)]


def test_items_may_be_dropped_while_they_are_read(stored):
    memory = Memory(stored, "item:", int)
    memory.put("d", 3)
    for name, _ in memory.items():
        memory.drop(name)
    stored.commit(memory)
    assert not stored


def test_kinds_stay_apart_and_amounts_exact(stored):
    memory = Memory(stored, "other:", dict)
    memory.put("a", {"amount": Decimal("0.10")})
    stored.commit(memory)
    assert [(name, str(it["amount"])) for name, it in memory.items()] == [("a", "0.10")]
