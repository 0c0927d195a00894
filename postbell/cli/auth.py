"""`postbell auth`: sign a user in, and store the tokens for the workers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from postbell.cli.common import require_name
from postbell.cli.options import config_option
from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.redaction import printable

if TYPE_CHECKING:
    from postbell.config.model import Config
    from postbell.oauth.grant import Grant, Tokens
    from postbell.oauth.settings import Access
    from postbell.oauth.supply import TokenSupply
    from postbell.sources.base import Vault

SIGN_IN_TIMEOUT = 30

source_argument = click.argument("source", required=False)
credentials_option = click.option(
    "--credentials-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help='The JSON file of your "Desktop app" OAuth client. Needed only the first time.',
)


@click.group()
def auth() -> None:
    """Sign in to Google or Microsoft for a source."""


@auth.command()
@source_argument
@config_option
@credentials_option
def google(source: str | None, config_path: Path, credentials_file: Path | None) -> None:
    """Sign in to Google in a browser. SOURCE may be left out if only one can be meant."""
    from postbell.oauth.browser import Browser
    from postbell.oauth.google import NEW_CLIENT, GoogleUser
    from postbell.oauth.google_files import read_client

    def sign_in(name: str, access: "Access", settings: Any, stored: "Tokens | None") -> "Tokens":
        grant = GoogleUser(name, access, settings)
        if credentials_file:
            client = read_client(credentials_file.expanduser())
        elif known := (stored.client if stored else grant.client_in_file):
            client = known
        else:
            raise PostbellError(
                f"Google needs to know your app: {NEW_CLIENT} and run "
                f"`{grant.sign_in_command} --credentials-file FILE`."
            )
        with Browser(click.echo) as browser:
            return grant.sign_in(client, browser, SIGN_IN_TIMEOUT)

    _authorize(config_path, "google", source, GoogleUser, sign_in)


@auth.command()
@source_argument
@config_option
@click.option("--browser", "in_browser", is_flag=True, help="Use this machine's browser, no code.")
def microsoft(source: str | None, config_path: Path, in_browser: bool) -> None:
    """Sign in to Microsoft with a code. SOURCE may be left out if only one can be meant."""
    from postbell.oauth.browser import Browser
    from postbell.oauth.microsoft import MicrosoftUser

    def sign_in(name: str, access: "Access", settings: Any, _stored: "Tokens | None") -> "Tokens":
        grant = MicrosoftUser(name, access, settings)
        if not in_browser:
            return grant.sign_in_by_code(click.echo, SIGN_IN_TIMEOUT)
        with Browser(click.echo) as browser:
            return grant.sign_in_by_browser(browser, SIGN_IN_TIMEOUT)

    _authorize(config_path, "microsoft", source, MicrosoftUser, sign_in)


def _authorize(
    config_path: Path,
    vendor: str,
    source: str | None,
    kind: type["Grant"],
    sign_in: Callable[[str, "Access", Any, "Tokens | None"], "Tokens"],
) -> None:
    from postbell.config.account_rules import address_of
    from postbell.store import accounts, jobs, vetting
    from postbell.store.account_config import load_with_accounts
    from postbell.store.vault import open_vaults, scopes_in

    config = load_with_accounts(config_path)
    names = _sources_of_one_user(config, vendor, source, kind)
    # Redis is tried first, so that nobody signs in for nothing, and is not held meanwhile.
    with open_vaults(config) as vaults:
        vetting.vet_server(vaults.store)
        supplies = [_supply(config, name, vaults.of(name)) for name in names]
        stored = next(filter(None, (supply.stored() for supply in supplies)), None)
    scopes = dict.fromkeys(scope for supply in supplies for scope in supply.grant.access.scopes)
    access = replace(supplies[0].grant.access, scopes=tuple(scopes))
    if scopes_in(config).get(names[0]):  # Whoever has the API's token chose this address.
        address = " ".join(map("=".join, address_of(config.sources[names[0]]).items()))
        click.echo(printable(f"{names[0]} was added through the API. Its tokens go to: {address}"))
    click.echo(f"Sign in as {access.user or 'the user'} for {', '.join(names)}.")
    tried = _try_out(config, names, sign_in(names[0], access, config.sources[names[0]], stored))
    with open_vaults(config) as vaults:
        for name in names:
            supply = _supply(config, name, vaults.of(name))
            if tokens := tried.pop(supply.key, None):
                supply.replace(tokens)
            supply.stored()  # From now on it counts as a user of the entry.
            jobs.request_poll(vaults.store, name)
        accounts.touch(vaults.store, names)
    click.echo("Signed in. A running Postbell goes on at once; otherwise start `postbell run`.")


def _sources_of_one_user(
    config: "Config", vendor: str, source: str | None, kind: type["Grant"]
) -> list[str]:
    """The sources that this sign-in serves, the one that was asked for first."""
    from postbell.oauth.settings import access_of
    from postbell.store.vault import scopes_in

    if source is not None:
        require_name("source", source, config.sources)
    signers: dict[str, object] = {}
    for name, settings in config.sources.items():
        if (access := access_of(settings)) and access.vendor == vendor:
            supply = _supply(config, name, TrialVault())
            try:
                if isinstance(supply.grant, kind):
                    # A sign-in must not reach an account that has an address of its own.
                    address = getattr(settings, "base_url", None), scopes_in(config).get(name, "")
                    signers[name] = address, supply.grant.signer
            except CredentialsRejected:  # Another source's bad file must not stop this sign-in.
                if source in (None, name):
                    raise
    if not signers or (source is not None and source not in signers):
        raise PostbellError(
            f"{'No source needs a' if source is None else f'{source} needs no'} sign-in to "
            f"{vendor.title()}. That is for a source that reads from {vendor.title()} and has no "
            "password, service account, secret or certificate."
        )
    if source is None and len(set(signers.values())) > 1:
        raise PostbellError(f"Name the source to sign in for: {', '.join(signers)}.")
    first = source or next(iter(signers))
    return [first, *(it for it in signers if it != first and signers[it] == signers[first])]


def _try_out(config: "Config", names: Sequence[str], tokens: "Tokens") -> dict[str, "Tokens"]:
    """Log in before storing, so that a sign-in as the wrong user replaces nothing.

    Returns the tokens for each entry of the vault that these sources use.
    """
    from postbell.connectors import build_source

    tried: dict[str, Tokens] = {}
    for name in names:
        source = build_source(name, config.sources[name])
        source.vault, source.quota = TrialVault(), _NoLimit()
        supply = _supply(config, name, source.vault)
        if supply.key in tried:
            continue
        supply.replace(tokens)
        try:
            source.check()
        except CredentialsRejected as error:
            raise PostbellError(f"{name}: {error} Nothing was stored.") from None
        except Unavailable as error:
            warning = f"Warning: the sign-in worked, but {name} cannot be read now. {error}"
            click.echo(warning, err=True)
        tried[supply.key] = supply.stored() or tokens
    return tried


def _supply(config: "Config", name: str, vault: "Vault") -> "TokenSupply":
    from postbell.oauth.settings import OAuthSettings
    from postbell.oauth.supply import TokenSupply

    settings = config.sources[name]
    assert isinstance(settings, OAuthSettings)
    return TokenSupply(name, settings, vault)


class _NoLimit:
    def spend(self, key: str, cost: int = 1, *, limit: int, per: float) -> None:
        """A trial makes too few calls to count."""


class TrialVault:
    """Keeps its entries in memory."""

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, value: bytes) -> None:
        self._entries[key] = value

    def lock(self, key: str) -> AbstractContextManager[None]:
        return nullcontext()
