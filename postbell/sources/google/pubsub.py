"""The calls that Postbell makes to Cloud Pub/Sub."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from postbell.errors import PostbellError, Unavailable
from postbell.http.settings import HttpSourceSettings
from postbell.http.transport import Response
from postbell.oauth.supply import TokenSupply
from postbell.sources.google.api import GoogleApi

_MOST_IN_A_PULL = 500
"""Their ack ids must fit into one request of 512 KB."""
_POLICY_TRIES = 3

Resource = dict[str, Any]


class Denied(Unavailable):
    """It takes a person: a role or a resource is missing, or the API is switched off."""


class Message(msgspec.Struct):
    data: str = ""


class Received(msgspec.Struct, rename="camel"):
    ack_id: str
    message: Message = msgspec.field(default_factory=Message)


class _Pulled(msgspec.Struct, rename="camel"):
    received_messages: list[Received] = []


class PubSub(GoogleApi):
    """A `name` is a topic's or a subscription's, from `projects/` on."""

    vendor = "Pub/Sub"

    def __init__(self, settings: HttpSourceSettings, tokens: TokenSupply) -> None:
        super().__init__("https://pubsub.googleapis.com/v1", settings, tokens)

    def failure(self, response: Response) -> PostbellError | None:
        failure = super().failure(response)
        is_lasting = isinstance(failure, Unavailable) and not failure.retry_after
        if response.status in (400, 403, 404) and is_lasting:
            return Denied(str(failure))
        return failure

    def pull(self, name: str, *, at_once: bool = False) -> list[Received]:
        """Unless `at_once`, it blocks until there are messages, or the service ends the wait."""
        body = {"maxMessages": _MOST_IN_A_PULL} | ({"returnImmediately": True} if at_once else {})
        response = self.request("POST", _path(name, ":pull"), json=body, allow=[504])
        return [] if response.status == 504 else self.read(response, _Pulled).received_messages

    def acknowledge(self, name: str, messages: Sequence[Received]) -> None:
        body = {"ackIds": [message.ack_id for message in messages]}
        self.request("POST", _path(name, ":acknowledge"), json=body)

    def find(self, name: str) -> Resource | None:
        response = self.request("GET", _path(name), allow=[404])
        return None if response.status == 404 else self.read(response, Resource)

    def create(self, name: str, resource: Resource) -> None:
        self.request("PUT", _path(name), json=resource)

    def has_role(self, name: str, role: str, member: str) -> bool:
        return _gives(self._policy(name), role, member)

    def grant(self, name: str, role: str, member: str) -> None:
        """The rest of the policy stays. Its `etag` finds out if someone else changes it too."""
        for tries_left in reversed(range(_POLICY_TRIES)):
            policy = self._policy(name)
            bindings = policy.setdefault("bindings", [])
            if binding := next(iter(_unconditional(policy, role)), None):
                binding.setdefault("members", []).append(member)
            else:
                bindings.append({"role": role, "members": [member]})
            path, conflict = _path(name, ":setIamPolicy"), [409] if tries_left else []
            if self.request("POST", path, json={"policy": policy}, allow=conflict).status != 409:
                return

    def _policy(self, name: str) -> Resource:
        # An older version hides the bindings' conditions, and writing it back would drop them.
        version = {"options.requestedPolicyVersion": 3}
        return self.get(_path(name, ":getIamPolicy"), Resource, **version)


def _path(name: str, verb: str = "") -> str:
    return f"/{quote(name)}{verb}"


def _unconditional(policy: Resource, role: str) -> list[Resource]:
    bindings = policy.get("bindings", [])
    return [it for it in bindings if it.get("role") == role and not it.get("condition")]


def _gives(policy: Resource, role: str, member: str) -> bool:
    members = (it for binding in _unconditional(policy, role) for it in binding.get("members", []))
    return member.lower() in map(str.lower, members)
