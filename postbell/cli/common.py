"""What the commands that read the store share."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.api.names import require_name as require_name
from postbell.errors import PostbellError
from postbell.redaction import printable

if TYPE_CHECKING:
    from postbell.config.model import NodeConfig
    from postbell.store.client import Store
    from postbell.store.jobs import Kind


@contextmanager
def configured_store(config_path: Path) -> Iterator[tuple["NodeConfig", "Store"]]:
    from postbell.config.loader import load_node_config
    from postbell.store.access import open_store

    config = load_node_config(config_path)
    with open_store(config) as store:
        yield config, store


def kind_of(name: str, names: Mapping["Kind", Collection[str]]) -> "Kind":
    """Whether the name is a source's or a sink's."""
    require_name(" or ".join(names), name, {each for listed in names.values() for each in listed})
    kind, *others = (kind for kind in names if name in names[kind])
    if others:
        raise PostbellError(f"{name!r} is both a source and a sink; give --source or --sink.")
    return kind


def print_json(value: object) -> None:
    import msgspec

    from postbell.events import encode_json

    click.echo(msgspec.json.format(encode_json(value)))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the heading. Control characters, as in a mail's subject, are defused."""
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    lines = (
        "  ".join([*(cell.ljust(width) for cell, width in zip(row, widths, strict=False)), row[-1]])
        for row in cells
    )
    click.echo("\n".join(lines))


def short_time(iso_time: str | None) -> str | None:
    """As local time, to the second."""
    from datetime import datetime

    return iso_time and f"{datetime.fromisoformat(iso_time).astimezone():%Y-%m-%d %H:%M:%S}"
