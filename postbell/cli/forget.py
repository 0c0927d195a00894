"""`postbell forget`."""

from pathlib import Path

import click

from postbell.cli.common import configured_store, require_name
from postbell.cli.options import config_option
from postbell.errors import PostbellError


@click.command()
@click.argument("name")
@config_option
@click.option("--source", "only", flag_value="source", help="Only the source of this name.")
@click.option("--sink", "only", flag_value="sink", help="Only the sink of this name.")
def forget(name: str, config_path: Path, only: str | None) -> None:
    """Delete the cursor of a removed source, or the queue of a removed sink."""
    from postbell.store import repairs
    from postbell.store.jobs import KINDS
    from postbell.store.status import job_names

    with configured_store(config_path) as (config, store):
        configured = {"source": config.source_names, "sink": config.sink_names}
        known = {
            kind: {*job_names(store, kind), *configured[kind]}
            for kind in KINDS
            if only in (None, kind)
        }
        require_name(only or "source or sink", name, set().union(*known.values()))
        removed = [kind for kind in known if name in known[kind] and name not in configured[kind]]
        if not removed:
            raise PostbellError(f"{name!r} is still in {config_path}; remove it there first.")
        if len(removed) > 1:
            raise PostbellError(f"{name!r} is both a source and a sink; give --source or --sink.")
        dropped = repairs.forget(store, removed[0], name)
    queue = f" and its {dropped} undelivered event(s)" if dropped else ""
    click.echo(f"Forgot {removed[0]} {name}{queue}.")
