"""`postbell forget`."""

from pathlib import Path

import click

from postbell.cli.common import configured_store, kind_of
from postbell.cli.options import config_option, kind_options
from postbell.errors import PostbellError


@click.command()
@click.argument("name")
@config_option
@kind_options
def forget(name: str, config_path: Path, only: str | None) -> None:
    """Delete the cursor of a removed source, or the queue of a removed sink."""
    from postbell.store import repairs
    from postbell.store.jobs import KINDS
    from postbell.store.status import job_names

    with configured_store(config_path) as (config, store):
        configured = {"source": config.source_names, "sink": config.sink_names}
        kinds = [kind for kind in KINDS if only in (None, kind)]
        removed = {kind: set(job_names(store, kind)) - set(configured[kind]) for kind in kinds}
        if not any(name in removed[kind] for kind in kinds) and any(
            name in configured[kind] for kind in kinds
        ):
            raise PostbellError(f"{name!r} is still in {config_path}; remove it there first.")
        kind = kind_of(name, removed)
        dropped = repairs.forget(store, kind, name)
    queue = f" and its {dropped} undelivered event(s)" if dropped else ""
    click.echo(f"Forgot {kind} {name}{queue}.")
