"""`postbell pending-events`."""

from fnmatch import fnmatchcase
from pathlib import Path

import click

from postbell.cli.common import configured_store, print_json, print_table, short_time
from postbell.cli.options import config_option, json_option, listing_options


@click.command("pending-events")
@config_option
@json_option
@listing_options
def pending_events(
    config_path: Path, as_json: bool, count: int, source: str | None, event_type: str
) -> None:
    """Show the events that coalescing rules still hold back."""
    from postbell.store.groups import pending_groups

    with configured_store(config_path) as (_, store):
        groups = [
            group
            for group in pending_groups(store)
            if source in (None, group["source"]) and fnmatchcase(group["event_type"], event_type)
        ][:count]
    if as_json:
        print_json(groups)
    elif groups:
        print_table(
            [("RELEASE", "COUNT", "SOURCE", "TYPE", "ENTITY")]
            + [
                (
                    short_time(it["flush_at"]),
                    it["count"],
                    it["source"],
                    it["event_type"],
                    it["entity_id"],
                )
                for it in groups
            ]
        )
    else:
        click.echo("No pending events.")
