"""`postbell dead`: list, retry and drop the events that a sink could not deliver."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from postbell.cli.common import configured_store, print_json, print_table, require_name, short_time
from postbell.cli.options import config_option, json_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.store.client import Store
    from postbell.store.repairs import FailedEvent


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
    from postbell.store.repairs import failed_events, resolve_failures
    from postbell.store.status import job_names

    if action != "list" and every == bool(ids):
        raise click.UsageError(f"Name the ids to {action}, or give --all.")
    with configured_store(config_path) as (config, store):
        sinks = job_names(store, "sink")
        if sink:
            require_name("sink", sink, {*config.sink_names, *sinks})
            sinks = [sink]
        fates = {"dead"}
        if action == "list":
            fates |= {"holding", "suspect", "retrying"} if failing else {"holding"}
        failed = {name: failed_events(store, name) for name in sinks}
        numbers = set(ids)
        chosen = {
            name: [
                event
                for event in each
                if (event.ref.event_number in numbers if ids else event.failure.fate in fates)
            ]
            for name, each in failed.items()
        }
        events = [event for each in chosen.values() for event in each]
        if missing := numbers - {event.ref.event_number for event in events}:
            raise PostbellError(
                f"No failed event has id {min(missing)}; `postbell dead --failing` lists them."
            )
        if action == "list":
            _show([_describe(store, event, as_json) for event in events], as_json)
            if not ids and (others := sum(map(len, failed.values())) - len(events)):
                click.echo(f"{others} more failed and are being tried; see --failing.", err=True)
            return
        count = sum(
            resolve_failures(store, name, [event.ref for event in each], retry=action == "retry")
            for name, each in chosen.items()
        )
    click.echo(f"{'Queued' if action == 'retry' else 'Dropped'} {count} event(s).")


def _describe(store: "Store", failed: "FailedEvent", whole: bool) -> dict[str, Any]:
    import msgspec

    from postbell.store.history import read_event

    event = read_event(store, failed.ref.event_number) or b"{}"
    return {
        "id": failed.ref.event_number,
        "sink": failed.sink,
        "state": "retrying" if failed.failure.fate == "suspect" else failed.failure.fate,
        "attempts": failed.failure.attempts,
        "failed_at": datetime.fromtimestamp(failed.failure.time, UTC).isoformat(),
        "error": failed.failure.error,
        "summary": msgspec.json.decode(event).get("summary"),
        "event": msgspec.Raw(event) if whole else None,
    }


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
