"""The `postbell` command. Each subcommand imports what it needs itself, so that all start fast."""

import atexit
import gc
import sys
from typing import Any

import click

from postbell.cli import (
    auth,
    check,
    consume,
    dead,
    events,
    forget,
    google,
    init,
    nordigen,
    pause,
    pending,
    poll,
    reload,
    replay,
    roles,
    rotate_key,
    schema,
    setup,
    sources,
    status,
    try_sink,
)
from postbell.errors import PostbellError


class _Postbell(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PostbellError as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            redis = sys.modules.get("redis")
            if redis and isinstance(error, redis.RedisError):
                raise click.ClickException(f"Redis failed: {error}") from None
            raise


@click.group(
    cls=_Postbell,
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        init.init,
        check.check,
        schema.schema,
        auth.auth,
        google.google,
        nordigen.nordigen,
        setup.setup,
        *roles.COMMANDS,
        sources.sources,
        reload.reload,
        rotate_key.rotate_key,
        poll.poll,
        status.status,
        events.events,
        events.tail,
        pending.pending_events,
        dead.dead,
        replay.replay,
        pause.pause,
        pause.resume,
        forget.forget,
        *consume.COMMANDS,
        try_sink.try_sink,
    ],
)
@click.version_option(package_name="postbell")
def main() -> None:
    """Watch mailboxes and deliver what happens there to your application, as events.

    Start with `postbell init`, then `postbell run`.
    """
    # Searching the imported code for garbage, then and at exit, took a quarter of a command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
