"""The puller and the endpoint, with an inlet that only records."""

import asyncio
import threading
import time
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest

from postbell.errors import Unavailable
from postbell.sources.gateway import Request
from postbell.sources.google import pubsub_tokens
from postbell.sources.google.gmail.push import GmailGateway
from postbell.sources.google.gmail.push_watchers import Watchers, Wish
from postbell.testing.stand_in import Reply
from tests.servers.google_cloud import ADA
from tests.servers.pubsub import (
    KEYS_PATH,
    PUSHER,
    SUBSCRIPTION,
    TOPIC,
    PushCloud,
    envelope,
    id_token,
    message,
    notification,
)
from tests.servers.support import wait_until
from tests.sources.rig import MemoryVault, SourceRig

ENDPOINT = "https://bell.example.org/gmail/push"
BOB = "bob@example.org"


class RecordingInlet:
    def __init__(self):
        self.woken = []
        self.is_down = False

    async def wake(self, sources):
        if self.is_down:
            raise Unavailable("Redis is away.")
        self.woken += sources


@pytest.fixture
def cloud(tmp_path):
    with PushCloud(tmp_path) as cloud:
        cloud.add_topic()
        cloud.add_subscription()
        yield cloud


@pytest.fixture
def inlet():
    return RecordingInlet()


@pytest.fixture
def loop():
    """It has a single thread for blocking calls."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def end_tasks():
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop)
    asyncio.run_coroutine_threadsafe(end_tasks(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def gateway(**sources):
    """Ada's mailbox is watched by `elsewhere`, which is not among the sources."""
    vault = MemoryVault()
    Watchers(vault, ADA).add("elsewhere", Wish(TOPIC))
    built = [SourceRig(name, **settings).source() for name, settings in sources.items()]
    for source in built:
        source.vault = vault
    return GmailGateway(built)


class TestPull:
    @pytest.fixture
    def backlog(self, cloud):
        return cloud.pubsub.backlogs[SUBSCRIPTION]

    def test_one_puller_takes_the_login_that_works_and_no_shared_thread(self, cloud, inlet, loop):
        (puller,) = gateway(bob=cloud.source(BOB), ada=cloud.source()).listeners().values()
        loop(puller(inlet))
        wait_until(lambda: cloud.pubsub.pulls_waiting == 1)
        assert loop(asyncio.to_thread(lambda: "free")).result(20) == "free"
        cloud.pubsub.publish(TOPIC, notification(ADA.upper()))
        wait_until(lambda: inlet.woken == ["elsewhere"])

    def test_a_refusal_names_its_fix(self, cloud, inlet, loop):
        puller = gateway(bob=cloud.source(BOB)).listeners()[SUBSCRIPTION]
        with pytest.raises(Unavailable, match=r"bob cannot pull.*403.*setup gmail-push"):
            loop(puller(inlet)).result(20)

    def test_polls_show_a_subscription_that_cannot_be_pulled(self, cloud, inlet, loop):
        rig = SourceRig("bob", **cloud.source(BOB))
        puller = GmailGateway([rig.source()]).listeners()[SUBSCRIPTION]
        for woken in ([], ["bob"], ["bob"]):
            with pytest.raises(Unavailable):
                loop(puller(inlet)).result(20)
            assert inlet.woken == woken
        rig.poll()
        assert f"No notifications come from {SUBSCRIPTION}" in rig.pages[-1].problem
        cloud.add_subscription(BOB)
        cloud.pubsub.backlogs[SUBSCRIPTION].due.clear()
        loop(GmailGateway([rig.source()]).listeners()[SUBSCRIPTION](inlet))  # As after a restart.
        wait_until(lambda: len(inlet.woken) > 1)
        rig.poll()
        assert rig.pages[-1].problem == ""

    def test_nothing_is_acknowledged_before_the_wake_up(self, cloud, inlet, loop, backlog):
        puller = gateway(ada=cloud.source()).listeners()[SUBSCRIPTION]
        cloud.pubsub.ack_deadline, inlet.is_down = 0.2, True
        cloud.pubsub.publish(TOPIC, notification(ADA))
        with pytest.raises(Unavailable, match="Redis is away"):
            loop(puller(inlet)).result(20)
        assert not backlog.acknowledged
        inlet.is_down = False
        loop(puller(inlet))
        wait_until(lambda: backlog.acknowledged)
        assert inlet.woken

    def test_strange_messages_are_dropped(self, cloud, inlet, loop, backlog):
        strange = [message(b"\xff"), message(b"[]"), {"attributes": {"a": "b"}}, notification(BOB)]
        for it in [*strange, notification(ADA, "77")]:
            cloud.pubsub.publish(TOPIC, it)
        loop(gateway(ada=cloud.source()).listeners()[SUBSCRIPTION](inlet))
        wait_until(lambda: backlog.acknowledged == 5)
        assert inlet.woken == ["elsewhere"]

    def test_it_outlasts_empty_replies_a_lost_ack_and_its_token(self, cloud, inlet, loop, backlog):
        faults = {"pull": [Reply({}), Reply(b"", 504)], "acknowledge": [Reply(b"", 503)]}

        def intercept(request, right_reply):
            left = faults.get(request.path.partition(":")[2])
            if not left:
                return right_reply()
            cloud.tokens.expire_access_tokens()
            return left.pop()

        cloud.intercept, cloud.pubsub.ack_deadline = intercept, 0.2
        cloud.pubsub.publish(TOPIC, notification(ADA))
        loop(gateway(ada=cloud.source()).listeners()[SUBSCRIPTION](inlet))
        wait_until(lambda: backlog.acknowledged)
        assert not any(faults.values())


class TestEndpoint:
    @pytest.fixture
    def push(self, cloud, inlet, loop):
        made = gateway(ada=cloud.source(endpoint=ENDPOINT, service_account=PUSHER))
        assert not made.listeners()
        endpoint = made.endpoints()["/gmail/push"]

        def push(token, body=None):
            headers = {"authorization": f"Bearer {token}"} if token else {}
            request = Request(headers, envelope(notification(ADA)) if body is None else body)
            return loop(endpoint(request, inlet))

        return push

    def fetches(self, cloud):
        return sum(request.path == KEYS_PATH for request in cloud.requests)

    def test_googles_pushes_wake_the_source(self, cloud, push, inlet):
        payload = f'{{"emailAddress": "{ADA}", "historyId": "7", "x": "???>>>"}}'.encode()
        unpadded = {"data": urlsafe_b64encode(payload).decode().rstrip("=")}
        assert push(id_token(ENDPOINT), envelope(message(payload))).result().status == 204
        token = id_token(ENDPOINT, iss="accounts.google.com")
        assert push(token, envelope(unpadded)).result().status == 204
        assert push(token, envelope(notification(BOB))).result().status == 204
        assert inlet.woken == ["elsewhere"] * 2
        assert self.fetches(cloud) == 1

    @pytest.mark.parametrize(
        "changes",
        [
            {"key": "stranger", "key_id": "google"},
            {"key": "stranger"},
            {"iss": "https://accounts.example.org"},
            {"iss": "accounts"},
            {"iss": None},
            {"exp": int(time.time()) - 600},
            {"exp": None},
            {"aud": f"{ENDPOINT}/other"},
            {"aud": None},
            {"email": "other@evil.iam.gserviceaccount.com"},
            {"email": None},
            {"email_verified": False},
            {"email_verified": "false"},
            {"email_verified": None},
        ],
    )
    def test_a_forged_token_is_refused(self, push, inlet, changes):
        assert push(id_token(ENDPOINT, **changes)).result().status == 401
        assert not inlet.woken

    def test_what_is_no_signed_token_is_refused(self, push, inlet):
        claims = jwt.decode(id_token(ENDPOINT), options={"verify_signature": False})
        unsigned = jwt.encode(claims, None, "none", {"kid": "google"})
        shared_secret = jwt.encode(claims, "x" * 32, "HS256", {"kid": "google"})
        headers = [b'{"kid": []}', b"[" * 5000, b"{}", b'{"kid": "google", "alg": []}']
        odd = [f"{urlsafe_b64encode(it).decode().rstrip('=')}.e30.AAAA" for it in headers]
        for token in [None, "a.b.c", "é", unsigned, shared_secret, *odd]:
            assert push(token).result().status == 401
        assert not inlet.woken

    def test_a_malformed_push_is_refused(self, push, inlet):
        messages = [{}, {"data": "é"}, {"data": 1}, message(b"{}"), message(b'{"emailAddress": 1}')]
        for body in [b"", b"\xff", b"{}", b'{"a":' + b"[" * 10**5, *map(envelope, messages)]:
            assert push(id_token(ENDPOINT), body).result().status == 400
        assert not inlet.woken

    def test_unknown_keys_cause_one_fetch_for_each_gap(self, cloud, push, monkeypatch):
        monkeypatch.setattr(pubsub_tokens, "FETCH_GAP_SECONDS", 3600)
        replies = [push(id_token(ENDPOINT, key_id=f"key{number}")) for number in range(20)]
        assert {reply.result().status for reply in replies} == {401}
        assert self.fetches(cloud) == 1

    def test_new_keys_are_taken_and_retired_ones_dropped(self, cloud, push, monkeypatch):
        monkeypatch.setattr(pubsub_tokens, "FETCH_GAP_SECONDS", 0)
        assert push(id_token(ENDPOINT)).result().status == 204
        cloud.keys = ["stranger"]
        assert push(id_token(ENDPOINT, key="stranger")).result().status == 204
        cloud.keys = ["google"]
        monkeypatch.setattr(pubsub_tokens, "KEYS_LAST_SECONDS", 0)
        assert push(id_token(ENDPOINT, key="stranger")).result().status == 401

    @pytest.mark.parametrize("reply", [Reply(b"", 404), Reply({}), Reply({"keys": [1]})])
    def test_without_keys_nothing_passes(self, cloud, push, inlet, monkeypatch, reply):
        monkeypatch.setattr(pubsub_tokens, "FETCH_GAP_SECONDS", 3600)
        cloud.pages[KEYS_PATH] = lambda _: reply
        for _ in range(3):
            with pytest.raises(Unavailable, match="key service"):
                push(id_token(ENDPOINT)).result()
        assert (inlet.woken, self.fetches(cloud)) == ([], 1)
