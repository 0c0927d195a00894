"""`postbell setup`."""

import click


@click.group()
def setup() -> None:
    """Create what a feature needs at its service."""
