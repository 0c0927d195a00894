"""The Microsoft Graph calls that read one mailbox."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from types import MappingProxyType
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.http.headers import retry_after
from postbell.http.service import segment
from postbell.http.transport import Response, TooLarge
from postbell.oauth.service import FIRST_BACK_OFF_SECONDS, OAuthService
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Quota
from postbell.sources.outlook.settings import OutlookSettings

T = TypeVar("T")

# Graph allows an app 4 requests at once and 10,000 in 10 minutes, for each mailbox.
AT_ONCE = 4
QUOTA_SECONDS = 600
MOST_REQUESTS = 9500
"""The rest is for repeats after a fault, which count too."""

_PAGE_SIZE = 200
_MESSAGE_FIELDS = "receivedDateTime,internetMessageId,isRead,isDraft,flag"
_LONGEST_HEADER = 256_000
_EXPIRED = {"syncstatenotfound", "syncstateinvalid", "resyncrequired"}
_NO_MAILBOX = {"errorinvaliduser", "mailboxnotenabledforrestapi"}


class Expired(Unavailable):
    """Graph has forgotten the place that a delta link stands for."""


class Missing(Unavailable):
    """What was asked for does not exist."""


class Throttled(Unavailable):
    """Too many requests, whatever they were for."""


class Item(msgspec.Struct, rename="camel", kw_only=True):
    """A delta lists a changed item with as little as its id and what changed."""

    id: Annotated[str, msgspec.Meta(min_length=1)]
    removed: Any = msgspec.field(default=None, name="@removed")


class FolderItem(Item):
    display_name: str | None = None
    parent_folder_id: str | None = None


class _FollowUp(msgspec.Struct, rename="camel"):
    flag_status: str | None = None


class MessageItem(Item):
    received_date_time: datetime | None = None
    internet_message_id: str | None = None
    is_read: bool | None = None
    is_draft: bool | None = None
    flag: _FollowUp | None = None

    def flags(self, before: list[str]) -> list[str]:
        """As IMAP names them. What the item does not mention stays as `before`."""
        told = {
            "\\Draft": self.is_draft,
            "\\Flagged": self.flag.flag_status == "flagged" if self.flag else None,
            "\\Seen": self.is_read,
        }
        return [flag for flag, has in told.items() if has or (has is None and flag in before)]


@dataclass
class Delta(Generic[T]):
    items: list[T]
    link: str
    """Where to go on, without the host, so that it outlasts a change of `base_url`."""
    is_last: bool


@dataclass
class Mime:
    raw: bytes
    omitted: str | None = None
    """Why `raw` is only the header block."""


class _DeltaReply(msgspec.Struct, Generic[T]):
    value: list[T]
    next_link: str | None = msgspec.field(default=None, name="@odata.nextLink")
    delta_link: str | None = msgspec.field(default=None, name="@odata.deltaLink")


class _Place(msgspec.Struct, rename="camel"):
    parent_folder_id: str


class _Error(msgspec.Struct):
    code: str = ""
    message: str = ""


class _ErrorReply(msgspec.Struct):
    error: _Error


class Graph(OAuthService):
    vendor = "Microsoft Graph"
    # Without it, on any request, a mail's id would change with its folder.
    headers = MappingProxyType({"Prefer": 'IdType="ImmutableId"'})

    def __init__(
        self,
        settings: OutlookSettings,
        tokens: TokenSupply,
        quota: Quota | None = None,
        login_timeout: float | None = None,
    ) -> None:
        super().__init__(settings.graph_url, settings, tokens, login_timeout)
        self.settings = settings
        self.quota_key = f"graph {settings.client_id} {settings.username}".lower()
        self._quota = quota
        # Not /me, so that a sign-in as another user is refused, and reads no other's mail.
        self._mailbox = f"/v1.0/users/{segment(settings.username)}"

    def well_known_folder(self, name: str) -> FolderItem | None:
        response = self._get(f"{self._mailbox}/mailFolders/{name}", allow=[404])
        if response.status != 404:
            return self.read(response, FolderItem)
        if name != "inbox":
            return None
        try:  # Its name does for an id, and its mail is all that is needed of it.
            self.messages(name, None)
        except Missing:  # Graph also hides a mailbox that the user may not read.
            raise self.rejection(response) from None
        return FolderItem(id=name)

    def folders(self, link: str | None) -> Delta[FolderItem]:
        start = f"{self._mailbox}/mailFolders/delta?$select=displayName,parentFolderId"
        return self._delta(link, start, _DeltaReply[FolderItem])

    def messages(self, folder_id: str, link: str | None) -> Delta[MessageItem]:
        # No $filter by date: with one, Graph lists no more than 5,000 mails.
        folder = f"{self._mailbox}/mailFolders/{segment(folder_id)}"
        start = f"{folder}/messages/delta?$select={_MESSAGE_FIELDS}"
        return self._delta(link, start, _DeltaReply[MessageItem])

    def folder_of(self, mail_id: str) -> str | None:
        """The id of the folder that holds the mail now, if any does."""
        response = self._get_mail(mail_id, "?$select=parentFolderId")
        return self.read(response, _Place).parent_folder_id if response else None

    def mime(self, mail_id: str) -> Mime | None:
        """None if the mail is gone."""
        limit = self.settings.max_message_size
        try:
            most_bytes = max(limit, _LONGEST_HEADER)
            response = self._get_mail(
                mail_id, "/$value", headers={"Accept": "*/*"}, most_bytes=most_bytes
            )
            if not response:
                return None
            raw = response.body
        except TooLarge as error:
            raw = error.beginning
        if raw[:1] in b"<{":  # Also true of no body at all.
            raise Unavailable(f"{self.vendor} sent something else than the mail.")
        if len(raw) <= limit:
            return Mime(raw)
        header = re.split(rb"\n\r?\n", raw[:_LONGEST_HEADER], maxsplit=1)[0] + b"\n\r\n"
        return Mime(header, f"The message is larger than `max_message_size`, {limit:,} bytes.")

    def complaint(self, response: Response) -> str:
        error = self._error(response)
        return ": ".join(filter(None, [error.code, error.message]))

    def failure(self, response: Response) -> PostbellError | None:
        failure = super().failure(response)
        if not failure or response.status >= 500:
            return failure
        code = self._error(response).code.lower()
        if response.status == 410 or code in _EXPIRED:
            return Expired(str(failure))
        if response.status == 403 or code in _NO_MAILBOX:
            return self.rejection(response)
        if response.status == 404:
            return Missing(str(failure))
        if response.status == 429:
            wait = retry_after(response.headers) or FIRST_BACK_OFF_SECONDS
            return Throttled(str(failure), retry_after=wait)
        return failure

    def rejection(self, response: Response) -> CredentialsRejected:
        if not self.settings.is_app_only:
            return super().rejection(response)
        return CredentialsRejected(
            f"{self.describe(response)} Check that {self.settings.username} has a mailbox, and "
            "that the app has Graph's application permission Mail.Read, with admin consent, at "
            f"entra.microsoft.com; then run `{self.tokens.grant.poll_command}`."
        )

    def _delta(self, link: str | None, start: str, shape: type[_DeltaReply[T]]) -> Delta[T]:
        prefer = f"{self.headers['Prefer']}, odata.maxpagesize={_PAGE_SIZE}"
        reply = self.read(self._get(link or start, headers={"Prefer": prefer}), shape)
        if not (onward := reply.next_link or reply.delta_link):
            raise Unavailable(f"{self.vendor} sent a page with no link to go on from.")
        return Delta(reply.value, self.after_origin(onward), is_last=not reply.next_link)

    def _get_mail(self, mail_id: str, rest: str, **options: Any) -> Response | None:
        path = f"{self._mailbox}/messages/{segment(mail_id)}{rest}"
        response = self._get(path, allow=[403, 404], **options)
        if response.status == 404 and self._error(response).code.lower() == "erroritemnotfound":
            return None
        if response.status in (403, 404):  # One mail says nothing about the login.
            raise Unavailable(self.describe(response))
        return response

    def _get(self, path: str, **options: Any) -> Response:
        if self._quota is not None:
            self._quota.spend(self.quota_key, limit=MOST_REQUESTS, per=QUOTA_SECONDS)
        return self.request("GET", path, **options)

    def _error(self, response: Response) -> _Error:
        with suppress(Unavailable):
            return self.read(response, _ErrorReply).error
        return _Error()
