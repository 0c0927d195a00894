"""`postbell init`: write a first config."""

import os
import shlex
from pathlib import Path

import click

from postbell.cli.options import config_option
from postbell.errors import ConfigError

FIRST_CONFIG = """\
# Postbell's config. `postbell check` validates it; `postbell run` runs it.
# ${NAME} is read from the environment, or from a .env file beside this one.

sources:
  # Makes up an event every two seconds. Remove it once a real source works.
  demo:
    type: mock
    freq: 2s

  # inbox:
  #   type: imap
  #   host: imap.example.org
  #   username: you@example.org
  #   password: ${IMAP_PASSWORD}
  #   mailbox: INBOX
  #   freq: 1m
  #   start_from_beginning: true  # false: only mail that arrives from now on

sinks:
  # Prints each event as one line of JSON.
  console:
    type: stdout

  # app:
  #   type: webhook
  #   url: https://app.example.org/hook
  #   secret: ${WEBHOOK_SECRET}  # make one: echo "whsec_$(openssl rand -base64 32)"
  #   match: "imap.*"
"""


@click.command()
@config_option
def init(config_path: Path) -> None:
    """Write a first config that runs as it is."""
    try:
        config_path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(config_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(FIRST_CONFIG)
    except OSError as error:
        if os.path.lexists(config_path):
            raise ConfigError(
                f"{config_path} already exists and was left as it is. Name a new file with -c."
            ) from None
        raise ConfigError(f"Cannot write {config_path}: {error.strerror}.") from None
    is_default = config_path.absolute() == Path("config.yaml").absolute()
    option = "" if is_default else f" -c {shlex.quote(str(config_path))}"
    click.echo(
        f"Wrote {config_path}. Next:\n"
        f"  1. See sample events flow: postbell run{option}\n"
        "  2. Fill in the file's imap and webhook sections.\n"
        f"  3. Try the login and the receiver: postbell check --connect{option}"
    )
