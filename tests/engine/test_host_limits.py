import asyncio
from contextlib import suppress

import pytest

from postbell.engine.polling import poll_source
from postbell.errors import NotYet
from postbell.sources.imap.cache import connections
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.imap.source import ImapSource
from postbell.sources.slots import HostLimits
from postbell.store import jobs, keys
from postbell.store.quota import RedisQuota
from tests.servers.scripted_imap import ScriptedImap
from tests.servers.support import wait_until

NAMES = list("abcdefgh")


class Host:
    def __init__(self, rig):
        rig.start(sources=NAMES)
        rig.redis.delete(keys.DUE + "source")
        self.rig = rig
        self.slots = RedisQuota(rig.store)
        self.held = {}

    def poll(self, name, limits, use="poll"):
        """A poll that leaves its connection open. Returns whether it got one."""

        def connect(_poll):
            self.held[name] = self.slots.take(limits, name, use)
            raise NotYet("Later.", retry_after=3600)

        self.rig.poll(connect, source=name)
        return name in self.held

    def listen(self, name, limits):
        with suppress(NotYet):
            self.held[name] = self.slots.take(limits, "a", "listen")
        return name in self.held

    def woken(self):
        jobs.wake_due(self.rig.store)
        names = [name for _, name in self.rig.wakeups]
        self.rig.wakeups.clear()
        return names

    def age(self, part, seconds):
        (key,) = self.rig.redis.keys(f"{keys.HOST_SLOTS}*:{part}")
        for member in self.rig.redis.zrange(key, 0, -1):
            self.rig.redis.zincrby(key, -1000 * seconds, member)

    def use_imap(self, server, **settings):
        for name in NAMES:
            account = {"host": "127.0.0.1", "port": server.port, "security": "none"}
            login = {"username": name, "password": server.password}
            source = ImapSource(name, ImapSettings(type="imap", **account, **login, **settings))
            source.quota = self.slots
            self.rig.node.sources[name] = source


@pytest.fixture
def host(rig):
    host = Host(rig)
    yield host
    connections.close_idle()
    for slot in host.held.values():
        slot.release()


@pytest.fixture
def server():
    with ScriptedImap() as server:
        yield server


def test_polls_wait_in_line_without_failing_and_nobody_overtakes(rig, host):
    limits = HostLimits("mail", connections=2)
    assert [host.poll(name, limits) for name in "abedc"] == [True, True, False, False, False]
    assert (rig.source("e")["state"], rig.source("e")["last_error"]) == ("starting", None)
    assert host.poll("h", HostLimits("elsewhere", connections=1))
    assert host.woken() == []
    for leaving, following in ["ae", "bd", "ec"]:
        host.held[leaving].release()
        assert rig.wakeups == [["poll", following]]
        assert not host.poll("f", limits)
        assert host.poll(following, limits)
        rig.wakeups.clear()


def test_a_paused_source_does_not_block_the_line(rig, host):
    limits = HostLimits("mail", connections=1)
    assert [host.poll(name, limits) for name in "abc"] == [True, False, False]
    jobs.set_paused(rig.store, "source", "b", paused=True)
    host.held["a"].release()
    assert host.woken() == ["c"]


def test_the_slots_of_a_killed_holder_come_back(host, monkeypatch):
    monkeypatch.setattr(host.slots, "_renew", lambda: None)
    limits = HostLimits("mail", connections=1)
    assert [host.poll(name, limits) for name in "ab"] == [True, False]
    host.age("all", jobs.LEASE_SECONDS)
    assert host.woken() == ["b"]
    assert host.poll("b", limits)


def test_a_living_holder_keeps_its_slot(rig, host, monkeypatch):
    monkeypatch.setattr("postbell.store.slots.LEASE_SECONDS", 1)
    host.poll("a", HostLimits("mail", connections=1))
    (key,) = rig.redis.keys(f"{keys.HOST_SLOTS}*:all")
    ((token, end),) = rig.redis.zrange(key, 0, -1, withscores=True)
    wait_until(lambda: (rig.redis.zscore(key, token) or 0) > end)


def test_logins_wait_until_earlier_ones_are_a_minute_old(host, monkeypatch):
    limits = HostLimits("mail", logins=2)
    assert [host.poll(name, limits) for name in "abcde"] == [True, True, False, False, False]
    host.held["a"].release()
    assert (host.woken(), host.held["b"].is_wanted()) == ([], False)
    host.age("logins", 61)
    assert host.woken() == ["c", "d"]
    assert [host.poll(name, limits) for name in "edc"] == [False, True, True]
    booked = host.rig.store.run("book_login", limits=host.held["c"]._entry.limits, token="again")
    assert 50_000 < booked["wait_ms"] <= 61_000


def test_listeners_and_failing_accounts_leave_room_for_polls(host):
    limits = HostLimits("mail", connections=8)
    assert sum(host.listen(number, limits) for number in range(8)) == 6
    assert [host.poll(name, limits, "slow") for name in "ab"] == [True, False]
    assert host.poll("c", limits)


def test_listeners_leave_logins_for_polls(host):
    limits = HostLimits("mail", logins=8)
    assert sum(host.listen(number, limits) for number in range(8)) == 6
    assert [host.poll(name, limits) for name in "abc"] == [True, True, False]


def test_a_kept_connection_gives_way_to_a_poll(rig, host, server):
    host.use_imap(server, host_connections=2)
    for name in "abab":
        poll_source(rig.node, name, "poll")
    poll_source(rig.node, "c", "poll")
    assert server.count("LOGIN") == 2
    wait_until(lambda: rig.wakeups == [["poll", "c"]])
    poll_source(rig.node, "c", "poll")
    assert (rig.source("c")["state"], server.count("LOGIN")) == ("ok", 3)
    wait_until(lambda: len(server.sockets) == 2)


def test_a_kept_connection_gives_way_to_a_listener_who_gives_its_slot_back(rig, host, server):
    server.capabilities += " IDLE"
    server.on("IDLE", b"+ idling\r\n")
    host.use_imap(server, host_connections=2)
    for name in "ab":
        poll_source(rig.node, name, "poll")

    async def listen_once():
        listening = asyncio.Event()
        watch = asyncio.create_task(rig.node.sources["a"].watch(listening.set))
        await asyncio.wait_for(listening.wait(), 30)
        assert rig.redis.keys(f"{keys.HOST_SLOTS}*:listen")
        watch.cancel()

    asyncio.run(listen_once())
    wait_until(lambda: not rig.redis.keys(f"{keys.HOST_SLOTS}*:listen"), timeout=5)


def test_a_failed_login_gives_its_slot_back(rig, host, server):
    host.use_imap(server, host_connections=1)
    server.on("LOGIN", b"TAG NO [UNAVAILABLE] busy\r\n", times=1)
    for name in "ab":
        poll_source(rig.node, name, "poll")
    assert [rig.source(name)["state"] for name in "ab"] == ["failing", "ok"]


def test_only_a_preset_or_the_config_brings_limits():
    def limits(**settings):
        return ImapSettings(type="imap", username="Ada", password="x", **settings).limits

    assert limits(host="mail.example.org") is None
    assert limits(provider="gmail") == HostLimits("ada imap.gmail.com", 15)
    assert limits(provider="gmail", host_connections=9) == HostLimits("imap.gmail.com", 9)
