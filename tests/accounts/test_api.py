"""The routes under /sources, with no worker: nothing here connects to a source's address."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from postbell.config.account_rules import address_of, local_keys, secret_keys
from postbell.config.loader import load_config
from postbell.engine.listening import Listeners
from postbell.engine.node import Node
from postbell.errors import ConfigError
from postbell.settings import ConfigFile, Settings, SourceSettings
from postbell.store import accounts, keys

PASSWORD = "correct horse battery"
MAIL = {"type": "imap", "host": "127.0.0.1", "username": "ada", "password": PASSWORD}


def add(api, name="ada", status=201, **settings):
    return api.post("/sources", {"name": name} | MAIL | settings, status=status)


def settings_of(api, name="ada"):
    return api.node.accounts.current(name).settings


def password_of(api, name="ada"):
    return settings_of(api, name).password.get_secret_value()


def test_a_source_is_added_changed_and_removed_and_its_password_is_never_shown(api):
    replies = [add(api, "a/b ü", poll_interval="5m")]
    path = "/sources/a/b%20%C3%BC"
    replies.append(api.call("PATCH", path, {"freq": 7, "after_delivery": {"seen": True}}))
    assert (settings_of(api, "a/b ü").freq, password_of(api, "a/b ü")) == (7, PASSWORD)
    shown = api.get(path)["settings"]
    assert shown == MAIL | {"password": "***", "freq": 7, "after_delivery": {"seen": True}}
    replies.append(api.call("PUT", path, shown | {"freq": None}))
    assert (settings_of(api, "a/b ü").freq, password_of(api, "a/b ü")) == (60, PASSWORD)
    listed = api.get("/sources")["sources"]
    assert [(it["name"], it["origin"]) for it in listed] == [("a/b ü", "api"), ("in", "file")]
    assert api.get("/sources?limit=1")["next"] == "a/b ü"
    stored = api.store.redis.hgetall(keys.ACCOUNTS)
    assert PASSWORD not in f"{replies}{listed}{stored}"
    assert api.node.redact(f"LOGIN {PASSWORD}") == "LOGIN ***"
    assert api.code("DELETE", path) == 204
    assert [api.code(method, path, {}) for method in ("GET", "PATCH", "DELETE")] == [404] * 3
    assert api.get("/status")["sources"]["a/b ü"]["state"] == "removed"


@pytest.mark.parametrize(
    "change",
    [
        {"host": "localhost"},
        {"port": 1},
        {"security": "none"},
        {"provider": "fastmail"},
        {"base_url": "http://127.0.0.1:1"},
        {"tls_ciphers": "ALL"},
    ],
)
def test_a_new_address_needs_the_credential_again(api, change):
    add(api)
    for method, body in [("PATCH", change), ("PUT", MAIL | {"password": "***"} | change)]:
        [problem] = api.call(method, "/sources/ada", body, status=422)["problems"]
        assert problem["key"] == "password" and "must be given again" in problem["message"]
    assert address_of(settings_of(api)) == {"host": "127.0.0.1"}
    api.call("PATCH", "/sources/ada", change | {"password": 1234})
    assert password_of(api) == "1234"


@pytest.mark.parametrize(
    "key", ["ca_file", "token_file", "service_account_file", "certificate_file", "attachment_store"]
)
def test_no_setting_names_a_file_or_reveals_whether_one_exists(api, tmp_path, key):
    values = [str(tmp_path / "config.yaml"), str(tmp_path / "absent"), "s3://bucket"]
    [detail] = {add(api, status=422, **{key: value})["detail"] for value in values}
    assert f"{key}: can name a file" in detail


def test_no_variable_is_read(api, monkeypatch):
    monkeypatch.setenv("JIRA_API_TOKEN", "from the environment")
    add(api, password="${JIRA_API_TOKEN}", username="$JIRA_API_TOKEN")
    assert (password_of(api), settings_of(api).username) == ("${JIRA_API_TOKEN}", "$JIRA_API_TOKEN")
    jira = {"name": "jira", "type": "jira", "url": "http://127.0.0.1:1"}
    assert "api_token: is required" in api.post("/sources", jira, status=422)["detail"]


def test_the_rules_cover_a_plug_ins_settings():
    class Step(BaseModel):
        output: Path | None = None

    class Login(Settings):
        target: str
        key: SecretStr

    class Custom(SourceSettings):
        steps: dict[str, list[Step]] | None = None
        certificates: tuple[ConfigFile, ...] = ()
        password_command: str = ""
        login: Login

    login = {"login": {"target": "ftp://a", "key": "k"}, "type": "custom"}
    local = {"steps": {"a": [{}, {"output": "x"}]}, "certificates": [], "password_command": "x"}
    assert list(local_keys(Custom, login | local)) == [
        ("steps", "a", 1, "output"),
        ("certificates",),
        ("password_command",),
    ]
    assert list(secret_keys(Custom(**login), login)) == [("login", "key")]
    assert address_of(Custom(**login)) == {"login.target": "ftp://a"}


def test_a_name_belongs_to_the_file_or_to_the_api(api, tmp_path):
    other = tmp_path / "other.yaml"

    def join(name):
        other.write_text(api.node.config.path.read_text().replace("  in:", f"  {name}:"))
        node = Node(load_config(other), list)
        node.id += "0"
        node.join()

    add(api)
    with pytest.raises(ConfigError, match="'ada' was added through the API"):
        join("ada")
    join("elsewhere")
    for name in ("in", "elsewhere", "ada"):
        add(api, name, status=409)
    assert api.code("DELETE", "/sources/in") == api.code("PUT", "/sources/in", MAIL) == 409
    assert api.get("/status")["sources"]["ada"]["state"] == "starting"


@pytest.mark.parametrize(
    "body",
    [
        "[]",
        "{",
        "[" * 100_000,
        {"name": 1},
        {"name": "..", **MAIL},
        {"name": "a", **MAIL, "type": ["imap"]},
        {"name": "a", **MAIL, "password": "***"},
        {"name": "a", **MAIL, "mailbox": json.loads("[" * 50 + "]" * 50)},
        {"name": "a", **MAIL, "freq": 1, "poll_interval": 2},
    ],
    ids=range(9),
)
def test_bad_input_is_refused_without_being_repeated(api, body):
    assert PASSWORD not in str(api.post("/sources", body, status=422))
    assert accounts.account_names(api.store) == []


def test_an_import_takes_all_rows_or_none(api):
    good = "name;host;port;username;password\r\na;127.0.0.1;;a;x\r\n\r\nb;127.0.0.1;143;b;y\r\n"
    bad = good + "c;127.0.0.1;lots;c;z\r\na;127.0.0.1;;a;x\r\nin;127.0.0.1;;a;x\r\n"
    problems = api.post("/sources/import", bad, status=422)["problems"]
    assert [(it["row"], it["key"]) for it in problems] == [(5, "port"), (6, "name"), (7, "name")]
    assert accounts.account_names(api.store) == []
    assert api.post("/sources/import", good) == {"added": 2, "changed": 0, "unchanged": 0}
    again = good.replace(";a;x", ";ada;")
    assert api.post("/sources/import", again) == {"added": 0, "changed": 1, "unchanged": 1}
    assert password_of(api, "a") == "x"


def test_a_process_hears_of_one_change_alone_and_of_all_after_a_large_import(api):
    other = Node(api.node.config, list)
    rows = "".join(f"a{number},127.0.0.1,u,p\n" for number in range(1500))
    add(api)
    assert other.accounts.catch_up() == {"ada"}
    api.code("DELETE", "/sources/ada")
    api.post("/sources/import", "name,host,username,password\n" + rows)
    assert len(other.accounts.catch_up()) == 1501
    api.call("PATCH", "/sources/a7", {"mailbox": ["INBOX", "Sent"]})
    assert other.accounts.catch_up() == {"a7"}
    assert (len(other.accounts.pushes), other.accounts.pushes["a7"].connections) == (1500, 2)
    other.store.close()


def test_an_inbound_source_gets_its_url_at_once_and_nobody_elses(api):
    hook = {"type": "webhook", "token": "first-token"}
    api.post("/sources", {"name": "shop", **hook}, status=201)
    assert api.code("POST", "/hooks/shop", {"a": 1}, token="first-token") == 200
    for path, status in [("/hooks/shop", 409), ("/app/mark-processed", 409), ("/status", 422)]:
        api.post("/sources", {"name": "other", "path": path, **hook}, status=status)
    api.call("PATCH", "/sources/shop", {"token": "second-token"})
    assert api.code("POST", "/hooks/shop", {"a": 2}, token="first-token") == 401
    assert api.code("DELETE", "/sources/shop") == 204
    assert api.code("POST", "/hooks/shop", {"a": 3}, token="second-token") == 401
    assert [event["data"] for event in api.get("/events?source=shop")["events"]] == [{"a": 1}]


def test_accounts_with_one_subscription_share_a_listener(api):
    push = {"topic": "projects/p/topics/bell", "subscription": "bell"}
    name, listeners = "projects/p/subscriptions/bell", Listeners(api.node)
    for user in ("ada", "bob"):
        gmail = {"type": "gmail", "username": user, "base_url": "http://127.0.0.1:1", "push": push}
        api.call("PUT", f"/sources/{user}", gmail, status=201)
        assert listeners.set_account(user, api.node.accounts.pushes[user].listeners) == {name}
    assert listeners.names() == {name} and listeners.build(name)
    assert accounts.any_needs_watcher(api.store)
    for user in ("ada", "bob"):
        api.code("DELETE", f"/sources/{user}")
        listeners.set_account(user, ())
    assert not listeners.names() and not accounts.any_needs_watcher(api.store)


def test_an_account_reaches_only_tokens_that_were_stored_for_its_address(api):
    api.node.vaults.of("in").put("tokens", b"the file's")
    oauth = {"provider": "gmail", "password": None}
    for name in ("ada", "twin"):
        add(api, name, **oauth)
    ada = api.node.accounts.current("ada").vault
    assert ada.get("tokens") is None
    ada.put("tokens", b"ada's")
    assert api.node.accounts.current("twin").vault.get("tokens") == b"ada's"
    api.call("PATCH", "/sources/ada", {"port": 1})
    assert api.node.accounts.current("ada").vault.get("tokens") is None
