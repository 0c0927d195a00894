"""Each sink's settings, with a real receiver that the shared suite can read and disturb."""

import fcntl
import json
import threading
from contextlib import suppress

import psutil
import urllib3

from postbell.api.operations import EventFilter
from postbell.api.puller import Puller
from postbell.store.pulls import confirm_batch
from postbell.testing.sinks import POISON, Target
from tests.servers.receiver import Receiver
from tests.servers.support import free_port
from tests.sinks.calls import Consumer, unique_name
from tests.sinks.relay import Relay


class Webhook(Target):
    can_refuse = True

    def __init__(self, folder, request):
        self.receiver = Receiver()
        self.stop, self.start = self.receiver.stop, self.receiver.start
        self.start()
        request.addfinalizer(self.stop)
        self.keys = self.settings()
        self.receiver.respond = self._respond
        self._refusing = False
        self._answering = threading.Event()
        self._answering.set()
        self.hold, self.release = self._answering.clear, self._answering.set
        request.addfinalizer(self.release)

    def settings(self):
        return {"type": "webhook", "url": self.receiver.url}

    def unpack(self, body):
        return [body]

    def received(self):
        return [event for body in self.receiver.events for event in self.unpack(body)]

    def refuse(self):
        self._refusing = True

    def relent(self):
        self._refusing = False

    def is_holding(self):
        return any(request.status is None for request in self.receiver.requests)

    def _respond(self, body):
        self._answering.wait()
        is_poison = any(event["event_type"] == POISON for event in self.unpack(body))
        return 500 if self._refusing and is_poison else 200


class BatchedWebhook(Webhook):
    def settings(self):
        return super().settings() | {"batch_size": 50}

    def unpack(self, body):
        return body


class Notify(Webhook):
    def settings(self):
        url = f"json://127.0.0.1:{self.receiver.port}"
        return {"type": "notify", "url": url, "body": "$root", "max_body_length": 10_000}

    def unpack(self, body):
        return [json.loads(body["message"])]


def read_lines(path):
    """Those that are complete."""
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


class Command(Target):
    can_refuse = accepts_while_holding = True
    SCRIPT = f"""
        cd "$1" && read -r event || exit 1
        [ -e down ] && exit 1
        [ -e refusing ] && case $event in *{POISON}*) exit 1;; esac
        printf '%s\\n' "$event" >> received
        while [ -e hold ]; do touch holding; sleep 0.05; done
    """

    def __init__(self, folder, request):
        super().__init__(folder, request)
        (folder / "receive.sh").write_text(self.SCRIPT)
        self.keys = {"type": "command", "command": ["sh", str(folder / "receive.sh"), str(folder)]}
        self.stop, self.start = (folder / "down").touch, (folder / "down").unlink
        self.refuse, self.relent = (folder / "refusing").touch, (folder / "refusing").unlink
        self.hold, self.is_holding = (folder / "hold").touch, (folder / "holding").exists
        request.addfinalizer(self.release)

    def received(self):
        return read_lines(self.folder / "received")

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)


class File(Target):
    def __init__(self, folder, request):
        self.path = folder / "events.jsonl"
        self.aside = folder / "aside"
        self.path.touch()
        self.keys = {"type": "file", "path": str(self.path)}

    def received(self):
        return read_lines(self.aside if self.aside.exists() else self.path)

    def stop(self):
        self.path.rename(self.aside)
        self.path.mkdir()

    def start(self):
        self.path.rmdir()
        self.aside.rename(self.path)

    def hold(self):
        self._locked = self.path.open("ab", buffering=0)
        fcntl.flock(self._locked, fcntl.LOCK_EX)

    def is_holding(self):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):  # A command sink's processes come and go meanwhile.
                files = child.open_files() if child.name().startswith("postbell") else []
                if any(file.path == str(self.path) for file in files):
                    return True
        return False

    def release(self):
        self._locked.write(b'{"id":1,"event_id":"torn by the cra')
        self._locked.close()


class Brokered(Target):
    server_fixture: str

    def __init__(self, folder, request):
        server = request.getfixturevalue(self.server_fixture)
        self.relay = Relay(server.port)
        self.stop, self.start = self.relay.stop, self.relay.start
        self.hold, self.release = self.relay.replying.clear, self.relay.replying.set
        self.start()
        request.addfinalizer(self.stop)
        self.consumer = Consumer(server)
        request.addfinalizer(self.consumer.close)
        self.queue, self.exchange, self._received = unique_name(), unique_name(), []
        self.keys = self.settings(server.url.replace(str(server.port), str(self.relay.port)))

    def received(self):
        self._received += [self.unpack(each) for each in self.consumer.take(self.queue)]
        return self._received

    def is_holding(self):
        return bool(self.relay.held)


class QueueOnRabbitMQ(Brokered):
    can_refuse = accepts_while_holding = True
    server_fixture = "rabbitmq"

    def settings(self, url):
        self.consumer.declare(self.queue, self.exchange, "test.*")
        return {"type": "queue", "url": url, "exchange": self.exchange}

    def unpack(self, message):
        return json.loads(message.body)

    def refuse(self):
        """No binding takes the type."""

    def relent(self):
        self.consumer.declare(self.queue, self.exchange, POISON)


class QueueOnRedis(QueueOnRabbitMQ):
    accepts_while_holding = False
    server_fixture = "redis_broker"


class CeleryOnRabbitMQ(Brokered):
    server_fixture = "rabbitmq"

    def settings(self, url):
        self.consumer.declare(self.queue)
        return {"type": "celery", "broker": url, "task": "shop.on_mail", "queue": self.queue}

    def unpack(self, message):
        (event,), _, _ = json.loads(message.body)
        return event


class CeleryOnRedis(CeleryOnRabbitMQ):
    accepts_while_holding = True
    server_fixture = "redis_broker"


class Pull(Target):
    """A client that fetches and confirms; while stopped, it fails between the two."""

    def __init__(self, folder, request):
        self.keys = {"type": "http_pull", "max_batch_size": 100}
        self.server = None
        """The `server` keys of a running Postbell, from which `received` then fetches."""
        self._received = []
        self._confirming = True
        self.hold, self.release = self.stop, self.start

    def stop(self):
        self._confirming = False

    def start(self):
        self._confirming = True

    def for_workers(self):
        self.server = {"port": free_port(), "token": "t" * 32}
        return {"server": self.server}

    def turn(self, rig, name):
        batch = Puller(rig.store, name, rig.node.config.sinks[name]).fetch(EventFilter(), None)
        if batch.id and self._confirming:
            self._received += [json.loads(event.body) for event in batch.events]
            confirm_batch(rig.store, name, batch.id, None)

    def received(self):
        while self.server and (batch := self._call("GET", "extract"))["events"]:
            self._received += batch["events"]
            self._call("POST", f"mark-processed?batch_id={batch['batch_id']}")
        return self._received

    def is_holding(self):
        return bool(self._call("GET", "extract")["events"])

    def _call(self, method, path):
        url = f"http://127.0.0.1:{self.server['port']}/Pull/{path}"
        with urllib3.PoolManager(retries=urllib3.Retry(8, backoff_factor=0.1)) as client:
            headers = {"Authorization": f"Bearer {self.server['token']}"}
            return client.request(method, url, headers=headers).json()


TARGETS = [
    *(Webhook, BatchedWebhook, Command, File, Notify, Pull),
    *(QueueOnRabbitMQ, QueueOnRedis, CeleryOnRabbitMQ, CeleryOnRedis),
]
