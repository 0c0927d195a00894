"""Many accounts, through the installed command and real workers."""

import time

import pytest
import redis

from postbell.engine.homes import HOME_QUEUE
from postbell.store import keys
from tests.servers.scripted_imap import Exchange, ScriptedImap
from tests.servers.support import wait_until


@pytest.fixture
def server():
    with ScriptedImap() as server:
        yield server


@pytest.fixture
def configure(postbell, outside_redis, server):
    def configure(names, **settings):
        account = {"type": "imap", "host": "127.0.0.1", "port": server.port, "security": "none"}
        account |= {"password": server.password, "idle": False, "freq": 0.3, **settings}
        postbell.configure(
            redis=outside_redis.url,
            sources={name: account | {"username": name} for name in names},
            sinks={"out": {"type": "file", "path": "events.jsonl"}},
        )

    return configure


def start_workers(postbell, outside_redis, count, slots):
    workers = [
        postbell.start("worker", "--queue=poll", f"--concurrency={slots}") for _ in range(count)
    ]
    with redis.from_url(outside_redis.url) as client:
        wait_until(lambda: client.zcard(keys.HOMES) == count)
    return workers


def test_accounts_that_hang_leave_the_slots_to_the_others(postbell, configure, server):
    configure(["healthy", *(f"silent{number}" for number in range(6))], timeout="10m")

    def log_in(exchange):
        exchange.is_silent = "silent" in exchange.command
        exchange.behave()

    server.on("LOGIN", log_in)
    server.on("EXAMINE", lambda it: it.hang() if it.is_silent else it.behave())
    postbell.start("worker", "--queue=poll", "--concurrency=2")
    postbell.start("beat")
    wait_until(lambda: server.count("LOGIN") == 7)
    polls = server.count("EXAMINE")
    wait_until(lambda: server.count("EXAMINE") >= polls + 3)
    postbell.wait_for("source", "healthy", state="ok")


def test_two_workers_and_two_beats_keep_one_connection_for_each_account(
    postbell, outside_redis, configure, server
):
    names = [f"user{number}" for number in range(8)]
    configure(names)
    workers = start_workers(postbell, outside_redis, 2, slots=4)
    for _ in range(2):
        postbell.start("beat")
    wait_until(lambda: server.count("EXAMINE") >= 8 * len(names))
    wait_until(lambda: len(server.sockets) == len(names))
    assert server.count("LOGIN") < 2 * len(names)

    for worker in workers:
        worker.kill()
    with redis.from_url(outside_redis.url) as client:
        left_behind = wait_until(lambda: client.keys(HOME_QUEUE + "*"))
        assert all(client.ttl(queue) > 0 for queue in left_behind)


def test_a_killed_workers_poll_and_its_hosts_slot_go_to_another_within_20_seconds(
    postbell, outside_redis, configure, server
):
    configure(["first", "second"], host_connections=1, freq="1h")
    server.on("EXAMINE", Exchange.hang, times=1)
    (doomed,) = start_workers(postbell, outside_redis, 1, slots=2)
    postbell.start("beat")
    wait_until(lambda: server.count("EXAMINE"))
    postbell.start("worker", "--queue=poll")
    assert server.count("LOGIN") == 1
    doomed.kill()
    killed = time.monotonic()
    for name in ("first", "second"):
        postbell.wait_for("source", name, state="ok")
    assert time.monotonic() - killed < 20
