"""Receives notifications from a pull subscription."""

import asyncio
import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.base import Source, Vault
from postbell.sources.gateway import Inlet
from postbell.sources.google.gmail.push_login import Login
from postbell.sources.google.gmail.push_notifications import address_in, wake_watchers
from postbell.sources.google.pubsub import Denied, PubSub, Received
from postbell.sources.google.pubsub_threads import in_own_thread

_SHORTEST_EMPTY_PULL = 0.1
"""Pub/Sub may answer at once that it has nothing."""

log = logging.getLogger(__name__)


class Puller:
    """Listens to one subscription, with the first of its sources' logins that Pub/Sub accepts."""

    def __init__(self, subscription: str, logins: Mapping[Login, Source[Any]]) -> None:
        self._subscription = subscription
        self._logins = logins

    async def __call__(self, inlet: Inlet) -> None:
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
            handled, _ = await asyncio.gather(
                in_own_thread(partial(pubsub.pull, self._subscription)),
                self._acknowledge(pubsub, handled),  # The next pull need not wait for this.
            )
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
