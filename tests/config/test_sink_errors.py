from contextlib import closing

import pytest

from postbell.connectors import build_sink
from postbell.events import Event
from postbell.redaction import Redactor
from postbell.sinks.base import Unreachable
from postbell.store.encoding import Origin, compress, decode_event, encode_event
from tests.servers.support import free_port


@pytest.fixture
def failure(load, tmp_path):
    """The error of a sink with these keys, and its masked text."""

    def failure(keys):
        (tmp_path / ".env").write_text(f"KEY=hunter2-x\nOTHER=unnamed\nCODE=3\nDIR={tmp_path}\n")
        config = load(f"sinks:\n  out: {{{keys}}}")
        event = Event(event_id="a", event_type="a.b", entity_id=None, data={})
        body = encode_event(event, Origin(1, "in", "mock"), "2027-01-02T09:30:00+00:00")
        with closing(build_sink("out", config.sinks["out"])) as sink:
            sink.start([decode_event(1, compress(body))])
            ((_, error),) = sink.finished(30)
        return error, Redactor(config.secrets())(str(error))

    return failure


@pytest.mark.parametrize(
    "keys",
    [
        "command: 'echo key ${KEY} >&2; exit ${CODE}'",
        "command: 'echo key $KEY >&2; exit $CODE'",
        "command: 'echo key $${KEY} >&2; exit 3'",
        "command: [sh, -c, 'echo key $1 >&2; exit 3', sh, $KEY]",
        "command: x, batch_threshold: 1, batch_command: 'echo key $KEY >&2; exit 3'",
    ],
)
def test_a_variable_that_a_command_names_reaches_it_and_is_masked(failure, keys):
    assert failure(f"type: command, {keys}")[1] == "The command exited with 3: key ***"


def test_a_command_gets_nothing_else_from_the_env_file(failure):
    _, text = failure("type: command, command: 'printenv OTHER >&2'")
    assert text == "The command exited with 1."


def test_a_folder_is_not_masked(failure, tmp_path):
    _, text = failure("type: command, command: ['${DIR}/absent']")
    assert text.startswith(f"Cannot start {tmp_path}/absent")


@pytest.mark.parametrize(
    ("keys", "is_outage"),
    [
        ("type: command, command: [./absent]", True),
        ("type: command, command: 'exit 1'", False),
        ("type: file, path: .", True),
        ("type: webhook, url: 'http://127.0.0.1:PORT/'", True),
    ],
)
def test_sinks_say_when_no_event_can_be_the_cause(failure, keys, is_outage):
    error, _ = failure(keys.replace("PORT", str(free_port())))
    assert isinstance(error, Unreachable) == is_outage
