import json
import logging
import sys

import pytest

from postbell.logs import set_up_logs
from postbell.redaction import Redactor

SECRET = 'pä"ss\\wo\nrd 😀'
log = logging.getLogger("postbell.test")


@pytest.fixture
def lines(capsys, monkeypatch):
    """Returns the lines logged so far, parsed."""
    for logger in (logging.root, logging.getLogger("postbell")):
        monkeypatch.setattr(logger, "level", logger.level)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "captureWarnings", lambda capture: None)

    def logged(write):
        set_up_logs(Redactor([SECRET, "level"]), "json")
        write()
        return [json.loads(line) for line in capsys.readouterr().err.splitlines()]

    return logged


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ("source.%s %s: %s", "failing", "a b", "one\ntwo \udc80"),
            {"action": "source.failing", "source": "a b", "message": "a b: one\ntwo \udc80"},
        ),
        (("sink.ok %s", "app"), {"action": "sink.ok", "sink": "app", "level": "warning"}),
        (("imap.gone 5%% %s mailbox=%r uid=%d", "x", "IN", 7), {"mailbox": "IN", "uid": 7}),
        (("redis.unchecked: no INFO",), {"action": "redis.unchecked", "message": "no INFO"}),
    ],
)
def test_a_json_line_has_the_action_and_its_fields(lines, arguments, expected):
    [line] = lines(lambda: log.warning(*arguments))
    assert expected.items() <= line.items()


def test_a_librarys_line_has_no_action(lines):
    [line] = lines(lambda: logging.getLogger("kombu").warning("redis.example.org is away"))
    assert (line["action"], line["message"]) == (None, "redis.example.org is away")


@pytest.mark.parametrize("spell", [str, repr, json.dumps])
def test_a_secret_is_masked_in_every_field_however_it_is_escaped(lines, spell):
    def write():
        try:
            raise ValueError(spell(SECRET))
        except ValueError:
            log.error("sink.crashed %s key=%s", *[spell(SECRET)] * 2, exc_info=sys.exc_info())

    [line] = lines(write)
    for field in ("sink", "key", "message", "exception"):
        assert "***" in line[field]
        assert "ss\\" not in line[field]
