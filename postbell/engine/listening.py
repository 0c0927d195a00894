"""Which listeners a watcher runs: those of the config file's gateways, and the accounts'."""

from itertools import islice

from postbell.connectors import build_gateways
from postbell.engine.node import Node
from postbell.sources.gateway import Listener

_MOST_LOGINS = 8
"""However many accounts name one listener, these few are enough to keep it logged in."""


class Listeners:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._in_file = {
            name: listener
            for gateway in node.gateways
            for name, listener in gateway.listeners().items()
        }
        self._accounts: dict[str, dict[str, None]] = {}
        self._named_by: dict[str, tuple[str, ...]] = {}

    def names(self) -> set[str]:
        return {*self._in_file, *self._accounts}

    def set_account(self, account: str, listeners: tuple[str, ...]) -> set[str]:
        """Returns the listeners that must start anew, since their logins changed."""
        outdated = set()
        for name in self._named_by.pop(account, ()):
            if account in self._logins(name):
                outdated.add(name)
            del self._accounts[name][account]
            if not self._accounts[name]:
                del self._accounts[name]
        for name in listeners:
            self._named_by[account] = listeners
            self._accounts.setdefault(name, {})[account] = None
            if account in self._logins(name):
                outdated.add(name)
        return outdated - self._in_file.keys()

    def build(self, name: str) -> Listener | None:
        """None if its accounts have gone meanwhile."""
        if name in self._in_file:
            return self._in_file[name]
        sources = filter(None, map(self._node.accounts.current, self._logins(name)))
        found = (gateway.listeners().get(name) for gateway in build_gateways(sources))
        return next(filter(None, found), None)

    def _logins(self, name: str) -> list[str]:
        return list(islice(self._accounts.get(name, ()), _MOST_LOGINS))
