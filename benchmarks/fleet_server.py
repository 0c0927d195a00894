"""A light IMAP server for thousands of accounts, in a process of its own so that its CPU shows."""

import asyncio
import contextlib
import multiprocessing
import ssl
import tempfile
from pathlib import Path

import trustme

from benchmarks.tls_servers import LOGIN, EmptyMailboxes
from tests.servers.deployment import imap_account
from tests.servers.support import free_port, is_listening, wait_until

STAGES = ("greeting", "login", "command")
"""Where an account can hang."""
WAVES = ("early", "late")
"""Accounts of the early wave hang from the start, and the others once `hang_late` is called."""


class FleetServer:
    """Gives everyone an empty INBOX over TLS. Each reply comes after `delay` seconds."""

    password = "any"

    def __init__(self, delay=0):
        self._delay = delay
        self._counts = multiprocessing.RawArray("q", 2)
        self._late_has_begun = multiprocessing.RawValue("b")
        self.tls_port = free_port()
        # Before the greeting, only the port can tell who is calling.
        self._ports = {wave: free_port() for wave in WAVES}

    @property
    def logins(self):
        return self._counts[0]

    @property
    def polls(self):
        return self._counts[1]

    def hanging_account(self, number, wave, stage):
        account = imap_account(self, f"{wave}-{stage}-{number}")
        return account | ({"port": self._ports[wave]} if stage == "greeting" else {})

    def hang_late(self):
        self._late_has_begun.value = True

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.ca_file = str(Path(self._folder.name) / "ca.pem")
        authority = trustme.CA(key_type=trustme.KeyType.RSA)
        authority.cert_pem.write_to_path(self.ca_file)
        # With an intermediate, as on the internet: a client keeps the chain in memory.
        issuer = authority.create_child_ca(key_type=trustme.KeyType.RSA)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert("localhost", key_type=trustme.KeyType.RSA).configure_cert(context)
        self._process = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(self._listen(context)), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid
        wait_until(lambda: is_listening(self.tls_port))
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._folder.cleanup()

    async def _listen(self, context):
        # asyncio would fill 256 KB for each connection, with CPU that the workers then lack.
        asyncio.sslproto.SSLProtocol.max_size = 16 * 1024
        for wave, port in [*self._ports.items(), ("", self.tls_port)]:

            async def accept(reader, writer, wave=wave):
                with contextlib.suppress(OSError), contextlib.closing(writer):
                    await self._serve(reader, writer, wave, "greeting")

            server = await asyncio.start_server(accept, "127.0.0.1", port, ssl=context, backlog=999)
        await server.serve_forever()

    def _hangs(self, wave):
        return wave == "early" or (wave == "late" and self._late_has_begun.value)

    async def _serve(self, reader, writer, wave, stage):
        untagged = dict(EmptyMailboxes.UNTAGGED)
        if self._hangs(wave):
            await reader.read()
            return
        await self._reply(writer, b"* OK ready\r\n")
        async for line in reader:
            tag, command, *_ = line.split()
            if (login := LOGIN.match(line)) and b"-" in login[1]:
                wave, stage, _ = login[1].decode().split("-")
            if self._hangs(wave):
                if (stage, command) in (("login", b"LOGIN"), ("command", b"EXAMINE")):
                    await reader.read()
                    return
                if command == b"EXAMINE":
                    return  # The client connects again, and hangs at its stage.
            await self._reply(writer, untagged.get(command, b"") + tag + b" OK done\r\n")
            self._counts[0] += command == b"LOGIN"
            self._counts[1] += command == b"EXAMINE"

    async def _reply(self, writer, data):
        if self._delay:
            await asyncio.sleep(self._delay)
        writer.write(data)
