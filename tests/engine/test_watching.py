import asyncio
import threading
from contextlib import contextmanager, suppress

import pytest

from postbell.engine.watching import MOST_ROUNDS_PUT_OFF, Watcher
from postbell.errors import CredentialsRejected, Unavailable
from postbell.store import accounts, jobs, keys
from postbell.store.watchers import WatcherLease
from tests.servers.support import wait_until

NAMES = {f"source-{number}" for number in range(600)}
SOURCES = dict.fromkeys(NAMES, 1)


def shares(*leases):
    for lease in leases:
        lease.renew()
    return [lease.renew() for lease in leases]


def test_watchers_split_the_sources_and_take_over_from_one_whose_lease_ends(rig):
    leases = [WatcherLease(rig.store, SOURCES, 1000) for _ in range(3)]
    before = shares(*leases)
    assert sorted(name for share in before for name in share) == sorted(NAMES)
    assert min(map(len, before)) > 120
    rig.redis.zadd(keys.WATCHER_LEASES, {leases[2]._id: 1})
    after = shares(*leases[:2])
    assert after[0] | after[1] == NAMES
    assert before[0] < after[0]
    assert shares(leases[2], *leases[:2]) == [before[2], *before[:2]]
    leases[0].give_up()
    leases[1].give_up()
    assert leases[2].renew() == NAMES


def test_a_source_goes_to_a_watcher_that_knows_it_and_has_room(rig):
    old, new, small = shares(
        WatcherLease(rig.store, SOURCES, 1000),
        WatcherLease(rig.store, SOURCES | {"new": 1}, 1000),
        WatcherLease(rig.store, SOURCES, 10),
    )
    assert "new" in new
    assert old | new | small == NAMES | {"new"}
    assert 0 < len(small) <= 10


def test_capacity_counts_connections_and_full_watchers_pass_sources_on(rig):
    leases = [WatcherLease(rig.store, dict.fromkeys(NAMES, 5), 1500) for _ in range(2)]
    first, second = shares(*leases)
    assert (len(first), len(second), first | second) == (300, 300, NAMES)
    for lease in leases:
        lease.set_account("one more", 1)
    assert sum(map(len, shares(*leases))) == 600
    assert [lease.unwatched for lease in leases] == [1, 1]


def test_watchers_agree_on_accounts_in_whatever_order_they_hear_of_them(rig):
    leases = [WatcherLease(rig.store, {}, 1000) for _ in range(2)]
    shares(*leases)
    for lease, names in zip(leases, [sorted(NAMES), sorted(NAMES, reverse=True)], strict=True):
        for name in names:
            lease.set_account(name, 2)
        lease.set_account("source-7", 0)
    first, second = shares(*leases)
    assert sorted([*first, *second]) == sorted(NAMES - {"source-7"})


@pytest.fixture
def watching(rig, monkeypatch):
    monkeypatch.setattr("postbell.engine.watching.ROUND_SECONDS", 0.01)
    monkeypatch.setattr("tests.engine.rig.ScriptedSource.pushes", True)

    @contextmanager
    def watching(watch):
        for source in rig.node.sources.values():
            source.watch = lambda notify, name=source.name: watch(name, notify)
        done = threading.Event()

        async def run():
            task = asyncio.create_task(Watcher(rig.node, 100).run())
            await asyncio.to_thread(done.wait)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

        thread = threading.Thread(target=asyncio.run, args=[run()])
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    return watching


def test_only_working_sources_are_watched_and_a_broken_watch_starts_again(rig, watching):
    rig.start(sources=["in", "locked", "new"])
    rig.poll()
    rig.poll(CredentialsRejected("no"), source="locked")
    calls = []

    async def watch(name, notify):
        calls.append(name)
        if len(calls) == 1:
            raise Unavailable("connection lost")
        notify()
        await asyncio.Event().wait()

    with watching(watch):
        assert wait_until(lambda: rig.wakeups) == [["poll", "in"]]
    assert calls == ["in", "in"]
    assert rig.redis.exists(keys.WATCHERS) == 0


def test_logins_are_put_off_while_polls_wait_but_not_for_ever(rig):
    rig.poll()
    watcher = Watcher(rig.node, 100)
    assert watcher._working(["in"]) == ["in"]
    jobs.request_poll(rig.store, "in")
    rounds = [watcher._working(["in"]) for _ in range(MOST_ROUNDS_PUT_OFF + 1)]
    assert rounds == [[]] * MOST_ROUNDS_PUT_OFF + [["in"]]


def test_a_new_sign_in_ends_the_back_off_after_a_refused_login(rig, watching):
    rig.poll()
    calls = []

    async def watch(name, notify):
        calls.append(name)
        raise CredentialsRejected("no")

    with watching(watch):
        wait_until(lambda: calls)
        accounts.touch(rig.store, ["in"])
        wait_until(lambda: len(calls) == 2)
