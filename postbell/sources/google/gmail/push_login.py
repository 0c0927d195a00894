"""A source's login apart from the source: for Pub/Sub, and for after it has left the config."""

from typing import Self

from postbell.http.settings import HttpSourceSettings
from postbell.oauth.settings import Access, GoogleSettings
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Vault
from postbell.sources.google.api import GoogleApi
from postbell.sources.google.pubsub import PubSub
from postbell.sources.google.settings import SCOPE_PREFIX, GoogleSourceSettings

_TIMEOUT_SECONDS = 120
"""Not the source's own, which may be shorter than Pub/Sub holds a pull."""


class Login(GoogleSettings, HttpSourceSettings):
    username: str | None
    scopes: tuple[str, ...]

    @classmethod
    def of(cls, settings: GoogleSourceSettings) -> "Login":
        keys = ("type", "username", "token_file", "service_account_file", "base_url", "ca_file")
        given = {key: getattr(settings, key) for key in keys}
        return cls.model_construct(**given, scopes=settings.access.scopes, timeout=_TIMEOUT_SECONDS)

    @property
    def access(self) -> Access:
        return Access("google", self.username, self.scopes)

    def for_pubsub(self) -> Self:
        """A service account calls Pub/Sub as itself, which needs no delegation."""
        if not self.service_account_file:
            return self
        return self.model_copy(update={"username": None, "scopes": (f"{SCOPE_PREFIX}pubsub",)})

    def pubsub(self, name: str, vault: Vault) -> PubSub:
        login = self.for_pubsub()
        return PubSub(login, TokenSupply(name, login, vault))

    def gmail(self, name: str, vault: Vault) -> GoogleApi:
        return GoogleApi("https://gmail.googleapis.com", self, TokenSupply(name, self, vault))
