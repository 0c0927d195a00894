"""What each way of getting tokens has in common."""

import shlex
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from postbell.errors import CredentialsRejected
from postbell.oauth.settings import Access

_RENEW_EARLY_SECONDS = 300
USUAL_LIFETIME = 3600


@dataclass(frozen=True, repr=False)
class Tokens:
    """What the vault holds for one grant."""

    access_token: str = ""
    renew_at: float = 0
    refresh_token: str = ""
    client: dict[str, str] = field(default_factory=dict)
    """The OAuth client that the refresh token belongs to, where the config does not name it."""
    throttled_until: float = 0

    @classmethod
    def lasting(
        cls, seconds: float, access_token: str, refresh_token: str = "", **client: str
    ) -> Self:
        renew_at = time.time() + max(seconds - _RENEW_EARLY_SECONDS, min(seconds, seconds / 2))
        return cls(access_token, renew_at, refresh_token, client)


class Grant(ABC):
    """A source's right to tokens. Its methods raise `CredentialsRejected` or `Unavailable`."""

    def __init__(self, source_name: str, access: Access) -> None:
        self.access = access
        self.sign_in_command = shlex.join(["postbell", "auth", access.vendor, source_name])
        self.poll_command = shlex.join(["postbell", "poll", source_name])

    @property
    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """Sources with the same identity and scopes share their tokens."""

    @property
    def signer(self) -> tuple[object, ...]:
        """One sign-in can serve all sources with the same signer. A token opens one resource."""
        return self.identity, frozenset(urlsplit(scope).netloc for scope in self.access.scopes)

    @property
    @abstractmethod
    def advice(self) -> str:
        """What to do when the resource refuses a new token."""

    @abstractmethod
    def renew(self, tokens: Tokens, timeout: float) -> Tokens: ...

    def first_tokens(self) -> Tokens:
        """What to start from while the vault holds nothing."""
        return Tokens()

    def not_signed_in(self) -> CredentialsRejected:
        who = self.access.user or "The user"
        return CredentialsRejected(f"{who} has not signed in yet; run `{self.sign_in_command}`.")
