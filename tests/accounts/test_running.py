"""Accounts, reloads and key rotation through the installed command, while Postbell runs."""

from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from postbell.cli import main
from postbell.store import data_key, keys
from postbell.store.access import open_store
from tests.api.rig import TOKEN, Client
from tests.oauth.rig import ADA, SECRET_KEY, account, sign_in, take_xoauth2
from tests.servers.postbell import Postbell, subjects, webhook_sink
from tests.servers.receiver import Receiver
from tests.servers.scripted_imap import ScriptedImap
from tests.servers.support import free_port, is_listening, make_mail, wait_until

NEW_KEY = "n" * 32


def cli(postbell, *arguments, exit_code=0, **options):
    """In this process, which saves the start of an interpreter."""
    config = str(postbell.folder / "config.yaml")
    result = CliRunner().invoke(main, [*arguments, "-c", config], catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result.output


def start(postbell, *command):
    process = postbell.start(*command)
    wait_until(lambda: "postbell.started" in process.logs(), 60)
    return process


def watcher_of(process):
    return next((it for title, it in process.children().items() if "watch" in title), None)


def idling(process, port):
    found = watcher.net_connections("tcp") if (watcher := watcher_of(process)) else []
    return sum(it.status == psutil.CONN_ESTABLISHED and it.raddr.port == port for it in found)


@pytest.fixture
def trusting(dovecot, monkeypatch):
    """An account cannot name a `ca_file`, so the machine trusts the test's CA."""
    monkeypatch.setenv("SSL_CERT_FILE", str(dovecot.ca_file))
    return {"host": "localhost", "port": dovecot.tls_port, "freq": "1h"}


def test_an_accounts_life_in_one_run(postbell, receiver, dovecot, user, trusting):
    postbell.configure(server={"port": free_port()}, sinks={"app": webhook_sink(receiver)})
    run = start(postbell, "run")
    assert not watcher_of(run)
    dovecot.deliver(user, [make_mail("first")])
    given = [f"{key}={value}" for key, value in trusting.items()]
    cli(postbell, "sources", "add", "mail", *given, f"username={user}", "password=wrong-one")
    postbell.wait_for("source", "mail", state="needs_login")
    assert "Rotated" in cli(postbell, "rotate-key")
    cli(postbell, "sources", "set", "mail", "password=-", input=dovecot.password + "\n")
    wait_until(lambda: subjects(receiver) == ["first"] and idling(run, dovecot.tls_port))
    dovecot.deliver(user, [make_mail("pushed")])
    wait_until(lambda: subjects(receiver) == ["first", "pushed"])
    assert "0 new event" in postbell.call("poll", "mail", "--wait")
    assert "ok      source mail" in postbell.call("check", "--connect")
    assert "pushed" in cli(postbell, "events", "--source", "mail")
    assert "sources remove" in cli(postbell, "forget", "mail", exit_code=1)
    cli(postbell, "sources", "pause", "mail")
    assert "paused" in cli(postbell, "sources", "list")
    wait_until(lambda: not idling(run, dovecot.tls_port))
    cli(postbell, "sources", "resume", "mail")
    wait_until(lambda: idling(run, dovecot.tls_port))
    cli(postbell, "sources", "remove", "mail")
    wait_until(lambda: not idling(run, dovecot.tls_port))
    cli(postbell, "forget", "mail")
    assert "mail" not in cli(postbell, "status")
    assert run.stop() == 0
    files = [path for path in postbell.folder.rglob("*") if path.is_file()]
    on_disk = b"".join(path.read_bytes() for path in files).decode("latin-1")
    assert keys.ACCOUNTS in on_disk
    assert "wrong-one" not in on_disk and dovecot.password not in on_disk


def test_a_reload_applies_a_good_config_and_nothing_of_a_bad_one(postbell, receiver):
    mock, env = {"type": "mock", "freq": "100ms"}, postbell.folder / ".env"
    env.write_text(f"HOOK={receiver.url}")
    sinks = {"app": {"type": "webhook", "url": "${HOOK}"}}
    postbell.configure(server={"port": free_port()}, sources={"old": mock}, sinks=sinks)
    run = start(postbell, "run")
    cli(postbell, "sources", "add", "added", "type=mock", "interval=100ms")
    wait_until(lambda: receiver.events)
    children = run.children()
    for keys_, cause in [
        ({"sources": {"new": mock | {"freq": "soon"}}}, "sources.new.freq"),
        ({"sources": {"added": mock}}, "'added' was added through the API"),
        ({"sources": {"new": mock}, "flower": {}}, "`flower` needs a restart"),
    ]:
        postbell.configure(**keys_)
        assert cause in cli(postbell, "reload", exit_code=1)
    assert run.children() == children
    del postbell.config["flower"]
    postbell.configure()
    with Receiver() as second:
        env.write_text(f"HOOK={second.url}")
        report = "1 source(s) added (new); 1 source(s) removed (old); 1 sink(s) changed (app)"
        assert report in cli(postbell, "reload")
        postbell.wait_for("source", "old", state="removed")
        wait_until(lambda: {"new", "added"} <= {it["source"]["name"] for it in second.events})
    assert run.stop() == 0


def test_nodes_with_different_files_share_accounts_and_lose_no_event(
    postbell, tmp_path, outside_redis, receiver, dovecot, user, trusting
):
    hook = {"type": "webhook", "token": "hook-token"}
    with Postbell(tmp_path / "newer") as newer, Receiver() as audit:
        ports = [free_port(), free_port()]
        for node, port in zip([postbell, newer], ports, strict=True):
            server = {"port": port, "token": TOKEN}
            sinks = {"app": webhook_sink(receiver)}
            node.configure(
                redis=outside_redis.url, secret_key=SECRET_KEY, server=server, sinks=sinks
            )
        newer.configure(sources={"new": hook}, sinks=sinks | {"audit": webhook_sink(audit)})
        runs = [start(postbell, "run"), start(newer, "run")]
        wait_until(lambda: all(map(is_listening, ports)))
        apis, users = [Client(port) for port in ports], [f"{user}-{n}" for n in range(16)]
        rows = [f"{it},localhost,{trusting['port']},1h,{it},{dovecot.password}\n" for it in users]
        apis[0].post("/sources/import", "name,host,port,freq,username,password\n" + "".join(rows))
        apis[1].post("/sources", {"name": "shop", **hook}, status=201)

        def shares():
            return [idling(run, dovecot.tls_port) for run in runs]

        def send(api, path, name):
            return api.code("POST", path, {"subject": name}, token="hook-token") == 200

        wait_until(lambda: sum(shares()) == len(users) and all(shares()), 60)
        wait_until(lambda: send(apis[0], "/hooks/shop", "by the old node"))
        assert send(apis[1], "/hooks/new", "by the new node")
        for name in users:
            dovecot.deliver(name, [make_mail(name)])
        assert runs.pop(0).stop() == 0
        wait_until(lambda: shares() == [len(users)], 60)
        for name in users:
            dovecot.deliver(name, [make_mail(f"{name} later")])
        sent = {"by the old node", "by the new node", *users, *(f"{it} later" for it in users)}
        wait_until(lambda: set(subjects(receiver)) == set(subjects(audit)) == sent, 60)


@pytest.mark.parametrize("damage", [b"AAAA", b"\xff\xfe"])
def test_a_damaged_account_holds_up_no_command(postbell, outside_redis, damage):
    sinks = {"out": {"type": "stdout", "sources": ["a*"], "match": "mock.*"}}
    postbell.configure(redis=outside_redis.url, secret_key=SECRET_KEY, sinks=sinks)
    for name in ("ada", "amy"):
        cli(postbell, "sources", "add", name, "type=mock")
    with open_store(postbell.node_config) as store:
        store.redis.hset(keys.ACCOUNTS, "ada", damage)
    ada, amy = postbell.json("sources", "list")["sources"]
    assert (ada["state"], ada["settings"], amy["settings"]) == ("failing", None, {"type": "mock"})
    assert ada["last_error"] == "The settings of 'ada' are damaged; remove and add it again."
    assert ada["last_error"] in cli(postbell, "sources", "list")
    postbell.call("check")
    cli(postbell, "sources", "remove", "ada")
    cli(postbell, "sources", "add", "ada", "type=mock")
    assert "damaged" not in cli(postbell, "sources", "list")


def test_a_key_in_the_config_is_rotated(postbell, outside_redis):
    postbell.configure(redis=outside_redis.url, secret_key=SECRET_KEY)
    cli(postbell, "sources", "add", "a", "type=mock")
    postbell.configure(secret_key=NEW_KEY)
    assert "postbell rotate-key" in cli(postbell, "sources", "list", exit_code=1)
    assert "does not open" in cli(postbell, "rotate-key", input="x" * 32, exit_code=1)
    cli(postbell, "rotate-key", env={"POSTBELL_OLD_KEY": SECRET_KEY})
    assert "mock" in cli(postbell, "sources", "list")
    postbell.configure(secret_key=SECRET_KEY)
    assert "differs" in cli(postbell, "sources", "list", exit_code=1)


@pytest.mark.parametrize("crash_after", ["rewrap", "rename"])
def test_a_crash_in_a_rotation_locks_nobody_out(postbell, monkeypatch, crash_after):
    postbell.configure()
    cli(postbell, "sources", "add", "a", "type=mock")
    key_file = postbell.folder / "data" / "secret_key"
    first = key_file.read_text().strip()
    owner = data_key if crash_after == "rewrap" else Path
    step = getattr(owner, crash_after)

    def crashing(*arguments):
        step(*arguments)
        if owner is data_key or arguments[1].name == "secret_key":
            raise SystemExit(9)

    with monkeypatch.context() as patch:
        patch.setattr(owner, crash_after, crashing)
        cli(postbell, "rotate-key", exit_code=9)
    assert "mock" in cli(postbell, "sources", "list")
    cli(postbell, "rotate-key")
    assert "mock" in cli(postbell, "sources", "list")
    with open_store(postbell.node_config) as store:
        assert not data_key.opens(store, first)


def test_a_sign_in_serves_one_address_and_forget_deletes_its_tokens(
    postbell, microsoft, monkeypatch
):
    microsoft.person = ADA
    monkeypatch.setenv("SSL_CERT_FILE", str(microsoft.ca_file))
    capabilities = "IMAP4rev1 AUTH=XOAUTH2"
    with (
        ScriptedImap(capabilities=capabilities) as own,
        ScriptedImap(capabilities=capabilities) as other,
    ):
        postbell.configure(sources={"mail": account(microsoft, **take_xoauth2(own, microsoft))})
        added = account(microsoft, **take_xoauth2(other, microsoft))
        del added["ca_file"]
        cli(postbell, "sources", "add", "added", *(f"{k}={v}" for k, v in added.items()))
        assert "added" not in sign_in(postbell, microsoft, "microsoft", "mail")
        report = cli(postbell, "check", "--connect", exit_code=1)
        assert "ok      source mail" in report
        assert f"FAILED  source added: {ADA} has not signed in" in report
        assert f"port={other.port}" in sign_in(postbell, microsoft, "microsoft", "added")
        cli(postbell, "check", "--connect")
    postbell.configure(sources={})
    cli(postbell, "sources", "remove", "added")
    for name in ("mail", "added"):
        cli(postbell, "forget", name)
    with open_store(postbell.node_config) as store:
        assert not store.redis.keys(f"{keys.VAULT}*")
