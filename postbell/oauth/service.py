"""An HTTP API that takes a source's OAuth token."""

from postbell.errors import CredentialsRejected, PostbellError
from postbell.http.service import Service
from postbell.http.settings import HttpSourceSettings
from postbell.http.transport import Response
from postbell.oauth.supply import TokenSupply

FIRST_BACK_OFF_SECONDS = 2
"""After a rate limit that names no wait. Both vendors ask to double it, as failed polls do."""


class OAuthService(Service):
    def __init__(
        self,
        url: str,
        settings: HttpSourceSettings,
        tokens: TokenSupply,
        login_timeout: float | None = None,
    ) -> None:
        super().__init__(url, settings, login_timeout)
        self.tokens = tokens

    def authorization(self, refused: str | None) -> str:
        old = refused and refused.removeprefix("Bearer ")
        return f"Bearer {self.tokens.token(refused=old, within=self.timeout)}"

    def failure(self, response: Response) -> PostbellError | None:
        return self.rejection(response) if response.status == 401 else super().failure(response)

    def rejection(self, response: Response) -> CredentialsRejected:
        return CredentialsRejected(
            f"{self.describe(response)} To fix it, {self.tokens.grant.advice}."
        )
