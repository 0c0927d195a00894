"""`postbell schema`."""

import click


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, with the installed plug-ins."""
    from postbell.config.schema import Schemas, usable_types
    from postbell.connectors import SINKS, SOURCES

    def warn(problem: str) -> None:
        click.echo(f"Left out: {problem}", err=True)

    click.echo(Schemas(usable_types(SOURCES, warn), usable_types(SINKS, warn)).document(), nl=False)
