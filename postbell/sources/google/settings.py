"""The keys that Google's sources share."""

from typing import ClassVar, Self

from pydantic import model_validator

from postbell.http.settings import HttpSourceSettings
from postbell.oauth.settings import Access, GoogleSettings
from postbell.settings import Text, setting

SCOPE_PREFIX = "https://www.googleapis.com/auth/"


class GoogleSourceSettings(GoogleSettings, HttpSourceSettings):
    username: Text | None = setting(
        None, "The account's address. May be left out with `token_file`."
    )

    scopes: ClassVar[tuple[str, ...]]
    """Without their prefix."""

    @property
    def access(self) -> Access:
        return Access("google", self.username, tuple(SCOPE_PREFIX + it for it in self.scopes))

    @model_validator(mode="after")
    def _names_an_account(self) -> Self:
        if not self.username and not self.token_file:
            raise ValueError("add `username`, the account's address, or a `token_file`")
        return self
