"""`postbell sources`: add, change and remove sources while Postbell runs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from postbell.cli import pause
from postbell.cli.common import configured_store, print_json, print_table
from postbell.cli.options import config_option, json_option

if TYPE_CHECKING:
    from postbell.api.accounts import AccountBook

settings_argument = click.argument("settings", nargs=-1, metavar="KEY=VALUE...")


@click.group(commands=[pause.pause_source, pause.resume_source])
def sources() -> None:
    """Add, change and remove sources, with no restart."""


@contextmanager
def _account_book(config_path: Path) -> Iterator["AccountBook"]:
    from postbell.api.accounts import AccountBook
    from postbell.store.vault import unlocked_vaults

    with configured_store(config_path) as (config, store):
        yield AccountBook(unlocked_vaults(store, config), config.source_names)


def _given(settings: Sequence[str]) -> dict[str, Any]:
    from postbell.config.account_csv import read_value
    from postbell.config.accounts import put

    given: dict[str, Any] = {}
    for number, setting in enumerate(settings, 1):
        key, equals, text = setting.partition("=")
        if not key or not equals:  # It is not shown, as it may be a password.
            raise click.UsageError(f"Setting {number} must be written KEY=VALUE.")
        if text == "-" and sys.stdin.isatty():
            text = click.prompt(key, hide_input=True, err=True)
        elif text == "-" and not (text := sys.stdin.readline().rstrip("\r\n")):
            raise click.UsageError(f"Standard input has no line for `{key}`.")
        put(given, key.split("."), read_value(key, text) if text else None)
    return given


@sources.command("list")
@config_option
@json_option
def list_sources(config_path: Path, as_json: bool) -> None:
    """List the sources, and where each is defined."""
    with _account_book(config_path) as book:
        found = book.describe(book.names())
    if as_json:
        print_json({"sources": found})
        return
    keys = ("type", "username", "host")
    print_table(
        [("SOURCE", "ORIGIN", "STATE", *map(str.upper, keys))]
        + [
            (it["name"], it["origin"], it["state"], *map((it["settings"] or {}).get, keys))
            for it in found
        ]
    )
    for it in found:
        if it["origin"] == "api" and not it["settings"]:
            click.echo(it["last_error"], err=True)


@sources.command()
@click.argument("name")
@config_option
@click.option("-j", "--json", is_flag=True, hidden=True, expose_value=False)
def show(name: str, config_path: Path) -> None:
    """Print a source as JSON, with its credentials masked."""
    with _account_book(config_path) as book:
        print_json(book.show(name))


@sources.command()
@click.argument("name")
@settings_argument
@config_option
def add(name: str, settings: tuple[str, ...], config_path: Path) -> None:
    """Add a source. `password=-` asks for the value, or reads it from standard input."""
    from postbell.config.accounts import Draft

    draft = Draft(name, _given(settings))
    with _account_book(config_path) as book:
        book.save(draft, "add")
    click.echo(f"Added source {name}.")


@sources.command("set")
@click.argument("name")
@settings_argument
@config_option
def set_settings(name: str, settings: tuple[str, ...], config_path: Path) -> None:
    """Change some settings of a source. `KEY=` removes one."""
    from postbell.config.accounts import Draft

    draft = Draft(name, _given(settings))
    with _account_book(config_path) as book:
        click.echo(f"Source {name} is {book.save(draft, 'patch')}.")


@sources.command()
@click.argument("name")
@config_option
def remove(name: str, config_path: Path) -> None:
    """Remove a source. Its cursor stays until `postbell forget`."""
    with _account_book(config_path) as book:
        book.remove(name)
    click.echo(f"Removed source {name}.")


@sources.command("import")
@click.argument("file", type=click.File("rb"))
@config_option
def import_table(file: BinaryIO, config_path: Path) -> None:
    """Add or replace a source for each row of a CSV file: all of them, or none."""
    from postbell.config.account_csv import MOST_BYTES

    content = file.read(MOST_BYTES + 1)
    with _account_book(config_path) as book:
        counts = book.import_table(content)
    click.echo(f"Sources: {', '.join(f'{count} {what}' for what, count in counts.items())}.")
