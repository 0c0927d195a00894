"""`postbell google`: token files and calendar ids."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from postbell.cli.auth import SIGN_IN_TIMEOUT, TrialVault, credentials_option, source_argument
from postbell.cli.common import require_name
from postbell.cli.options import config_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.config.model import Config
    from postbell.oauth.supply import TokenSupply
    from postbell.sources.google.settings import GoogleSourceSettings

_SCOPES = {
    "gmail": "gmail.readonly",
    "calendar": "calendar.readonly",
    "drive": "drive.readonly",
    "docs": "drive.readonly",
    "drive_metadata": "drive.metadata.readonly",
    "contacts": "contacts.readonly",
    "pubsub": "pubsub",
    "all": "gmail.readonly drive.readonly calendar.readonly contacts.readonly",
}
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def google() -> None:
    """Make a Google token file, and list calendars."""


@google.command()
@credentials_option
@click.option(
    "--scopes",
    required=True,
    metavar="LIST",
    help=f"Comma-separated: {', '.join(_SCOPES)}, or a scope's URL.",
)
@click.option("--token", "path", required=True, type=_FILE, help="The token file to write.")
@config_option
def auth(credentials_file: Path | None, scopes: str, path: Path, config_path: Path) -> None:
    """Sign in and write a file for `token_file`.

    It needs no Redis, and a config only for the `base_url` or `ca_file` of its Google sources.
    """
    from postbell.oauth import google_files
    from postbell.oauth.browser import Browser
    from postbell.oauth.google import NEW_CLIENT, GoogleUser
    from postbell.oauth.settings import Access, GoogleSettings

    access, path = Access("google", None, _scope_urls(scopes)), path.expanduser().resolve()
    if credentials_file:
        client = google_files.read_client(credentials_file.expanduser())
        if credentials_file.expanduser().resolve() == path:
            raise PostbellError("--token would overwrite the client's file; give another path.")
    elif path.exists():
        client = google_files.client_in(google_files.read_token_file(path))
    else:
        raise PostbellError(f"Google needs to know your app: {NEW_CLIENT}, add --credentials-file.")
    grant = GoogleUser("", access, GoogleSettings(**_connection(config_path, path)))
    grant.sign_in_command = _auth_command(scopes, path)
    with google_files.token_file_writer(path) as write, Browser(click.echo) as browser:
        tokens = grant.sign_in(client, browser, SIGN_IN_TIMEOUT)
        write(client | {"refresh_token": tokens.refresh_token, "scopes": access.scopes})
    click.echo(f"Wrote {path}. If a source waits for it, run `postbell poll SOURCE`.")


@google.command()
@source_argument
@config_option
@click.option("--token-file", type=_FILE, help="Use this file in place of a source's login.")
def list_calendars(source: str | None, config_path: Path, token_file: Path | None) -> None:
    """List the names and ids of the calendars that SOURCE or a token file can read."""
    from postbell.oauth.supply import TokenSupply
    from postbell.sources.google.calendar.settings import CalendarSettings
    from postbell.store.account_config import load_with_accounts
    from postbell.store.vault import open_vaults

    if not token_file:
        config = load_with_accounts(config_path)
        name, settings = _calendar_source(config, source)
        with open_vaults(config) as vaults:
            _print_calendars(settings, TokenSupply(name, settings, vaults.of(name)))
        return
    keys = _connection(config_path, token_file, source)
    settings = CalendarSettings(type="google_calendar", token_file=token_file, **keys)
    tokens = TokenSupply("", settings, TrialVault())
    tokens.grant.sign_in_command = _auth_command("calendar", token_file)
    _print_calendars(settings, tokens)


def _connection(config_path: Path, token_file: Path, source: str | None = None) -> dict[str, Any]:
    """How a Google source reaches Google, if a source or a config was named."""
    from postbell.config.loader import load_config
    from postbell.sources.google.settings import GoogleSourceSettings

    given_by = click.get_current_context().get_parameter_source("config_path")
    if source is None and given_by != click.core.ParameterSource.COMMANDLINE:
        return {}
    config = load_config(config_path)
    if source is not None:
        found: list[GoogleSourceSettings] = [_calendar_source(config, source)[1]]
    else:
        found = [it for it in config.sources.values() if isinstance(it, GoogleSourceSettings)]
    path = token_file.expanduser().resolve()
    its_users = [it for it in found if it.token_file and it.token_file.resolve() == path]
    return (its_users or found)[0].model_dump(include={"base_url", "ca_file"}) if found else {}


def _scope_urls(text: str) -> tuple[str, ...]:
    from postbell.sources.google.settings import SCOPE_PREFIX

    urls = []
    for word in text.replace(",", " ").split() or [""]:
        if word.startswith("https://"):
            urls.append(word)
        elif word.lower() in _SCOPES:
            urls += [SCOPE_PREFIX + it for it in _SCOPES[word.lower()].split()]
        else:
            raise PostbellError(f"--scopes: `{word}` is none of {', '.join(_SCOPES)}, nor a URL.")
    return tuple(dict.fromkeys(urls))


def _auth_command(scopes: str, path: Path) -> str:
    return shlex.join(["postbell", "google", "auth", "--scopes", scopes, "--token", str(path)])


def _calendar_source(config: "Config", name: str | None) -> tuple[str, "GoogleSourceSettings"]:
    from postbell.sources.google.calendar.settings import CalendarSettings

    if name is not None:
        require_name("source", name, config.sources)
    found = {
        each: settings
        for each, settings in config.sources.items()
        if isinstance(settings, CalendarSettings) and name in (None, each)
    }
    if not found:
        raise PostbellError("Name a `google_calendar` source, or give --token-file.")
    if len(found) > 1:
        raise PostbellError(f"Name the source: {', '.join(found)}.")
    return found.popitem()


def _print_calendars(settings: "GoogleSourceSettings", tokens: "TokenSupply") -> None:
    from postbell.sources.google.calendar_list import calendars_of

    rows = [("NAME", "ID"), *calendars_of(settings, tokens)]
    width = max(len(name) for name, _ in rows)
    for name, calendar_id in rows:
        click.echo(f"{name:{width}}  {calendar_id}")
