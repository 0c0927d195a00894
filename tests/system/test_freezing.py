"""A child of `postbell run` that is frozen, alone or by Ctrl-Z."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from postbell import processes
from tests.servers.support import free_port, running, wait_until

IMPATIENT_POSTBELL = """
import runpy, postbell.processes
postbell.processes.FROZEN_SECONDS = 0.5
runpy.run_module("postbell.workers", run_name="__main__")
"""


def test_a_frozen_beat_and_a_frozen_redis_are_replaced(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        f"server: {{port: {free_port()}}}\n"
        "sources: {mock: {}}\nsinks: {out: {type: file, path: events.jsonl}}\n"
    )
    command = [sys.executable, "-c", IMPATIENT_POSTBELL, "run"]
    environment = {**os.environ, "POSTBELL_CONFIG": str(config)}
    with running(command, tmp_path / "log", env=environment) as run:

        def child(title):
            for each in psutil.Process(run.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if title in " ".join(each.cmdline()):
                        return each
            return None

        wait_until(lambda: "postbell.started" in (tmp_path / "log").read_text())
        for title in ("[celery beat]", "redis-server"):
            frozen = wait_until(lambda title=title: child(title))
            frozen.suspend()
            wait_until(lambda title=title, frozen=frozen: child(title) not in (None, frozen))
            assert not frozen.is_running()


@pytest.fixture
def stopped_child():
    with subprocess.Popen(["sleep", "600"]) as child:
        child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WNOWAIT)
        yield child
        child.kill()


def test_time_for_which_the_parent_was_stopped_too_does_not_count(stopped_child, monkeypatch):
    clock = iter([0, 3600, *range(3601, 3700)])
    monkeypatch.setattr(processes, "monotonic", lambda: next(clock))
    watch = processes.FreezeWatch()
    assert not watch.is_frozen(stopped_child.pid)
    assert [watch.is_frozen(stopped_child.pid) for _ in range(10)][-1]
    stopped_child.send_signal(signal.SIGCONT)
    assert not watch.is_frozen(stopped_child.pid)


def test_a_child_that_has_just_ended_is_not_frozen():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert not processes.FreezeWatch().is_frozen(child.pid)
