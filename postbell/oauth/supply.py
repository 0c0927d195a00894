"""Hands a source its access token, renewed by one worker at a time."""

import time
from dataclasses import replace
from functools import cached_property

import msgspec

from postbell.errors import Unavailable
from postbell.oauth.grant import Grant, Tokens
from postbell.oauth.settings import GoogleSettings, MicrosoftSettings, OAuthSettings
from postbell.sources.base import Vault

LONGEST_REQUEST_SECONDS = 30


class TokenSupply:
    """Make one for each poll: it reads credential files once, and a person may replace them."""

    def __init__(self, source_name: str, settings: OAuthSettings, vault: Vault) -> None:
        self.source_name = source_name
        self._settings = settings
        self._vault = vault

    @cached_property
    def grant(self) -> Grant:
        # Each vendor's library is slow to import, and most configs need neither.
        settings, access = self._settings, self._settings.access
        assert access
        if access.vendor == "google":
            from postbell.oauth.google import google_grant

            assert isinstance(settings, GoogleSettings)
            return google_grant(self.source_name, access, settings)
        from postbell.oauth.microsoft import microsoft_grant

        assert isinstance(settings, MicrosoftSettings)
        return microsoft_grant(self.source_name, access, settings)

    @cached_property
    def key(self) -> str:
        access = self.grant.access
        parts = access.vendor, self._settings.base_url, sorted(access.scopes), self.grant.identity
        return msgspec.json.encode(parts).decode()

    def token(self, *, refused: str | None = None, within: float | None = None) -> str:
        """A current access token. Pass one that the resource has `refused` to get another."""
        tokens = self._current()
        if _is_usable(tokens, refused):
            return tokens.access_token
        with self._vault.lock(self.key):
            tokens = self._current()  # Another worker may have renewed them meanwhile.
            if not _is_usable(tokens, refused):
                timeout = min(within or LONGEST_REQUEST_SECONDS, LONGEST_REQUEST_SECONDS)
                tokens = self._renew(tokens, timeout)
        return tokens.access_token

    def stored(self) -> Tokens | None:
        encoded = self._vault.get(self.key)
        return msgspec.json.decode(encoded, type=Tokens) if encoded else None

    def replace(self, tokens: Tokens) -> None:
        """Store a new sign-in. A renewal under way ends first, or it would undo this."""
        with self._vault.lock(self.key):
            self._store(tokens)

    def _current(self) -> Tokens:
        return self.stored() or self.grant.first_tokens()

    def _renew(self, old: Tokens, timeout: float) -> Tokens:
        if (wait := old.throttled_until - time.time()) > 0:
            raise Unavailable("The token service has asked us to wait.", retry_after=wait)
        try:
            new = self.grant.renew(old, timeout)
        except Unavailable as error:
            if error.retry_after:  # It holds for all the sources that share the grant.
                self._store(replace(old, throttled_until=time.time() + error.retry_after))
            raise
        self._store(new)
        return new

    def _store(self, tokens: Tokens) -> None:
        self._vault.put(self.key, msgspec.json.encode(tokens))


def _is_usable(tokens: Tokens, refused: str | None) -> bool:
    return tokens.access_token not in ("", refused) and time.time() < tokens.renew_at
