"""The keys of a `gmail` source."""

from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import Field

from postbell.mail.settings import MailSettings
from postbell.oauth.settings import Access
from postbell.settings import Duration, TextList, setting
from postbell.sources.google.filters import Filter
from postbell.sources.google.gmail.push_settings import PushSettings
from postbell.sources.google.settings import SCOPE_PREFIX, GoogleSourceSettings


class MailFilter(Filter):
    field: Literal["subject", "snippet", "sender"] = Field(
        alias="in", description="The part of the mail to look at."
    )


class GmailSettings(PushSettings, GoogleSourceSettings, MailSettings):
    scopes: ClassVar[tuple[str, ...]] = ("gmail.readonly",)

    freq: Duration = setting("10m", "Time between polls.")
    label_ids: TextList = setting((), "Report only mail with one of these labels. Absent: all.")
    exclude_label_ids: TextList = setting(["SPAM"], "Leave out mail with one of these labels.")
    emit_label_events: bool = setting(False, "Also report labels that are added or removed.")
    filters: tuple[dict[str, MailFilter], ...] = setting(
        (), "Named rules. Mail that matches one is left out."
    )
    start_from_beginning: bool = setting(False, "Also report the mail that is already there.")
    get_content: bool = setting(
        False,
        "Add the text and the list of attachments. `get_attachments`, `attachment_store`, "
        "`body`, `headers` and `raw` turn it on too.",
    )
    quota_per_minute: int = setting(
        6000, "Gmail's quota units that the account may use in a minute.", ge=500
    )

    @property
    def access(self) -> Access:
        scopes = tuple(SCOPE_PREFIX + it for it in self.scopes + self.push_scopes)
        return replace(super().access, scopes=scopes)

    @property
    def reads_content(self) -> bool:
        wants_body = "body" in self.model_fields_set and self.body != "none"
        extras = self.get_attachments, self.attachment_store, self.headers, self.raw
        return self.get_content or wants_body or any(extras)
