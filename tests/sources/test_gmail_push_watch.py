"""The `push` key, and the life of a mailbox's watch."""

import time

import pytest
from pydantic import ValidationError

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.base import note_key
from postbell.sources.google.gmail.push_settings import Push
from postbell.sources.google.gmail.push_watchers import Watchers
from postbell.testing.stand_in import Reply
from tests.servers.google_cloud import ADA
from tests.servers.pubsub import PUSHER, SUBSCRIPTION, TOPIC, PushCloud
from tests.sources.rig import SourceRig

DAY = 86400
WATCH, STOP = "gmail.users.watch", "gmail.users.stop"
OTHER_TOPIC = "projects/bell/topics/other"


@pytest.fixture
def cloud(tmp_path):
    with PushCloud(tmp_path) as cloud:
        cloud.add_topic()
        yield cloud


@pytest.fixture
def wait(cloud, monkeypatch):
    """Moves the clock on."""
    cloud.tokens.lifetime = 100 * DAY

    def wait(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return wait


def polled(cloud, name="first", beside=None, **push):
    rig = SourceRig(name, **cloud.source(**push))
    if beside:
        rig.vault = beside.vault
    rig.poll()
    return rig


def forget(rig):
    note = rig.vault[note_key(rig.name)].partition(b"\n")[2]
    rig.source().clean_up(rig.name, note, rig.vault)


def test_a_subscription_may_be_named_without_its_project():
    assert Push(topic=TOPIC, subscription="postbell").subscription == SUBSCRIPTION


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"topic": "mail"}, "projects/my-project/topics/postbell"),
        ({"subscription": TOPIC}, "projects/my-project/subscriptions/postbell"),
        ({"subscription": "a:pull?x"}, "must be like"),
        ({"label_ids": "INBOX", "exclude_label_ids": "SPAM"}, "not both"),
        ({"endpoint": "https://example.org/push"}, "needs `service_account`"),
        ({"endpoint": "example.org/push", "service_account": PUSHER}, "must be a URL"),
        ({"endpoint": "https://example.org", "service_account": PUSHER}, "must give a path"),
        ({"service_account": PUSHER}, "need an `endpoint`"),
    ],
)
def test_bad_settings_name_their_fix(keys, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Push(**{"topic": TOPIC} | keys)


def test_only_a_user_with_a_subscription_is_asked_for_pubsub(cloud):
    def asks(settings):
        return any("pubsub" in it for it in SourceRig(**settings).source().settings.access.scopes)

    robot = {"token_file": None, "service_account_file": cloud.tokens.service_account_file()}
    assert asks(cloud.source())
    assert not asks(cloud.source(subscription=None))
    assert not asks(cloud.source() | robot | {"username": ADA})


def test_the_watch_is_renewed_daily_and_costs_nothing_between(cloud, wait):
    rig = polled(cloud, label_ids="INBOX")
    assert cloud.gmail.watches[ADA] == {
        "topicName": TOPIC,
        "labelIds": ["INBOX"],
        "labelFilterBehavior": "include",
    }
    wait(DAY - 100)
    cloud.calls.clear()
    rig.poll()
    assert cloud.calls == ["gmail.users.history.list"]
    assert 0 < rig.pages[-1].poll_within <= 100
    wait(100)
    cloud.gmail.receive(ADA, "before the renewal")
    assert [event.summary for event in rig.poll()] == ["before the renewal"]
    assert cloud.calls.count(WATCH) == 1


def test_a_short_watch_is_renewed_before_it_ends(cloud):
    cloud.gmail.watch_lasts = 3600
    assert 1000 < polled(cloud).pages[-1].poll_within <= 1800


@pytest.mark.parametrize("lacks", ["topic", "grant"])
def test_a_refused_watch_is_shown_and_retried_and_holds_up_no_mail(cloud, wait, lacks):
    (cloud.pubsub.resources if lacks == "topic" else cloud.pubsub.policies).clear()
    rig = polled(cloud)
    cloud.gmail.receive(ADA)
    assert len(rig.poll()) == 1
    assert "run `postbell setup gmail-push`" in rig.pages[-1].problem
    assert rig.pages[-1].poll_within <= 300
    cloud.add_topic()
    wait(300)
    rig.poll()
    assert ADA in cloud.gmail.watches
    assert rig.pages[-1].problem == ""


@pytest.mark.parametrize("reply", [Reply({}), Reply(b"", 503), None])
def test_a_watch_that_may_not_have_begun_is_tried_again(cloud, wait, reply):
    cloud.intercept = lambda request, right: reply if "/watch" in request.path else right()
    rig = polled(cloud)
    assert "Push could not be set up" in rig.pages[-1].problem
    cloud.intercept = lambda _, right: right()
    wait(300)
    rig.poll()
    assert ADA in cloud.gmail.watches


def test_a_rate_limit_on_the_watch_holds_the_account(cloud):
    limit = Reply(b"", 429, {"Retry-After": "120"})
    cloud.intercept = lambda request, right: limit if "/watch" in request.path else right()
    with pytest.raises(Unavailable) as raised:
        polled(cloud)
    assert raised.value.retry_after == 120


def test_a_new_topic_replaces_our_own_watch_at_once(cloud):
    rig = polled(cloud)
    cloud.add_topic(OTHER_TOPIC)
    rig.settings["push"]["topic"] = OTHER_TOPIC
    rig.poll()
    assert cloud.gmail.watches[ADA] == {"topicName": OTHER_TOPIC}


def test_another_programs_watch_is_never_stopped(cloud, wait):
    cloud.gmail.watches[ADA] = {"topicName": OTHER_TOPIC}
    rig = polled(cloud)
    wait(300)
    rig.poll()
    assert "Only one user push notification client" in rig.pages[-1].problem
    forget(rig)
    assert STOP not in cloud.calls


@pytest.mark.parametrize(
    ("first", "second", "labels", "behavior"),
    [
        ({"label_ids": "A"}, {"label_ids": "B"}, ["A", "B"], "include"),
        ({"exclude_label_ids": ["A", "B"]}, {"exclude_label_ids": "B"}, ["B"], "exclude"),
        ({}, {"label_ids": "B"}, None, None),
        ({"label_ids": "A"}, {"exclude_label_ids": "A"}, None, None),
    ],
)
def test_a_shared_watch_serves_both_sources(cloud, first, second, labels, behavior):
    polled(cloud, "second", polled(cloud, **first), **second)
    watch = cloud.gmail.watches[ADA]
    assert (watch.get("labelIds"), watch.get("labelFilterBehavior")) == (labels, behavior)


def test_the_last_source_to_leave_stops_the_watch(cloud):
    first = polled(cloud)
    second = polled(cloud, "second", first)
    forget(first)
    assert ADA in cloud.gmail.watches
    second.settings["push"] = None
    second.poll()
    assert not cloud.gmail.watches
    second.poll()
    forget(second)
    assert cloud.calls.count(STOP) == 1


def test_a_source_that_left_a_week_ago_keeps_no_watch_alive(cloud, wait):
    second = polled(cloud, "second", polled(cloud))
    wait(7 * DAY)
    second.poll()
    forget(second)
    assert not cloud.gmail.watches


def test_forget_can_be_repeated_after_an_outage(cloud):
    rig = polled(cloud)
    cloud.intercept = lambda *_: Reply(b"", 503)
    with pytest.raises(Unavailable):
        forget(rig)
    cloud.intercept = lambda _, right: right()
    forget(rig)
    assert not cloud.gmail.watches


def test_a_source_with_a_dead_login_is_forgotten_all_the_same(cloud):
    rig = polled(cloud)
    cloud.tokens.revoke()
    with pytest.raises(CredentialsRejected):
        forget(rig)
    assert not Watchers(rig.vault, ADA).wishes()
