"""`postbell events` and `postbell tail`."""

import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import click

from postbell.cli.common import configured_store, print_json, print_table, short_time
from postbell.cli.options import config_option, filter_options, json_option, listing_options
from postbell.redaction import printable

_HEADING = ("ID", "STORED", "SOURCE", "TYPE", "SUMMARY")
_RETRY_SECONDS = 0.5


@click.command()
@config_option
@json_option
@listing_options
def events(
    config_path: Path, as_json: bool, count: int, source: str | None, event_type: str
) -> None:
    """Show stored events, newest first."""
    import msgspec

    from postbell.api.operations import event_filter
    from postbell.store.history import latest_events

    with configured_store(config_path) as (config, store):
        wanted = event_filter(config, store, source, event_type)
        found = islice(latest_events(store, wanted.takes_entry), count)
        if as_json:
            print_json([msgspec.Raw(event) for event in found])
            return
        rows = list(map(_row, found))
    if rows:
        print_table([_HEADING, *rows])
    else:
        click.echo("No events.")


@click.command()
@config_option
@json_option
@filter_options
def tail(config_path: Path, as_json: bool, source: str | None, event_type: str) -> None:
    """Print each new event as it is stored, until Ctrl-C."""
    import redis

    from postbell.api.operations import event_filter
    from postbell.config.loader import load_node_config
    from postbell.store.access import redis_url, require_running
    from postbell.store.client import Store
    from postbell.store.history import last_id
    from postbell.store.tailing import wait_and_read
    from postbell.store.vetting import vet_store

    config = load_node_config(config_path)
    require_running(config, "tail")  # A Redis started for this command would keep `run` waiting.
    with closing(Store(redis_url(config))) as store, suppress(KeyboardInterrupt):
        vet_store(store)
        wanted = event_filter(config, store, source, event_type)
        position, is_cut_off = last_id(store), False
        click.echo(f"Waiting for events after id {position}.", err=True)
        while True:
            try:
                stretch = wait_and_read(store, position, wanted.takes_entry)
            except (redis.ConnectionError, redis.TimeoutError):
                if not is_cut_off:
                    click.echo("Redis does not answer; waiting for it.", err=True)
                is_cut_off = True
                time.sleep(_RETRY_SECONDS)
                continue
            if loss := stretch.loss_after(position):
                click.echo(loss, err=True)
            if lines := [event.body if as_json else _line(event.body) for event in stretch.events]:
                click.echo(b"\n".join(lines))
            position, is_cut_off = stretch.last, False


def _row(body: bytes) -> tuple[object, ...]:
    import msgspec

    it = msgspec.json.decode(body)
    stored = short_time(it["created_at"])
    return it["id"], stored, it["source"]["name"], it["event_type"], it["summary"]


def _line(body: bytes) -> bytes:
    return printable("  ".join(map(str, _row(body)))).encode()
