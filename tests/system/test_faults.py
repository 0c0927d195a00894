"""Bad accounts and receivers, and the commands that show and repair them."""

import random
import socket

from tests.servers.dovecot import Dovecot
from tests.servers.postbell import imap_source, subjects, webhook_sink
from tests.servers.receiver import Receiver
from tests.servers.support import free_port, make_mail, wait_until


def test_bad_accounts_are_reported_and_stop_nothing_else(postbell, dovecot, user, receiver):
    dovecot.deliver(user, [make_mail("hello")])
    locked_out = f"{user}-locked"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sources = {
            "password": imap_source(dovecot, locked_out, password="wrong-password", freq="100ms"),
            "dead": imap_source(dovecot, user, port=free_port()),
            "certificate": imap_source(dovecot, user, ca_file=None),
            "silent": imap_source(dovecot, user, port=silent.getsockname()[1], timeout="1s"),
            "hanging": imap_source(dovecot, user, port=silent.getsockname()[1]),
            "good": imap_source(dovecot, user),
        }
        postbell.configure(sources=sources, sinks={"app": webhook_sink(receiver)})
        run = postbell.start("run")
        postbell.wait_for("sink", "app", delivered=1)
        postbell.wait_for("source", "password", state="needs_login")
        for name in ["dead", "certificate", "silent", "hanging"]:
            postbell.wait_for("source", name, state="failing")
        assert dovecot.logins(locked_out) == 1
        assert "ca_file" in postbell.json("status")["sources"]["certificate"]["last_error"]
        assert "needs_login" in postbell.call("poll", "password", "--wait", exit_code=1)
        assert run.stop() == 0
    assert "wrong-password" not in run.logs() + postbell.call("status")

    del sources["hanging"]
    postbell.configure(sources=sources)
    report = postbell.call("check", "--connect", exit_code=1)
    assert "ok      source good" in report
    assert "ok      sink app" in report
    assert "4 connection(s) failed" in report

    postbell.configure(sources={"password": imap_source(dovecot, locked_out)})
    postbell.start("run")
    postbell.wait_for("source", "password", state="ok", last_error=None)


def test_a_server_that_goes_and_returns_raises_each_alarm_once(postbell, user, receiver):
    with Dovecot() as dovecot, Receiver() as alarms:
        postbell.configure(
            sources={"mail": imap_source(dovecot, user, freq="200ms")},
            sinks={
                "app": webhook_sink(receiver),
                "alarm": webhook_sink(alarms, match="postbell.*"),
            },
        )
        postbell.start("run")
        postbell.wait_for("source", "mail", state="ok")
        dovecot.stop()
        postbell.wait_for("sink", "alarm", delivered=1)
        postbell.call("poll", "mail", "--wait", exit_code=1)
        dovecot.start()
        postbell.wait_for("sink", "alarm", delivered=2, backlog=0)
    changes = [event["event_type"].rpartition(".")[2] for event in alarms.events]
    assert (changes, receiver.events) == (["failing", "recovered"], [])


def test_a_dead_receiver_gets_everything_later_and_holds_up_no_other(
    postbell, dovecot, user, receiver
):
    dovecot.deliver(user, [make_mail(str(number)) for number in range(60)])
    with Receiver() as absent:
        absent.stop()
        sinks = {"app": webhook_sink(receiver), "absent": webhook_sink(absent)}
        postbell.configure(sources={"mail": imap_source(dovecot, user)}, sinks=sinks)
        postbell.start("run")
        postbell.wait_for("sink", "app", delivered=60)
        postbell.wait_for("sink", "absent", state="failing", backlog=60, dead=0)
        absent.start()
        postbell.wait_for("sink", "absent", state="ok", backlog=0, dead=0, last_error=None)
        assert sorted(subjects(absent)) == sorted(subjects(receiver))


def test_a_full_store_pauses_the_source_and_loses_nothing(postbell, dovecot, user, receiver):
    dovecot.deliver(
        user, [make_mail(str(n), random.Random(n).randbytes(3000).hex()) for n in range(300)]
    )
    receiver.respond = lambda event: 503
    postbell.configure(
        max_backlog="100 KB",
        sources={"mail": imap_source(dovecot, user)},
        sinks={"app": webhook_sink(receiver)},
    )
    run = postbell.start("run")
    assert postbell.wait_for("source", "mail", state="paused")["events"] < 300
    wait_until(lambda: "store.filling" in run.logs())
    assert postbell.json("status")["store"]["stored_bytes"] <= 100_000
    assert "Warning" in postbell.call("status")
    receiver.respond = lambda event: 200
    postbell.wait_for("sink", "app", timeout=60, delivered=300)
    assert sorted(map(int, subjects(receiver))) == list(range(300))


def test_dead_letters_are_listed_retried_and_dropped(postbell, dovecot, user, receiver):
    bad = ["bad \x1b[31m one", "bad two"]
    dovecot.deliver(user, [make_mail(subject) for subject in [*bad, "good"]])
    receiver.respond = lambda event: 422 if event["summary"].startswith("bad") else 200
    postbell.configure(
        sources={"mail": imap_source(dovecot, user)}, sinks={"app": webhook_sink(receiver)}
    )
    postbell.start("run")
    postbell.wait_for("sink", "app", dead=2, delivered=1, backlog=0)
    first, second = postbell.json("dead")
    assert (second["sink"], second["event"]["data"]["subject"]) == ("app", "bad two")
    assert "422" in first["error"]
    assert "\x1b" not in postbell.call("dead") + postbell.call("events")
    assert "--all" in postbell.call("dead", "drop", exit_code=2)
    assert "id 99" in postbell.call("dead", "drop", 99, first["id"], exit_code=1)

    receiver.respond = lambda event: 200
    postbell.call("dead", "drop", first["id"])
    postbell.call("dead", "retry", "--all")
    postbell.wait_for("sink", "app", dead=0, delivered=2)
    assert subjects(receiver) == ["good", "bad two"]
    assert receiver.events[-1]["meta"] == {"retried": True}


def test_a_renamed_sink_takes_over_the_queue_and_the_old_names_are_forgotten(
    postbell, dovecot, user, receiver
):
    dovecot.deliver(user, [make_mail("one"), make_mail("two")])
    receiver.respond = lambda event: 503
    postbell.configure(
        sources={"mail": imap_source(dovecot, user)}, sinks={"old": webhook_sink(receiver)}
    )
    run = postbell.start("run")
    postbell.wait_for("sink", "old", backlog=2)
    assert "remove it" in postbell.call("forget", "old", exit_code=1)
    run.stop()

    receiver.respond = lambda event: 200
    postbell.configure(sources={}, sinks={"new": webhook_sink(receiver, concurrency=1)})
    run = postbell.start("run")
    postbell.wait_for("sink", "old", state="removed", backlog=2)
    wait_until(lambda: "postbell replay new --ids 1-2" in run.logs())
    assert "Did you mean 'new'" in postbell.call("replay", "neww", "--all", exit_code=1)
    postbell.call("replay", "new", "--from-sink", "old")
    postbell.wait_for("sink", "new", delivered=2)
    assert "Queued 0" in postbell.call("replay", "new", "--until", "1h")
    assert "Queued 1" in postbell.call("replay", "new", "--since", "1h", "--ids", "2")
    postbell.wait_for("sink", "new", delivered=3)
    assert sorted(subjects(receiver)) == ["one", "two", "two"]
    run.stop()

    assert [it["summary"] for it in postbell.json("events", "--source", "mail")] == ["two", "one"]
    assert postbell.json("events", "--event-type", "mock.*") == []
    for name in ["old", "mail"]:
        postbell.call("forget", name)
    status = postbell.json("status")
    assert (list(status["sources"]), list(status["sinks"])) == ([], ["new"])
