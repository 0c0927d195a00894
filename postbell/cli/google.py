"""`postbell google`."""

import click


@click.group()
def google() -> None:
    """Sign in to Google, and list calendars."""
