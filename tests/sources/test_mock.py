from postbell.connectors import build_source
from postbell.sources.base import Poll
from postbell.sources.mock import MockSettings


def test_each_poll_gives_one_new_event():
    source = build_source("demo", MockSettings(type="mock"))
    [first] = source.poll(Poll(cursor=None, snapshots=None))
    [second] = source.poll(Poll(cursor=first.cursor, snapshots=None))
    [event] = first.events
    assert (event.event_type, event.entity_id) == ("mock.random_number", "mock-demo")
    assert 1 <= event.data["number"] <= 100
    assert second.events[0].event_id != event.event_id


def test_interval_is_the_same_key_as_freq():
    assert MockSettings(type="mock").freq == 10
    assert MockSettings(type="mock", interval="2s").freq == 2
    assert MockSettings(type="mock", poll_interval="3s").freq == 3
