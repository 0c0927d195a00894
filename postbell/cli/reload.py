"""`postbell reload`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.common import configured_store
from postbell.cli.options import config_option
from postbell.errors import PostbellError

if TYPE_CHECKING:
    from postbell.store.client import Store
    from postbell.store.reloads import Outcome


@click.command()
@config_option
@click.option("--all", "everywhere", is_flag=True, help="Also nodes whose file has another path.")
def reload(config_path: Path, everywhere: bool) -> None:
    """Have the nodes that run this config file read it again."""
    from postbell.store import nodes

    with configured_store(config_path) as (config, store):
        chosen = [
            node
            for node in nodes.running_nodes(store)
            if everywhere or nodes.config_path_of(node).resolve() == config.path.resolve()
        ]
        if not chosen:
            raise PostbellError(
                f"No running Postbell uses {config.path}. If you changed `redis` or `data_dir`, "
                "that needs a restart; --all asks the nodes that use other files."
            )
        outcomes = _ask(store, chosen)
    for node, outcome in outcomes.items():
        click.echo(f"{'ok    ' if outcome.applied else 'FAILED'}  {node}: {outcome.text}")
    if not outcomes:
        raise PostbellError("The nodes that ran this config have stopped.")
    if failures := sum(not outcome.applied for outcome in outcomes.values()):
        raise PostbellError(f"{failures} of {len(outcomes)} node(s) keep the config that they had.")


def _ask(store: "Store", chosen: list[str]) -> dict[str, "Outcome"]:
    """A node that turns out to be dead is left out."""
    from postbell.store import nodes, reloads
    from postbell.store.reloads import Outcome

    able = {node for node in chosen if nodes.can_reload(store, node)}
    ticket, deadline = reloads.request(store, able), time.monotonic() + reloads.PATIENCE_SECONDS
    outcomes = dict.fromkeys(set(chosen) - able, Outcome(False, "Celery started it; restart it."))
    while True:
        outcomes |= reloads.outcomes(store, ticket)
        silent = able.intersection(nodes.running_nodes(store)) - outcomes.keys()
        if not silent or time.monotonic() > deadline:
            return outcomes | dict.fromkeys(silent, Outcome(False, "It does not answer."))
        time.sleep(0.1)
