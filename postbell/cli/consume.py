"""`postbell pull`, `pull-mark-processed` and `subscribe`: clients of the running HTTP API."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.options import config_option

if TYPE_CHECKING:
    from postbell.api.client import SinkClient

_name_option = click.option("--name", metavar="SINK", help="Needed if there are several.")


def _client(config_path: Path, action: str, sink: str | None) -> "SinkClient":
    from postbell.api.client import SinkClient
    from postbell.config.loader import load_config

    return SinkClient(load_config(config_path), action, sink)


@click.command()
@config_option
@_name_option
@click.option("--event-type", metavar="GLOB", help="Only these types.")
@click.option("--batch-size", type=click.IntRange(1), help="Most events to fetch.")
def pull(
    config_path: Path, name: str | None, event_type: str | None, batch_size: int | None
) -> None:
    """Print a batch of an http_pull sink, without confirming it."""
    import msgspec

    reply = _client(config_path, "fetch", name).call(event_type=event_type, batch_size=batch_size)
    if msgspec.json.decode(reply)["events"]:
        click.echo(reply)


@click.command("pull-mark-processed")
@config_option
@_name_option
@click.option("--batch-id", type=int, required=True, help="As `pull` printed it.")
def pull_mark_processed(config_path: Path, name: str | None, batch_id: int) -> None:
    """Confirm a batch of an http_pull sink."""
    click.echo(_client(config_path, "confirm", name).call(batch_id=batch_id))


@click.command()
@config_option
@click.option("--sink", metavar="NAME", help="[default: the first sse sink]")
def subscribe(config_path: Path, sink: str | None) -> None:
    """Print each event of an sse sink as a line of JSON, until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        for event in _client(config_path, "stream", sink).follow(partial(click.echo, err=True)):
            click.echo(event)


COMMANDS = [pull, pull_mark_processed, subscribe]
