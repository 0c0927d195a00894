"""`postbell status`."""

from pathlib import Path

import click

from postbell.cli.common import configured_store, print_json, print_table, short_time
from postbell.cli.options import config_option, json_option


@click.command()
@config_option
@json_option
def status(config_path: Path, as_json: bool) -> None:
    """Show the state of every source and sink."""
    from postbell.store.status import read_status

    with configured_store(config_path) as (config, store):
        report = read_status(store, config.source_names, config.sink_names)
    if as_json:
        print_json(report)
        return
    print_table(
        [("SOURCE", "STATE", "EVENTS", "LAST SUCCESS", "LAST ERROR")]
        + [
            (name, it["state"], it["events"], short_time(it["last_success"]), it["last_error"])
            for name, it in report["sources"].items()
        ]
    )
    click.echo()
    print_table(
        [("SINK", "STATE", "BACKLOG", "DELIVERED", "DEAD", "EXPIRED", "LAST ERROR")]
        + [(name, *it.values()) for name, it in report["sinks"].items()]
    )
    if not report["running"]:
        click.echo("\nPostbell is not running; `postbell run` starts it.")
    if warning := report["store"]["warning"]:
        click.echo(f"\nWarning: {warning}")
