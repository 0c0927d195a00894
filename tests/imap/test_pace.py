"""A backfill sends several FETCHes at once, unless that is too much for the server."""

import re

import pytest

from postbell.sources.imap import pace
from tests.imap.rig import mails, numbered

BODIES = r"PEEK\[\]"
ALL = numbered(1, 650)


@pytest.fixture(autouse=True)
def _a_backlog_on_a_quick_server(server, monkeypatch):
    server.inbox.add(*mails(*ALL))
    monkeypatch.setattr(pace, "_SECONDS_PER_BATCH", 3600)


def page_sizes(rig):
    return [len(page.events) for page in rig.pages if page.events]


def fetch_sizes(server):
    return [len(each.split()[2].split(",")) for each in server.commands if re.search(BODIES, each)]


def test_pages_grow_but_no_fetch_exceeds_batch_size(server, rig):
    assert rig.poll() == ALL
    assert page_sizes(rig) == [50, 450, 150]
    assert fetch_sizes(server) == [50] * 13


def test_a_small_batch_size_means_one_fetch_at_a_time(rig):
    rig.settings["batch_size"] = 20
    assert rig.poll() == ALL
    assert max(page_sizes(rig)) == 20


def test_a_slow_server_gets_one_fetch_at_a_time(rig, monkeypatch):
    monkeypatch.setattr(pace, "_SECONDS_PER_BATCH", 0.001)
    assert rig.poll() == ALL
    assert set(page_sizes(rig)) == {50}


def test_a_small_daily_limit_means_one_fetch_at_a_time(rig):
    rig.settings["daily_download_limit"] = "50 MB"
    assert rig.poll() == ALL
    assert set(page_sizes(rig)) == {50}


@pytest.mark.parametrize(("distant_seconds", "most"), [(3600, 4 * 2**20), (0, 12 * 2**20)])
def test_only_a_distant_server_is_asked_for_more_bytes(
    server, rig, monkeypatch, distant_seconds, most
):
    monkeypatch.setattr(pace, "_DISTANT_SECONDS", distant_seconds)
    server.inbox.sizes = dict.fromkeys(server.inbox.uids, 40_000)
    assert rig.poll() == ALL
    assert max(page_sizes(rig)) == most // 40_000


@pytest.mark.parametrize(
    ("distant_seconds", "batch_size", "end"), [(3600, 50, 100), (0, 50, 300), (0, 20, 100)]
)
def test_a_distant_server_is_asked_for_a_long_list_at_once(
    server, rig, monkeypatch, distant_seconds, batch_size, end
):
    monkeypatch.setattr(pace, "_DISTANT_SECONDS", distant_seconds)
    monkeypatch.setattr("postbell.sources.imap.session._WINDOW", 100)
    rig.settings["batch_size"] = batch_size
    assert rig.poll() == ALL
    assert next(each for each in server.commands if "SEARCH" in each).endswith(f" 1:{end}")


def test_answers_may_come_in_any_order(server, rig):
    held = []
    server.on(BODIES, lambda ex: held.append(ex.answer().replace(b"TAG", ex.tag)), uid=51)
    server.on(BODIES, lambda ex: ex.send(ex.answer() + held.pop()), uid=451)
    assert rig.poll() == ALL
    assert fetch_sizes(server) == [50] * 13


def test_a_refusal_among_them_costs_only_its_own_mails(server, rig):
    server.on(BODIES, b"TAG NO Not now\r\n", uid=120, times=1)
    assert rig.poll() == ALL
    assert sorted(server.downloads) == list(range(1, 651))
    assert server.count("^(LOGIN|AUTHENTICATE)") == 1


def test_a_bad_mail_among_them_is_the_only_one_to_fail(server, rig):
    server.on(BODIES, lambda exchange: exchange.drop(), uid=120)
    assert rig.poll() == [subject for subject in ALL if subject != "120"]
    assert fetch_sizes(server).count(1) < 120


def test_a_server_that_ignores_one_is_not_tried_again_at_the_next_poll(server, rig):
    rig.settings["timeout"] = 2
    server.on(BODIES, b"", uid=490, times=1)
    rig.poll(pages=2)
    rig.pages.clear()
    rig.poll()
    assert rig.subjects == ALL
    assert page_sizes(rig) == [50, 50, 50]


def test_throttling_is_noticed_in_any_of_them(server, rig):
    server.on(BODIES, lambda ex: ex.send(ex.answer()[:-2] + b" [THROTTLED]\r\n"), uid=120)
    assert rig.poll() == ALL[:500]
    assert rig.pages[-1].wait
