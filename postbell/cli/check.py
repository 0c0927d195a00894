"""`postbell check`."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from postbell.cli.options import config_option
from postbell.errors import ConfigError, PostbellError

if TYPE_CHECKING:
    from postbell.config.model import Config

_AT_ONCE = 8
"""Servers limit the connections from one address, often to ten."""


@click.command()
@config_option
@click.option("--connect", is_flag=True, help="Also try Redis, each login and each receiver.")
def check(config_path: Path, connect: bool) -> None:
    """Validate the config."""
    from postbell.api.paths import needs_api
    from postbell.config.loader import load_config
    from postbell.config.reachability import sinks_without_attachments
    from postbell.data_dir import server_token
    from postbell.store.vault import require_secret_key

    config = load_config(config_path)
    if faults := _never_matching(config):
        heading = f"{config.path} has {len(faults)} path(s) or pattern(s) that can never match:"
        raise ConfigError("\n  ".join([heading, *faults]))
    require_secret_key(config)
    if (needs_api(config) or config.flower) and config.redis:
        server_token(config, "Flower" if config.flower else "the HTTP API")
    click.echo(
        f"{config_path} is valid: {len(config.sources)} source(s), {len(config.sinks)} sink(s)."
    )
    if config.sources and not config.sinks:
        click.echo("Sources wait until there is a sink; add one under `sinks`.")
    for name in sinks_without_attachments(config):
        click.echo(f"Sink {name} gets no attachments until a source has `get_attachments: true`.")
    if connect and (failures := _try_connections(config)):
        raise PostbellError(f"{failures} connection(s) failed.")


def _never_matching(config: "Config") -> list[str]:
    """Redis is asked for the accounts only if the file's sources leave something unmatched."""
    from postbell.store.account_config import never_matching, store_if_any

    if faults := never_matching(config, None):
        with suppress(ConfigError), store_if_any(config) as store:
            return never_matching(config, store)
    return faults


def _try_connections(config: "Config") -> int:
    from concurrent.futures import ThreadPoolExecutor

    from postbell.connectors import build_sink, build_source
    from postbell.http.settings import HttpSourceSettings
    from postbell.redaction import Redactor
    from postbell.store.account_config import with_accounts
    from postbell.store.quota import RedisQuota
    from postbell.store.vault import needs_vault, open_vaults

    trials: dict[str, Callable[[], None]] = {"redis": partial(_try_redis, config)}
    try:
        config = with_accounts(config)
    except ConfigError as fault:
        trials["redis"] = partial(_fail, fault)
    sources = {name: build_source(name, it) for name, it in config.sources.items()}
    trials |= {f"source {name}": source.check for name, source in sources.items()}
    trials |= {f"sink {name}": build_sink(name, it).check for name, it in config.sinks.items()}
    if config.broker or config.redis:
        trials["broker"] = partial(_try_broker, config)
    redact, failures = Redactor(config.secrets()), 0
    with ExitStack() as stack:
        if needs_vault(config) or any(
            isinstance(it, HttpSourceSettings) for it in config.sources.values()
        ):
            vaults = stack.enter_context(open_vaults(config))
            for name, source in sources.items():
                source.vault, source.quota = vaults.of(name), RedisQuota(vaults.store)
        pool = stack.enter_context(ThreadPoolExecutor(_AT_ONCE))
        for name, trial in {name: pool.submit(run) for name, run in trials.items()}.items():
            error = trial.exception()
            failures += error is not None
            click.echo(f"FAILED  {name}: {redact(str(error))}" if error else f"ok      {name}")
    return failures


def _fail(error: Exception) -> None:
    raise error


def _try_redis(config: "Config") -> None:
    from postbell.data_dir import secret_key
    from postbell.store import vetting
    from postbell.store.access import redis_url
    from postbell.store.client import Store
    from postbell.store.data_key import WrongKey, opens
    from postbell.store.private_server import find_redis_server

    if not config.redis:
        find_redis_server()
        return
    with closing(Store(redis_url(config))) as store:
        vetting.vet_store(store)
        vetting.vet_server(store)
        if (secret := secret_key(config)) and not opens(store, secret):
            raise WrongKey


def _try_broker(config: "Config") -> None:
    from postbell.broker import check_broker, new_celery_app

    check_broker(new_celery_app(lambda: config))
