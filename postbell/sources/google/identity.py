"""Whose credentials a source has. Only Google can say, so it is asked whenever they change."""

from hashlib import sha256

from postbell.errors import CredentialsRejected
from postbell.oauth.supply import TokenSupply
from postbell.sources.google.settings import GoogleSourceSettings


def fingerprint(tokens: TokenSupply) -> str:
    """Changes with the credentials, but not as access tokens come and go."""
    refresh_token = (tokens.stored() or tokens.grant.first_tokens()).refresh_token
    return sha256(f"{tokens.key}{refresh_token}".encode()).hexdigest()[:16]


def require_user(settings: GoogleSourceSettings, tokens: TokenSupply, found: str) -> None:
    """Refuse a sign-in as another than `username`. What is no address proves nothing."""
    wanted = settings.username
    # A service account gets the user that it asks for, also by an alias.
    if not wanted or settings.service_account_file or "@" not in found:
        return
    if _plain(wanted) != _plain(found):
        raise CredentialsRejected(
            f"The sign-in is that of {found}, not of {wanted}. Correct `username`, or "
            f"{tokens.grant.advice}."
        )


def _plain(address: str) -> str:
    """Gmail's own addresses have several spellings."""
    name, _, domain = address.strip().lower().partition("@")
    is_gmail = domain in ("gmail.com", "googlemail.com", "")
    return name.replace(".", "") if is_gmail else f"{name}@{domain}"
