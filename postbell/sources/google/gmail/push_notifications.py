"""A notification only wakes the mailbox's sources, whose polls go on from their own cursors.

So one that is lost, repeated or late changes nothing.
"""

from base64 import urlsafe_b64decode
from collections.abc import Collection

import msgspec

from postbell.sources.base import Vault
from postbell.sources.gateway import Inlet
from postbell.sources.google.gmail.push_watchers import Watchers
from postbell.sources.google.pubsub import Message
from postbell.sources.google.pubsub_threads import in_own_thread


class _Notification(msgspec.Struct, rename="camel"):
    email_address: str


def address_in(message: Message) -> str | None:
    try:
        payload = urlsafe_b64decode(f"{message.data}==")  # It takes the standard alphabet too.
        return msgspec.json.decode(payload, type=_Notification).email_address
    except (ValueError, RecursionError):
        return None


async def wake_watchers(addresses: Collection[str], vault: Vault, inlet: Inlet) -> None:
    def watching() -> list[str]:
        return [name for address in addresses for name in Watchers(vault, address).wishes()]

    if names := await in_own_thread(watching):
        await inlet.wake(names)
