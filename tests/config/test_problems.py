import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postbell.config.loader import load_config
from postbell.errors import ConfigError


def test_every_problem_is_listed_once_with_its_line_and_fix(problems, monkeypatch, tmp_path):
    monkeypatch.setenv("APP_HOOK_URL", "http://a")
    assert problems("""\
        server:
          prot: 80
        sources:
          a:
            type: mock
            poll_interval: -1s
          b: {type: mok}
          b: {type: mock}
        sinks:
          app:
            type: webhook
            url: ${APP_HOOK_ULR}
            concurrency: many
          webhook:
    """) == [
        "line 2: server.prot: unknown key; did you mean `port`?",
        "line 6: sources.a.poll_interval: must not be negative",
        "line 7: sources.b.type: unknown type; did you mean `mock`?",
        "line 8: sources.b: repeats the key on line 7; remove or rename one",
        "line 12: sinks.app.url: the variable APP_HOOK_ULR is not set; export it or add it to "
        f"{tmp_path / '.env'} (did you mean APP_HOOK_URL?)",
        "line 13: sinks.app.concurrency: must be a whole number",
        "line 14: sinks.webhook.url: is required; add it",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("source: {}", "did you mean `sources`?"),
        ("sink: {}\nsinks: {}", "same key"),
        ("sources: {mock: {freq: 1, poll_interval: 2}}", "`freq` and `poll_interval`"),
        ("retention: 1d\ndatabase: {days: 1}", "keep one"),
        ("database: {days: nan}", "database.days: must be a finite number"),
        ("sources:\n- type: mock", "no dashes"),
        (
            "sources: {inbox: {host: h}}",
            "sources.inbox.type: is required; use one of: faktury_online, fio",
        ),
        ("sources: {a: {type: [mock]}}", "sources.a.type: unknown type"),
        ("sources: {a: mock}", "sources.a: must be a section"),
        ('sources: {"a\\nb": {type: mock}}', r"sources.a\nb: a name must"),
        (f"sources: {{{'n' * 201}: {{type: mock}}}}", "a name must"),
        ("sinks: {stdout: {match: [a, [b]]}}", "sinks.stdout.match[1]: must be text"),
        ("sinks:\n  stdout:\n    match: *.updated", "single quotes"),
        ("server: {port: 70000}", "server.port: must be less than or equal to 65535"),
        ("server: {host: ''}", "must not be empty"),
        ("server: {token: ''}", "not empty"),
        ("redis: localhost:6379", "redis://host"),
        ("redis: redis://db/zero", "redis://host"),
        ("redis: ${A B}", "$${"),
        ("broker: mq", "amqp://"),
        ("server:\n\tport: 1", "not tabs"),
        ("data_dir:\xa0a\nretention: 1d", "no-break space"),
        ("server:\n\xa0\xa0port: 1", "no-break space"),
        ("server: {}\n---\nflower:", "second document"),
        ("server: {<<: text}", "<< takes a section"),
        ("just text", "the file must be a section"),
        ("a: b\nc: pä".encode("cp1252") + b"ss", "line 2: invalid"),
        ("x-a: &a [*a]", "no finished &anchor"),
        pytest.param("x-a: " + "[" * 100_000, "nest", id="nesting"),
        pytest.param(
            "x-0: &a0 [a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)),
            "levels deep",
            id="nesting by aliases",
        ),
        pytest.param(
            "x-0: &a0 a\n"
            + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "counting aliases",
            id="expansion",
        ),
    ],
)
def test_a_mistake_is_named(problems, text, expected):
    [problem] = problems(text)
    assert expected in problem


@pytest.mark.parametrize(
    "text",
    [
        *(f"secret_key: {start}hush" for start in "!&*@%`\"'[{|>"),
        "secret_key: hush",
        "secret_key: hush: hush",
        'secret_key: "hush\\qhush"',
        "secret_key: a${hush!}",
        "server: {token: a,hush}",
        "server: {token:hush}",
        "server: {token=hush}",
        "server:\n  token:hush\n  port: 1",
        "redis: redis://:hush/hush@db",
        "redis: redis://[hush@db",
        "broker: amqp://me:hush#@mq",
        "sources:\n  imap:\n    host: h\n    username: u\n    password: #hush",
        "sinks: {webhook: {url: 'http://a', headers: {Authorization Bearer hush}}}",
        "sinks: {webhook: {url: 'http://a', headers: [X-Key: hush]}}",
    ],
)
def test_a_mistyped_secret_is_refused_and_not_shown(problems, text):
    found = problems(text)
    assert found
    assert "hush" not in "".join(found)


def test_thousands_of_problems_are_counted(problems):
    entries = (f"  a{n}: {{type: mock, freq: $NOT_SET_{n}}}" for n in range(3000))
    assert problems("\n".join(["sources:", *entries]))[-1] == "and 2800 more"


WORDS = "sources sinks mock webhook imap type url headers match freq server flower redis database"
PIECES = [*(f"{word}: " for word in WORDS.split()), *WORDS.split(), *"{}[],'\"-?~#1\0é"]
PIECES += ["\n", "\n  ", "\n    ", "&a ", "*a ", "<<: ", "${A}", "null", "!!str ", "---\n", "%YAML"]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_loads_or_gives_a_config_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_bytes(text.encode())
    try:
        assert load_config(path).path == path
    except ConfigError as error:
        assert str(path) in str(error)
