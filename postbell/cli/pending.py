"""`postbell pending-events`."""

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
    from postbell.api.operations import event_filter
    from postbell.store.groups import pending_groups

    with configured_store(config_path) as (config, store):
        wanted = event_filter(config, store, source, event_type)
        groups = [
            group
            for group in pending_groups(store)
            if wanted.takes(group["source"], group["event_type"])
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
