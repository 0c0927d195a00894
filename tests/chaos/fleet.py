"""What a chaos run breaks: real servers, and two of each Postbell role."""

import threading
import time
from contextlib import ExitStack

from tests.chaos.ledger import Arrival
from tests.servers.dovecot import Dovecot
from tests.servers.postbell import Postbell, imap_source, webhook_sink
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.receiver import Receiver
from tests.servers.sentinel import SentinelGroup
from tests.sinks.relay import Relay

ROLES = ("worker", "beat", "watch")


class Fleet:
    """`broker` is "rabbitmq", or "redis" for the Redis that is also the store."""

    def __init__(self, folder, accounts, broker):
        self.folder = folder
        self.sources = [f"account-{number}" for number in range(accounts)]
        self.broker = broker
        self.arrivals = []
        self.trouble = None
        """While set, it is called for the receiver's answer to each request."""
        self.exits = 0
        """How often a Postbell command ended by itself."""
        self._starting = threading.Lock()

    def __enter__(self):
        with ExitStack() as stack:
            enter = stack.enter_context
            self.dovecot = enter(Dovecot())
            self.imap_relay = enter(Relay(self.dovecot.tls_port))
            self.receiver = enter(Receiver())
            self.receiver.respond = self._respond
            self.redis = enter(SentinelGroup(self.folder, down_after=2))
            has_rabbitmq = self.broker == "rabbitmq"
            self.rabbitmq = enter(RabbitMQ(self.folder / "rabbitmq")) if has_rabbitmq else None
            self.postbell = Postbell(self.folder / "postbell")
            self._configure()
            self.roles = {role: [self.postbell.start(role) for _ in range(2)] for role in ROLES}
            for process in self.postbell.processes:
                stack.callback(process.teardown)
            for source in self.sources:
                self.postbell.wait_for("source", source, timeout=120, state="ok")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _configure(self):
        account = {"port": self.imap_relay.port, "freq": "5s"}
        self.postbell.configure(
            redis=self.redis.url,
            **({"broker": self.rabbitmq.url} if self.rabbitmq else {}),
            sources={name: imap_source(self.dovecot, name, **account) for name in self.sources},
            sinks={"app": webhook_sink(self.receiver)},
        )

    def _respond(self, event):
        # The receiver's own records would hold every request of a long run.
        self.receiver.requests.clear()
        self.receiver.events.clear()
        trouble = self.trouble
        answer = trouble() if trouble else 200
        if answer == 200:
            self.arrivals.append(Arrival.of(event))
        return answer

    def kill_for(self, process, seconds):
        with self._starting:
            process.kill()
            process.process = None
        time.sleep(seconds)
        process.start()

    def restart_exited(self):
        """As systemd or Docker would: a command that starts while Redis is away gives up."""
        with self._starting:
            for process in self.postbell.processes:
                if process.process and not process.ready():
                    self.exits += 1
                    process.start()
