"""Seeded damage to the server's replies."""

import contextlib
import random
import tracemalloc

import pytest

from postbell.errors import Unavailable
from postbell.sources.imap.errors import Garbled
from postbell.sources.imap.replies import (
    FetchResult,
    Reply,
    parse_examine,
    parse_list,
    parse_search,
)
from tests.imap.rig import mail, mails, numbered
from tests.servers.scripted_imap import Exchange

SAMPLES = [
    b'* 1 FETCH (UID 7 FLAGS (\\Seen) INTERNALDATE "01-Jan-2026 10:00:00 +0100" BODY[]<0> {0})',
    b'* 2 FETCH (RFC822.SIZE 5 X ((a "b\\"") NIL) BODY[HEADER.FIELDS (A)] "x" UID 8)',
    b"* SEARCH 1 2 30",
    b'* ESEARCH (TAG "a") UID ALL 1:4,9',
    b'* LIST (\\Sent) "/" "Entw&APw-rfe"',
    b"* OK [UIDVALIDITY 5] x",
    b"* 3 EXISTS",
]
PIECES = [*(bytes([byte]) for byte in b'()"{}[]\\&-: \0\xff'), b"9" * 30, b"{9}", b"NIL", b"\r\n"]


def damage(data, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice([b"", *PIECES]) + data[at + rng.choice([0, 0, 1, 3, 20]) :]
    return data


def parse_in_every_way(text):
    reply, result = Reply(text, [b"mail"]), FetchResult()
    uids = set()
    with contextlib.suppress(Garbled):
        result.add(reply)
    with contextlib.suppress(Garbled):
        uids = parse_search([reply])
    parse_examine([reply])
    assert all(0 < uid < 2**32 for uid in uids | set(result.by_uid))
    for mailbox in parse_list([reply]):
        assert b"\n" not in mailbox.encoded
        assert mailbox.name.encode()


def test_parsers_accept_or_refuse_any_damage():
    rng = random.Random(1)
    for _ in range(20_000):
        parse_in_every_way(damage(rng.choice(SAMPLES), rng))


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "filler", [b"(", b'"', b"\\", b" ", b"9", b"a[", b"&", b'("', b"X (", b"1:"]
)
def test_long_runs_neither_hang_nor_fill_memory(filler):
    tracemalloc.start()
    try:
        for start in (b"* 1 FETCH (X ", b"* SEARCH ", b"* ESEARCH ", b'* LIST () "/" ', b"* "):
            parse_in_every_way(start + filler * 30_000)
        parse_in_every_way(b"* ESEARCH ALL 1:4294967295")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(30))
def test_damaged_reply_loses_no_mail_and_mixes_none(server, rig, advance, seed):
    rng = random.Random(seed)

    def damage_framing(exchange):
        answer, ending, _ = exchange.answer().rpartition(b"TAG OK")
        exchange.send(damage(answer, rng) + b"\r\n" + ending + b"\r\n")

    server.inbox.add(*mails(*numbered(1, 4)))
    rig.settings["timeout"] = 0.3
    server.on(["EXAMINE", "SEARCH", "FETCH"][seed % 3], damage_framing, times=3)
    for _ in range(5):
        with contextlib.suppress(Unavailable):
            rig.poll()
        advance(100)
    received = [event.data for event in rig.events if event.event_type == "imap.message_received"]
    assert {data["uid"] for data in received} == {1, 2, 3, 4}
    for data in received:
        assert data["text"].count("Text of") <= 1


@pytest.mark.parametrize("seed", range(20))
def test_any_history_delivers_each_remaining_mail_exactly_once(server, rig, advance, seed):
    rng, inbox = random.Random(seed), server.inbox
    rig.settings["batch_size"] = rng.choice([1, 3, 50])
    server.tells_uid_next = rng.random() < 0.7
    server.message_limit = rng.choice([None, 4])
    subjects = {}
    for step in range(60):
        chance = rng.random()
        if chance < 0.35:
            subjects[raw := mail(str(step))] = str(step)
            inbox.add(raw, uid=inbox.uid_next + rng.choice([0, 0, 3, 5000]))
        elif chance < 0.42 and inbox.uids:
            inbox.remove(rng.choice(inbox.uids))
        elif chance < 0.48:
            inbox.renumber(1000 + step)
        elif chance < 0.65:
            fault = rng.choice([Exchange.drop, b"TAG NO Failed\r\n", b"* BYE Expired\r\n"])
            command = rng.choice(["EXAMINE", "SEARCH", "FETCH", r"PEEK\[\]"])
            server.on(command, fault, times=rng.randint(1, 4))
        else:
            with contextlib.suppress(Unavailable):
                rig.poll(rng.choice([1, 2, None]), warn=rng.random() < 0.5)
            advance(rng.choice([0, 5, 1000]))
    server.rules.clear()
    for _ in range(3):
        advance(86400)
        rig.poll()
    assert len(rig.subjects) == len(set(rig.subjects))
    assert {subjects[inbox.mails[uid]] for uid in inbox.uids} <= set(rig.subjects)
