"""Receives notifications from a push subscription."""

from typing import Any

import msgspec

from postbell.sources.base import Source
from postbell.sources.gateway import Inlet, Reply, Request
from postbell.sources.google.gmail.push_notifications import address_in, wake_watchers
from postbell.sources.google.pubsub import Message
from postbell.sources.google.pubsub_tokens import Forged, GoogleKeys


class _Envelope(msgspec.Struct):
    message: Message


class PushEndpoint:
    """One path on the server."""

    def __init__(self, source: Source[Any]) -> None:
        self._source = source
        self._keys = GoogleKeys(source.settings)
        self.senders: set[tuple[str, str]] = set()
        """The pairs of audience and service account that may post here."""

    async def __call__(self, request: Request, inlet: Inlet) -> Reply:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return Reply(401, {"detail": "No token; enable the subscription's authentication."})
        try:
            await self._keys.verify(token.strip(), self.senders)
        except Forged as error:
            return Reply(401, {"detail": str(error)})
        try:
            address = address_in(msgspec.json.decode(request.body, type=_Envelope).message)
        except (ValueError, RecursionError):
            address = None
        if not address:
            return Reply(400, {"detail": "This is not a Pub/Sub message from Gmail."})
        await wake_watchers([address], self._source.vault, inlet)
        return Reply(204)
