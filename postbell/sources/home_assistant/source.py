"""The `home_assistant` source: changes of chosen entities, live and without gaps."""

import asyncio
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial

from postbell.errors import CredentialsRejected
from postbell.sources.base import Page, Poll, Source
from postbell.sources.home_assistant.catch_up import CatchUp
from postbell.sources.home_assistant.connection import Connection
from postbell.sources.home_assistant.events import EVENT_TYPES
from postbell.sources.home_assistant.live import Subscription
from postbell.sources.home_assistant.settings import HomeAssistantSettings


class HomeAssistantSource(Source[HomeAssistantSettings]):
    settings_class = HomeAssistantSettings
    event_types = EVENT_TYPES

    @property
    def account(self) -> str:
        return self.settings.url.partition("://")[2]

    @property
    def pushes(self) -> bool:
        return True

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        with self._logged_in(poll.login_timeout) as (connection, runner):
            yield from CatchUp(self.settings, poll, connection, runner).pages()

    async def watch(self, notify: Callable[[], None]) -> None:
        connection = Connection(self.settings)
        commit = partial(self.inlet.commit, self.name)
        try:
            await connection.open()
            await Subscription(self.settings, commit, notify).run(connection)
        except CredentialsRejected:
            notify()  # Only a poll can put this in `status`.
            raise
        finally:
            await connection.close()

    def check(self) -> None:
        with self._logged_in(None):
            pass

    @contextmanager
    def _logged_in(self, timeout: float | None) -> Iterator[tuple[Connection, asyncio.Runner]]:
        """A worker's thread uses the watcher's client, on an event loop of its own."""
        connection = Connection(self.settings)
        with asyncio.Runner() as runner:
            try:
                runner.run(connection.open(timeout))
                yield connection, runner
            finally:
                runner.run(connection.close())
