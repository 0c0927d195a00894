"""`postbell forget`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.common import configured_store, kind_of
from postbell.cli.options import config_option, kind_options
from postbell.errors import PostbellError, Unavailable

if TYPE_CHECKING:
    from postbell.config.model import NodeConfig
    from postbell.store.client import Store


@click.command()
@click.argument("name")
@config_option
@kind_options
@click.option("--force", is_flag=True, help="Go on if the source's service cannot be reached.")
def forget(name: str, config_path: Path, only: str | None, force: bool) -> None:
    """Delete the cursor of a removed source, or the queue of a removed sink."""
    from postbell.store import accounts, repairs
    from postbell.store.jobs import KINDS
    from postbell.store.status import job_names
    from postbell.store.vault import has_entries

    with configured_store(config_path) as (config, store):
        configured = {"source": config.source_names, "sink": config.sink_names}
        kinds = [kind for kind in KINDS if only in (None, kind)]
        removed = {kind: set(job_names(store, kind)) - set(configured[kind]) for kind in kinds}
        if "source" in kinds and accounts.is_account(store, name):
            removed["source"].discard(name)
            if name not in removed.get("sink", ()):
                raise PostbellError(f"{name!r} is in use; run `postbell sources remove` first.")
        elif "source" in kinds and name not in config.source_names and has_entries(store, name):
            removed["source"].add(name)  # It may have been signed in, but never run.
        if not any(name in removed[kind] for kind in kinds) and any(
            name in configured[kind] for kind in kinds
        ):
            raise PostbellError(f"{name!r} is still in {config_path}; remove it there first.")
        kind = kind_of(name, removed)
        if kind == "source":
            repairs.retire(store, kind, name)
            _clean_up(config, store, name, force)
        dropped = repairs.forget(store, kind, name)
    queue = f" and its {dropped} undelivered event(s)" if dropped else ""
    click.echo(f"Forgot {kind} {name}{queue}.")


def _clean_up(config: "NodeConfig", store: "Store", name: str, force: bool) -> None:
    """Have the source's type undo what it set up at its service, such as Gmail's watch."""
    from postbell.connectors import SOURCES
    from postbell.sources.base import note_key
    from postbell.store.jobs import read_job
    from postbell.store.vault import Vaults, has_entries

    scope = read_job(store, "source", name, "vault_scope")["vault_scope"]
    vault = Vaults(store, config).of(name, scope or "")
    if not has_entries(store, name) or not (stored := vault.get(note_key(name))):
        return
    source_type, _, note = stored.partition(b"\n")
    try:
        SOURCES.connector_class(source_type.decode()).clean_up(name, note, vault)
    except PostbellError as error:
        if isinstance(error, Unavailable) and not force:
            raise PostbellError(f"{error} Try again, or give --force.") from None
        click.echo(f"Nothing was undone at {name}'s service: {error}", err=True)
