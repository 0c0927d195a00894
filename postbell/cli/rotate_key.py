"""`postbell rotate-key`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.common import configured_store
from postbell.cli.options import config_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.data_dir import DataDir
    from postbell.store.client import Store

OLD_KEY_VARIABLE = "POSTBELL_OLD_KEY"


@click.command("rotate-key")
@config_option
def rotate_key(config_path: Path) -> None:
    """Change the store's `secret_key` and encrypt all credentials anew, with no restart.

    Put the new key in the config first. The old one is read from $POSTBELL_OLD_KEY, or asked for.
    A key that Postbell made in `data_dir` is replaced by a new one there.
    """
    from postbell.data_dir import DataDir
    from postbell.store.data_key import rewrap
    from postbell.store.nodes import nodes_without_key
    from postbell.store.vault import Vaults, no_secret_key

    with configured_store(config_path) as (config, store):
        data_dir = None if config.redis else DataDir(config.data_dir)
        if config.secret_key:
            secret = config.secret_key.get_secret_value()
            _change_to(store, secret, data_dir)
        elif data_dir:
            secret = _replace_generated(store, data_dir)
        else:
            raise no_secret_key()
        vaults = Vaults(store, config)
        # A new data key is kept from whoever has only the old secret, and so from these nodes.
        if behind := nodes_without_key(store, vaults.key_id):
            click.echo(
                f"{len(behind)} running node(s), such as {behind[0]}, go on with the old key. "
                "To finish, give them the new one, run `postbell reload --all`, and run "
                "`postbell rotate-key` again."
            )
            return
        rewrap(store, secret, secret, add_key=True)
        vaults.reseal_all()
        click.echo("All credentials are encrypted anew.")


def _change_to(store: "Store", new: str, data_dir: "DataDir | None") -> None:
    from postbell.store.data_key import opens, rewrap

    if opens(store, new):
        click.echo("The store has the config's `secret_key` already. To change it, edit it first.")
        return
    old = os.environ.get(OLD_KEY_VARIABLE)
    if not old and data_dir and (data_dir.path / "secret_key").exists():
        generated = data_dir.generated_secret("secret_key")
        old = generated if opens(store, generated) else None
    old = old or click.prompt("The old secret_key", hide_input=True, err=True)
    if not opens(store, old):
        raise PostbellError("That old key does not open the store. Nothing was changed.")
    rewrap(store, old, new)
    click.echo("Rotated. The store has the config's `secret_key` now.")


def _replace_generated(store: "Store", data_dir: "DataDir") -> str:
    """Both keys open the store while the file is replaced, so a crash locks nobody out."""
    from postbell.store.data_key import rewrap

    with data_dir.lock("rotation", wait=True):
        old, new = map(data_dir.generated_secret, ("secret_key", "next_key"))
        rewrap(store, old, old, new)
        data_dir.rename("next_key", "secret_key")
        rewrap(store, new, new)
    click.echo(f"Rotated. The new key is in {data_dir.path / 'secret_key'}; back it up.")
    return new
