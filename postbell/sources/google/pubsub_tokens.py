"""Verifies the OpenID Connect token with which Google signs a push."""

import asyncio
import math
import time
from collections.abc import Collection
from typing import Any

import jwt

from postbell.errors import Unavailable
from postbell.http.service import Service
from postbell.http.settings import HttpSourceSettings
from postbell.sources.google.pubsub_threads import in_own_thread

KEYS_LAST_SECONDS = 3600
FETCH_GAP_SECONDS = 10
"""Anyone can name an unknown key, so the keys are fetched no more often than this."""
_FETCH_TIMEOUT = 5
_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
_CLOCK_SKEW_SECONDS = 30


class Forged(Exception):
    """The text says which check failed, and quotes nothing of the token."""


class _KeyService(Service):
    vendor = "Google's key service"


class GoogleKeys:
    def __init__(self, settings: HttpSourceSettings) -> None:
        self._settings = settings
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._failure = ""
        self._fetching = asyncio.Lock()

    async def verify(self, token: str, senders: Collection[tuple[str, str]]) -> None:
        """`senders` are pairs of audience and account. Raises `Forged` or `Unavailable`."""
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key,
                ["RS256"],
                issuer=_ISSUERS,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp"], "verify_aud": False},
            )
        except (jwt.PyJWTError, UnicodeError, RecursionError) as error:
            raise Forged(f"The token is not valid ({type(error).__name__}).") from None
        accounts = [
            account.lower() for audience, account in senders if audience == claims.get("aud")
        ]
        if not accounts:
            raise Forged("The token is for another `audience`.")
        if str(claims.get("email")).lower() not in accounts:
            raise Forged("The token is from another `service_account`.")
        if claims.get("email_verified") is not True:
            raise Forged("Google has not verified the token's address.")

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if not self._is_current(key_id):
            async with self._fetching:
                may_fetch = time.monotonic() - self._tried_at >= FETCH_GAP_SECONDS
                if may_fetch and not self._is_current(key_id):
                    await self._refresh()
        if self._is_current(key_id):
            return self._keys[key_id]
        if self._failure:
            raise Unavailable(self._failure)
        raise Forged("The token is not signed with one of Google's keys.")

    def _is_current(self, key_id: str | None) -> bool:
        return key_id in self._keys and time.monotonic() - self._fetched_at < KEYS_LAST_SECONDS

    async def _refresh(self) -> None:
        try:
            self._keys = await in_own_thread(self._fetch)
            self._fetched_at, self._failure = time.monotonic(), ""
        except Unavailable as error:
            self._failure = str(error)
        finally:
            self._tried_at = time.monotonic()

    def _fetch(self) -> dict[str | None, jwt.PyJWK]:
        service = _KeyService("https://www.googleapis.com", self._settings, _FETCH_TIMEOUT)
        reply = service.get("/oauth2/v3/certs", dict[str, Any])
        try:
            return {key.key_id: key for key in jwt.PyJWKSet.from_dict(reply).keys}
        except jwt.PyJWTError:
            raise Unavailable(f"{service.vendor} sent no keys.") from None
