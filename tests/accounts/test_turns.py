"""Polls of accounts that meet a change or a fault on their way."""

import redis
from postbell.tasks.turns import run_turn

from postbell.engine.polling import poll_source
from postbell.sources.mock import MockSource
from postbell.store import accounts


def test_a_change_just_before_a_poll_is_not_polled_with_the_old_settings(api, monkeypatch):
    api.post("/sources", {"name": "a", "type": "mock", "freq": 1}, status=201)
    polled, begin = [], api.node.leases.turn
    monkeypatch.setattr(MockSource, "poll", lambda it, _: polled.append(it.settings.freq) or [])

    def change_and_begin(*arguments, **options):
        api.call("PATCH", "/sources/a", {"freq": 2})
        return begin(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(api.node.leases, "turn", change_and_begin)
        poll_source(api.node, "a", "poll")
    assert polled == []
    assert ["poll", "a"] in api.wakeups
    poll_source(api.node, "a", "poll")
    assert polled == [2]


def test_a_turn_is_left_to_beat_if_redis_fails_as_its_account_is_read(api, monkeypatch, caplog):
    def fail(*_):
        raise redis.ConnectionError("gone")

    monkeypatch.setattr(accounts, "read_sealed", fail)
    assert run_turn(api.node, "a", api.node.sources, lambda: 1) == 0
    assert "turn.abandoned a: gone" in caplog.text
