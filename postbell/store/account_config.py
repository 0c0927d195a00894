"""A config with the accounts among its sources, for commands that work on both kinds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from postbell.config.accounts import Account, Invalid
from postbell.config.loader import load_config
from postbell.config.model import Config
from postbell.config.reachability import impossible_paths, unmatchable_patterns
from postbell.errors import ConfigError
from postbell.store.access import open_store
from postbell.store.accounts import account_names, read_sealed
from postbell.store.client import Store
from postbell.store.vault import (
    ConfigWithAccounts,
    DamagedAccount,
    Vaults,
    require_secret_key,
    vault_scope,
)

log = logging.getLogger(__name__)


@contextmanager
def store_if_any(config: Config) -> Iterator[Store | None]:
    """None for a private Redis that has never run, which is then not created either."""
    if config.redis or (config.data_dir / "appendonlydir").exists():
        with open_store(config) as store:
            yield store
    else:
        yield None


def _read_accounts(config: Config, store: Store) -> Iterator[tuple[str, Account]]:
    vaults = Vaults(store, config)
    for name, sealed in read_sealed(store, account_names(store)).items():
        try:
            yield name, vaults.open_account(name, sealed)
        except DamagedAccount as error:
            log.warning("source.unusable %s", error)


def _joined(config: Config, accounts: dict[str, Account]) -> Config:
    if clashes := accounts.keys() & config.sources.keys():
        raise ConfigError(
            f"sources: {min(clashes)!r} was added through the API, and the config file uses this "
            "name too. Change the file, or run `postbell sources remove`."
        )
    added = {}
    for name, account in accounts.items():
        with suppress(Invalid):  # It is left to the machines that have its plug-in.
            added[name] = account.settings()
    scopes = {name: vault_scope(settings) for name, settings in added.items()}
    values: dict[str, Any] = dict(config, sources=config.sources | added)
    return ConfigWithAccounts.model_construct(**values, vault_scopes=scopes)


def with_accounts(config: Config) -> Config:
    with store_if_any(config) as store:
        return _joined(config, dict(_read_accounts(config, store))) if store else config


def load_with_accounts(path: Path) -> Config:
    config = load_config(path)
    require_secret_key(config)
    return with_accounts(config)


def never_matching(config: Config, store: Store | None) -> list[str]:
    """The patterns and paths that fit neither the file's sources nor any account."""
    faults = unmatchable_patterns(config) + impossible_paths(config)
    if not faults or not store:
        return faults
    globs = {glob for sink in config.sinks.values() for glob in sink.sources}
    # One account of each type stands for all that a glob names.
    examples = {
        (glob, account.given["type"]): (name, account)
        for name, account in _read_accounts(config, store)
        for glob in globs
        if name == glob or fnmatchcase(name, glob)
    }
    config = _joined(config, dict(examples.values()))
    return unmatchable_patterns(config) + impossible_paths(config)
