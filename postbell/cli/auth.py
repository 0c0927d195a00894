"""`postbell auth`: sign a user in, and store the tokens for the workers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.common import require_name
from postbell.cli.options import config_option
from postbell.errors import CredentialsRejected, PostbellError, Unavailable

if TYPE_CHECKING:
    from postbell.config.model import Config
    from postbell.oauth.grant import Grant, Tokens
    from postbell.oauth.supply import TokenSupply
    from postbell.sources.base import Vault

_TIMEOUT = 30

source_argument = click.argument("source", required=False)


@click.group()
def auth() -> None:
    """Sign in to Google or Microsoft for a source."""


@auth.command()
@source_argument
@config_option
@click.option(
    "--credentials-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help='The JSON file of your "Desktop app" OAuth client. Needed only the first time.',
)
def google(source: str | None, config_path: Path, credentials_file: Path | None) -> None:
    """Sign in to Google in a browser. SOURCE may be left out if only one can be meant."""
    from postbell.oauth.browser import Browser
    from postbell.oauth.google import NEW_CLIENT, GoogleUser
    from postbell.oauth.google_files import read_client

    def sign_in(grant: "Grant", stored: "Tokens | None") -> "Tokens":
        assert isinstance(grant, GoogleUser)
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
            return grant.sign_in(client, browser, _TIMEOUT)

    _authorize(config_path, "google", source, GoogleUser, sign_in)


@auth.command()
@source_argument
@config_option
@click.option("--browser", "in_browser", is_flag=True, help="Use this machine's browser, no code.")
def microsoft(source: str | None, config_path: Path, in_browser: bool) -> None:
    """Sign in to Microsoft with a code. SOURCE may be left out if only one can be meant."""
    from postbell.oauth.browser import Browser
    from postbell.oauth.microsoft import MicrosoftUser

    def sign_in(grant: "Grant", _stored: "Tokens | None") -> "Tokens":
        assert isinstance(grant, MicrosoftUser)
        if not in_browser:
            return grant.sign_in_by_code(click.echo, _TIMEOUT)
        with Browser(click.echo) as browser:
            return grant.sign_in_by_browser(browser, _TIMEOUT)

    _authorize(config_path, "microsoft", source, MicrosoftUser, sign_in)


def _authorize(
    config_path: Path,
    vendor: str,
    source: str | None,
    kind: type["Grant"],
    sign_in: Callable[["Grant", "Tokens | None"], "Tokens"],
) -> None:
    from postbell.config.loader import load_config
    from postbell.store import jobs, vetting
    from postbell.store.vault import open_vaults

    config = load_config(config_path)
    names = _sources_of_one_user(config, vendor, source, kind)
    # Redis is tried first, so that nobody signs in for nothing, and is not held meanwhile.
    with open_vaults(config) as vaults:
        vetting.vet_server(vaults.store)
        supply = _supply(config, names[0], vaults.of(names[0]))
        stored = supply.stored()
    click.echo(f"Sign in as {supply.grant.access.user or 'the user'} for {', '.join(names)}.")
    tokens = _try_out(config, names[0], sign_in(supply.grant, stored))
    with open_vaults(config) as vaults:
        _supply(config, names[0], vaults.of(names[0])).replace(tokens)
        for name in names:
            vaults.of(name).get(supply.key)  # From now on it counts as a user of the entry.
            jobs.request_poll(vaults.store, name)
    click.echo("Signed in. A running Postbell goes on at once; otherwise start `postbell run`.")


def _sources_of_one_user(
    config: "Config", vendor: str, source: str | None, kind: type["Grant"]
) -> list[str]:
    """The sources that this sign-in serves, the one that was asked for first."""
    from postbell.oauth.settings import access_of

    if source is not None:
        require_name("source", source, config.sources)
    keys: dict[str, str] = {}
    for name, settings in config.sources.items():
        if (access := access_of(settings)) and access.vendor == vendor:
            supply = _supply(config, name, _TrialVault())
            try:
                if isinstance(supply.grant, kind):
                    keys[name] = supply.key
            except CredentialsRejected:  # Another source's bad file must not stop this sign-in.
                if source in (None, name):
                    raise
    if not keys or (source is not None and source not in keys):
        raise PostbellError(
            f"{'No source needs a' if source is None else f'{source} needs no'} sign-in to "
            f"{vendor.title()}. That is for a source with `provider: "
            f"{'gmail' if vendor == 'google' else 'outlook'}` and no password, service account, "
            "secret or certificate."
        )
    if source is None and len(set(keys.values())) > 1:
        raise PostbellError(f"Name the source to sign in for: {', '.join(keys)}.")
    first = source or next(iter(keys))
    return [first, *(name for name in keys if name != first and keys[name] == keys[first])]


def _try_out(config: "Config", name: str, tokens: "Tokens") -> "Tokens":
    """Log in before storing, so that a sign-in as the wrong user replaces nothing."""
    from postbell.connectors import build_source

    source = build_source(name, config.sources[name])
    source.vault = _TrialVault()
    supply = _supply(config, name, source.vault)
    supply.replace(tokens)
    try:
        source.check()
    except CredentialsRejected as error:
        raise PostbellError(f"{error} Nothing was stored.") from None
    except Unavailable as error:
        click.echo(f"Warning: the sign-in worked, but {name} cannot be read now. {error}", err=True)
    return supply.stored() or tokens


def _supply(config: "Config", name: str, vault: "Vault") -> "TokenSupply":
    from postbell.oauth.settings import OAuthSettings
    from postbell.oauth.supply import TokenSupply

    settings = config.sources[name]
    assert isinstance(settings, OAuthSettings)
    return TokenSupply(name, settings, vault)


class _TrialVault:
    """Keeps its entries in memory."""

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, value: bytes) -> None:
        self._entries[key] = value

    def lock(self, key: str) -> AbstractContextManager[None]:
        return nullcontext()
