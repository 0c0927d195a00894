"""Separate beat and worker processes on an outside Redis, as pytest-celery's set-up."""

import base64
import json
import time
import urllib.error
import urllib.request

import pytest
import redis
import trustme
from pytest_celery import CeleryTestBroker, CeleryTestWorker

from postbell.broker import QUEUES
from postbell.store import keys
from tests.servers.postbell import Postbell, imap_source, subjects, webhook_sink
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.redis_server import RedisServer
from tests.servers.support import free_port, is_listening, make_mail, wait_until

from .test_run import MOCK, numbered_mail

TOKEN = "a-token-for-this-test"


@pytest.fixture
def fleet(postbell, outside_redis, dovecot, user, receiver):
    postbell.configure(
        redis=outside_redis.url,
        server={"token": TOKEN, "port": free_port()},
        flower={"port": free_port()},
        sources={"mail": imap_source(dovecot, user, freq="1h", idle=False, batch_size=2)},
        sinks={"app": webhook_sink(receiver)},
    )
    return postbell


@pytest.fixture
def celery_broker(outside_redis):
    return CeleryTestBroker(outside_redis)


@pytest.fixture
def celery_backend_cluster():
    return None


@pytest.fixture
def celery_worker(fleet, celery_setup_app):
    return CeleryTestWorker(fleet.start("worker"), celery_setup_app)


@pytest.fixture
def client(outside_redis):
    with redis.from_url(outside_redis.url) as client:
        yield client


def flower(fleet, path, body=None, authorization=f"Bearer {TOKEN}"):
    request = urllib.request.Request(
        f"http://127.0.0.1:{fleet.config['flower']['port']}{path}",
        data=body and json.dumps(body).encode(),
        headers={"Authorization": authorization},
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, ""


def test_a_poll_is_enqueued_by_the_cli_by_celery_and_by_flower(
    celery_setup, fleet, dovecot, user, receiver
):
    fleet.start("flower")
    celery_setup.worker.assert_log_exists("postbell.started")
    wait_until(lambda: is_listening(fleet.config["flower"]["port"]))
    basic = "Basic " + base64.b64encode(f"postbell:{TOKEN}".encode()).decode()
    ways = {
        "cli": lambda: fleet.call("poll", "mail"),
        "celery": lambda: fleet.call(
            *("-A", "postbell.workers", "call", "postbell.poll", "--args", '["mail"]'),
            program="celery",
        ),
        "flower": lambda: flower(
            fleet, "/api/task/async-apply/postbell.poll", {"args": ["mail"]}, basic
        ),
        "by name": lambda: flower(fleet, "/api/task/send-task/postbell.poll", {"args": ["mail"]}),
    }
    for number, (way, enqueue) in enumerate(ways.items(), 1):
        dovecot.deliver(user, [make_mail(way)])
        enqueue()
        fleet.wait_for("sink", "app", delivered=number)
    assert subjects(receiver) == list(ways)


@pytest.mark.parametrize(
    "url", ["redis://:redis-password@127.0.0.1:{port}/3", "unix://{socket}?password=redis-password"]
)
def test_flower_needs_the_token_and_shows_no_secret(
    postbell, tmp_path, dovecot, user, receiver, url
):
    socket = tmp_path / "r.sock"
    with RedisServer(tmp_path / "redis", requirepass="redis-password", unixsocket=socket) as server:
        postbell.configure(
            redis=url.format(port=server.port, socket=socket),
            flower={"port": free_port()},
            sources={"mail": imap_source(dovecot, user, freq="200ms")},
            sinks={"app": webhook_sink(receiver)},
        )
        assert "server.token" in postbell.call("run", exit_code=1)
        postbell.configure(server={"token": TOKEN, "port": free_port()})
        run = postbell.start("run")
        port = postbell.config["flower"]["port"]
        wait_until(lambda: is_listening(port))
        listening = [it.laddr for it in run.child("flower").net_connections() if not it.raddr]
        assert ("127.0.0.1", port) in listening
        assert {address.ip for address in listening} == {"127.0.0.1"}
        for path in ["/", "/metrics", "/api/workers", "/broker"]:
            for wrong in ["", "Bearer wrong", "Basic !", "Basic cG9zdGJlbGw6"]:
                assert flower(postbell, path, authorization=wrong)[0] == 401
        assert flower(postbell, "/api/task/send-task/x", {"args": []}, "")[0] == 401
        wait_until(lambda: "postbell.poll" in flower(postbell, "/api/tasks")[1])
        workers = wait_until(lambda: json.loads(flower(postbell, "/api/workers?refresh=1")[1]))
        paths = ["/", "/broker", "/api/tasks", "/api/workers", f"/worker/{next(iter(workers))}"]
        pages = [flower(postbell, path) for path in paths]
        assert {status for status, _ in pages} == {200}
        shown = str(pages) + postbell.logs() + postbell.call("status", "--json")
        for secret in ["redis-password", dovecot.password, TOKEN]:
            assert secret not in shown


def test_a_worker_paused_past_its_lease_cannot_commit(
    celery_setup, fleet, dovecot, user, receiver, client
):
    celery_setup.worker.assert_log_exists("postbell.started")
    dovecot.deliver(user, numbered_mail(2000))
    fleet.start("beat")
    wait_until(lambda: len(receiver.events) > 50, interval=0.002)
    celery_setup.worker.kill("SIGSTOP")
    assert client.exists(keys.LEASE + "source:mail")
    fleet.start("worker")
    fleet.wait_for("sink", "app", timeout=60, delivered=2000)
    wait_until(lambda: not client.exists(keys.LEASE + "source:mail"))
    before = client.hgetall(keys.SOURCE + "mail")

    celery_setup.worker.kill("SIGCONT")
    celery_setup.worker.assert_log_exists("turn.abandoned mail")
    assert client.hgetall(keys.SOURCE + "mail") == before
    assert before[b"events"] == b"2000"
    assert set(map(int, subjects(receiver))) == set(range(2000))
    assert len(receiver.events) <= 2200


def test_beats_keep_one_poll_waiting_and_replace_it_when_it_is_lost(fleet, client):
    fleet.configure(**MOCK)
    beats = [fleet.start("beat") for _ in range(2)]
    wait_until(lambda: all("postbell.started" in beat.logs() for beat in beats))
    for _ in range(2):
        wait_until(lambda: client.llen(QUEUES["poll"]))
        watch_until = time.monotonic() + 4  # Longer than beat takes to call a wake-up lost.
        while time.monotonic() < watch_until:
            assert client.llen(QUEUES["poll"]) == 1
            time.sleep(0.1)
        assert "mock" in base64.b64decode(json.loads(client.lpop(QUEUES["poll"]))["body"]).decode()


def test_a_worker_leaves_names_that_it_does_not_know(fleet, outside_redis, tmp_path):
    fleet.configure(**MOCK)
    with Postbell(tmp_path / "other") as other:
        other.configure(redis=outside_redis.url, sinks=MOCK["sinks"])
        stranger = other.start("worker")
        fleet.start("beat")
        wait_until(lambda: "turn.unknown_name 'mock'" in stranger.logs())
    fleet.start("worker")
    fleet.wait_for("source", "mock", state="ok")


def test_celerys_own_commands_run_the_pipeline(fleet, dovecot, user, receiver):
    dovecot.deliver(user, [make_mail("hello")])
    for command in ["worker", "beat"]:
        fleet.start("-A", "postbell.workers", command, program="celery")
    assert wait_until(lambda: subjects(receiver)) == ["hello"]


def test_two_runs_share_a_redis_and_outlive_its_restart(
    fleet, outside_redis, dovecot, user, receiver
):
    del fleet.config["flower"]
    fleet.configure(sources={"mail": imap_source(dovecot, user, freq="200ms")})
    dovecot.deliver(user, numbered_mail(200))
    del fleet.config["server"]
    fleet.configure()
    runs = [fleet.start("run") for _ in range(2)]
    fleet.wait_for("sink", "app", delivered=200)
    outside_redis.kill()
    dovecot.deliver(user, [make_mail("200")])
    wait_until(lambda: "beat.stalled" in fleet.logs())
    outside_redis.start()
    fleet.wait_for("sink", "app", delivered=201)
    assert sorted(map(int, subjects(receiver))) == list(range(201))
    for run, others_run in zip(runs, [True, False], strict=True):
        assert run.stop() == 0
        assert fleet.json("status")["running"] == others_run


def test_redis_works_over_verified_tls(postbell, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    tls = {"tls_port": port, "tls_cert_file": pem, "tls_key_file": pem, "tls_auth_clients": "no"}
    with RedisServer(tmp_path / "redis", **tls):
        postbell.configure(redis=f"rediss://localhost:{port}", **MOCK)
        report = postbell.call("check", "--connect", exit_code=1)
        assert report.count("certificate verify failed") == 2
        postbell.configure(redis=f"rediss://localhost:{port}?ssl_ca_cert=x")
        assert "unknown option" in postbell.call("run", exit_code=1)
        postbell.configure(redis=f"rediss://localhost:{port}?ssl_ca_certs={tmp_path}/ca.pem")
        run = postbell.start("run")
        wait_until(lambda: "mock.random_number" in run.logs())


def test_rabbitmq_carries_the_wakeups(fleet, tmp_path, dovecot, user, receiver, client):
    dovecot.deliver(user, [make_mail("first")])
    with RabbitMQ(tmp_path / "rabbitmq") as rabbitmq:
        fleet.configure(broker=rabbitmq.url.replace(":guest", ":wrong"))
        assert "broker: it refused" in fleet.call("run", exit_code=1)
        fleet.configure(broker=rabbitmq.url)
        assert "ok      broker" in fleet.call("check", "--connect")
        run = fleet.start("run")
        fleet.wait_for("sink", "app", delivered=1)
        dovecot.deliver(user, [make_mail("second")])
        fleet.call("poll", "mail", "--wait")
        fleet.wait_for("sink", "app", delivered=2)
        assert run.stop() == 0
    assert client.keys("_kombu*") == []
    assert "beat.stalled" not in run.logs()


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"maxmemory_policy": "allkeys-lru"}, "maxmemory-policy noeviction"),
        ({"maxmemory_policy": "volatile-ttl", "maxmemory": "1gb"}, "maxmemory-policy noeviction"),
        ({"appendonly": "no"}, "appendonly yes"),
        ({"requirepass": "secret"}, "password"),
    ],
)
def test_an_unsafe_redis_is_refused_with_the_setting(postbell, tmp_path, settings, fix):
    with RedisServer(tmp_path / "redis", **settings) as server:
        postbell.configure(redis=server.url, **MOCK)
        assert fix in postbell.call("run", exit_code=1)
        assert fix in postbell.call("check", "--connect", exit_code=1)
