"""pymap, an IMAP server that shares no code with Dovecot, with one account held in memory."""

import contextlib
import sys
from pathlib import Path

from imapclient import IMAPClient

from tests.servers.support import free_port, is_listening, running, wait_until


class Pymap:
    user = "ada"
    password = "pymap-secret"

    def __init__(self):
        self.port = free_port()

    def client(self, user):
        client = IMAPClient("127.0.0.1", self.port, ssl=False, timeout=60)
        client.login(user, self.password)
        return client


@contextlib.contextmanager
def pymap(folder):
    server = Pymap()
    command = [
        Path(sys.executable).with_name("pymap"),
        *("--host", "127.0.0.1", "--port", str(server.port), "--no-tls"),
        *("--no-service", "managesieve"),
        *("dict", "--demo-user", server.user, "--demo-password", server.password),
    ]
    with running(command, folder / "pymap.log", cwd=folder) as process:
        wait_until(lambda: process.poll() is not None or is_listening(server.port))
        yield server
