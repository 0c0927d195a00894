"""`postbell pause` and `postbell resume`."""

from pathlib import Path

import click

from postbell.cli.common import configured_store, kind_of
from postbell.cli.options import config_option, kind_options


def _set_paused(config_path: Path, name: str, only: str | None, verb: str) -> None:
    from postbell.api.operations import set_paused
    from postbell.store.jobs import KINDS
    from postbell.store.status import job_names

    with configured_store(config_path) as (_, store):
        names = {kind: job_names(store, kind) for kind in KINDS if only in (None, kind)}
        kind = kind_of(name, names)
        set_paused(store, kind, name, paused=verb == "pause")
    click.echo(f"{verb.capitalize()}d {kind} {name}.")


def _command(verb: str, description: str, kind: str | None = None) -> click.Command:
    @click.argument("name")
    @config_option
    def command(name: str, config_path: Path, only: str | None = kind) -> None:
        _set_paused(config_path, name, only, verb)

    return click.command(verb, help=description)(command if kind else kind_options(command))


pause = _command("pause", "Stop polling a source, or delivering to a sink, until `resume`.")
resume = _command("resume", "Go on with a paused source or sink.")
pause_source = _command("pause", "Stop polling a source until `resume`.", "source")
resume_source = _command("resume", "Go on with a paused source.", "source")
