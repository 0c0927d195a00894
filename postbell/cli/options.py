"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

from postbell import CONFIG_VARIABLE, DEFAULT_CONFIG

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=DEFAULT_CONFIG,
    envvar=CONFIG_VARIABLE,
    metavar="FILE",
    help=f"The config file.  [default: ${CONFIG_VARIABLE}, else {DEFAULT_CONFIG}]",
)
json_option = click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON.")

Function = Callable[..., None]


def _together(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def add(command: Function) -> Function:
        for option in reversed(options):
            command = option(command)
        return command

    return add


filter_options = _together(
    click.option("--source", metavar="NAME", help="Only this source's."),
    click.option("--event-type", metavar="GLOB", default="*", help="Only these types."),
)
listing_options = _together(
    click.option(
        "-n", "count", type=click.IntRange(1), default=10, help="How many.  [default: 10]"
    ),
    filter_options,
)
kind_options = _together(
    click.option("--source", "only", flag_value="source", help="NAME is a source's."),
    click.option("--sink", "only", flag_value="sink", help="NAME is a sink's."),
)
