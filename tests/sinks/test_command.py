import json
import os
import signal
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from postbell.errors import Unavailable
from postbell.events import Delivery
from postbell.sinks.command import CommandSettings, CommandSink
from tests.servers.support import wait_until

WITH_A_CHILD = "sleep 100 & echo $! > pid.new; mv pid.new pid; wait"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def delivery(number=1, **data):
    body = json.dumps({"id": number, "data": data}).encode()
    return Delivery(number, datetime.now(UTC), "in", str(number), "test.thing", body)


def make_sink(command, **keys):
    return closing(CommandSink("run", CommandSettings(type="command", command=command, **keys)))


def error_of(command, *batch, **keys):
    with make_sink(command, **keys) as sink:
        sink.start(batch or [delivery()])
        [(_, error)] = sink.finished(30)
    assert error is None or isinstance(error, Unavailable)
    return error and str(error)


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_event_is_on_stdin_and_a_number_is_an_argument():
    event = delivery(7, text="a" * 3_000_000)
    assert error_of(["sh", "-c", 'cat > "$1"', "sh", "#root.id"], event) is None
    assert Path("7").read_bytes() == event.body + b"\n"


def test_unread_input_and_floods_of_output_block_nothing():
    flood = "head -c 20000000 /dev/zero; yes noise | head -c 20000000 >&2; echo the end >&2; exit 3"
    error = error_of(flood, delivery(text="a" * 3_000_000))
    assert error.startswith("The command exited with 3: … noise noise")
    assert error.endswith("the end")
    assert len(error) < 500


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["./absent"], "Cannot start ./absent: No such file or directory."),
        ("kill $$", "The command was ended by signal 15."),
        (r"printf 'a\033\n\377' >&2; false", "The command exited with 1: a \ufffd"),
    ],
)
def test_a_failure_says_why_and_leaves_nothing_open(command, error):
    me = psutil.Process()
    before = me.num_fds(), me.children()
    assert error_of(command) == error
    assert (me.num_fds(), me.children()) == before


@pytest.mark.parametrize("start", ["", "yes >&2 & ", "exec 2>&- <&-; trap '' TERM; "])
def test_a_timeout_kills_the_whole_group(start):
    assert "`timeout` of 1s" in error_of(start + WITH_A_CHILD, timeout=1)
    wait_until(lambda: is_gone(lines("pid")[0]))


def test_closing_kills_what_runs_and_the_sink_works_again():
    with make_sink(f"test -e pid || {{ {WITH_A_CHILD}; }}") as sink:
        sink.start([delivery()])
        wait_until(Path("pid").exists)
        sink.close()
        wait_until(lambda: is_gone(lines("pid")[0]))
        sink.start([delivery()])
        assert sink.finished(30)[0][1] is None


def test_a_background_process_is_neither_awaited_nor_killed():
    assert error_of("(until test -e go; do sleep 0.01; done; touch went) &", timeout=10) is None
    Path("go").touch()
    wait_until(Path("went").exists)


def test_the_child_inherits_no_signal_settings_or_descriptors():
    probe = (
        "import os, signal as s; assert s.getsignal(s.SIGHUP) == s.SIG_DFL;"
        "assert not s.pthread_sigmask(s.SIG_BLOCK, []); assert not os.path.exists('/dev/fd/%d')"
    )
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        with Path(os.devnull).open() as file:
            os.set_inheritable(file.fileno(), True)
            assert error_of([sys.executable, "-c", probe % file.fileno()]) is None
    finally:
        signal.signal(signal.SIGHUP, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def test_processes_run_side_by_side():
    meet = "touch #root.id; until test -e 1 -a -e 2 -a -e 3; do sleep 0.01; done"
    with make_sink(meet, concurrency=3, timeout=10) as sink:
        for number in (1, 2, 3):
            sink.start([delivery(number)])
        outcomes = []
        while len(outcomes) < 3:
            outcomes += sink.finished(1)
    assert [error for _, error in outcomes] == [None] * 3


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (1, False, 1)),
        ({"concurrency": 1}, (1, True, 1)),
        ({"concurrency": 4, "batch_command": "true"}, (4, False, 100)),
    ],
)
def test_order_and_batches_are_only_what_was_asked_for(keys, expected):
    with make_sink("true", **keys) as sink:
        assert (sink.concurrency, sink.ordered, sink.batch_size) == expected


def test_a_batch_is_split_until_its_values_fit():
    batch = [delivery(n, text="a" * (200_000 if n == 50 else 2000)) for n in range(100)]
    many = "cat >> stdin; env printf '%s\\n' $root >> arguments"
    assert error_of("cat >> stdin", *batch, batch_command=many) is None
    runs = [run if isinstance(run, list) else [run] for run in lines("stdin")]
    assert [event["id"] for run in runs for event in run] == list(range(100))
    assert lines("arguments") == [run for run in runs if run[0]["id"] != 50]
    assert len(runs) < 10


@pytest.mark.parametrize(("threshold", "shape"), [(1, list), (2, dict)])
def test_one_event_is_a_batch_only_at_a_threshold_of_one(threshold, shape):
    error_of("cat > out", batch_command="cat > out", batch_threshold=threshold)
    assert isinstance(lines("out")[0], shape)


def test_check_looks_for_the_program_without_running_it():
    opened = make_sink(["touch", "ran"], batch_command=["./absent"])
    with opened as sink, pytest.raises(Unavailable, match="absent is not found"):
        sink.check()
    assert not Path("ran").exists()
