"""`after_delivery` through the whole system: mail is touched only once the sinks have it."""

import threading

from tests.servers.postbell import imap_source, subjects, webhook_sink
from tests.servers.receiver import Receiver
from tests.servers.support import make_mail, wait_until


def count(dovecot, user, mailbox="INBOX"):
    with dovecot.client(user) as client:
        return client.select_folder(mailbox, readonly=True)[b"EXISTS"]


def test_a_failing_second_sink_delays_the_action_and_a_dead_letter_prevents_it(
    postbell, dovecot, user, receiver
):
    dovecot.deliver(user, [make_mail(subject) for subject in ["refused", "one", "two"]])
    with Receiver() as second:
        second.respond = lambda event: 503
        postbell.configure(
            sources={"mail": imap_source(dovecot, user, after_delivery={"delete": True})},
            sinks={"app": webhook_sink(receiver), "second": webhook_sink(second)},
        )
        postbell.start("run")
        postbell.wait_for("sink", "app", delivered=3)
        postbell.call("poll", "mail", "--wait")
        assert count(dovecot, user) == 3
        second.respond = lambda event: 422 if event["summary"] == "refused" else 200
        postbell.wait_for("sink", "second", delivered=2, dead=1)
        wait_until(lambda: count(dovecot, user) < 2)
        postbell.call("poll", "mail", "--wait")
    with dovecot.client(user) as client:
        client.select_folder("INBOX", readonly=True)
        assert client.search("ALL") == [1]


def test_delete_spares_mail_if_no_sink_or_only_stdout_takes_a_part(
    postbell, dovecot, user, receiver
):
    dovecot.deliver(user, [make_mail("file", attachments={"a.bin": b"abc"}), make_mail("plain")])
    source = imap_source(dovecot, user, get_attachments=True, after_delivery={"delete": True})
    app = webhook_sink(receiver, match="imap.message_received")
    postbell.configure(sources={"mail": source}, sinks={"app": app})
    run = postbell.start("run")
    postbell.wait_for("sink", "app", delivered=2)
    postbell.call("poll", "mail", "--wait")
    assert count(dovecot, user) == 1
    assert "no sink got its other events" in postbell.call("status")
    assert run.stop() == 0

    dovecot.deliver(user, [make_mail("printed")])
    postbell.configure(sources={"printed": source}, sinks={"stdout": {}})
    postbell.start("run")
    postbell.wait_for("sink", "stdout", delivered=3)
    postbell.call("poll", "printed", "--wait")
    assert count(dovecot, user) == 2


def test_sigkill_in_the_middle_moves_each_mail_once(postbell, dovecot, user, receiver):
    dovecot.deliver(user, [make_mail(str(number)) for number in range(400)])
    killed = threading.Event()
    receiver.respond = lambda event: 200 if int(event["summary"]) < 200 or killed.is_set() else 503
    source = imap_source(dovecot, user, mailbox="*", after_delivery={"move": "\\Archive"})
    postbell.configure(sources={"mail": source}, sinks={"app": webhook_sink(receiver)})
    run = postbell.start("run")
    wait_until(lambda: count(dovecot, user, "Archive"), 30)
    run.kill()
    killed.set()
    assert count(dovecot, user) >= 200
    postbell.start("run")
    wait_until(lambda: count(dovecot, user) == 0, 90, interval=0.2)
    postbell.call("poll", "mail", "--wait")
    postbell.wait_for("source", "mail", events=400, last_error=None)
    assert count(dovecot, user, "Archive") == 400
    assert set(subjects(receiver)) == {str(number) for number in range(400)}
