"""What `provider:` fills in, and the sign-in advice for each provider."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    host: str
    login_hint: str
    port: int | None = None
    security: str | None = None
    daily_download_limit: int | None = None
    account_connections: int | None = None
    """Providers publish limits for each account, and none for the host."""


_APP_PASSWORD = "use an app password, not the account's own"
_AUTHORISATION_CODE = "enable IMAP in the webmail settings and use the authorisation code"

PROVIDERS = {
    # Google locks an account for about a day past 2,500 MB.
    "gmail": Provider(
        "imap.gmail.com", _APP_PASSWORD, daily_download_limit=2_400_000_000, account_connections=15
    ),
    "outlook": Provider(
        "outlook.office365.com",
        "Microsoft accepts only OAuth2; replace `password` with `client_id`",
    ),
    "yahoo": Provider("imap.mail.yahoo.com", _APP_PASSWORD),
    "aol": Provider("imap.aol.com", _APP_PASSWORD),
    "icloud": Provider("imap.mail.me.com", _APP_PASSWORD),
    "fastmail": Provider("imap.fastmail.com", _APP_PASSWORD),
    "zoho": Provider("imap.zoho.com", f"enable IMAP in the webmail settings and {_APP_PASSWORD}"),
    "netease": Provider("imap.163.com", _AUTHORISATION_CODE),
    "qq": Provider("imap.qq.com", _AUTHORISATION_CODE),
    "proton": Provider(
        "127.0.0.1", "use the password that Proton Bridge shows", port=1143, security="starttls"
    ),
}


def provider_of(host: str) -> str | None:
    """The provider that runs this host. A loopback address says nothing about that."""
    return next(
        (name for name, known in PROVIDERS.items() if known.host == host and name != "proton"), None
    )
