"""`postbell setup`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.common import require_name
from postbell.cli.options import config_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.config.model import Config
    from postbell.sources.google.gmail.settings import GmailSettings


@click.group()
def setup() -> None:
    """Create what a feature needs at its service."""


@setup.command("gmail-push")
@click.argument("source", required=False)
@config_option
@click.option("--check", is_flag=True, help="Only report what is missing.")
def gmail_push(source: str | None, config_path: Path, check: bool) -> None:
    """Create the Pub/Sub topics, subscriptions and grants that `push` names.

    Each is set up with the login of the first source that names it, or only SOURCE's is.
    """
    from postbell.sources.google.gmail.push_login import Login
    from postbell.sources.google.gmail.push_setup import PushSetup
    from postbell.store.account_config import load_with_accounts
    from postbell.store.vault import open_vaults

    config = load_with_accounts(config_path)
    subscribers = _subscribers(config, source)
    is_complete, left_to_do = True, list[str]()
    with open_vaults(config) as vaults:
        for name, settings in subscribers.items():
            assert settings.push
            work = PushSetup(
                name, Login.of(settings), settings.push, vaults.of(name), create=not check
            )
            for outcome, text in work.steps():
                click.echo(f"{outcome:8} {text}")
                is_complete &= outcome != "missing"
            left_to_do += work.left_to_do()
    click.echo("\nLeft for you:")
    for text in dict.fromkeys(left_to_do):
        click.echo(f"- {text}")
    if not is_complete:
        raise PostbellError(
            "Push is not ready. Add what is missing at console.cloud.google.com/cloudpubsub, or "
            f"run this {'without --check' if check else 'again with the role Pub/Sub Admin'}."
        )


def _subscribers(config: "Config", only: str | None) -> dict[str, "GmailSettings"]:
    """One source for each subscription."""
    from postbell.sources.google.gmail.settings import GmailSettings

    if only is not None:
        require_name("source", only, config.sources)
    found: dict[tuple[str, str], tuple[str, GmailSettings]] = {}
    for name, settings in config.sources.items():
        if only not in (None, name) or not isinstance(settings, GmailSettings):
            continue
        if (push := settings.push) and push.subscription:
            found.setdefault((push.topic, push.subscription), (name, settings))
    if not found:
        raise PostbellError(
            f"{'No Gmail source has a' if only is None else f'{only} has no'} `push` with a "
            "`topic` and a `subscription`, such as `push: {topic: "
            "projects/my-project/topics/postbell, subscription: postbell}`."
        )
    return dict(found.values())
