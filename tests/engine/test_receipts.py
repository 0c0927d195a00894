import pytest

from postbell.errors import EventRefused
from postbell.sources.base import Page
from postbell.store import repairs
from postbell.store.failures import failed_events
from tests.engine.rig import event


def mail(name, partial=None):
    return [
        event(name, name, "x.message", receipt=name, partial_receipt=partial),
        event(f"{name}-file", name, "x.attachment", receipt=name, partial_receipt=partial),
    ]


def receipts(rig):
    rig.poll()
    return sorted(rig.sources["in"].polls[-1].receipts)


def test_a_receipt_comes_once_every_sink_has_all_its_events_and_stays_until_done(rig):
    rig.start(sinks={"out": {}, "files": {"match": "*.attachment"}})
    rig.add(*mail("a", "some of a"))
    rig.drain()
    assert receipts(rig) == []
    rig.drain("files")
    assert rig.wakeups[-1] == ["poll", "in"]
    assert receipts(rig) == receipts(rig) == ["a"]
    rig.poll(Page([], None, receipts_done=["a"]))
    assert receipts(rig) == []
    assert rig.leftovers() == []


def test_there_is_no_receipt_if_a_part_matched_no_sink(rig):
    rig.start(sinks={"out": {"match": "*.message"}})
    rig.add(*mail("a"))
    rig.drain()
    assert receipts(rig) == []


def test_a_partial_receipt_waits_for_every_sink_that_wanted_a_part(rig):
    rig.start(sinks={"out": {"match": "*.attachment"}, "files": {"match": "*.attachment"}})
    rig.add(*mail("a", "some of a"))
    rig.drain()
    assert receipts(rig) == []
    rig.drain("files")
    assert receipts(rig) == ["some of a"]
    assert rig.leftovers() == []


@pytest.mark.parametrize(
    "sinks",
    [
        {"out": {"match": "*.other"}},
        {"out": {"match": "*.attachment"}, "files": {"match": "*.message", "when": "abs(data)"}},
    ],
    ids=["nothing is wanted", "a `when` fails"],
)
def test_there_is_no_partial_receipt_if(rig, sinks):
    rig.start(sinks=sinks)
    rig.add(*mail("a", "some of a"))
    rig.drain()
    assert receipts(rig) == []


def test_there_is_no_receipt_without_a_durable_sink(rig, monkeypatch):
    monkeypatch.setattr("tests.engine.rig.ScriptedSink.durable", False)
    rig.start()
    rig.add(*mail("a", "some of a"))
    assert rig.drain() == 2
    assert receipts(rig) == []


def test_there_is_no_receipt_after_a_dead_letter(rig):
    rig.sinks["out"].respond = lambda it: EventRefused("400") if it["event_id"] == "a" else None
    rig.add(*mail("a"), *mail("b"))
    rig.drain()
    (dead,) = failed_events(rig.store, "out")
    repairs.resolve_failures(rig.store, "out", [dead.ref], retry=False)
    assert receipts(rig) == ["b"]
    assert rig.leftovers() == []
