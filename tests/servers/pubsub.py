"""Stand-ins for Pub/Sub, for Gmail's watch and for the keys with which Google signs a push."""

import itertools
import json
import threading
import time
from base64 import b64encode
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from http.client import HTTPConnection
from urllib.parse import parse_qsl, urlsplit

import jwt

from postbell.testing.stand_in import Reply
from tests.servers.gmail import Gmail
from tests.servers.google_cloud import ADA, ApiError, GoogleCloud
from tests.servers.google_tokens import TOKEN_URI, rsa_key

TOPIC = "projects/bell/topics/mail"
SUBSCRIPTION = "projects/bell/subscriptions/postbell"
PUSHER = "pusher@bell.iam.gserviceaccount.com"
GMAIL = "serviceAccount:gmail-api-push@system.gserviceaccount.com"
PUBLISHER, SUBSCRIBER = "roles/pubsub.publisher", "roles/pubsub.subscriber"
KEYS_PATH = "/oauth2/v3/certs"

_numbers = itertools.count(1)


def _denied():
    return ApiError(403, "forbidden", "User not authorized to perform this action.")


def _not_found():
    return ApiError(404, "notFound", "Resource not found.")


def notification(address, history_id=1):
    return message(json.dumps({"emailAddress": address, "historyId": history_id}).encode())


def message(payload):
    return {
        "data": b64encode(payload).decode(),
        "messageId": str(next(_numbers)),
        "publishTime": "2027-01-02T09:30:00Z",
    }


def post(url, body, token):
    """Returns the answer's status and body."""
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=30)
    try:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("POST", address.path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def envelope(its_message):
    return json.dumps({"message": its_message, "subscription": SUBSCRIPTION}).encode()


def id_token(audience, *, key="google", key_id=None, **changes):
    """A claim that is changed to None is left out."""
    now = int(time.time())
    claims = {
        "iss": "https://accounts.google.com",
        "aud": audience,
        "email": PUSHER,
        "email_verified": True,
        "sub": "104729",
        "iat": now,
        "exp": now + 3600,
    } | changes
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(given, rsa_key(key), "RS256", {"kid": key_id or key})


@dataclass
class Backlog:
    due: dict = field(default_factory=dict)
    """By ack id: when the message may next be delivered, and the message."""
    acknowledged: int = 0

    def ready(self):
        return [ack_id for ack_id, (due, _) in self.due.items() if due <= time.monotonic()]


class PubSub:
    name = "pubsub"

    def __init__(self, lock):
        self.admins = {ADA}
        self.resources = {}
        self.policies = defaultdict(lambda: {"etag": "ACAB"})
        self.backlogs = defaultdict(Backlog)
        self.ack_deadline = 10
        self.pulls_waiting = 0
        self.is_closed = False
        self._lock = lock

    def publish(self, topic, its_message):
        with self._lock:
            for name, resource in self.resources.items():
                if resource.get("topic") == topic:
                    self.backlogs[name].due[f"ack-{next(_numbers)}"] = 0, its_message
            self._lock.notify_all()

    def members(self, name, role):
        bindings = self.policies[name].get("bindings", [])
        plain = (it for it in bindings if it["role"] == role and "condition" not in it)
        return [member for binding in plain for member in binding["members"]]

    def give(self, name, role, member):
        self.policies[name].setdefault("bindings", []).append({"role": role, "members": [member]})
        self.policies[name]["etag"] = f"etag{next(_numbers)}"

    def projects_topics_get(self, call, *_):
        return self.resources[self._administered(call)]

    def projects_topics_create(self, call, *_):
        name, resource = _name_in(call), call.json
        if call.user not in self.admins:
            raise _denied()
        if name in self.resources:
            raise ApiError(409, "alreadyExists", "Resource already exists in the project.")
        if "/subscriptions/" in name and resource["topic"] not in self.resources:
            raise _not_found()
        self.resources[name] = resource | {"name": name}
        return self.resources[name]

    def projects_topics_getIamPolicy(self, call, *_):
        policy = deepcopy(self.policies[self._administered(call)])
        if call.query.get("options.requestedPolicyVersion") != "3":
            for binding in policy.get("bindings", []):
                if binding.pop("condition", None):
                    binding["role"] += "_withcond_2b17cc25"
        return policy

    def projects_topics_setIamPolicy(self, call, *_):
        name, policy = self._administered(call), call.json["policy"]
        if policy.get("etag") not in (None, self.policies[name]["etag"]):
            raise ApiError(409, "aborted", "There were concurrent policy changes.")
        self.policies[name] = policy | {"etag": f"etag{next(_numbers)}"}
        return self.policies[name]

    projects_subscriptions_get = projects_topics_get
    projects_subscriptions_create = projects_topics_create
    projects_subscriptions_getIamPolicy = projects_topics_getIamPolicy
    projects_subscriptions_setIamPolicy = projects_topics_setIamPolicy

    def projects_subscriptions_pull(self, call, *_):
        backlog = self._subscribed(call)
        deadline = time.monotonic() + (0 if call.json.get("returnImmediately") else 60)
        self.pulls_waiting += 1
        while not (backlog.ready() or self.is_closed or time.monotonic() > deadline):
            self._lock.wait(0.1)
        self.pulls_waiting -= 1
        received = []
        for ack_id in backlog.ready()[: call.json["maxMessages"]]:
            its_message = backlog.due[ack_id][1]
            backlog.due[ack_id] = time.monotonic() + self.ack_deadline, its_message
            received.append({"ackId": ack_id, "message": its_message})
        return {"receivedMessages": received} if received else {}

    def projects_subscriptions_acknowledge(self, call, *_):
        backlog = self._subscribed(call)
        assert call.json["ackIds"]
        for ack_id in call.json["ackIds"]:
            backlog.acknowledged += bool(backlog.due.pop(ack_id, None))
        return {}

    def _administered(self, call):
        if call.user not in self.admins:
            raise _denied()
        if _name_in(call) not in self.resources:
            raise _not_found()
        return _name_in(call)

    def _subscribed(self, call):
        name = _name_in(call)
        if name not in self.resources:
            raise _not_found()
        if call.user not in [member.partition(":")[2] for member in self.members(name, SUBSCRIBER)]:
            raise _denied()
        return self.backlogs[name]


def _name_in(call):
    return call.path.removeprefix("/v1/").partition(":")[0]


class WatchedGmail(Gmail):
    def __init__(self, pubsub):
        super().__init__()
        self.watches = {}
        """Each user's request."""
        self.watch_lasts = 7 * 86400
        self.publish = pubsub.publish
        """Replace it to lose or hold back notifications."""
        self._pubsub = pubsub
        self.on_change.append(self._notify)

    def users_watch(self, call, user_id):
        box, topic = self.mailbox(call, user_id), call.json["topicName"]
        if self.watches.get(call.user, call.json)["topicName"] != topic:
            text = "Only one user push notification client allowed per developer"
            raise ApiError(400, "failedPrecondition", text)
        if topic not in self._pubsub.resources:
            raise _not_found()
        if GMAIL not in self._pubsub.members(topic, PUBLISHER):
            raise _denied()
        self.watches[call.user] = call.json
        self.publish(topic, notification(call.user, box.history_id))
        expiration = int((time.time() + self.watch_lasts) * 1000)
        return {"historyId": str(box.history_id), "expiration": str(expiration)}

    def users_stop(self, call, user_id):
        self.mailbox(call, user_id)
        self.watches.pop(call.user, None)
        return Reply(b"", 204)

    def _notify(self, user, history_id, labels):
        if watch := self.watches.get(user):
            is_listed = not set(labels).isdisjoint(watch.get("labelIds", ()))
            if is_listed == (watch.get("labelFilterBehavior") == "include"):
                self.publish(watch["topicName"], notification(user, history_id))


class PushCloud(GoogleCloud):
    def __init__(self, folder):
        super().__init__(folder)
        self.pubsub = PubSub(self.lock)
        self.gmail = WatchedGmail(self.pubsub)
        self.apis += [self.gmail, self.pubsub]
        self.keys = ["google"]
        self.pages[KEYS_PATH] = self._keys
        self.pages["/token-of-robot"] = self._robot_token
        self._pushers = []

    def __exit__(self, *details):
        self.pubsub.is_closed = True
        for pusher in self._pushers:
            pusher.join()
        super().__exit__(*details)

    def source(self, user=ADA, **push):
        """A source's settings, with no `username`. By default it pulls."""
        push = {"topic": TOPIC, "subscription": SUBSCRIPTION} | push
        scopes = ["gmail.readonly", *(["pubsub"] if push["subscription"] else [])]
        login = {"token_file": self.token_file(user, *scopes), "base_url": self.url}
        return {"type": "gmail", "freq": "1d", "push": push} | login

    def add_topic(self, topic=TOPIC):
        self.pubsub.resources[topic] = {"name": topic}
        self.pubsub.give(topic, PUBLISHER, GMAIL)

    def add_subscription(self, puller=ADA):
        self.pubsub.resources[SUBSCRIPTION] = {"name": SUBSCRIPTION, "topic": TOPIC}
        self.pubsub.give(SUBSCRIPTION, SUBSCRIBER, f"user:{puller}")

    def start_pushing(self, url, audience):
        """Post the subscription's messages, each until it is accepted."""
        self._pushers.append(threading.Thread(target=self._push, args=(url, id_token(audience))))
        self._pushers[-1].start()

    def _push(self, url, token):
        backlog = self.pubsub.backlogs[SUBSCRIPTION]
        while not self.pubsub.is_closed:
            with self.lock:
                ready = self.lock.wait_for(backlog.ready, 0.1)
            for ack_id in ready:
                its_message = backlog.due[ack_id][1]
                try:
                    status, _ = post(url, envelope(its_message), token)
                except OSError:
                    status = None
                with self.lock:
                    backlog.due[ack_id] = time.monotonic() + 0.1, its_message
                    if status in (200, 201, 202, 204):
                        del backlog.due[ack_id]
                        backlog.acknowledged += 1

    def _keys(self, _request):
        def public(name):
            key = jwt.algorithms.RSAAlgorithm.to_jwk(rsa_key(name).public_key(), as_dict=True)
            return key | {"kid": name, "alg": "RS256", "use": "sig"}

        return Reply({"keys": [public(name) for name in self.keys]})

    def _robot_token(self, request):
        """For a service account, which acts as itself unless it names a user."""
        assertion = dict(parse_qsl(request.body.decode()))["assertion"]
        claims = jwt.decode(
            assertion, rsa_key("service").public_key(), ["RS256"], audience=TOKEN_URI
        )
        if "sub" in claims and "pubsub" in claims["scope"]:
            return Reply({"error": "unauthorized_client"}, 401)
        user = claims.get("sub", claims["iss"])
        return Reply(self.tokens.issue(user, claims["scope"], refreshable=False))
