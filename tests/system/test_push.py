"""Push through the installed command. Timed polls are an hour apart, so they explain nothing."""

import threading
from contextlib import closing

import psutil

from postbell.sources.imap.idle import LOGIN_THREADS
from postbell.store.access import redis_url
from postbell.store.client import Store
from postbell.store.jobs import read_job
from tests.servers.dovecot import Dovecot
from tests.servers.postbell import imap_source, subjects, webhook_sink
from tests.servers.scripted_imap import ScriptedImap
from tests.servers.support import make_mail, wait_until


def connections(process, dovecot):
    """How many connections to Dovecot the watcher under this command holds."""
    return sum(
        connection.status == psutil.CONN_ESTABLISHED and connection.raddr.port == dovecot.tls_port
        for connection in process.child("postbell watch").net_connections("tcp")
    )


def accounts(dovecot, user, count):
    users = [f"{user}-{number}" for number in range(count)]
    return {name: imap_source(dovecot, name, freq="1h") for name in users}


def expect_push(dovecot, receiver, user, subject):
    dovecot.deliver(user, [make_mail(subject)])
    wait_until(lambda: subject in subjects(receiver))


def test_mail_arrives_by_push_also_after_a_restart_of_the_server(postbell, receiver, user):
    with Dovecot() as dovecot:
        postbell.configure(
            sources={"mail": imap_source(dovecot, user, freq="1h")},
            sinks={"app": webhook_sink(receiver)},
        )
        run = postbell.start("run")
        # The poll that a new connection asks for can explain only one mail of each pair.
        wait_until(lambda: connections(run, dovecot))
        expect_push(dovecot, receiver, user, "one")
        expect_push(dovecot, receiver, user, "two")
        dovecot.stop()
        dovecot.deliver(user, [make_mail("meanwhile")])
        dovecot.start()
        wait_until(lambda: "meanwhile" in subjects(receiver))
        expect_push(dovecot, receiver, user, "three")
        assert run.stop() == 0
    assert subjects(receiver) == ["one", "two", "meanwhile", "three"]
    assert "Traceback" not in postbell.logs()


def test_a_notice_during_a_poll_leads_to_another(postbell, receiver):
    idlers, fetching, go_on = [], threading.Event(), threading.Event()

    def accept_idle(exchange):
        idlers.append(exchange)
        exchange.send(b"+ idling\r\n")
        exchange.hang()

    def hold_fetch(exchange):
        fetching.set()
        go_on.wait(30)
        exchange.behave()

    with ScriptedImap(capabilities="IMAP4rev1 IDLE") as server:
        server.on("^IDLE", accept_idle)
        account = {"type": "imap", "host": "127.0.0.1", "security": "none", "freq": "1h"}
        account |= {"username": "ada", "password": server.password}
        postbell.configure(
            sources={"mail": account | {"port": server.port}},
            sinks={"app": webhook_sink(receiver)},
        )
        postbell.start("run")
        wait_until(lambda: server.count("^EXAMINE") == 3)  # Two polls, and the watcher.
        server.on(r"BODY\.PEEK\[\]", hold_fetch, times=1)
        server.inbox.add(make_mail("first"))
        idlers[0].send(b"* 1 EXISTS\r\n")
        assert fetching.wait(30)
        server.inbox.add(make_mail("second"))
        idlers[0].send(b"* 2 EXISTS\r\n")
        with closing(Store(redis_url(postbell.node_config))) as store:
            wait_until(lambda: read_job(store, "source", "mail", "again")["again"])
        go_on.set()
        wait_until(lambda: subjects(receiver) == ["first", "second"])


def test_no_idle_connection_is_opened_when_switched_off_or_for_a_wrong_password(
    postbell, dovecot, receiver, user
):
    postbell.configure(
        sources={
            "off": imap_source(dovecot, f"{user}-off", freq="1h", idle=False),
            "wrong": imap_source(dovecot, f"{user}-wrong", freq="1h", password="not-this"),
            "on": imap_source(dovecot, user, freq="1h"),
        },
        sinks={"app": webhook_sink(receiver)},
    )
    run = postbell.start("run")
    postbell.wait_for("source", "off", state="ok")
    postbell.wait_for("source", "wrong", state="needs_login")
    for subject in ("one", "two", "three", "four"):  # Longer than the watcher takes to connect.
        expect_push(dovecot, receiver, user, subject)
    assert connections(run, dovecot) == 1
    assert (dovecot.logins(f"{user}-off"), dovecot.logins(f"{user}-wrong")) == (1, 1)


def test_watchers_share_the_accounts_and_take_over_without_a_thread_each(
    postbell, outside_redis, dovecot, receiver, user
):
    sources = accounts(dovecot, user, 2 * LOGIN_THREADS)
    postbell.configure(
        redis=outside_redis.url, sources=sources, sinks={"app": webhook_sink(receiver)}
    )
    survivor, victim = postbell.start("run"), postbell.start("watch")

    def is_shared():
        shares = [connections(process, dovecot) for process in (survivor, victim)]
        return all(shares) and sum(shares) == len(sources)

    def expect_push_to_all(round_):
        for name in sources:
            dovecot.deliver(name, [make_mail(f"{name} {round_}")])
        wait_until(lambda: len(receiver.events) == round_ * len(sources))

    wait_until(is_shared, interval=0.1)
    expect_push_to_all(1)
    wait_until(is_shared, interval=0.1)
    victim.kill()
    wait_until(lambda: connections(survivor, dovecot) == len(sources), interval=0.1)
    expect_push_to_all(2)
    assert len(set(subjects(receiver))) == 2 * len(sources)
    assert survivor.child("postbell watch").num_threads() < LOGIN_THREADS + 16 < len(sources)
