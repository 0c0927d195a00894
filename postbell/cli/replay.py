"""`postbell replay`."""

import re
from datetime import datetime
from pathlib import Path

import click

from postbell.cli.common import configured_store
from postbell.cli.options import config_option


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    from postbell.api.operations import parse_moment

    try:
        return None if text is None else parse_moment(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _id_range(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", text.strip())
    if not found or int(found[1]) > int(found[2] or found[1]):
        raise click.BadParameter("give an id like 42, or a range like 1-500.")
    return int(found[1]), int(found[2] or found[1])


@click.command()
@click.argument("sink")
@config_option
@click.option("--ids", metavar="ID[-ID]", callback=_id_range, help="One id, or a range.")
@click.option("--since", metavar="TIME", callback=_moment, help="Stored since this time or age.")
@click.option("--until", metavar="TIME", callback=_moment, help="Stored before this time or age.")
@click.option("--source", metavar="NAME", help="Only this source's.")
@click.option("--all", "every", is_flag=True, help="Every stored event.")
@click.option("--from-sink", metavar="NAME", help="Move this removed sink's whole queue instead.")
def replay(
    sink: str,
    config_path: Path,
    ids: tuple[int, int] | None,
    since: datetime | None,
    until: datetime | None,
    source: str | None,
    every: bool,
    from_sink: str | None,
) -> None:
    """Send stored events to SINK again, as far as its filters take them."""
    from postbell.api.operations import move_queue, replay_events
    from postbell.store.replay import Selection

    if any([ids, since, until, source, every]) == bool(from_sink):
        raise click.UsageError(
            "Choose events with --ids, --since, --until, --source or --all; or give --from-sink."
        )
    with configured_store(config_path) as (config, store):
        if from_sink:
            count = move_queue(config, store, from_sink, sink)
        else:
            first, last = ids or (1, None)
            count = replay_events(config, store, sink, Selection(first, last, since, until, source))
    click.echo(f"Queued {count} event(s) for {sink}.")
