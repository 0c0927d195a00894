"""A source that other services POST their events to."""

import hmac
from collections.abc import Generator, Mapping

from postbell.errors import ConfigError
from postbell.http.authorization import token_in
from postbell.http.standard_webhooks import BadSignature, Signer
from postbell.sources.base import Page, Poll, Source
from postbell.sources.gateway import Endpoint, Gateway, Inlet, Reply, Request
from postbell.sources.webhook_events import Refusal, read_events
from postbell.sources.webhook_settings import WebhookSourceSettings


class WebhookGateway(Gateway["WebhookSource"]):
    def endpoints(self) -> Mapping[str, Endpoint]:
        by_path: dict[str, WebhookSource] = {}
        for source in self.sources:
            owner = by_path.setdefault(source.path, source)
            if owner is not source:
                raise ConfigError(
                    f"sources.{source.name}: its URL {source.path} is also that of source "
                    f"{owner.name!r}; change its `path`."
                )
        return {path: source.receive for path, source in by_path.items()}


class WebhookSource(Source[WebhookSourceSettings]):
    settings_class = WebhookSourceSettings
    gateway_class = WebhookGateway

    def __init__(self, name: str, settings: WebhookSourceSettings) -> None:
        super().__init__(name, settings)
        self.path = settings.path or f"/hooks/{name}"
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._signer = Signer([secret.get_secret_value() for secret in settings.secret or ()])
        # Some senders give a URL's password only once they are asked for Basic.
        self._challenge = 'Basic realm="Postbell", Bearer' if self._token else "Signature"

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        """There is nothing to fetch. The turn only renews the status, as after a pause."""
        yield from ()

    async def receive(self, request: Request, inlet: Inlet) -> Reply:
        try:
            self._admit(request)
            if request.headers.get("content-encoding", "").lower() not in ("", "identity"):
                raise Refusal(415, "Send the body uncompressed, without `Content-Encoding`.")
            events = read_events(request.body, request.headers, self.settings)
        except Refusal as refusal:
            headers = {"WWW-Authenticate": self._challenge} if refusal.status == 401 else {}
            return Reply(refusal.status, {"detail": str(refusal)}, headers)
        await inlet.add(self.name, events)
        return Reply(200, {"event_ids": [event.event_id for event in events]})

    def _admit(self, request: Request) -> None:
        headers, faults = request.headers, []
        if self._token:
            # A browser adds a password by itself, also to requests that another site makes it send.
            given = token_in(
                headers.get("authorization", ""), allow_password="origin" not in headers
            )
            if hmac.compare_digest(given, self._token):
                return None
            faults.append("Send this source's token as `Authorization: Bearer TOKEN`.")
        if self.settings.secret:
            try:
                return self._signer.verify(headers, request.body)
            except BadSignature as error:
                faults.append(str(error))
        raise Refusal(401, " ".join(faults))
