import pytest
import yaml
from click.testing import CliRunner

from postbell.cli.check import check
from postbell.config.reachability import impossible_paths, unmatchable_patterns
from postbell.errors import ConfigError
from postbell.sources.mock import MockSource

SOURCES = {
    "support": {"type": "imap", "host": "127.0.0.1", "username": "u", "password": "p"},
    "demo": {"type": "mock"},
}


@pytest.fixture
def faults(load):
    def faults(configured=SOURCES, **keys):
        is_webhook = not keys.keys() & {"command", "type"}
        sink = (
            {"type": "webhook", "url": "http://127.0.0.1/"} if is_webhook else {"type": "command"}
        )
        config = load(yaml.safe_dump({"sources": configured, "sinks": {"app": sink | keys}}))
        return unmatchable_patterns(config) + impossible_paths(config)

    return faults


@pytest.mark.parametrize(
    "keys",
    [
        {"match": ["*", "*.message_failed", "postbell.source.*"], "sources": ["sup*", "demo"]},
        {"match": [], "payload": {"a": "#root.data.anything"}},
        {"event_ttl": {"mock.*": 1, "*": 2}},
        {"payload": {"a": "#root.data.number #root.data.from.0.any $root #root.meta.any"}},
        {"payload": {"a": "#root.data.state #root.source.name"}, "match": "postbell.*"},
        {"command": "true", "batch_command": ["echo", "$root", "#root.0.data.subject"]},
        {"when": "like(data.from[].address, '*@x') && !(data.auto_reply) || source.name == 'a'"},
        {"when": "data.attachments[?content_type == 'a'].filename | [0]"},
        {"when": "max_by(data.attachments, &size).filename || data.to[0].name || data.to[:1]"},
        {"when": "data.[subject, text] || data.*.x || @.summary || data.{a: uid}.a"},
        {"configured": {}, "match": "imap.*", "payload": {"a": "#root.data.subject"}},
    ],
)
def test_what_can_match_passes(faults, keys):
    assert faults(**keys) == []


@pytest.mark.parametrize(
    ("keys", "where", "hint"),
    [
        ({"match": "imap.mesage_received"}, "match", "`imap.message_received`?"),
        ({"match": ["*", "random_number"]}, "match", "`mock.random_number`?"),
        ({"match": "*.failing"}, "match", "matches no event type"),
        ({"match": "imap"}, "match", "imap.attachment_received"),
        ({"event_ttl": {"mock.random": 1}}, "event_ttl", "`mock.random_number`?"),
        ({"sources": "suport"}, "sources", "`support`?"),
        ({"sources": "shop-*"}, "sources", "use one of: demo, support"),
        ({"payload": {"a": ["#root.sumary"]}}, "payload.a[0]", "`summary`?"),
        ({"payload": {"a": "Re: $root.subject"}}, "payload.a", "`data.subject`?"),
        ({"payload": {"a": "#root.data.subjct"}}, "payload.a", "`subject`?"),
        ({"payload": {"a": "#root.source.nme"}}, "payload.a", "`name`?"),
        ({"payload": {"a": "#root.data.text"}, "sources": "demo"}, "payload.a", "one of: number"),
        ({"payload": {"a": "#root.data.text"}, "match": "*_deleted"}, "payload.a", "`text`"),
        ({"command": "cat > #root.id.json"}, "command", "`id` is a single value"),
        ({"command": ["echo", "#root.0.id"]}, "command[1]", "has no `0`"),
        ({"command": "true", "batch_command": "echo #root.id"}, "batch_command", "`root.0.id`?"),
        ({"type": "notify", "urls": "json://127.0.0.1", "title": "#root.ids"}, "title", "`id`?"),
        ({"when": "like(data.form[].address, 'a')"}, "when", "`from`?"),
        ({"when": "data.atachments[?size > `1`]"}, "when", "`attachments`?"),
        ({"when": "data.too[0].name"}, "when", "`to`?"),
        ({"when": 'summary == "invoice"'}, "when", "has no `invoice`"),
        ({"when": "id > `5`"}, "when", "has no `id`"),
    ],
)
def test_what_cannot_match_is_named_with_a_hint(faults, keys, where, hint):
    [fault] = faults(**keys)
    assert fault.startswith(f"sinks.app.{where}: ")
    assert hint in fault


def test_a_coalesce_rule_must_fit_its_own_source(faults):
    rules = [{"match": glob, "strategy": "batch", "window": 1} for glob in ("mock.*", "imap.*")]
    [fault] = faults({"mock": {"coalesce": rules}})
    assert fault.startswith("sources.mock.coalesce[1].match: `imap.*` matches no event type")


def test_an_open_ended_source_allows_anything_where_it_is_used(faults, monkeypatch):
    monkeypatch.setattr(MockSource, "event_types", None)
    assert faults(match="any.thing", payload={"a": "#root.data.any"}) == []
    assert len(faults(sources="support", payload={"a": "#root.data.any"})) == 1
    assert len(faults({"support": SOURCES["support"]}, match="any.thing")) == 1
    monkeypatch.setattr(MockSource, "event_types", {"mock.open": None})
    assert faults(payload={"a": "#root.data.any"}) == []


def test_check_fails_with_every_fault(write):
    path = write("{sources: {mock: }, sinks: {command: {command: 'echo #root.di', match: mok.*}}}")
    error = CliRunner().invoke(check, ["-c", str(path)]).exception
    assert isinstance(error, ConfigError)
    assert [line.split(":")[0].strip() for line in str(error).splitlines()[1:]] == [
        "sinks.command.match",
        "sinks.command.command",
    ]


@pytest.mark.parametrize("get_attachments", [False, True])
def test_check_says_when_attachments_are_wanted_but_not_emitted(tmp_path, get_attachments):
    sources = SOURCES | {"support": SOURCES["support"] | {"get_attachments": get_attachments}}
    sinks = {"files": {"type": "stdout", "match": "imap.attachment_received"}}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"sources": sources, "sinks": sinks}))
    result = CliRunner().invoke(check, ["-c", str(tmp_path / "c.yaml")])
    assert result.exit_code == 0
    assert ("Sink files gets no attachments" in result.output) != get_attachments
