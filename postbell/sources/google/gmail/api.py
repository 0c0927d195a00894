"""The calls to Gmail that reading a mailbox takes, each paid for in quota units."""

from collections.abc import Sequence

import msgspec

from postbell.errors import Unavailable
from postbell.http.service import in_parallel, segment
from postbell.http.transport import LARGEST_RESPONSE, TooLarge
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Quota
from postbell.sources.google.api import GoogleApi
from postbell.sources.google.gmail.settings import GmailSettings

_URL = "https://gmail.googleapis.com/gmail/v1/users/me"
_LARGEST_PAGE = 500
_PROFILE_UNITS, _HISTORY_UNITS, _LIST_UNITS, _METADATA_UNITS, _RAW_UNITS = 1, 2, 5, 20, 60
_AT_ONCE = 8
"""Gmail answers 429 to many more requests at a time for one user."""
_HEADERS = ("From", "To", "Cc", "Subject", "Date")
_ROOM_FOR_JSON = 10_000


class Profile(msgspec.Struct, rename="camel"):
    email_address: str
    history_id: int
    messages_total: int = 0


class Stub(msgspec.Struct, rename="camel"):
    """A message as history and listings name it."""

    id: str
    thread_id: str | None = None
    label_ids: list[str] | None = None


class Entry(msgspec.Struct, rename="camel"):
    message: Stub
    label_ids: list[str] = []


class Record(msgspec.Struct, rename="camel"):
    id: int
    messages_added: list[Entry] = []
    labels_added: list[Entry] = []
    labels_removed: list[Entry] = []
    messages_deleted: list[Entry] = []


class History(msgspec.Struct, rename="camel"):
    history_id: int
    """Where the mailbox is now, not where this page ends."""
    history: list[Record] = []
    next_page_token: str | None = None


class Listing(msgspec.Struct, rename="camel"):
    messages: list[Stub] = []
    next_page_token: str | None = None
    result_size_estimate: int | None = None
    """Tells an empty list from a blank reply."""


class Header(msgspec.Struct):
    name: str = ""
    value: str = ""


class Payload(msgspec.Struct):
    headers: list[Header] = []


class Message(msgspec.Struct, rename="camel"):
    id: str
    thread_id: str | None = None
    label_ids: list[str] = []
    snippet: str = ""
    history_id: int | None = None
    internal_date: int | None = None
    size_estimate: int = 0
    payload: Payload | None = None
    raw: str | None = None


class BadMessage(Unavailable):
    """Gmail did not give one message, for a reason that may lie with that message."""


Fetched = Message | Unavailable | None
"""An error is a `BadMessage` or a rate limit. None stands for a message that no longer exists."""


class GmailApi(GoogleApi):
    """Paths start after `users/me`."""

    vendor = "Gmail"

    def __init__(
        self,
        settings: GmailSettings,
        tokens: TokenSupply,
        quota: Quota,
        login_timeout: float | None = None,
    ) -> None:
        super().__init__(_URL, settings, tokens, login_timeout)
        self.settings = settings
        self.address = (settings.username or "").lower()
        """The mailbox's, in lower case. In a poll, it is the one that Gmail gave."""
        self._quota = quota
        self._message_units = _RAW_UNITS if settings.reads_content else _METADATA_UNITS

    def spend(self, units: int) -> None:
        """Raises `NotYet` if they would pass the quota, which a mailbox's sources share."""
        key = f"gmail {self.origin} {self.address or self.tokens.source_name}"
        self._quota.spend(key, units, limit=self.settings.quota_per_minute, per=60)

    def profile(self) -> Profile:
        self.spend(_PROFILE_UNITS)
        return self.get("/profile", Profile)

    def history(self, after: int, page_token: str | None) -> History | None:
        """None if Gmail has forgotten that point."""
        self.spend(_HISTORY_UNITS)
        query = {"startHistoryId": after, "maxResults": _LARGEST_PAGE, "pageToken": page_token}
        response = self.request("GET", "/history", query, allow=[404])
        return None if response.status == 404 else self.read(response, History)

    def listing(self, since_ms: int, page_token: str | None) -> Listing | None:
        """Newest first, spam and trash included. None if the page token is no longer good."""
        self.spend(_LIST_UNITS)
        query = {
            "q": f"after:{since_ms // 1000 - 1}" if since_ms else None,
            "includeSpamTrash": True,
            "maxResults": _LARGEST_PAGE,
            "pageToken": page_token,
        }
        response = self.request("GET", "/messages", query, allow=[400] if page_token else [])
        if response.status == 400:
            return None
        listing = self.read(response, Listing)
        if listing == Listing() and "messages" not in self.read(response, dict[str, object]):
            raise Unavailable("Gmail sent a list of messages that cannot be read: it is blank.")
        return listing

    @property
    def batch_size(self) -> int:
        """The most ids for `messages`. It leaves quota for the calls that lead up to it."""
        most = _AT_ONCE if self.settings.reads_content else 50
        return min(most, self.settings.quota_per_minute // 2 // self._message_units)

    def messages(self, ids: Sequence[str]) -> dict[str, Fetched]:
        """A rate limit loses none that came before it, or a tight one would let no batch end."""
        fetched: dict[str, Fetched] = {}

        def fetch(message_id: str) -> None:
            fetched[message_id] = self._message(message_id)

        try:
            for start in range(0, len(ids), _AT_ONCE):
                group = ids[start : start + _AT_ONCE]
                self.spend(len(group) * self._message_units)
                in_parallel(fetch, group, _AT_ONCE)
        except Unavailable as rate_limit:
            return dict.fromkeys(ids, rate_limit) | fetched
        return fetched

    def _message(self, message_id: str) -> Fetched:
        if self.settings.reads_content:
            as_base64 = self.settings.max_message_size * 4 // 3 + _ROOM_FOR_JSON
            try:
                return self._fetch(message_id, {"format": "raw"}, as_base64)
            except TooLarge:
                return self._fetch(message_id, {"format": "metadata"})
        return self._fetch(message_id, {"format": "metadata", "metadataHeaders": _HEADERS})

    def _fetch(
        self, message_id: str, query: dict[str, object], most_bytes: int = LARGEST_RESPONSE
    ) -> Fetched:
        path = f"/messages/{segment(message_id)}"
        try:
            response = self.request("GET", path, query, allow=[404], most_bytes=most_bytes)
            if response.status == 404:
                return None
            message = self.read(response, Message)
        except Unavailable as error:
            if error.retry_after or (isinstance(error, TooLarge) and query["format"] == "raw"):
                raise
            return BadMessage(str(error))
        if query["format"] == "raw" and message.raw is None:
            return BadMessage("Gmail sent a message without its content.")
        return message
