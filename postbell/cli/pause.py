"""`postbell pause` and `postbell resume`."""

from pathlib import Path

import click

from postbell.cli.common import configured_store, kind_of
from postbell.cli.options import config_option, kind_options


def _command(verb: str, description: str) -> click.Command:
    @click.command(verb, help=description)
    @click.argument("name")
    @config_option
    @kind_options
    def command(name: str, config_path: Path, only: str | None) -> None:
        from postbell.store.jobs import KINDS, set_paused
        from postbell.store.status import job_names

        with configured_store(config_path) as (_, store):
            names = {kind: job_names(store, kind) for kind in KINDS if only in (None, kind)}
            kind = kind_of(name, names)
            set_paused(store, kind, name, paused=verb == "pause")
        click.echo(f"{verb.capitalize()}d {kind} {name}.")

    return command


pause = _command("pause", "Stop polling a source, or delivering to a sink, until `resume`.")
resume = _command("resume", "Go on with a paused source or sink.")
