"""`postbell dead`: list, retry and drop the events that a sink could not deliver."""

from pathlib import Path
from typing import Any

import click

from postbell.cli.common import configured_store, print_json, print_table, short_time
from postbell.cli.options import config_option, json_option


@click.command()
@click.argument("action", type=click.Choice(["list", "retry", "drop"]), default="list")
@click.argument("ids", type=click.IntRange(1), nargs=-1)
@config_option
@json_option
@click.option("--sink", metavar="NAME", help="Only this sink's.")
@click.option("--all", "every", is_flag=True, help="Retry or drop every dead letter.")
@click.option("--failing", is_flag=True, help="Also list events that are still being tried.")
def dead(
    action: str,
    ids: tuple[int, ...],
    config_path: Path,
    as_json: bool,
    sink: str | None,
    every: bool,
    failing: bool,
) -> None:
    """List, retry or drop dead letters.

    An event that has failed but is not dead, such as one that holds up a sink with
    `concurrency: 1`, is retried or dropped by its id.
    """
    from postbell.api import operations

    if action != "list" and every == bool(ids):
        raise click.UsageError(f"Name the ids to {action}, or give --all.")
    with configured_store(config_path) as (config, store):
        if action != "list":
            count = operations.resolve_failed(config, store, sink, ids, retry=action == "retry")
            click.echo(f"{'Queued' if action == 'retry' else 'Dropped'} {count} event(s).")
            return
        failed = operations.find_failed(config, store, sink, ids)
        listed = [it for it in failed if ids or failing or it.needs_a_person]
        _show([operations.describe_failed(store, it, whole=as_json) for it in listed], as_json)
    if others := len(failed) - len(listed):
        click.echo(f"{others} more failed and are being tried; see --failing.", err=True)


def _show(letters: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(letters)
    elif letters:
        print_table(
            [("ID", "SINK", "STATE", "FAILED", "ERROR", "SUMMARY")]
            + [
                (
                    it["id"],
                    it["sink"],
                    it["state"],
                    short_time(it["failed_at"]),
                    it["error"],
                    it["summary"],
                )
                for it in letters
            ]
        )
    else:
        click.echo("No dead letters.")
