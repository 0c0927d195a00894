import pytest

from postbell.errors import ConfigError
from postbell.store import repairs
from postbell.store.failures import failed_events
from postbell.store.replay import Selection, replay
from postbell.store.routes import Route
from tests.engine.rig import event

MAIL = {
    "invoice": {
        "subject": "INVOICE 7",
        "from": [{"address": "ada@example.org"}],
        "attachments": [{"content_type": "application/pdf"}],
        "size": 0,
    },
    "note": {
        "subject": "Hi",
        "from": [{"address": "bo@example.net"}],
        "attachments": [],
        "size": 9,
    },
}


@pytest.mark.parametrize(
    ("when", "received"),
    [
        ("like(data.subject, '*invoice*')", ["invoice"]),
        ("like(data.from[].address, '*@example.net')", ["note"]),
        ("contains(lower(data.subject), 'invoice')", ["invoice"]),
        ("data.attachments", ["invoice"]),
        ("!(data.attachments[?content_type == 'application/pdf'])", ["note"]),
        ("data.size > `1` && source.name == 'in'", ["note"]),
        ("data.size", ["invoice", "note"]),
        ("like(data.absent, '*')", []),
    ],
)
def test_when_selects_by_content(rig, when, received):
    rig.start(sinks={"out": {"when": when, "concurrency": 1}})
    rig.add(*(event(name, data=data) for name, data in MAIL.items()))
    rig.drain()
    assert replay(rig.store, "out", Route.of(rig.sinks["out"]), Selection()) == len(received)
    rig.drain()
    assert (rig.sinks["out"].ids, rig.leftovers()) == (received * 2, [])


def test_sources_selects_by_name_or_glob(rig):
    names = ["in", "shop-1", "odd[1]"]
    rig.start(sources=names, sinks={"out": {"sources": ["shop-*", "odd[1]"]}})
    for name in names:
        rig.add(event(name), source=name)
    rig.drain()
    assert sorted(rig.sinks["out"].ids) == ["odd[1]", "shop-1"]


def test_an_event_that_when_cannot_handle_is_a_dead_letter_of_that_sink_alone(rig):
    rig.start(sinks={"out": {"when": "starts_with(data.subject, 'a')"}, "all": {}})
    odd = event("odd", "e", data={"subject": ["private words"]}, receipt="r")
    assert rig.add(odd, event("fine", "e", data={"subject": "a"})) == 2
    assert (rig.drain(), rig.drain("all")) == (1, 2)
    (dead,) = failed_events(rig.store, "out")
    assert dead.failure.error == "`when` gave starts_with() a value of type array; it takes string."
    repairs.resolve_failures(rig.store, "out", [dead.ref], retry=True)
    rig.drain()
    assert (rig.sinks["out"].ids, rig.leftovers()) == (["fine", "odd"], [])


@pytest.mark.parametrize(
    ("when", "cause"),
    [("data.size > 1", "numbers as"), ("nope(data)", "nope"), ("lower(a, b)", "it takes 1")],
)
def test_a_condition_that_cannot_work_stops_start_up(rig, when, cause):
    with pytest.raises(ConfigError, match=f"sinks.out.when.*{cause}"):
        rig.start(sinks={"out": {"when": when}})
