"""Options that several commands share."""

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
