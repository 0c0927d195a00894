"""The settings of the `outlook` source."""

from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from postbell.http.settings import HttpSourceSettings
from postbell.mail.settings import MailSettings
from postbell.oauth.settings import Access, MicrosoftSettings
from postbell.settings import Moment, Text, TextList, setting


class Cloud(NamedTuple):
    login_url: str
    graph_url: str


CLOUDS = {
    "global": Cloud("https://login.microsoftonline.com", "https://graph.microsoft.com"),
    "us_gov": Cloud("https://login.microsoftonline.us", "https://graph.microsoft.us"),
    "us_dod": Cloud("https://login.microsoftonline.us", "https://dod-graph.microsoft.us"),
    "china": Cloud("https://login.chinacloudapi.cn", "https://microsoftgraph.chinacloudapi.cn"),
}

WELL_KNOWN = {
    "inbox": "inbox",
    "\\archive": "archive",
    "\\drafts": "drafts",
    "\\junk": "junkemail",
    "\\sent": "sentitems",
    "\\trash": "deleteditems",
}
"""IMAP's names for the folders that every mailbox has, each with Graph's."""


class OutlookSettings(MicrosoftSettings, HttpSourceSettings, MailSettings):
    """Watches the folders of one Microsoft 365 or Outlook.com mailbox through Microsoft Graph."""

    username: Text = Field(description="The mailbox's address.")
    cloud: Literal["global", "us_gov", "us_dod", "china"] = setting(
        "global", "Microsoft's cloud that holds the mailbox. `us_gov` is GCC High."
    )
    mailbox: TextList = setting(
        "INBOX", "A folder's path, a glob with `*`, a special use such as `\\Sent`, or a list."
    )
    start_from_beginning: bool = setting(
        True, "If false, deliver only mail that arrives after the first poll."
    )
    since: Moment | None = setting(
        None, "Leave mail received before this date or time (UTC by default) out of the backfill."
    )
    batch_size: int = setting(50, "Most mails that are downloaded and stored together.", ge=1)
    track_flags: bool = setting(False, "Emit `outlook.flags_changed`.")
    track_moves: bool = setting(False, "Emit `outlook.message_moved`.")
    track_deletions: bool = setting(False, "Emit `outlook.message_deleted`.")

    @property
    def login_url(self) -> str:
        return self.base_url or CLOUDS[self.cloud].login_url

    @property
    def graph_url(self) -> str:
        """Also the name of the resource in a scope, which `base_url` does not change."""
        return CLOUDS[self.cloud].graph_url

    @property
    def access(self) -> Access:
        user = self.sign_in_as or self.username
        permission = "Mail.Read" if user.lower() == self.username.lower() else "Mail.Read.Shared"
        scope = f"{self.graph_url}/{'.default' if self.is_app_only else permission}"
        return Access("microsoft", user, (scope,))

    @property
    def follows_mail(self) -> bool:
        """Whether it matters where a mail went."""
        return self.track_moves or self.track_deletions

    @field_validator("username")
    @classmethod
    def _trimmed(cls, username: str) -> str:
        if len(username.split()) != 1:
            raise ValueError("give only the address, such as ada@example.org")
        return username.strip()

    @field_validator("base_url")
    @classmethod
    def _not_half_of_a_cloud(cls, url: str | None) -> str | None:
        for name, cloud in CLOUDS.items():
            if url and url.lower() in cloud:
                raise ValueError(
                    f"would replace both the sign-in host and Graph's; use `cloud: {name}` instead"
                )
        return url

    @field_validator("mailbox")
    @classmethod
    def _possible_folders(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one folder")
        for name in names:
            if name.startswith("\\") and name.lower() not in WELL_KNOWN:
                uses = " ".join(use.title() for use in WELL_KNOWN if use != "inbox")
                raise ValueError(f"Outlook has no special use {name}; use one of {uses}")
        return names
