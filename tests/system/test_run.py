"""`postbell run` with its private Redis."""

import json
import os
import pty
import signal
import stat
import termios
import threading
import time
from collections import Counter

import psutil
import pytest

from postbell.sinks.base import MAX_IN_FLIGHT
from tests.servers.postbell import BIN, Postbell, imap_source, subjects, webhook_sink
from tests.servers.support import make_mail, wait_until

MOCK = {"sources": {"mock": {"freq": "100ms"}}, "sinks": {"stdout": {}}}


def numbered_mail(count):
    template = make_mail("NUMBER", "Some text. " * 200)
    return (template.replace(b"NUMBER", b"%d" % number) for number in range(count))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_first_config_prints_only_events_and_stops_cleanly(postbell):
    postbell.call("init")
    output = postbell.folder / "out"
    with output.open("w") as file:
        run = postbell.start("listen", stdout=file)
    wait_until(output.read_text)
    children = run.children().values()
    run.kill("SIGINT")  # As Ctrl-C does: to the whole group.
    assert run.process.wait(20) == 0
    assert all(map(is_gone, children))
    events = [json.loads(line) for line in output.read_text().splitlines()]
    assert {event["event_type"] for event in events} == {"mock.random_number"}
    assert "WARNING" not in run.logs()
    status = postbell.json("status")
    assert (status["running"], status["sinks"]["console"]["delivered"]) == (False, len(events))
    for path in ["data", "data/secret_key", "data/appendonlydir"]:
        assert stat.S_IMODE((postbell.folder / path).stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_a_stop_in_mid_backfill_repeats_nothing(postbell, dovecot, user, receiver, signal_name):
    dovecot.deliver(user, numbered_mail(1500))
    receiver.respond = lambda event: time.sleep(0.02) or 200
    postbell.configure(
        sources={"mail": imap_source(dovecot, user)}, sinks={"app": webhook_sink(receiver)}
    )
    run = postbell.start("run")
    wait_until(lambda: len(receiver.events) > 100)
    run.kill(signal_name)
    assert run.process.wait(20) == 0
    assert len(receiver.events) < 1500
    postbell.start("run")
    postbell.wait_for("sink", "app", delivered=1500, backlog=0)
    assert sorted(map(int, subjects(receiver))) == list(range(1500))


@pytest.mark.parametrize("victim", ["worker poll", "worker deliver", "beat", "redis", "run", "all"])
def test_sigkill_in_mid_backfill_loses_nothing(postbell, dovecot, user, receiver, victim):
    dovecot.deliver(user, numbered_mail(2000))
    source = imap_source(dovecot, user, batch_size=2)
    postbell.configure(sources={"mail": source}, sinks={"app": webhook_sink(receiver)})
    run = postbell.start("run")
    wait_until(lambda: len(receiver.events) > 100, interval=0.002)
    children = run.children().values()
    if victim in ("run", "all"):
        for child in children if victim == "all" else ():
            child.kill()
        run.process.kill()
        wait_until(lambda: all(map(is_gone, children)))
    else:
        run.child(victim).kill()
    assert len(receiver.events) < 2000
    if victim in ("run", "all"):
        postbell.start("run")

    postbell.wait_for("sink", "app", timeout=60, delivered=2000, backlog=0)
    assert set(map(int, subjects(receiver))) == set(range(2000))
    assert len(receiver.events) <= 2000 + MAX_IN_FLIGHT
    identities = {
        (it.event["data"]["subject"], it.event["event_id"], it.headers["webhook-id"])
        for it in receiver.requests
    }
    assert set(Counter(subject for subject, _, _ in identities).values()) == {1}
    if victim not in ("run", "all"):
        assert run.child(victim).pid not in {child.pid for child in children}


def test_an_orphaned_redis_is_replaced(postbell):
    postbell.configure(**MOCK)
    # As on a system where children outlive a killed parent.
    script = (
        "from pathlib import Path; from postbell.data_dir import DataDir;"
        "from postbell.store import private_server as it;"
        "it.die_with_parent = lambda parent: None;"
        "folder = DataDir(Path('data')); folder.create();"
        "it.PrivateServer(folder, 'redis.sock').start()"
    )
    postbell.call("-c", script, program="python")
    orphan = psutil.Process(int((postbell.folder / "data/redis.pid").read_text()))
    try:
        orphan.send_signal(signal.SIGSTOP)
        run = postbell.start("run")
        wait_until(lambda: "mock.random_number" in run.logs())
        assert is_gone(orphan)
    finally:
        if not is_gone(orphan):
            orphan.kill()


def test_a_second_run_on_one_data_dir_is_refused_and_a_worker_may_join(postbell):
    postbell.configure(**MOCK)
    assert "postbell run" in postbell.call("worker", exit_code=1)
    postbell.start("run")
    postbell.wait_for("source", "mock", state="ok")
    assert "Another `postbell run`" in postbell.call("run", exit_code=1)
    worker = postbell.start("worker", "--queue", "deliver")
    wait_until(lambda: "mock.random_number" in worker.logs())
    assert worker.stop() == 0
    postbell.configure(sources={"added": {"type": "mock"}})
    assert "postbell reload" in postbell.call("poll", "added", "--wait", exit_code=1)


@pytest.mark.parametrize("name", ["long" * 30, "50% #1 ?é 'x\""])
def test_any_folder_name_will_do(tmp_path, name):
    with Postbell(tmp_path / name) as postbell:
        postbell.configure(**MOCK)
        run = postbell.start("run")
        wait_until(lambda: "mock.random_number" in run.logs())
        assert "Polled mock" in postbell.call("poll", "mock", "--wait")
        assert run.stop() == 0


@pytest.mark.parametrize(("other_files", "mode"), [([], 0o700), (["notes.txt"], 0o755)])
def test_only_a_data_dir_of_our_own_is_made_private(postbell, other_files, mode):
    postbell.configure(**MOCK)
    data = postbell.folder / "data"
    data.mkdir(mode=0o755)
    for name in other_files:
        (data / name).touch()
    postbell.call("status")
    assert stat.S_IMODE(data.stat().st_mode) == mode
    assert stat.S_IMODE((data / "appendonlydir").stat().st_mode) == 0o700
    data.chmod(0o1777)
    assert "a folder of its own" in postbell.call("run", exit_code=1)


def test_a_frozen_redis_hangs_neither_a_command_nor_the_stop(postbell):
    postbell.configure(**MOCK)
    run = postbell.start("run")
    postbell.wait_for("source", "mock", state="ok")
    server = run.child("redis")
    server.suspend()
    assert "does not answer" in postbell.call("status", exit_code=1)
    assert run.stop() == 0
    assert is_gone(server)


def test_a_missing_redis_server_gets_the_install_command(postbell):
    postbell.configure(**MOCK)
    error = postbell.call("run", exit_code=1, env={"PATH": str(BIN)})
    assert "apt-get install redis-server" in error


def test_a_wrong_config_stops_run_with_the_key_and_the_fix(postbell):
    postbell.configure(sources={"mock": {"frq": "1s"}})
    for command in ["run", "check"]:
        error = postbell.call(command, exit_code=1)
        assert "sources.mock.frq" in error
        assert "freq" in error


def test_another_apps_celery_variables_are_ignored(postbell):
    postbell.configure(**MOCK)
    foreign = {"CELERY_BROKER_URL": "memory://", "DJANGO_SETTINGS_MODULE": "absent"}
    run = postbell.start("run", env=os.environ | foreign)
    wait_until(lambda: "mock.random_number" in run.logs())


def test_a_backfill_shows_its_progress_on_a_terminal(postbell, dovecot, user, receiver):
    dovecot.deliver(user, numbered_mail(3000))
    source = imap_source(dovecot, user, batch_size=1)
    postbell.configure(sources={"mail": source}, sinks={"app": webhook_sink(receiver)})
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    postbell.start("run", stderr=terminal)
    shown = bytearray()

    def read_until_bar():
        while b"/3000" not in shown:
            shown.extend(os.read(screen, 4096))

    threading.Thread(target=read_until_bar, daemon=True).start()
    wait_until(lambda: b"Backfill of mail" in shown and b"/3000" in shown)
    os.close(terminal)
    os.close(screen)
