"""The conversations of `postbell nordigen auth` and `connect`."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import click
from pydantic import SecretStr, ValidationError

from postbell.cli.nordigen_files import ConfigEditor, EnvFile
from postbell.config.loader import load_config
from postbell.config.problems import Problems
from postbell.config.variables import Variables
from postbell.errors import ConfigError, PostbellError, Unavailable
from postbell.http.service import segment
from postbell.redaction import printable
from postbell.sources.nordigen.api import GoCardless
from postbell.sources.nordigen.consent import LINKED, USUAL_DAYS, Bank, Requisition, request_consent
from postbell.sources.nordigen.settings import Login

T = TypeVar("T")
Options = Mapping[str, str | None]
"""The keys of a `Login`, as the command line gave them."""

_PATIENCE_SECONDS = 1800
_ASK_EVERY_SECONDS = 2
_ENDED = {"RJ": "rejected", "EX": "expired", "SU": "suspended", "ER": "failed"}
_SECRET = ("secret_id", "secret_key")


def authorize(config_path: Path, options: Options) -> None:
    env = EnvFile(config_path.parent / ".env")
    keys = _gather(config_path, env, options)
    keys.pop("refresh_token", None)
    api = _log_in(keys)
    old_id = env.values.get(Login.variables["secret_id"], keys["secret_id"])
    if old_id != keys["secret_id"]:
        click.confirm(f"{env.path} holds another user secret. Replace it?", abort=True)
    _save(env, keys | {"refresh_token": api.tokens.refresh})
    click.echo("GoCardless accepts the secret. Next: postbell nordigen connect --country XX")


def connect(
    config_path: Path,
    options: Options,
    country: str,
    redirect_url: str,
    history_days: int,
    source_name: str | None,
) -> None:
    ConfigEditor(config_path)  # Nobody should visit the bank for a config that cannot be read.
    env = EnvFile(config_path.parent / ".env")
    keys = _gather(config_path, env, options)
    in_use = {**env.values, **os.environ}
    for key in _SECRET:
        if in_use.get(name := Login.variables[key]) not in (None, "", keys.get(key)):
            raise PostbellError(
                f"The new source would use {name}, which is of another user secret. "
                "Change that first, with `postbell nordigen auth`."
            )
    api = _log_in(keys)
    _save(
        env, {key: it for key, it in keys.items() if not in_use.get(Login.variables.get(key, ""))}
    )
    banks = api.fetch("/institutions/", list[Bank], country=country.upper())
    if not banks:
        raise PostbellError(f"GoCardless has no bank in {country.upper()}; check --country.")
    requisition = request_consent(api, _choose_bank(banks), history_days, redirect_url)
    click.echo(f"Open this page and give your consent:\n\n{printable(requisition.link)}\n")
    accounts = _wait_for_accounts(api, requisition.id)
    usual: dict[str, str] = {key: keys[key] for key in ("base_url", "ca_file") if key in keys}
    if history_days != USUAL_DAYS:
        usual["initial_history_days"] = str(history_days)
    _add_sources(config_path, _choose_accounts(api, accounts), source_name, usual)


def _gather(config_path: Path, env: EnvFile, options: Options) -> dict[str, str]:
    """From the options, else the environment, the .env file or a source that is there already."""
    keys: dict[str, str] = {}
    with suppress(ConfigError):  # It may be waiting for these very credentials.
        sources = load_config(config_path).sources.values()
        existing = next((it for it in sources if isinstance(it, Login)), None)
        for key in (*Login.variables, "base_url", "ca_file"):
            if value := getattr(existing, key, None):
                keys[key] = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
    for key, name in Login.variables.items():
        if value := os.environ.get(name) or env.values.get(name):
            keys[key] = value
    if options.get("secret_id") not in (None, keys.get("secret_id")):
        keys = {key: value for key, value in keys.items() if key not in Login.variables}
    return keys | {key: value.strip() for key, value in options.items() if value}


def _log_in(keys: dict[str, str]) -> GoCardless:
    """Asks for what is missing, and adds it to `keys`."""
    for key in () if "refresh_token" in keys else _SECRET:
        if key not in keys:
            keys[key] = click.prompt(f"GoCardless {key}", hide_input=key == "secret_key").strip()
    try:
        api = GoCardless(Login.model_validate({"type": "nordigen", **keys}))
    except ValidationError as error:
        fault = error.errors()[0]
        raise PostbellError(" ".join([*map(str, fault["loc"]), fault["msg"]])) from None
    api.log_in()
    return api


def _save(env: EnvFile, keys: Mapping[str, str]) -> None:
    """What the user keeps in the environment stays out of the file."""
    values = {
        name: keys[key]
        for key, name in Login.variables.items()
        if keys.get(key) and keys[key] not in (os.environ.get(name), env.values.get(name))
    }
    if values:
        env.set(values)
        click.echo(f"Saved {', '.join(values)} in {env.path}.")
    for name in filter(os.environ.get, values):
        click.echo(f"Warning: {name} in the environment hides the new value.", err=True)


def _choose_bank(banks: list[Bank]) -> Bank:
    while True:
        words = click.prompt("Part of your bank's name").strip().casefold()
        found = [it for it in banks if words in f"{it.name} {it.id}".casefold()]
        if found:
            break
        click.echo("No bank has that in its name.")
    for number, bank in enumerate(found, 1):
        click.echo(printable(f"  {number}. {bank.name} ({bank.id})"))
    chosen: int = click.prompt("Number", type=click.IntRange(1, len(found))) if found[1:] else 1
    return found[chosen - 1]


def _wait_for_accounts(api: GoCardless, requisition_id: str) -> list[str]:
    click.echo("Waiting for the bank...")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        wait: float = _ASK_EVERY_SECONDS
        try:
            requisition = api.fetch(f"/requisitions/{segment(requisition_id)}/", Requisition)
        except Unavailable as error:  # The link works only once, so a hiccup must not end this.
            click.echo(f"Warning: {error}", err=True)
            wait = min(max(wait, error.retry_after), 60)
        else:
            if requisition.status == LINKED and requisition.accounts:
                return requisition.accounts
            if requisition.status in (LINKED, *_ENDED):
                outcome = _ENDED.get(requisition.status, "for no account")
                raise PostbellError(f"The consent is {outcome}. Run the command again.")
        time.sleep(wait)
    raise PostbellError(f"Nobody gave consent within {_PATIENCE_SECONDS // 60} minutes.")


def _choose_accounts(api: GoCardless, accounts: list[str]) -> list[str]:
    for number, account in enumerate(accounts, 1):
        iban = None
        with suppress(PostbellError):
            iban = api.fetch(f"/accounts/{segment(account)}/", dict[str, object]).get("iban")
        click.echo(printable(f"  {number}. {account} {iban or ''}"))

    def numbered(answer: str) -> list[str]:
        numbers = map(click.IntRange(1, len(accounts)), answer.replace(",", " ").split())
        return list(dict.fromkeys(accounts[number - 1] for number in numbers if number)) or accounts

    question = "Numbers of the accounts to add, or Enter for all"
    return _ask(question, numbered) if accounts[1:] else accounts


def _add_sources(
    config_path: Path, accounts: list[str], name: str | None, usual: Mapping[str, str]
) -> None:
    expand = Variables(config_path.parent, Problems(config_path)).expand
    sections = {
        source: expand(it)
        for source, it in ConfigEditor(config_path).sources.items()
        if isinstance(it, dict)
    }
    watched = {str(it.get("account_id")): source for source, it in sections.items()}
    entries: dict[str, dict[str, str]] = {}
    for account in accounts:
        if account in watched:
            click.echo(f"Renewed. To go on at once: postbell poll {watched[account]}")
            continue
        label = _ask(f"A label for {account}, or Enter for none", _label)
        entry = {"type": "nordigen", "account_id": account, **({"label": label} if label else {})}
        entries[_free_name(name, account, {*sections, *entries})] = entry | dict(usual)
    if entries:
        ConfigEditor(config_path).add_sources(entries)  # Read anew: it may have been edited since.
        click.echo(f"Added {', '.join(entries)} to {config_path}. Start or restart `postbell run`.")


def _ask(question: str, read: Callable[[str], T]) -> T:
    """The end of a script's input counts as Enter, since the consent is given by now."""
    try:
        answer: T = click.prompt(question, default="", show_default=False, value_proc=read)
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        return read("")
    return answer


def _label(answer: str) -> str:
    if answer.strip().startswith("$") or "${" in answer:
        raise click.BadParameter("The config would read that as a variable.")
    return answer.strip()


def _free_name(wanted: str | None, account: str, taken: Collection[str]) -> str:
    if wanted and wanted not in taken:
        return wanted
    short = f"{wanted or 'nordigen'}_{account[:8]}"
    return short + account[8:] if short in taken else short
