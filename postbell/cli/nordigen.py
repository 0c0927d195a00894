"""`postbell nordigen`."""

import click


@click.group()
def nordigen() -> None:
    """Connect bank accounts through GoCardless."""
