"""Creates or checks what Gmail push needs in Pub/Sub."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from postbell.oauth.google_files import read_service_account
from postbell.sources.base import Vault
from postbell.sources.google.gmail.push_login import Login
from postbell.sources.google.gmail.push_settings import Push
from postbell.sources.google.gmail.push_watch import mailbox_address
from postbell.sources.google.pubsub import Denied, Resource

GMAIL = "serviceAccount:gmail-api-push@system.gserviceaccount.com"

Outcome = Literal["found", "created", "missing"]


class Step(NamedTuple):
    outcome: Outcome
    text: str


class PushSetup:
    """Works with one source's login. It adds what is absent, and changes nothing that exists."""

    def __init__(self, name: str, login: Login, push: Push, vault: Vault, *, create: bool) -> None:
        assert push.subscription
        self._subscription = push.subscription
        self._push = push
        self._create = create
        self._login = login
        self._pubsub = login.pubsub(name, vault)
        self._gmail = login.gmail(name, vault)

    def steps(self) -> Iterator[Step]:
        topic, subscription = self._push.topic, self._subscription
        yield (step := _step(f"Topic {topic}", self._topic))
        has_topic = step.outcome != "missing"
        yield self._role(topic, "roles/pubsub.publisher", GMAIL, exists=has_topic)
        kind = "Push" if self._push.endpoint else "Pull"
        make = partial(self._subscribe, has_topic)
        yield (step := _step(f"{kind} subscription {subscription}", make))
        if not self._push.endpoint:
            exists = step.outcome != "missing"
            yield self._role(subscription, "roles/pubsub.subscriber", self._puller(), exists=exists)

    def left_to_do(self) -> Iterator[str]:
        """What Pub/Sub's API can neither do nor check."""
        push = self._push
        yield (
            f"Make sure that the OAuth client or service account is of project {push.project}, "
            "and that the Gmail API is enabled there: console.cloud.google.com/apis/library"
        )
        if push.endpoint:
            yield (
                f"On {push.service_account}, give roles/iam.serviceAccountTokenCreator to "
                "service-PROJECT_NUMBER@gcp-sa-pubsub.iam.gserviceaccount.com: "
                "console.cloud.google.com/iam-admin/serviceaccounts"
            )
            yield (
                f"Have a reverse proxy with a public certificate pass POST {push.endpoint} on to "
                f"{push.served_path} on Postbell's server, with its Authorization header."
            )

    def _topic(self) -> Outcome:
        if self._pubsub.find(self._push.topic) is not None:
            return "found"
        return self._add(partial(self._pubsub.create, self._push.topic, {}))

    def _subscribe(self, has_topic: bool) -> Outcome:
        push = self._push
        # Without a policy of its own, it would be deleted after 31 idle days.
        wanted: Resource = {"topic": push.topic, "expirationPolicy": {}}
        if push.endpoint:
            audience = push.audience or push.endpoint
            token = {"serviceAccountEmail": push.service_account, "audience": audience}
            wanted["pushConfig"] = {"pushEndpoint": push.endpoint, "oidcToken": token}
        if (found := self._pubsub.find(self._subscription)) is None:
            create = partial(self._pubsub.create, self._subscription, wanted)
            return self._add(create) if has_topic else "missing"
        for (what, its), ours in zip(_route(found).items(), _route(wanted).values(), strict=True):
            if its != ours:
                raise _Differs(
                    f"Its {what} is {its or 'not set'}, but the config needs {ours or 'none'}. "
                    "Edit it, delete it, or name another."
                )
        return "found"

    def _role(self, name: str, role: str, member: str, *, exists: bool) -> Step:
        def make() -> Outcome:
            if not exists:
                return "missing"
            if self._pubsub.has_role(name, role, member):
                return "found"
            return self._add(partial(self._pubsub.grant, name, role, member))

        return _step(f"{role} for {member} on {name}", make)

    def _puller(self) -> str:
        if key_file := self._login.service_account_file:
            return f"serviceAccount:{read_service_account(key_file)['client_email']}"
        return f"user:{mailbox_address(self._gmail)}"

    def _add(self, add: Callable[[], None]) -> Outcome:
        if not self._create:
            return "missing"
        add()
        return "created"


class _Differs(Exception):
    pass


def _step(what: str, make: Callable[[], Outcome]) -> Step:
    try:
        return Step(make(), what)
    except (Denied, _Differs) as error:
        return Step("missing", f"{what}. {error}")


def _route(subscription: Resource) -> dict[str, object]:
    """All that decides whether its messages reach Postbell and are accepted."""
    config = subscription.get("pushConfig", {})
    token = config.get("oidcToken", {})
    return {
        "topic": subscription.get("topic"),
        "endpoint": config.get("pushEndpoint") or None,
        "service account": token.get("serviceAccountEmail", "").lower(),
        "audience": token.get("audience") or config.get("pushEndpoint") or None,
        "payload unwrapping": "on" if "noWrapper" in config else None,
        "filter": subscription.get("filter") or None,
    }
