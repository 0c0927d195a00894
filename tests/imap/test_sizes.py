"""Batches are bounded by bytes, large mail comes in parts, and a listed size is only a hint."""

import time

import pytest

from tests.imap.rig import mail, mails, numbered
from tests.servers.support import wait_until

MB = 2**20


def test_next_fetch_is_in_flight_while_a_page_is_stored(server, rig):
    rig.settings["batch_size"] = 2
    server.inbox.add(*mails(*"abcdef"))
    rig.poll(pages=1, warn=False, after_page=lambda _: wait_until(lambda: 4 in server.downloads))
    assert rig.poll() == list("cdef")


def test_last_page_of_a_turn_fetches_nothing_ahead_and_keeps_the_connection(server, rig):
    rig.settings["batch_size"] = 2
    server.inbox.add(*mails(*"abcdef"))
    for _ in range(3):
        rig.poll(pages=1)
    assert server.downloads == [1, 2, 3, 4, 5, 6]
    assert server.count("LOGIN") == 1


def test_backfill_takes_about_one_command_per_batch(server, rig):
    server.inbox.add(*mails(*numbered(1, 1000)))
    rig.poll()
    assert len(server.commands) <= 20 + 7


def test_pages_are_bounded_by_bytes(server, rig):
    server.inbox.add(*(mail(subject, MB) for subject in numbered(1, 12)))
    assert rig.poll() == numbered(1, 12)
    assert max(sum(e.data["size"] for e in page.events) for page in rig.pages) <= 4 * MB


@pytest.mark.parametrize("listed_size", [None, 0, 100, 4 * MB + 1, 30 * MB, 10**12])
def test_large_mail_is_whole_whatever_size_is_listed(server, rig, listed_size):
    large = mail("large", 14 * MB)[: 14 * MB]
    server.inbox.add(mail("a"), large, mail("b"))
    if listed_size is not None:
        server.inbox.sizes[2] = listed_size
    assert rig.poll() == ["a", "large", "b"]
    assert rig.events[1].data["size"] == len(large)
    assert rig.events[1].data["omitted"] is None


def test_large_mail_passes_a_server_that_refuses_parts(server, rig):
    server.inbox.add(mail("a"), mail("large", 5 * MB))
    server.on(r"<\d+\.\d+>", b"TAG BAD Unsupported\r\n")
    assert rig.poll() == ["a", "large"]


def test_large_mail_that_breaks_off_is_not_delivered_cut_short(server, rig):
    server.inbox.add(mail("large", 5 * MB), mail("b"))
    server.rewrite[1] = lambda reply: b"" if b"BODY[] " in reply else reply
    server.on(rf"<{2 * MB}\.", b'* 1 FETCH (UID 1 BODY[]<%d> "")\r\nTAG OK\r\n' % (2 * MB))
    assert rig.poll() == ["b"]


def test_mail_that_outlasts_the_timeout_comes_in_smaller_parts(server, rig):
    def slowly(exchange):
        answer = exchange.answer().replace(b"TAG ", exchange.tag + b" ")
        for start in range(0, len(answer), 2**16):
            exchange.send(answer[start : start + 2**16])
            time.sleep(0.04)

    rig.settings["timeout"] = 0.5
    server.inbox.add(mail("slow", MB))
    server.on(r"PEEK\[\]", slowly)
    assert rig.poll() == ["slow"]


@pytest.mark.parametrize("listed_truly", [True, False])
def test_mail_over_the_limit_has_its_headers_and_says_why(server, rig, listed_truly):
    rig.settings["max_message_size"] = "10 kB"
    server.inbox.add(mail("a"), mail("large", 50_000), mail("b"))
    if not listed_truly:
        server.inbox.sizes[2] = 10
    assert rig.poll() == ["a", "large", "b"]
    assert "max_message_size" in rig.events[1].data["omitted"]
    assert rig.events[1].data["text"] is None
    assert (2 not in server.downloads) == listed_truly


def test_daily_limit_stops_the_backfill_and_leaves_room_for_new_mail(server, rig, advance):
    rig.settings |= {"daily_download_limit": "100 kB", "batch_size": 1}
    server.inbox.add(*(mail(subject, 5000) for subject in numbered(1, 25)))
    assert 15 <= len(rig.poll()) <= 17
    assert "daily_download_limit" in rig.problem
    server.inbox.add(mail("new"))
    assert rig.poll() == ["new"]
    advance(26 * 3600)
    rig.poll()
    assert sorted(server.downloads) == list(range(1, 27))
    assert rig.problem == ""


def test_server_that_shows_only_its_newest_mail_gets_a_warning(server, rig):
    server.capabilities += " UIDONLY"
    server.inbox.add(*[mail("a")] * 10_000)
    rig.poll(pages=1)
    assert "only the newest 10,000" in rig.problem
