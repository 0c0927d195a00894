"""Adding, changing and removing accounts, for both the command line and the HTTP API."""

import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec

from postbell.api.names import require_name
from postbell.api.operations import names_to_suggest
from postbell.api.paths import OWN_PATHS, has_dots
from postbell.config.account_csv import read_table
from postbell.config.accounts import Account, Draft, Invalid, RowProblems, revise
from postbell.connectors import build_gateways, build_source
from postbell.errors import PostbellError
from postbell.settings import SourceSettings
from postbell.store import accounts
from postbell.store.accounts import Overtaken, Push, Write
from postbell.store.status import job_names, read_jobs
from postbell.store.vault import DamagedAccount, Vaults, vault_scope

Mode = Literal["add", "put", "patch"]
_ATTEMPTS = 5
_IN_A_FILE = "belongs to a config file; change it there and run `postbell reload`"


class Taken(Invalid):
    """A name or URL has another owner."""


def _push_of(name: str, settings: SourceSettings) -> Push | None:
    source = build_source(name, settings)
    gateways = build_gateways([source])
    needs = (
        source.watch_connections,
        tuple(listener for gateway in gateways for listener in gateway.listeners()),
        tuple(path for gateway in gateways for path in gateway.endpoints()),
    )
    return Push(secrets.token_hex(4), *needs) if any(needs) else None


def _refuse_as_taken(problems: RowProblems) -> None:
    try:
        problems.raise_if_any()
    except Invalid as error:
        raise Taken(str(error), error.problems) from None


class AccountBook:
    def __init__(self, vaults: Vaults, in_file: Collection[str]) -> None:
        self._vaults = vaults
        self._store = vaults.store
        self._in_file = frozenset(in_file)

    def names(self) -> list[str]:
        """Of all sources, also those of config files and removed ones."""
        return sorted({*self._in_file, *job_names(self._store, "source")})

    def describe(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """Those that exist and are not removed. A config file's settings are not shown."""
        jobs = read_jobs(self._store, "source", names, "state", "removed", "paused", "error")
        sealed = accounts.read_sealed(self._store, names)
        return [
            {
                "name": name,
                "origin": "api" if name in sealed else "file",
                "state": "paused" if "paused" in job else job.get("state", "starting"),
                "last_error": job.get("error"),
                **self._settings_or_fault(name, sealed.get(name)),
            }
            for name, job in jobs.items()
            if name in self._in_file or ("state" in job and "removed" not in job)
        ]

    def show(self, name: str) -> dict[str, Any]:
        if not (found := self.describe([name])):
            require_name("source", name, names_to_suggest(self._store, "source") - {name})
        return found[0]

    def save(self, draft: Draft, mode: Mode) -> str:
        """Returns `added`, `changed` or `unchanged`."""
        if mode == "patch":
            self.show(draft.name)
        for _ in range(_ATTEMPTS - 1):
            with suppress(Overtaken):
                return self._save([draft], mode, RowProblems())[0]
        return self._save([draft], mode, RowProblems())[0]

    def import_table(self, content: bytes) -> dict[str, int]:
        """Each row adds or replaces an account."""
        problems = RowProblems()
        drafts = read_table(content, problems)
        first_rows: dict[str, int] = {}
        for draft in drafts:
            if draft.name and (first := first_rows.setdefault(draft.name, draft.row)) != draft.row:
                problems.add(draft.row, ("name",), f"is also that of row {first}")
        outcomes = Counter(self._save(drafts, "put", problems))
        return {outcome: outcomes[outcome] for outcome in ("added", "changed", "unchanged")}

    def remove(self, name: str) -> None:
        """Its settings and credentials go. Its cursor stays until `postbell forget`."""
        if not (sealed := accounts.read_sealed(self._store, [name]).get(name)):
            self.show(name)
            raise Taken(f"{name!r} {_IN_A_FILE}.")
        accounts.write(self._store, [Write(name, sealed, "")])

    def _settings_or_fault(self, name: str, sealed: str | None) -> dict[str, Any]:
        try:
            account = self._vaults.open_account(name, sealed) if sealed else None
        except DamagedAccount as error:
            return {"state": "failing", "last_error": str(error), "settings": None}
        return {"settings": account.masked() if account else None}

    def _save(self, drafts: Sequence[Draft], mode: Mode, problems: RowProblems) -> list[str]:
        self._vaults.catch_up()
        stored = accounts.read_sealed(self._store, [draft.name for draft in drafts])
        clashes, writes, outcomes = RowProblems(), [], []
        for draft in drafts:
            sealed = stored.get(draft.name, "")
            if draft.name in self._in_file and not sealed:
                # In a table it is one problem among those of the other rows.
                (problems if draft.row else clashes).add(draft.row, ("name",), _IN_A_FILE)
                continue
            if sealed and mode == "add":
                clashes.add(draft.row, ("name",), "a source has it already")
                continue
            old = self._vaults.open_account(draft.name, sealed) if sealed else None
            if not (revised := revise(draft, old, problems, patch=mode == "patch")):
                continue
            if revised[0] == old:
                outcomes.append("unchanged")
            else:
                outcomes.append("changed" if old else "added")
                writes.append(self._write_of(draft, sealed, *revised, problems))
        problems.raise_if_any()
        _refuse_as_taken(clashes)
        rows = {draft.name: draft.row for draft in drafts}
        for clash in accounts.write(self._store, writes):
            if clash.path:
                clashes.add(rows[clash.name], (), f"the URL {clash.path} is taken")
            else:
                clashes.add(rows[clash.name], ("name",), _IN_A_FILE)
        _refuse_as_taken(clashes)
        return outcomes

    def _write_of(
        self,
        draft: Draft,
        expected: str,
        account: Account,
        settings: SourceSettings,
        problems: RowProblems,
    ) -> Write:
        push = None
        try:
            push = _push_of(draft.name, settings)
        except PostbellError as error:
            problems.add(draft.row, (), str(error))
        for path in push.paths if push else ():
            if OWN_PATHS.fullmatch(path) or has_dots(path):
                problems.add(draft.row, (), f"the URL {path} cannot be a source's")
        return Write(
            draft.name,
            expected,
            self._vaults.seal_account(draft.name, account),
            msgspec.json.encode(push).decode() if push else "",
            vault_scope(settings),
        )
