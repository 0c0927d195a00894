"""`postbell replay`."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from postbell.cli.common import configured_store, require_name
from postbell.cli.options import config_option
from postbell.errors import PostbellError


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    from postbell.settings import parse_duration

    if text is None:
        return None
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        pass
    try:
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    except ValueError:
        raise click.BadParameter("give a time like 2027-01-02T09:30, or an age like 2h.") from None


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
    from postbell.store import repairs
    from postbell.store import replay as replaying
    from postbell.store.routes import load_routes
    from postbell.store.status import job_names

    if any([ids, since, until, source, every]) == bool(from_sink):
        raise click.UsageError(
            "Choose events with --ids, --since, --until, --source or --all; or give --from-sink."
        )
    with configured_store(config_path) as (config, store):
        routes = load_routes(store).by_sink
        if sink in config.sink_names and sink not in routes:
            raise PostbellError(f"Sink {sink!r} is new; start Postbell with this config first.")
        require_name("sink", sink, routes)
        if from_sink:
            require_name("sink", from_sink, job_names(store, "sink"))
            if from_sink in routes:
                raise PostbellError(
                    f"Sink {from_sink!r} is in use; remove it from the config and restart first."
                )
            if not routes[sink].queued:
                raise PostbellError(f"Sink {sink!r} has no queue to move events to.")
            count = repairs.empty_queue(store, from_sink, heir=sink)
        else:
            if source:
                require_name("source", source, job_names(store, "source"))
            first, last = ids or (1, None)
            selection = replaying.Selection(first, last, since, until, source)
            count = replaying.replay(store, sink, routes[sink], selection)
    click.echo(f"Queued {count} event(s) for {sink}.")
