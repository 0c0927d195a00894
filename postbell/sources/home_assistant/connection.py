"""One connection to Home Assistant's WebSocket API: the login, commands and pushed events."""

import asyncio
import itertools
import ssl
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from postbell.errors import CredentialsRejected, Unavailable
from postbell.http.curl import is_loopback
from postbell.http.headers import retry_after
from postbell.sources.home_assistant.settings import HomeAssistantSettings

LARGEST_MESSAGE = 2**28
"""`get_states` has every entity of the home, with all attributes, in one message."""

T = TypeVar("T")


class UnknownCommand(Unavailable):
    """The integration that offers the command is not loaded."""


class _Refusal(msgspec.Struct):
    code: str | int = ""
    message: str = ""


class _Message(msgspec.Struct):
    type: str
    id: int | None = None
    success: bool = False
    error: _Refusal | None = None
    result: msgspec.Raw = msgspec.Raw(b"null")
    event: msgspec.Raw = msgspec.Raw(b"null")


class _ConnectDirectly(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """The token goes to the configured address only."""
        return exc


@lru_cache
def _tls_context(ca_file: Path | None, _changed: int) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class Connection:
    """For one task at a time. It raises `Unavailable` or `CredentialsRejected`."""

    def __init__(self, settings: HomeAssistantSettings) -> None:
        self._settings = settings
        self._socket: ClientConnection | None = None
        self._ids = itertools.count(1)
        self._early_events: deque[_Message] = deque()

    async def open(self, login_timeout: float | None = None) -> None:
        settings = self._settings
        async with self._within(min(settings.timeout, login_timeout or settings.timeout)):
            self._socket = await _ConnectDirectly(
                settings.url,
                ssl=self._tls() if settings.url.startswith("wss:") else None,
                proxy=None if is_loopback(settings.url) else True,
                max_size=LARGEST_MESSAGE,
                open_timeout=None,
                close_timeout=1,
            )
            self._expect(await self._receive(), "auth_required")
            await self._send(type="auth", access_token=settings.access_token.get_secret_value())
            verdict = await self._receive()
        # Only this message tells a bad token from a shutdown: both close with code 1000.
        if verdict.type == "auth_invalid":
            raise CredentialsRejected(
                f"{settings.url} refused the access token; make a new long-lived one in your "
                "Home Assistant profile, under Security."
            )
        self._expect(verdict, "auth_ok")

    async def close(self) -> None:
        if self._socket:
            await self._socket.close()

    async def call(self, command: str, shape: type[T], **arguments: object) -> T:
        number = next(self._ids)
        async with self._within(self._settings.timeout):
            await self._send(id=number, type=command, **arguments)
            while (reply := await self._receive()).type == "event":
                self._early_events.append(reply)
            self._expect(reply, "result", number)
            if reply.success:
                return msgspec.json.decode(reply.result, type=shape)
        error = reply.error or _Refusal()
        kind = UnknownCommand if error.code == "unknown_command" else Unavailable
        raise kind(f"{self._settings.url} refused {command}: {error.message} ({error.code})")

    async def next_event(self, shape: type[T]) -> T:
        """Waits without limit. The library's pings find a connection that died silently."""
        async with self._within(None):
            message = self._early_events.popleft() if self._early_events else await self._receive()
            self._expect(message, "event", message.id)
            return msgspec.json.decode(message.event, type=shape)

    def _tls(self) -> ssl.SSLContext:
        ca_file = self._settings.ca_file
        return _tls_context(ca_file, ca_file.stat().st_mtime_ns if ca_file else 0)

    async def _send(self, **message: object) -> None:
        assert self._socket
        await self._socket.send(msgspec.json.encode(message), text=True)

    async def _receive(self) -> _Message:
        assert self._socket
        return msgspec.json.decode(await self._socket.recv(decode=False), type=_Message)

    def _expect(self, message: _Message, kind: str, number: int | None = None) -> None:
        if message.type != kind or (number and message.id != number):
            raise Unavailable(f"{self._settings.url} did not send the expected `{kind}` message.")

    @asynccontextmanager
    async def _within(self, seconds: float | None) -> AsyncIterator[None]:
        url = self._settings.url
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise Unavailable(f"{url} did not answer in time.") from None
        except InvalidStatus as error:
            raise _refused_upgrade(url, error) from None
        except (OSError, WebSocketException) as error:
            raise Unavailable(f"The connection to {url} failed: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Unavailable(f"{url} sent a message that cannot be read: {error}") from None


def _refused_upgrade(url: str, error: InvalidStatus) -> Unavailable:
    status = error.response.status_code
    headers = {name.lower(): value for name, value in error.response.headers.raw_items()}
    if status == 403:
        advice = "; see whether ip_bans.yaml lists this machine"
    elif status == 429 or status >= 500:
        advice = ""
    else:
        advice = "; check `url`, and that any proxy passes WebSockets on"
    return Unavailable(f"{url} answered HTTP {status}{advice}.", retry_after=retry_after(headers))
