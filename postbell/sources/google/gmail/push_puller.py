"""Receives notifications from a pull subscription."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.base import Source, Vault
from postbell.sources.gateway import Inlet
from postbell.sources.google.gmail.push_login import Login
from postbell.sources.google.gmail.push_notifications import address_in, wake_watchers
from postbell.sources.google.gmail.push_settings import Push
from postbell.sources.google.pubsub import Denied, PubSub, Received
from postbell.sources.google.pubsub_threads import in_own_thread

_SHORTEST_EMPTY_PULL = 0.1
"""Pub/Sub may answer at once that it has nothing."""

log = logging.getLogger(__name__)


def pull_problem(push: Push | None, vault: Vault) -> str:
    """Why the subscription cannot be pulled, for a poll to show in `status`. Empty if it can."""
    subscription = push.pulled_subscription if push else None
    return (vault.get(_problem_key(subscription)) or b"").decode() if subscription else ""


def _problem_key(subscription: str) -> str:
    return f"problem with {subscription}"


class Puller:
    """Listens to one subscription, with the first of its sources' logins that Pub/Sub accepts."""

    def __init__(self, subscription: str, sources: Sequence[Source[Any]]) -> None:
        self._subscription = subscription
        self._sources = sources
        self._logins: dict[Login, Source[Any]] = {}
        for source in sources:
            self._logins.setdefault(Login.of(source.settings).for_pubsub(), source)
        self._has_failed = False
        self._problem = ""

    async def __call__(self, inlet: Inlet) -> None:
        first = self._sources[0]
        self._problem = await in_own_thread(partial(pull_problem, first.settings.push, first.vault))
        try:
            await self._try_logins(inlet)
        except Unavailable as error:
            if self._has_failed:  # Connections drop now and then; once is no news.
                await self._show(f"No notifications come from {self._subscription}: {error}", inlet)
            self._has_failed = True
            raise

    async def _show(self, problem: str, inlet: Inlet) -> None:
        """Leave it for `pull_problem`. The sources are polled when it begins and when it ends."""
        before, self._problem = self._problem, problem
        if problem != before:
            put = self._sources[0].vault.put
            await in_own_thread(partial(put, _problem_key(self._subscription), problem.encode()))
        if bool(problem) != bool(before):
            await inlet.wake([source.name for source in self._sources])

    async def _try_logins(self, inlet: Inlet) -> None:
        refusals = []
        for login, source in self._logins.items():
            try:
                await self._pull(login.pubsub(source.name, source.vault), source.vault, inlet)
            except (CredentialsRejected, Denied) as error:
                refusals.append(f"{source.name} cannot pull: {error}")
        # Not `CredentialsRejected`, after which a new sign-in would go unnoticed for hours.
        raise Unavailable(f"{refusals[0]} `postbell setup gmail-push` checks the grants.")

    async def _pull(self, pubsub: PubSub, vault: Vault, inlet: Inlet) -> None:
        handled: list[Received] = []
        while True:
            started = time.monotonic()
            # A pull that blocks would not tell that the problem is over.
            pull = partial(pubsub.pull, self._subscription, at_once=bool(self._problem))
            handled, _ = await asyncio.gather(
                in_own_thread(pull),
                self._acknowledge(pubsub, handled),  # The next pull need not wait for this.
            )
            self._has_failed = False
            await self._show("", inlet)
            if not handled:
                await asyncio.sleep(started + _SHORTEST_EMPTY_PULL - time.monotonic())
                continue
            addresses = {address_in(received.message) for received in handled}
            if None in addresses:
                log.warning("push.ignored %s has a message not from Gmail", self._subscription)
            await wake_watchers([it for it in addresses if it], vault, inlet)

    async def _acknowledge(self, pubsub: PubSub, messages: list[Received]) -> None:
        try:
            if messages:
                await in_own_thread(partial(pubsub.acknowledge, self._subscription, messages))
        except Unavailable as error:  # They come again. The pull under way must not be dropped.
            log.warning("push.unacknowledged %s: %s", self._subscription, error)
