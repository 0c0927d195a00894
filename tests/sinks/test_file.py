import fcntl
import json
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from postbell.errors import Unavailable
from tests.sinks.calls import delivery, make_sink


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


@pytest.fixture
def sink(path):
    return make_sink("file", path=path)


def ids(path):
    return [json.loads(line)["event_id"] for line in path.read_bytes().splitlines()]


def test_lines_and_new_names_are_synced_and_private(tmp_path, monkeypatch):
    path, synced, fsync = tmp_path / "a" / "b" / "events.jsonl", {}, os.fsync

    def record(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    monkeypatch.setattr(os, "fsync", record)
    events = [delivery("1", data={"text": "two\nlines"}), delivery("2")]
    make_sink("file", path=path).deliver(events)
    assert path.read_bytes() == events[0].body + b"\n" + events[1].body + b"\n"
    assert set(synced) == {each.stat().st_ino for each in (path, *path.parents[:3])}
    assert synced[path.stat().st_ino] == path.stat().st_size
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("earlier", [[], ["1"]])
@pytest.mark.parametrize(
    "torn", [b"{", b'{"id":3,"text":"\xc3', b'{"text":"' + b"x" * 200_000, b"\0" * 50], ids=len
)
def test_a_torn_last_line_is_removed(sink, path, earlier, torn):
    path.write_bytes(b"".join(delivery(name).body + b"\n" for name in earlier) + torn)
    sink.deliver([delivery("2")])
    assert ids(path) == [*earlier, "2"]


@pytest.mark.parametrize("line", [b'{"event_id": "whole"}', b"a note of mine"])
def test_another_last_line_is_kept(sink, path, line):
    path.write_bytes(line)
    sink.deliver([event := delivery()])
    assert path.read_bytes().splitlines() == [line, event.body]


def test_a_write_that_runs_out_of_room_leaves_no_trace(sink, path):
    sink.deliver([delivery("1")])
    large = [delivery(name, data={"text": "x" * 6_000_000}) for name in "23"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        with pytest.raises(Unavailable, match="too large"):
            sink.deliver(large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ids(path) == ["1"]
    sink.deliver(large)
    assert ids(path) == ["1", "2", "3"]


def test_rotation_truncation_and_deletion(sink, path):
    sink.deliver([delivery("1")])
    rotated = path.rename(path.with_suffix(".1"))
    sink.deliver([delivery("2")])
    assert (ids(rotated), ids(path)) == (["1"], ["2"])
    for change in (path.unlink, lambda: path.write_text("")):
        change()
        sink.deliver([delivery("3")])
        assert ids(path) == ["3"]


def test_a_file_deleted_during_the_write_is_a_failure(sink, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: path.unlink())
    with pytest.raises(Unavailable, match="deleted"):
        sink.deliver([delivery()])


def test_two_sinks_share_a_path(path):
    def write(prefix):
        sink = make_sink("file", path=path)
        for number in range(30):
            sink.deliver([delivery(f"{prefix}{number}", data={"text": "x" * 100_000})])

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, "ab"))
    assert sorted(ids(path), key=lambda name: name[0]) == [
        f"{p}{n}" for p in "ab" for n in range(30)
    ]


def test_a_line_that_a_frozen_writer_began_is_left_alone(sink, path, monkeypatch):
    monkeypatch.setattr("postbell.sinks.file._LOCK_SECONDS", 0.05)
    path.write_text('{"id":')
    with path.open() as other, pytest.raises(Unavailable, match="locked"):
        fcntl.flock(other, fcntl.LOCK_EX)
        sink.deliver([delivery()])
    assert path.read_text() == '{"id":'


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_will_do(sink, path, make):
    sink.check()
    assert not path.exists()
    make(path)
    with pytest.raises(Unavailable, match="not a regular file"):
        sink.deliver([delivery()])
