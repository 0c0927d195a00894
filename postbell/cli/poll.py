"""`postbell poll`."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.common import require_name
from postbell.cli.options import config_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.store.client import Store

_START_UP_SECONDS = 10


@click.command()
@click.argument("source")
@config_option
@click.option("--wait", is_flag=True, help="Wait for the poll to end; exit 1 if it fails.")
def poll(source: str, config_path: Path, wait: bool) -> None:
    """Enqueue a poll of SOURCE now."""
    from kombu.exceptions import OperationalError

    from postbell.api.operations import require_pollable
    from postbell.broker import new_celery_app, send_wakeups
    from postbell.config.loader import load_node_config
    from postbell.store import accounts, jobs
    from postbell.store.access import open_store, redis_url, require_running
    from postbell.store.client import Store
    from postbell.store.vetting import vet_store

    config = load_node_config(config_path)
    if source not in config.source_names:
        with open_store(config) as store:
            if not accounts.is_account(store, source):
                names = [*config.source_names, *accounts.account_names(store)]
                require_name("source", source, names)
    require_running(config, "poll")
    app = new_celery_app(lambda: config)
    with closing(Store(redis_url(config), partial(send_wakeups, app))) as store:
        vet_store(store)
        before = jobs.read_job(store, "source", source, "state", "turns", "events")
        require_pollable(store, source)
        try:
            if before["state"]:
                jobs.request_poll(store, source)
            else:  # No node has announced the source yet; the first that does takes this.
                send_wakeups(app, [("poll", source)])
        except OperationalError as error:
            raise PostbellError(f"broker: cannot reach it; check the URL. {error}") from None
        if not wait:
            click.echo(f"Enqueued a poll of {source}.")
            return
        events = _wait_for_poll(store, source, int(before["turns"] or 0))
    click.echo(f"Polled {source}: {events - int(before['events'] or 0)} new event(s).")


def _wait_for_poll(store: "Store", source: str, turns_before: int) -> int:
    """Returns the source's event count once a poll that began after the request has ended."""
    from postbell.api.operations import require_pollable
    from postbell.store.jobs import read_job
    from postbell.store.nodes import is_any_node_alive

    started = time.monotonic()
    while True:
        job = read_job(store, "source", source, "last_turn", "state", "error", "events")
        if int(job["last_turn"] or 0) > turns_before:
            if job["state"] != "ok":
                raise PostbellError(f"{source} is {job['state']}: {job['error']}")
            return int(job["events"] or 0)
        require_pollable(store, source)
        if time.monotonic() - started > _START_UP_SECONDS and not is_any_node_alive(store):
            raise PostbellError("No worker is running; the poll stays enqueued.")
        time.sleep(0.02)
