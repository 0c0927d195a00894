"""What Google's APIs share: the login, and the meaning of their errors."""

import re
import time
from contextlib import suppress
from datetime import datetime

import msgspec

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.http.headers import LONGEST_RETRY_AFTER, retry_after
from postbell.http.transport import Response
from postbell.oauth.service import FIRST_BACK_OFF_SECONDS, OAuthService

_RATE_LIMITS = {"rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"}
_DAILY_LIMITS = {"dailyLimitExceeded", "quotaExceeded"}
_NEEDS_CONSENT = {"insufficientPermissions", "ACCESS_TOKEN_SCOPE_INSUFFICIENT"}
_DAILY_LIMIT_SECONDS = 3600


class _Cause(msgspec.Struct):
    reason: str = ""


class _Error(msgspec.Struct):
    message: str = ""
    errors: list[_Cause] = []
    details: list[_Cause] = []


class _ErrorReply(msgspec.Struct):
    error: _Error


class GoogleApi(OAuthService):
    vendor = "Google"

    def complaint(self, response: Response) -> str:
        return self._error(response).message

    def reasons(self, response: Response) -> set[str]:
        error = self._error(response)
        return {cause.reason for cause in error.errors + error.details}

    def failure(self, response: Response) -> PostbellError | None:
        if response.status not in (403, 429):
            return super().failure(response)
        text, reasons = self.describe(response), self.reasons(response)
        asked = retry_after(response.headers) or _retry_time(self.complaint(response))
        if response.status == 429 or reasons & _RATE_LIMITS:
            return Unavailable(text, retry_after=asked or FIRST_BACK_OFF_SECONDS)
        if reasons & _DAILY_LIMITS:
            return Unavailable(text, retry_after=asked or _DAILY_LIMIT_SECONDS)
        if reasons & _NEEDS_CONSENT:
            return self.rejection(response)
        # Others, such as an API that is not enabled, name their own fix and need no new login.
        return CredentialsRejected(text) if "domainPolicy" in reasons else Unavailable(text)

    def _error(self, response: Response) -> _Error:
        with suppress(Unavailable):
            return self.read(response, _ErrorReply).error
        return _Error()


def _retry_time(message: str) -> float:
    """Gmail names it in its message only."""
    with suppress(ValueError):
        if found := re.search(r"Retry after (\d\S+Z)", message):
            wait = datetime.fromisoformat(found[1]).timestamp() - time.time()
            return min(max(wait, 1), LONGEST_RETRY_AFTER)
    return 0
