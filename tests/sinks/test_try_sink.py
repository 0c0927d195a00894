import json

import pytest
import yaml
from click.testing import CliRunner

from postbell.cli import main
from tests.servers.receiver import Receiver


@pytest.fixture
def try_sink(tmp_path, monkeypatch):
    monkeypatch.setattr("postbell.logs.set_up_logs", lambda redact: None)  # Keeps pytest's own.

    def call(name="out", **sink):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"sinks": {"out": sink}}))
        return CliRunner().invoke(main, ["test-sink", name, "-c", str(tmp_path / "config.yaml")])

    return call


@pytest.mark.parametrize(
    ("match", "event_type", "subject"),
    [
        ("*", "imap.message_received", "Postbell test event"),
        ("*.attachment_received", "imap.attachment_received", "Postbell test event"),
        ("mock.*", "mock.test", None),
    ],
)
def test_the_sample_fits_the_sink(try_sink, tmp_path, match, event_type, subject):
    result = try_sink(type="file", path="out.jsonl", match=match)
    assert (result.exit_code, event_type in result.output) == (0, True)
    event = json.loads((tmp_path / "out.jsonl").read_text())
    assert (event["event_type"], event["meta"]) == (event_type, {"test": True})
    assert event["data"].get("subject") == subject
    assert not (tmp_path / "data").exists()


def test_a_failure_is_reported_with_exit_1(try_sink):
    with Receiver() as receiver:
        assert try_sink(type="webhook", url=receiver.url).exit_code == 0
        receiver.respond = lambda event: 503
        result = try_sink(type="webhook", url=receiver.url)
    assert (result.exit_code, "503" in result.output, len(receiver.requests)) == (1, True, 2)


def test_an_unknown_name(try_sink):
    result = try_sink("outt", type="stdout")
    assert (result.exit_code, "Did you mean 'out'" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("kind", "command"), [("http_pull", "pull --name out"), ("sse", "subscribe --sink out")]
)
def test_a_sink_that_clients_read_says_how(try_sink, kind, command):
    result = try_sink(type=kind)
    assert (result.exit_code, f"postbell {command}" in result.output) == (0, True)
