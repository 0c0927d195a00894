"""The settings of the `imap` source."""

import re
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticKnownError

from postbell.mail.settings import MailSettings
from postbell.oauth.settings import Access, GoogleSettings, MicrosoftSettings
from postbell.settings import (
    ByteSize,
    ConfigFile,
    Duration,
    Moment,
    Null,
    Port,
    Settings,
    Text,
    TextList,
    setting,
)
from postbell.sources.imap.providers import PROVIDERS, provider_of
from postbell.sources.slots import HostLimits

SPECIAL_USES = (
    "\\All",
    "\\Archive",
    "\\Drafts",
    "\\Flagged",
    "\\Important",
    "\\Junk",
    "\\Sent",
    "\\Trash",
)
_LINE_BREAK_OR_NUL = re.compile(r"[\r\n\0]")
_KEYWORD = re.compile(r'(?:(?![(){%*"\\\]])[!-~]){1,200}')
_SYSTEM_FLAGS = ("\\Answered", "\\Draft", "\\Flagged", "\\Seen")
_GOOGLE_SCOPE = "https://mail.google.com/"
_MICROSOFT_USER_SCOPE = "https://outlook.office.com/IMAP.AccessAsUser.All"
_MICROSOFT_APP_SCOPE = "https://outlook.office365.com/.default"


def _check_mailbox(name: str) -> None:
    if _LINE_BREAK_OR_NUL.search(name):
        raise ValueError("a mailbox name must be one line of text")
    if name.startswith("\\") and name.title() not in SPECIAL_USES:
        raise ValueError(f"{name} is no special use; use one of {' '.join(SPECIAL_USES)}")


class AfterDelivery(Settings):
    """What to do with a mail once the sinks have accepted it."""

    seen: bool = setting(False, "Mark it as read.")
    flag: str | None = setting(None, "Add this flag: a keyword, or one such as `\\Flagged`.")
    move: Text | None = setting(
        None,
        "Move it to this mailbox: a name, created if need be, or a special use.",
        max_length=255,
    )
    delete: bool = setting(False, "Delete it for good.")

    @property
    def flags(self) -> list[str]:
        return (["\\Seen"] if self.seen else []) + ([self.flag] if self.flag else [])

    @property
    def changes_mail(self) -> bool:
        return bool(self.seen or self.flag or self.move or self.delete)

    @field_validator("flag")
    @classmethod
    def _atom(cls, flag: str | None) -> str | None:
        if flag is None or _KEYWORD.fullmatch(flag):
            return flag
        if flag.title() in _SYSTEM_FLAGS:
            return flag.title()
        raise ValueError(
            'must be one word of ASCII without ( ) { ] % * " \\, such as Processed, '
            f"or one of {' '.join(_SYSTEM_FLAGS)}"
        )

    @field_validator("move")
    @classmethod
    def _one_mailbox(cls, name: str | None) -> str | None:
        _check_mailbox(name or "")
        if name and "*" in name:
            raise ValueError("must name one mailbox, without `*`")
        return name

    @model_validator(mode="after")
    def _one_fate(self) -> Self:
        if self.move and self.delete:
            raise ValueError("a mail cannot be both moved and deleted; keep `move` or `delete`")
        return self


class ImapSettings(GoogleSettings, MicrosoftSettings, MailSettings):
    """Watches the mailboxes of one IMAP account."""

    provider: str | None = Field(
        None, description=f"Fills in the host and limits. One of {', '.join(PROVIDERS)}."
    )
    host: str = Field(description="The server's name. May be left out when `provider` is set.")
    port: Port | None = Field(None, description="993 with `security: tls`, otherwise 143.")
    username: Text = Field(description="The login name, often the mail address.")
    password: SecretStr | None = Field(
        None,
        description="The password; most providers want an app password. "
        "Without one, `gmail` and `outlook` use [OAuth2](oauth.md).",
    )
    security: Literal["tls", "starttls", "none"] = Field(
        "tls", description="How the connection is encrypted. `none` sends the password in clear."
    )
    ca_file: ConfigFile | None = Field(
        None, description="PEM file of a private CA, or a self-signed certificate, to trust."
    )
    tls_ciphers: str | None = Field(
        None, description="OpenSSL cipher list for an old server, such as `DEFAULT:@SECLEVEL=1`."
    )
    mailbox: TextList = setting(
        "INBOX",
        "A name, a glob with `*`, a special use such as `\\Sent`, or a list of these.",
    )
    start_from_beginning: bool = Field(
        True, description="If false, deliver only mail that arrives after the first poll."
    )
    since: Moment | None = Field(
        None,
        description="Leave mail received before this date or time (UTC by default) out of the "
        "backfill.",
    )
    timeout: Duration = setting(
        "2m", "Deadline for one whole command: connect, login or a batch's FETCH."
    )
    batch_size: int = Field(50, ge=1, description="Most mails in one FETCH.")
    daily_download_limit: ByteSize | None = Field(
        None,
        description="Most mail to download in 24 hours; a backfill may use four fifths of it. "
        "2,400 MB for Gmail, otherwise no limit.",
    )
    host_connections: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="Most connections to this host at once, from all sources that set it. "
        "Otherwise 15 for each Gmail account, and no limit elsewhere.",
    )
    host_logins_per_minute: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="Most logins at this host in any minute, by all sources that set it.",
    )
    idle: bool = Field(True, description="Also wake on the server's IDLE notice, where offered.")
    after_delivery: AfterDelivery = setting(
        {}, "[Mark, move or delete](sources/imap-actions.md) each mail once it is delivered."
    )
    track_flags: bool = setting(False, "Emit `imap.flags_changed`.")
    track_deletions: bool = setting(False, "Emit `imap.message_deleted`.")

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (993 if self.security == "tls" else 143)

    @property
    def limits(self) -> HostLimits | None:
        if self.host_connections or self.host_logins_per_minute:
            return HostLimits(self.host, self.host_connections, self.host_logins_per_minute)
        provider = PROVIDERS.get(self.provider or "")
        if provider and provider.account_connections:
            return HostLimits(f"{self.username.lower()} {self.host}", provider.account_connections)
        return None

    @property
    def access(self) -> Access | None:
        if self.password:
            return None
        if self.provider == "gmail" or self.google_keys:
            return Access("google", self.username, (_GOOGLE_SCOPE,))
        if self.provider == "outlook" or self.microsoft_keys:
            scope = _MICROSOFT_APP_SCOPE if self.is_app_only else _MICROSOFT_USER_SCOPE
            return Access("microsoft", self.sign_in_as or self.username, (scope,))
        return None

    @model_validator(mode="after")
    def _one_way_to_log_in(self) -> Self:
        google, microsoft = self.google_keys, self.microsoft_keys
        if self.password and (keys := google + microsoft):
            raise ValueError(f"`{keys[0]}` is for OAuth; remove it or `password`")
        if microsoft and (google or self.provider == "gmail"):
            raise ValueError(
                f"`{microsoft[0]}` is for Microsoft; Google's client goes to "
                "`postbell auth google --credentials-file`"
            )
        if google and self.provider == "outlook":
            raise ValueError(f"`{google[0]}` is for Google; Microsoft needs `client_id`")
        return self

    @model_validator(mode="after")
    def _deletes_only_what_is_delivered(self) -> Self:
        if self.after_delivery.delete and self.body != "full" and not self.raw:
            raise ValueError(
                f"`after_delivery` would delete what `body: {self.body}` leaves out of the events; "
                "set `body: full` or `raw: true`, or use `move`"
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _fill_in_provider(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        typed = {key: value for key, value in given.items() if not isinstance(value, Null)}
        name = typed.get("provider") or provider_of(str(typed.get("host")).strip().lower())
        provider = PROVIDERS.get(str(name).lower())
        if provider is None:
            return given
        keys = ("host", "port", "security", "daily_download_limit")
        defaults = {key: value for key in keys if (value := getattr(provider, key))}
        return given | defaults | typed | {"provider": str(name).lower()}

    @field_validator("provider")
    @classmethod
    def _known_provider(cls, name: str | None) -> str | None:
        if name is not None and name not in PROVIDERS:
            raise ValueError(f"use one of {', '.join(PROVIDERS)}, or set `host` instead")
        return name

    @field_validator("host")
    @classmethod
    def _bare_host(cls, host: str) -> str:
        host = host.strip().lower()
        if not host or re.search(r"[\s/@\0]", host) or host.count(":") == 1:
            raise ValueError("give only a name, such as imap.example.org; the port goes in `port`")
        return host.strip("[]")

    @field_validator("username", "password")
    @classmethod
    def _one_line(cls, value: str | SecretStr | None) -> str | SecretStr | None:
        if value is None:
            return None
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not text or _LINE_BREAK_OR_NUL.search(text):
            raise ValueError("must be one line of text, not empty and with no line break after it")
        return value

    @field_validator("password")
    @classmethod
    def _given_unless_oauth(cls, value: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        others = info.data
        # A `provider` that is missing here was refused, and has an error of its own.
        has_oauth = others.get("provider", "gmail") in ("gmail", "outlook") or any(
            others.get(key, True) for key in ("token_file", "service_account_file", "client_id")
        )
        if value is None and not has_oauth:
            raise PydanticKnownError("missing")
        return value

    @field_validator("mailbox")
    @classmethod
    def _possible_mailboxes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one mailbox")
        for name in names:
            _check_mailbox(name)
        return names
