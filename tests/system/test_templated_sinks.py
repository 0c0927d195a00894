"""The command sink and the webhook's bodies, through `postbell run`."""

import json

import pytest
from standardwebhooks import Webhook

from tests.servers.postbell import imap_source, webhook_sink
from tests.servers.support import make_mail, wait_until
from tests.sinks.test_command import WITH_A_CHILD, is_gone
from tests.sinks.test_command_line import ALLOWED, HOSTILE

SUBJECTS = [text for text in HOSTILE if "\n" not in text]


def test_hostile_subjects_arrive_intact_in_every_position(postbell, dovecot, user):
    dovecot.deliver(user, map(make_mail, SUBJECTS))
    commands = [f"{{ {line}\n}} >> out{number}" for number, line in enumerate(ALLOWED)]
    commands = [line.replace("#root.x", "#root.data.subject") for line in commands]
    commands = [line.replace("${", "$${") for line in commands]
    commands.append(
        ["sh", "-c", f'printf %s "$1" >> out{len(ALLOWED)}', "sh", "#root.data.subject"]
    )
    sinks = {
        str(number): {"type": "command", "command": command, "concurrency": 1}
        for number, command in enumerate(commands)
    }
    postbell.configure(sources={"mail": imap_source(dovecot, user)}, sinks=sinks)
    postbell.call("check")
    postbell.start("run")
    for number, form in enumerate([*ALLOWED.values(), "{}"]):
        postbell.wait_for("sink", str(number), delivered=len(SUBJECTS))
        assert (postbell.folder / f"out{number}").read_text() == "".join(map(form.format, SUBJECTS))
    assert not (postbell.folder / "pwned").exists()


def test_bad_events_are_set_aside_and_the_rest_go_out_in_batches(postbell, dovecot, user, receiver):
    mails = [make_mail("poison"), make_mail("huge", "Some text.\n" * 20_000)]
    dovecot.deliver(user, mails + [make_mail(str(number)) for number in range(30)])
    secrets = ["whsec_bmV3IHNlY3JldA==", "whsec_b2xkIHNlY3JldA=="]
    payload = {"title": "#root.summary", "uid": "#root.data.uid", "n": 5, "text": "5", "no": None}
    picky = "test #root.summary != poison -a -n #root.data.text || { echo no thanks >&2; exit 9; }"
    postbell.configure(
        sources={"mail": imap_source(dovecot, user)},
        sinks={
            "picky": {"type": "command", "command": picky, "max_retries": 2},
            "bulk": {"type": "command", "command": "cat >> out", "batch_command": "cat >> out"},
            "hook": webhook_sink(receiver, payload=payload, batch_size=20, secret=secrets),
        },
    )
    postbell.start("run")
    postbell.wait_for("sink", "picky", delivered=30, dead=2)
    dead = postbell.call("dead", "list")
    assert "exited with 9: no thanks" in dead
    assert "#root.data.text has 2" in dead

    postbell.wait_for("sink", "bulk", delivered=32)
    runs = [json.loads(line) for line in (postbell.folder / "out").read_text().splitlines()]
    assert max(len(run) for run in runs if isinstance(run, list)) >= 10

    postbell.wait_for("sink", "hook", delivered=32)
    batches = [Webhook(secrets[1]).verify(it.body, dict(it.headers)) for it in receiver.requests]
    assert 1 < max(map(len, batches)) <= 20
    sent = {each["uid"]: each for batch in batches for each in batch}
    assert len(sent) == 32
    assert sent[1] == {"title": "poison", "uid": 1, "n": 5, "text": "5", "no": None}


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_command_does_not_outlive_its_worker(postbell, end):
    postbell.configure(sources={"mock": {}}, sinks={"command": {"command": WITH_A_CHILD}})
    run = postbell.start("run")
    wait_until((postbell.folder / "pid").exists)
    pid = int((postbell.folder / "pid").read_text())
    assert not is_gone(pid)
    getattr(run, end)()
    wait_until(lambda: is_gone(pid))
