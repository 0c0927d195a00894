from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

from postbell.matching import matches
from postbell.settings import ByteSize, ConfigPath, Duration

duration = TypeAdapter(Duration).validate_python
size = TypeAdapter(ByteSize).validate_python
path = TypeAdapter(ConfigPath).validate_python


@pytest.mark.parametrize(
    ("seconds", "forms"),
    [
        (0.5, [0.5, ".5", "500ms"]),
        (60, ["1M", "1 min"]),
        (90, [90, "90", " 90 s ", "1:30", "1 minute, 30 seconds"]),
        (5400, ["1h30m", "1h 30m", "1.5h", "1:30:00", "1 hour and 30 mins"]),
        (14 * 86400, ["2w", "14 days"]),
    ],
)
def test_durations(seconds, forms):
    assert [duration(form) for form in forms] == [seconds] * len(forms)


@pytest.mark.parametrize(
    "value",
    [
        0,
        "0s",
        -1,
        "-5m",
        "nan",
        "inf",
        "1e999",
        "",
        "m",
        "1h30",
        "1,5h",
        "1y",
        "1 month",
        True,
        [1],
    ],
)
def test_bad_durations(value):
    with pytest.raises(ValidationError):
        duration(value)


def test_sizes():
    forms = ["1 GB", "100MB", "512 KiB", "1.5k", 7, "7 bytes"]
    assert [size(form) for form in forms] == [10**9, 10**8, 512 * 1024, 1500, 7, 7]


@pytest.mark.parametrize("value", [0, "-1MB", "nan", "1e999", "1,5 GB", "GB", "1 GBit", ""])
def test_bad_sizes(value):
    with pytest.raises(ValidationError):
        size(value)


def test_paths(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    context = {"folder": Path("/etc/postbell")}
    assert path("ca.pem", context=context) == Path("/etc/postbell/ca.pem")
    assert path("/ca.pem", context=context) == Path("/ca.pem")
    assert path("~/ca.pem", context=context) == Path("/home/ada/ca.pem")
    assert path("ca.pem") == Path.cwd() / "ca.pem"


@pytest.mark.parametrize(
    ("patterns", "event_type", "expected"),
    [
        (["*"], "a.b", True),
        (["*.updated"], "a.b.updated", True),
        (["x", "a.*"], "a.b.c", True),
        (["a.b.*"], "a.b", False),
        (["a.b"], "aXb", False),
        (["A.*"], "a.b", False),
        ([], "a.b", False),
        (["*", "*.failing", "post*"], "postbell.source.failing", False),
        (["postbell.*"], "postbell.source.failing", True),
    ],
)
def test_matching(patterns, event_type, expected):
    assert matches(patterns, event_type) is expected
