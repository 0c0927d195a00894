"""Redis and RabbitMQ as larger sites run them, set up as docs/operations.md says."""

import json
import re
import resource
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import redis

from postbell.broker import QUEUES, new_celery_app, send_wakeups
from postbell.config.sentinel_url import SentinelUrl
from postbell.store import keys
from postbell.store.access import open_store
from postbell.store.client import Store
from postbell.store.status import read_status
from tests.servers.certificates import Certificates
from tests.servers.postbell import imap_source, subjects, webhook_sink
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.redis_server import RedisServer
from tests.servers.sentinel import PASSWORD, SENTINEL_PASSWORD, SentinelGroup
from tests.servers.support import free_port, is_listening, make_mail, wait_until

from .test_fleet import TOKEN, flower
from .test_run import MOCK

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/operations.md").read_text()


@pytest.fixture
def mailing(postbell, dovecot, user, receiver):
    postbell.configure(
        sources={"mail": imap_source(dovecot, user, freq="300ms")},
        sinks={"app": webhook_sink(receiver)},
    )

    def send_and_await(subject):
        dovecot.deliver(user, [make_mail(subject)])
        wait_until(lambda: subject in subjects(receiver), 60)

    return send_and_await


def commands_under(heading):
    section = MANUAL.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


def shell(script, folder, **variables):
    settings = "".join(f"{name}='{value}'\n" for name, value in variables.items())
    subprocess.run(["sh", "-ec", settings + script], cwd=folder, check=True, timeout=60)


def test_the_documented_acl_rule_is_enough_with_a_client_certificate(postbell, mailing, tmp_path):
    certificates, port = Certificates(tmp_path), free_port()
    with (
        RedisServer(tmp_path / "redis", **certificates.settings(port)) as server,
        redis.from_url(server.url) as admin,
    ):
        admin.execute_command(*commands_under("ACL")[0].split())
        admin.execute_command("ACL SETUSER default resetpass >admins-password")
        address = f"rediss://postbell:PASSWORD@localhost:{port}/0"
        postbell.configure(redis=f"{address}?ssl_ca_certs={certificates.ca}")
        assert "FAILED  redis" in postbell.call("check", "--connect", exit_code=1)
        postbell.configure(
            redis=f"{address}?{certificates.query}",
            server={"token": TOKEN, "port": free_port()},
            flower={"port": free_port()},
        )
        run = postbell.start("run")
        mailing("first")
        wait_until(lambda: is_listening(postbell.config["flower"]["port"]), 60)
        wait_until(lambda: "postbell.poll" in flower(postbell, "/api/tasks")[1], 60)
        wait_until(lambda: json.loads(flower(postbell, "/api/workers?refresh=1")[1]), 60)
        assert postbell.json("status")["running"]
        assert run.stop() == 0
        assert admin.acl_log() == []

        def is_allowed(*command):
            return admin.acl_dryrun("postbell", *command) == b"OK"

        assert not any(
            is_allowed(*command.split())
            for command in ["FLUSHALL", "KEYS *", "GET other", "CONFIG GET dir", "PUBLISH other 1"]
        )
        # The scripts that this run did not need.
        lua = "".join(path.read_text() for path in (ROOT / "postbell/store/lua").rglob("*.lua"))
        for command in set(re.findall(r"(?:call|_many|later)\('([A-Z]+)'", lua)):
            arity = abs(admin.execute_command("COMMAND INFO", command)[0][1])
            assert is_allowed(command, *["postbell:key"] * (arity - 1)), command


def test_mail_flows_across_a_failover_over_tls(postbell, mailing, tmp_path):
    with SentinelGroup(tmp_path, certificates=Certificates(tmp_path), down_after=2) as group:
        postbell.configure(redis=group.url.replace(SENTINEL_PASSWORD, "wrong-password"))
        refusal = postbell.call("status", exit_code=1)
        assert "Sentinel" in refusal and "password" in refusal and "wrong-password" not in refusal
        postbell.configure(redis=group.url)
        postbell.start("run")
        mailing("before")
        group.master().kill()
        mailing("after")
        assert postbell.json("status")["sources"]["mail"]["events"] == 2
        assert PASSWORD not in postbell.logs() and SENTINEL_PASSWORD not in postbell.logs()


def test_a_replaced_master_confirms_no_write(tmp_path):
    with SentinelGroup(tmp_path, down_after=5) as group, closing(Store(group.url)) as store:
        old, confirmed = group.master(), []

        def write_until_refused():
            try:
                store.run("stamp_store", stamps={f"write {len(confirmed)}": 1})
            except redis.ConnectionError:
                return True
            confirmed.append(f"write {len(confirmed)}".encode())
            return False

        write_until_refused()
        group.fail_over()
        wait_until(write_until_refused, interval=0.001)
        wait_until(lambda: not write_until_refused())
        assert group.master() is not old
        with group.client(group.master()) as master:
            assert set(master.hkeys(keys.STORE)) >= set(confirmed)


def test_a_sentinel_url_is_read_as_typed():
    url = SentinelUrl.parse("redis+sentinel://me:p%40ss@a,b:1/main?sentinel_password=x+y%26")
    assert (url.sentinels, url.master_name, url.database) == ([("a", 26379), ("b", 1)], "main", 0)
    assert url.login == {"username": "me", "password": "p@ss"}
    assert url.sentinel_login == {"password": "x+y&"}


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("a:1", "master_name"),
        ("a,/main", "master_name"),
        ("a:port/main", "port"),
        ("a/main/first", "master_name"),
        ("a/main?ssl_ca_certs=x", "unknown option"),
    ],
)
def test_a_bad_sentinel_url_is_refused_without_its_password(rest, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        SentinelUrl.parse(f"redis+sentinel://:hunter2@{rest}")
    assert "hunter2" not in str(refusal.value)


def test_rabbitmq_works_over_verified_tls_and_may_restart(postbell, mailing, tmp_path):
    certificates, port = Certificates(tmp_path), free_port()
    tls = f"""listeners.ssl.1 = 127.0.0.1:{port}
ssl_options.cacertfile = {certificates.ca}
ssl_options.certfile = {certificates.server}
ssl_options.keyfile = {certificates.server}
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
"""
    with RabbitMQ(tmp_path / "rabbitmq", tls) as rabbitmq:
        wait_until(lambda: is_listening(port))
        postbell.configure(broker=f"amqps://guest:guest@localhost:{port}//")
        assert "certificate verify failed" in postbell.call("check", "--connect", exit_code=1)
        postbell.configure(broker=f"{postbell.config['broker']}?{certificates.query}")
        postbell.start("run")
        mailing("over TLS")
        rabbitmq.restart()
        mailing("after its restart")


def test_a_workers_pauses_between_reconnections_stay_short(postbell, monkeypatch):
    postbell.configure(redis=f"unix://{postbell.folder}/absent.sock".replace(" ", "-"))
    monkeypatch.setattr("kombu.utils.functional.sleep", lambda _: None)
    pauses = []
    app = new_celery_app(lambda: postbell.node_config)
    with app.connection_for_read() as connection, pytest.raises(Exception, match=r"absent\.sock"):
        connection.ensure_connection(lambda _, pause: pauses.append(pause), 20)
    assert len(pauses) == 20 and max(pauses) <= 2


def test_wakeups_held_when_redis_goes_away_leave_no_file(
    postbell, outside_redis, tmp_path, monkeypatch
):
    (dumps := tmp_path / "dumps").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(dumps))
    postbell.configure(redis=outside_redis.url)
    with new_celery_app(lambda: postbell.node_config) as app, app.connection_for_read() as broker:
        send_wakeups(app, [("poll", "mail")])
        assert broker.default_channel.basic_get(QUEUES["poll"])
        outside_redis.kill()
    assert not list(dumps.iterdir())


def test_status_warns_of_a_full_disk_under_the_private_redis(postbell, monkeypatch):
    postbell.configure(**MOCK)
    usage = shutil.disk_usage(postbell.folder)
    with open_store(postbell.node_config) as store:
        for free, is_warned in [(10**9, False), (4096, True)]:
            monkeypatch.setattr(shutil, "disk_usage", lambda _, n=free: usage._replace(free=n))
            warning = read_status(store, (), ())["store"]["warning"]
            assert ("has 0 MB free" in str(warning)) == is_warned


def test_status_names_an_outside_redis_that_cannot_write(postbell, tmp_path):
    server = RedisServer(tmp_path / "redis", appendfsync="everysec")
    server.options["restore_signals"] = False  # It ignores SIGXFSZ, as Python does.
    with server, redis.from_url(server.url) as client:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        client.set("filler", bytes(200_000))
        wait_until(lambda: client.info()["aof_last_write_status"] == "err")
        postbell.configure(redis=server.url, **MOCK)
        assert "cannot write to its disk" in postbell.call("status", exit_code=1)


class TestBackup:
    """One mail is delivered and one owed at the backup; a third comes after it."""

    @pytest.fixture
    def lose_and_restore(self, postbell, mailing, dovecot, user, receiver):
        def play(back_up, restore):
            run = postbell.start("run")
            mailing("delivered")
            postbell.wait_for("sink", "app", delivered=1)
            receiver.respond = lambda _: 503
            dovecot.deliver(user, [make_mail("owed")])
            postbell.wait_for("sink", "app", backlog=1)
            back_up()
            receiver.respond = lambda _: 200
            mailing("later")
            postbell.wait_for("sink", "app", delivered=3)
            assert run.stop() == 0
            first_ids = {event["summary"]: event["event_id"] for event in receiver.events}
            receiver.events.clear()
            with dovecot.client(user) as imap:  # Now only the backup has the owed mail.
                imap.select_folder("INBOX")
                imap.delete_messages(imap.search(["SUBJECT", "owed"]))
                imap.expunge()

            restore()
            postbell.start("run")
            wait_until(lambda: len(set(subjects(receiver))) == 2, 60)
            del first_ids["delivered"]
            assert {event["summary"]: event["event_id"] for event in receiver.events} == first_ids

        return play

    def test_of_the_private_redis(self, postbell, lose_and_restore, tmp_path_factory):
        folder = tmp_path_factory.mktemp("b")  # Short enough for the socket.
        postbell.configure(data_dir=str(folder / "data"), server={"port": free_port()})
        back_up, restore = commands_under("The private Redis")
        lose_and_restore(
            lambda: shell(back_up, folder), lambda: shell(f"rm -r data\n{restore}", folder)
        )

    def test_of_an_outside_redis(self, postbell, lose_and_restore, outside_redis, tmp_path):
        key = "k" * 32
        postbell.configure(redis=outside_redis.url, secret_key=key)
        back_up, commands = commands_under("An outside Redis")
        with redis.from_url(outside_redis.url) as client:
            client.config_set("repl-diskless-sync-delay", 0)

        def restore():
            outside_redis.kill()
            shell(commands, tmp_path / "redis", BACKUP=tmp_path / "backup")
            outside_redis.start()
            postbell.configure(secret_key="another " + key)
            assert "secret_key" in postbell.call("run", exit_code=1)
            postbell.configure(secret_key=key)

        lose_and_restore(lambda: shell(back_up, tmp_path, REDIS_URL=outside_redis.url), restore)
