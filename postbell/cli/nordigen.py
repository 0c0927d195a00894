"""`postbell nordigen`."""

from pathlib import Path

import click

from postbell.cli.options import config_option

secret_id_option = click.option("--secret-id", help="[default: $NORDIGEN_SECRET_ID, else asked]")
secret_key_option = click.option("--secret-key", help="[default: $NORDIGEN_SECRET_KEY, else asked]")
base_url_option = click.option("--base-url", help="Scheme and host in place of GoCardless's.")


@click.group()
def nordigen() -> None:
    """Connect bank accounts through GoCardless."""


@nordigen.command()
@config_option
@secret_id_option
@secret_key_option
@base_url_option
def auth(config_path: Path, **login: str | None) -> None:
    """Try a GoCardless user secret, and save it in the .env file beside the config."""
    from postbell.cli import nordigen_dialog

    nordigen_dialog.authorize(config_path.expanduser(), login)


def _source_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    from postbell.config.loader import MAX_NAME_LENGTH

    longest = MAX_NAME_LENGTH // 2  # An account's id may be added.
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= longest):
        raise click.BadParameter(f"must be one line of 1 to {longest} characters")
    return name


@nordigen.command()
@config_option
@click.option(
    "--config-file", type=click.Path(dir_okay=False, path_type=Path), help="The same as --config."
)
@secret_id_option
@secret_key_option
@click.option("--refresh-token", help="Not needed with the secret.")
@base_url_option
@click.option("--country", default="GB", show_default=True, help="The bank's two-letter country.")
@click.option(
    "--redirect-url",
    default="https://example.com/callback",
    show_default=True,
    help="Where the bank sends the browser afterwards; any page will do.",
)
@click.option(
    "--history-days",
    type=click.IntRange(1, 730),
    default=90,
    show_default=True,
    help="Days of history to ask the bank for.",
)
@click.option(
    "--source-name", callback=_source_name, help="[default: nordigen_ and the start of the id]"
)
def connect(
    config_path: Path,
    config_file: Path | None,
    country: str,
    redirect_url: str,
    history_days: int,
    source_name: str | None,
    **login: str | None,
) -> None:
    """Get a bank's consent, or renew it, and add each account to the config as a source."""
    from postbell.cli import nordigen_dialog

    path = (config_file or config_path).expanduser()
    nordigen_dialog.connect(path, login, country, redirect_url, history_days, source_name)
