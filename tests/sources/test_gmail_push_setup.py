"""`postbell setup gmail-push`, and the steps behind it."""

import pytest

from postbell.sources.google.gmail.push_login import Login
from postbell.sources.google.gmail.push_setup import PushSetup
from tests.servers.google_cloud import ADA
from tests.servers.postbell import Postbell
from tests.servers.pubsub import (
    GMAIL,
    PUBLISHER,
    PUSHER,
    SUBSCRIBER,
    SUBSCRIPTION,
    TOPIC,
    PushCloud,
)
from tests.sources.rig import SourceRig

ENDPOINT = "https://bell.example.org/gmail/push"


@pytest.fixture
def cloud(tmp_path):
    with PushCloud(tmp_path) as cloud:
        yield cloud


def set_up(settings):
    source = SourceRig(**settings).source()
    login, push = Login.of(source.settings), source.settings.push
    return list(PushSetup(source.name, login, push, source.vault, create=True).steps())


def outcomes(steps):
    return [step.outcome for step in steps]


def test_a_second_run_changes_nothing(cloud):
    assert outcomes(set_up(cloud.source())) == ["created"] * 4
    assert cloud.pubsub.members(TOPIC, PUBLISHER) == [GMAIL]
    assert cloud.pubsub.members(SUBSCRIPTION, SUBSCRIBER) == [f"user:{ADA}"]
    assert cloud.pubsub.resources[SUBSCRIPTION]["expirationPolicy"] == {}
    cloud.requests.clear()
    assert outcomes(set_up(cloud.source())) == ["found"] * 4
    assert {request.method for request in cloud.requests if request.path != "/token"} == {"GET"}


def test_other_grants_stay_even_if_made_meanwhile(cloud):
    timed = {"role": PUBLISHER, "members": [GMAIL], "condition": {"expression": "false"}}
    cloud.pubsub.resources[TOPIC] = {"name": TOPIC}
    cloud.pubsub.policies[TOPIC] |= {"version": 3, "bindings": [dict(timed)]}
    cloud.pubsub.give(TOPIC, PUBLISHER, "user:bob@example.org")
    rivals = ["user:eve@example.org"]

    def intercept(request, right_reply):
        if request.path.endswith(":setIamPolicy") and rivals:
            cloud.pubsub.give(TOPIC, "roles/viewer", rivals.pop())
        return right_reply()

    cloud.intercept = intercept
    set_up(cloud.source())
    assert cloud.pubsub.policies[TOPIC]["version"] == 3
    assert cloud.pubsub.policies[TOPIC]["bindings"] == [
        timed,
        {"role": PUBLISHER, "members": ["user:bob@example.org", GMAIL]},
        {"role": "roles/viewer", "members": ["user:eve@example.org"]},
    ]


def test_a_push_subscription_gets_its_token(cloud):
    source = cloud.source(endpoint=ENDPOINT, service_account=PUSHER)
    assert outcomes(set_up(source)) == ["created"] * 3
    assert cloud.pubsub.resources[SUBSCRIPTION]["pushConfig"] == {
        "pushEndpoint": ENDPOINT,
        "oidcToken": {"serviceAccountEmail": PUSHER, "audience": ENDPOINT},
    }
    assert outcomes(set_up(source)) == ["found"] * 3


@pytest.mark.parametrize(
    ("its", "complaint"),
    [
        ({"topic": "_deleted-topic_"}, "Its topic is _deleted-topic_"),
        ({"pushConfig": {"pushEndpoint": ENDPOINT}}, f"Its endpoint is {ENDPOINT}"),
    ],
)
def test_a_subscription_that_does_not_fit_is_left_alone(cloud, its, complaint):
    cloud.pubsub.resources[SUBSCRIPTION] = {"topic": TOPIC} | its
    steps = set_up(cloud.source())
    assert outcomes(steps) == ["created", "created", "missing", "missing"]
    assert complaint in steps[2].text
    assert cloud.pubsub.resources[SUBSCRIPTION] == {"topic": TOPIC} | its


def test_without_a_role_each_step_is_left_to_a_person(cloud):
    cloud.pubsub.admins.clear()
    steps = set_up(cloud.source())
    assert outcomes(steps) == ["missing"] * 4
    assert "User not authorized" in steps[0].text


def test_a_service_account_calls_pubsub_as_itself(cloud):
    robot = "reader@project.iam.gserviceaccount.com"
    key = cloud.tokens.service_account_file(token_uri=f"{cloud.url}/token-of-robot")
    cloud.pubsub.admins = {robot}
    set_up(cloud.source() | {"token_file": None, "service_account_file": key, "username": ADA})
    assert cloud.pubsub.members(SUBSCRIPTION, SUBSCRIBER) == [f"serviceAccount:{robot}"]


def test_the_command_checks_without_changing_and_names_what_is_left(cloud, tmp_path):
    postbell = Postbell(tmp_path / "home")
    pushed = cloud.source(endpoint=ENDPOINT, service_account=PUSHER)
    postbell.configure(sources={"ada": pushed, "bob": cloud.source("bob", subscription=None)})
    output = postbell.call("setup", "gmail-push", "--check", exit_code=1)
    assert f"missing  Topic {TOPIC}" in output
    assert "roles/iam.serviceAccountTokenCreator" in output
    assert "reverse proxy" in output
    assert not cloud.pubsub.resources
    assert "bob has no `push`" in postbell.call("setup", "gmail-push", "bob", exit_code=1)
