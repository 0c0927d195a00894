"""The system's RabbitMQ on loopback, with all of its files in one folder."""

import os
from pathlib import Path

from tests.servers.local_process import LocalProcess
from tests.servers.support import find_program, free_port, is_listening, wait_until

# Debian's command on the PATH switches to the rabbitmq user; this one does not.
DEBIAN_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


class RabbitMQ(LocalProcess):
    def __init__(self, folder, more_config=""):
        folder.mkdir(parents=True)
        self.port, mapper_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        listener = f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
        (folder / "rabbitmq.conf").write_text(listener + more_config)
        environment = os.environ | {
            "HOME": str(folder),
            "ERL_EPMD_PORT": str(mapper_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
        }
        server = find_program("rabbitmq-server", "rabbitmq-server")
        server = DEBIAN_SERVER if DEBIAN_SERVER.exists() else server
        super().__init__([server], folder / "server.log", env=environment)
        # Erlang would start its port mapper as a daemon that outlives the test.
        self._mapper = LocalProcess(["epmd"], folder / "epmd.log", env=environment)

    def __enter__(self):
        self._mapper.start()
        return self.start()

    def start(self):
        super().start()
        wait_until(lambda: is_listening(self.port), timeout=90)
        return self

    def __exit__(self, *_):
        self.teardown()
        self._mapper.teardown()
