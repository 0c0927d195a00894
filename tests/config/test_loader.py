import math
import subprocess
import sys
from pathlib import Path

import pytest

from postbell.config.loader import load_config, load_node_config
from postbell.connectors import build_sink
from postbell.errors import ConfigError

ACCOUNT = "sources:\n  imap:\n    host: h\n    username: u\n    password: {}\n"


def password(config):
    return config.sources["imap"].password.get_secret_value()


def test_defaults(load, tmp_path):
    config = load("sources:\n  mock:\nsink:\n  stdout: null\n")
    assert (config.redis, config.broker, config.secret_key, config.flower) == (None,) * 4
    assert (config.path, config.data_dir) == (tmp_path / "config.yaml", tmp_path / "data")
    assert dict(config.server) == {"host": "127.0.0.1", "port": 8000, "token": None}
    assert (config.max_backlog, config.retention) == (10**9, 7 * 86400)
    assert (config.source_names, config.sink_names) == (("mock",), ("stdout",))
    assert config.sinks["stdout"].match == ("*",)
    assert not build_sink("stdout", config.sinks["stdout"]).durable


def test_paths_start_at_the_file_wherever_we_run(write, tmp_path, monkeypatch):
    write("data_dir: state")
    monkeypatch.chdir(tmp_path.parent)
    assert load_config(Path(tmp_path.name, "config.yaml")).data_dir == tmp_path / "state"


@pytest.mark.parametrize("value", ["", "{}", "null", "{port: '5555'}"])
def test_flower_is_on_where_its_key_is_present(load, value):
    assert dict(load(f"flower: {value}").flower) == {"host": "127.0.0.1", "port": 5555}


@pytest.mark.parametrize(
    "text",
    ["007", "yes", "null", "~", "1e3", "1:30", "2027-01-02", "0x1F", "pa$$W", "$abc", "a${b", "="],
)
def test_a_password_stays_as_typed(load, text):
    assert password(load(ACCOUNT.format(text))) == text


def test_null_leaves_out_an_optional_key(load):
    config = load("""
        redis: null
        server: {token: null, port: ~}
        sinks: {webhook: {url: "http://a", secret: null, headers: null, ca_file: }}
    """)
    assert (config.redis, config.server.token, config.server.port) == (None, None, 8000)
    sink = config.sinks["webhook"]
    assert (sink.secret, sink.headers, sink.ca_file) == (None, {}, None)


def test_names_are_any_text(load):
    config = load("sources: {007: &m {type: mock}, no: *m, null: *m, 'a@b.c / 支援': *m}")
    assert list(config.sources) == ["007", "no", "null", "a@b.c / 支援"]


@pytest.mark.parametrize("reference", ["${PW}", "'${PW}'", "$PW", "${PW:-other}"])
def test_a_variable_cannot_change_the_structure(load, monkeypatch, reference):
    monkeypatch.setenv("PW", 'a: "b" #c, }${HOME}')
    assert password(load(ACCOUNT.format(reference))) == 'a: "b" #c, }${HOME}'


def test_variables_in_text_with_defaults_and_escapes(load, monkeypatch):
    monkeypatch.setenv("PORT", "81")
    assert load("server: {port: ${PORT}}").server.port == 81
    config = load(ACCOUNT.format("a${PORT}$${PORT}${NOT_SET:-z}$PORT"))
    assert password(config) == "a81${PORT}z$PORT"


def test_env_file_is_read_as_it_is_and_real_variables_win(load, tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfexport PW=a${HOME}$b#c\r\nPORT=1\r\n")
    monkeypatch.setenv("PORT", "2")
    config = load(ACCOUNT.format("${PW}") + "server: {port: $PORT}")
    assert (password(config), config.server.port) == ("a${HOME}$b#c", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    text = "---\n" + ACCOUNT.format("pä") + "---\n"
    assert password(load(text.replace("\n", "\r\n").encode(encoding))) == "pä"


def test_merge_keys_yield_to_own_and_earlier_keys(load):
    config = load("""
        x-a: &a {type: mock, freq: 1}
        x-b: &b {freq: 2}
        sources:
          own: {freq: 3, <<: *a}
          earlier: {<<: [*b, *a]}
    """)
    assert [source.freq for source in config.sources.values()] == [3, 2]


def test_an_inboxclaw_config(load, tmp_path):
    config = load("""
        $schema: ./config.schema.json
        server: {host: 0.0.0.0, port: 8001}
        database: {db_path: ./data/data2.db, days: 30, echo: false}
        sources: {test: {type: mock, interval: "1:30"}}
        sink: {webhook: {url: "http://a/b", match: [mock.*, a.b], headers: {X-N: 1}}}
    """)
    assert (config.data_dir, config.retention) == (tmp_path / "data/data2.postbell", 30 * 86400)
    assert config.sources["test"].freq == 90
    assert config.sinks["webhook"].match == ("mock.*", "a.b")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("database: {retention_days: 0}", math.inf),
        ("database: {days: -1}", math.inf),
        ("database: {}", 7 * 86400),
        ("retention: forever", math.inf),
        ("retention: 0", 0),
    ],
)
def test_retention(load, text, seconds):
    assert load(text).retention == seconds


def test_node_config_needs_no_connector_and_none_of_their_variables(write):
    path = write(ACCOUNT.format("${NOT_SET}") + "sinks: {app: {type: webhook}}")
    assert load_node_config(path).sink_names == ("app",)
    script = (
        "import pathlib, sys; from postbell.config.loader import load_node_config;"
        "load_node_config(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"pycurl", "imapclient", "celery", "postbell.sources.imap"} & set(modules)


def test_node_config_follows_aliases_into_the_sources(write):
    config = load_node_config(
        write("""
            sources:
              <<: {merged: {type: mock}}
              a: {host: &host mail.test, more: [{deep: &port 8123}], inner: {}}
              b: &b {port: 5001}
            server: {host: *host, port: *port}
            flower: *b
        """)
    )
    assert config.source_names == ("a", "b", "merged")
    assert (config.server.host, config.server.port, config.flower.port) == ("mail.test", 8123, 5001)


def test_node_config_refuses_deep_nesting_in_a_source(write):
    with pytest.raises(ConfigError, match=r"sources\.a\.b: nested more than 32"):
        load_node_config(write("sources: {a: " + "{b: " * 5000 + "}" * 5001))


def test_secrets(load):
    config = load(f"""
        redis: redis://:redis%2Fpw@db/0
        broker: redis://db/1
        secret_key: {"k" * 32}
        server: {{token: api-token}}
        sources: {{imap: {{host: h, username: ada, password: mail-pw}}}}
        sinks:
          webhook:
            url: https://me:url-pw@example.org/hook/T0123456789abcdef?key=abc&page=1
            secret: whsec_c2lnbmluZw==
            headers: {{Authorization: Bearer header-token}}
    """)
    secrets = config.secrets()
    assert {"redis/pw", "k" * 32, "api-token", "mail-pw", "c2lnbmluZw==", "header-token"} < secrets
    assert {"url-pw", "T0123456789abcdef", "abc"} < secrets
    assert not {"redis://db/1", "hook", "1", "ada", "example.org", ""} & secrets
    assert not any(secret in repr(config) for secret in secrets)


def test_ten_thousand_sources(load):
    entries = (
        f"  a{n}: {{type: imap, host: h, username: u, password: p{n}}}" for n in range(10**4)
    )
    config = load("\n".join(["sources:", *entries]))
    assert len(config.sources) == len(config.secrets()) == 10**4


def test_a_missing_empty_or_unreadable_file(tmp_path, write):
    for path in [tmp_path / "absent.yaml", write("# nothing\n")]:
        with pytest.raises(ConfigError, match="postbell init"):
            load_config(path)
    with pytest.raises(ConfigError, match="Is a directory"):
        load_config(tmp_path)
