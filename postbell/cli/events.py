"""`postbell events`."""

from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import click

from postbell.cli.common import configured_store, print_json, print_table, require_name, short_time
from postbell.cli.options import config_option, json_option, listing_options


@click.command()
@config_option
@json_option
@listing_options
def events(
    config_path: Path, as_json: bool, count: int, source: str | None, event_type: str
) -> None:
    """Show stored events, newest first."""
    import msgspec

    from postbell.store.history import latest_events
    from postbell.store.status import job_names

    with configured_store(config_path) as (config, store):
        if source:
            require_name("source", source, {*config.source_names, *job_names(store, "source")})
        latest = latest_events(
            store,
            lambda entry: (
                source in (None, entry.source) and fnmatchcase(entry.event_type, event_type)
            ),
        )
        found = islice(latest, count)
        if as_json:
            print_json([msgspec.Raw(event) for event in found])
            return
        rows = [
            (
                it["id"],
                short_time(it["created_at"]),
                it["source"]["name"],
                it["event_type"],
                it["summary"],
            )
            for it in map(msgspec.json.decode, found)
        ]
    if rows:
        print_table([("ID", "STORED", "SOURCE", "TYPE", "SUMMARY"), *rows])
    else:
        click.echo("No events.")
