"""IMAP servers over TLS that let a benchmark see what a program does."""

import asyncio
import contextlib
import re
import ssl
import tempfile
import threading
import time
from collections import Counter, defaultdict

import trustme

from tests.servers.support import free_port

LOGIN = re.compile(rb'\S+ LOGIN "?([^" ]+)')


class TlsServer:
    """Runs `serve` for each connection, in one thread. It can stand where a `Dovecot` does."""

    password = "any"

    def __enter__(self):
        self.tls_port = free_port()
        self.idling = set()
        """The connections that are in IDLE."""
        authority = trustme.CA(key_type=trustme.KeyType.RSA)
        self._ca = tempfile.NamedTemporaryFile()
        self.ca_file = self._ca.name
        authority.cert_pem.write_to_path(self.ca_file)
        # With an intermediate, as on the internet: a client keeps the chain in memory.
        issuer = authority.create_child_ca(key_type=trustme.KeyType.RSA)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert("localhost", key_type=trustme.KeyType.RSA).configure_cert(context)
        self._runner, self._stop = asyncio.Runner(), asyncio.Event()
        self._runner.run(
            asyncio.start_server(self._accept, "127.0.0.1", self.tls_port, ssl=context)
        )
        self._thread = threading.Thread(target=self._runner.run, args=[self._stop.wait()])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._runner.get_loop().call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._runner.close()
        self._ca.close()

    async def _accept(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            await self.serve(reader, writer)
        self.idling.discard(writer)


class Relay(TlsServer):
    """Stands in front of Dovecot, and records notices and round trips by user."""

    def __init__(self, dovecot):
        self.password = dovecot.password
        self.notices = defaultdict(list)
        """The `time.monotonic()` at which each EXISTS went to a connection in IDLE."""
        self.round_trips = Counter()
        """Commands, apart from IDLE and DONE."""
        self._dovecot_port = dovecot.plain_port

    async def serve(self, reader, writer):
        from_dovecot, to_dovecot = await asyncio.open_connection("127.0.0.1", self._dovecot_port)
        user = None

        async def pass_replies():
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while data := await from_dovecot.read(2**16):
                    if data.startswith(b"+ idling"):
                        self.idling.add(writer)
                    if writer in self.idling and b" EXISTS" in data:
                        self.notices[user].append(time.monotonic())
                    writer.write(data)

        replies = asyncio.create_task(pass_replies())
        with contextlib.closing(to_dovecot):
            async for line in reader:
                if login := LOGIN.match(line):
                    user = login[1].decode()
                self.idling.discard(writer)
                self.round_trips[user] += not line.endswith((b" IDLE\r\n", b"DONE\r\n"))
                to_dovecot.write(line)
        await replies


class EmptyMailboxes(TlsServer):
    """Gives everyone an empty INBOX. Dovecot would need a process for each connection."""

    UNTAGGED = (
        (b"CAPABILITY", b"* CAPABILITY IMAP4rev1 IDLE\r\n"),
        (b"EXAMINE", b"* 0 EXISTS\r\n* OK [UIDVALIDITY 1] .\r\n* OK [UIDNEXT 1] .\r\n"),
    )

    async def serve(self, reader, writer):
        untagged = dict(self.UNTAGGED)
        writer.write(b"* OK ready\r\n")
        async for line in reader:
            tag, command, *_ = line.split()
            if command == b"IDLE":
                writer.write(b"+ idling\r\n")
                self.idling.add(writer)
                await reader.readline()
            writer.write(untagged.get(command, b"") + tag + b" OK done\r\n")
