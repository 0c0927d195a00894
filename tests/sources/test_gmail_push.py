"""Gmail push as a user runs it: the installed command, real workers and the real server."""

import random

import pytest

from postbell.testing.stand_in import Reply
from tests.oauth.rig import SECRET_KEY, sign_in
from tests.servers.google_cloud import ADA
from tests.servers.postbell import Postbell, subjects, webhook_sink
from tests.servers.pubsub import (
    PUSHER,
    SUBSCRIPTION,
    TOPIC,
    PushCloud,
    envelope,
    id_token,
    notification,
    post,
)
from tests.servers.redis_server import RedisServer
from tests.servers.support import free_port, wait_until

BOB = "bob@example.org"
ENDPOINT = "https://bell.example.org/outside"


@pytest.fixture
def cloud(tmp_path):
    with PushCloud(tmp_path) as cloud:
        yield cloud


@pytest.fixture
def postbell(tmp_path, cloud, receiver):
    with Postbell(tmp_path / "home") as postbell:
        postbell.configure(sinks={"app": webhook_sink(receiver)})
        yield postbell


def assert_disorder_changes_nothing(cloud, receiver, users):
    """Drops a third of the notifications, and sends the others twice, in any order."""
    chance, held, expected = random.Random(5), [], subjects(receiver)
    cloud.gmail.publish = lambda _topic, message: held.append(message)
    for round_number in range(3):
        for number in range(6):
            expected.append(f"mail {round_number}.{number}")
            cloud.gmail.receive(users[number % len(users)], expected[-1])
        old_and_new = held[:-2] * 2
        chance.shuffle(old_and_new)
        for message in old_and_new:
            cloud.pubsub.publish(TOPIC, message)
        del held[-2:]
        wait_until(lambda: set(subjects(receiver)) == set(expected), 60)
    wait_until(lambda: not cloud.pubsub.backlogs[SUBSCRIPTION].due, 60)
    cloud.gmail.publish = cloud.pubsub.publish
    for user in users:  # Its poll is later than any that a repeat has caused.
        expected.append(f"last for {user}")
        cloud.gmail.receive(user, expected[-1])
    wait_until(lambda: set(subjects(receiver)) == set(expected), 60)
    assert sorted(subjects(receiver)) == sorted(expected)


def test_pull_from_the_sign_in_to_forget(cloud, postbell, receiver):
    ada = cloud.source() | {"token_file": None, "username": ADA}
    postbell.configure(sources={"ada": ada, "bob": cloud.source(BOB, subscription=None)})
    cloud.tokens.person, cloud.tokens.ca_file = ADA, None
    sign_in(
        postbell, cloud.tokens, "google", "ada", "--credentials-file", cloud.tokens.client_file()
    )
    assert postbell.call("setup", "gmail-push").count("created ") == 4

    cloud.gmail.watch_lasts = 2
    run = postbell.start("run")
    wait_until(lambda: cloud.gmail.watches.keys() == {ADA, BOB}, 60)
    cloud.gmail.watch_lasts, cloud.gmail.publish = 7 * 86400, lambda *_: None
    wait_until(lambda: cloud.calls.count("gmail.users.watch") >= 4, 60)  # Only beat brings these.
    assert_disorder_changes_nothing(cloud, receiver, [ADA, BOB])
    wait_until(lambda: cloud.pubsub.pulls_waiting == 1)
    assert run.stop() == 0
    assert "WARNING" not in run.logs()
    assert not any(secret in run.logs() for secret in cloud.tokens.secrets)

    postbell.configure(sources={"ada": ada | {"push": None}})
    cloud.intercept = lambda *_: Reply(b"", 503)
    assert "give --force" in postbell.call("forget", "bob", exit_code=1)
    cloud.intercept = lambda _, right_reply: right_reply()
    postbell.call("forget", "bob")
    assert cloud.gmail.watches.keys() == {ADA}
    postbell.start("run")  # Taking `push` out needs no new sign-in.
    wait_until(lambda: not cloud.gmail.watches, 60)


def test_push_through_the_server(cloud, postbell, receiver):
    cloud.add_topic()
    cloud.add_subscription()
    port = free_port()
    url = f"http://127.0.0.1:{port}/inside"
    keys = {
        "subscription": None,
        "endpoint": ENDPOINT,
        "service_account": PUSHER,
        "path": "/inside",
    }
    sources = {"ada": cloud.source(**keys), "bob": cloud.source(BOB, **keys)}
    postbell.configure(sources=sources, server={"port": port})
    run = postbell.start("run")
    cloud.start_pushing(url, ENDPOINT)
    wait_until(lambda: cloud.pubsub.backlogs[SUBSCRIPTION].acknowledged == 2, 60)

    body = envelope(notification(ADA))
    assert post(url, body, None)[0] == 401
    status, detail = post(url, body, id_token(url))
    assert (status, "another `audience`" in detail) == (401, True)
    assert post(url, b"{}", id_token(ENDPOINT))[0] == 400

    assert_disorder_changes_nothing(cloud, receiver, [ADA, BOB])
    assert run.stop() == 0
    assert "Traceback" not in run.logs()


def test_one_node_pulls_for_an_account_of_another(cloud, postbell, receiver, tmp_path):
    cloud.add_topic()
    cloud.add_subscription()
    with RedisServer(tmp_path) as redis, Postbell(tmp_path / "other") as other:
        shared = postbell.config | {"redis": redis.url, "secret_key": SECRET_KEY}
        postbell.configure(**shared, sources={"ada": cloud.source()})
        other.configure(**shared, sources={"bob": cloud.source(BOB, subscription=None)})
        postbell.start("watch")
        other.start("run")
        wait_until(lambda: cloud.pubsub.backlogs[SUBSCRIPTION].acknowledged, 60)
        for subject in ("first", "second"):  # The watch's own notification may bring the first.
            cloud.gmail.receive(BOB, subject)
            wait_until(lambda subject=subject: subject in subjects(receiver), 60)
