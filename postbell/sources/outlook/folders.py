"""Turns the `mailbox` setting into the mailbox's folders."""

import re
from fnmatch import fnmatchcase
from unicodedata import normalize

import msgspec

from postbell.errors import Unavailable
from postbell.http.service import paged
from postbell.sources.outlook.graph import Expired, FolderItem, Graph
from postbell.sources.outlook.settings import WELL_KNOWN


class Tree(msgspec.Struct):
    folders: dict[str, FolderItem] = {}
    well_known: dict[str, FolderItem] = {}
    link: str | None = None


def _folded(name: str) -> str:
    """Exchange tells no two folders apart by case."""
    return normalize("NFC", name).casefold()


class Folders:
    """Lists the folders only where a name, a glob or a mail that moved calls for it."""

    def __init__(self, graph: Graph, tree: Tree) -> None:
        self._graph = graph
        self._tree = tree
        self._paths: dict[str, str] = {}
        self.watched: dict[str, str] = {}
        """The path of each, by id."""
        self._unmatched: list[str] = []

    def find_watched(self) -> None:
        patterns = self._graph.settings.mailbox
        self.well_known("inbox")
        if any(pattern.lower() not in WELL_KNOWN for pattern in patterns):
            self.refresh()
        for pattern in patterns:
            if matches := self._match(pattern):
                self.watched |= matches
            else:
                self._unmatched.append(pattern)
        if not self.watched and not any("*" in pattern for pattern in patterns):
            raise Unavailable(self.problem)

    @property
    def problem(self) -> str:
        if not self._unmatched:
            return ""
        return f"No folder matches {', '.join(self._unmatched)}; write a path such as INBOX/Bills."

    def path_of(self, folder_id: str | None) -> str | None:
        """None for a folder that the last `refresh` did not list, such as Recoverable Items."""
        return self._paths.get(folder_id or "") or self.watched.get(folder_id or "")

    def well_known(self, name: str) -> FolderItem | None:
        known = self._tree.well_known
        if name not in known and (folder := self._graph.well_known_folder(name)):
            known[name] = folder
        return known.get(name)

    def doubt(self, folder_id: str) -> None:
        """Have the next poll look this one up again: a restored mailbox has new ids."""
        known = self._tree.well_known
        self._tree.well_known = {name: it for name, it in known.items() if it.id != folder_id}

    def refresh(self) -> None:
        try:
            self._follow(self._tree.link, dict(self._tree.folders))
        except Expired:
            self._follow(None, {})
        self._paths = {key: self._path(folder) for key, folder in self._tree.folders.items()}

    def _follow(self, link: str | None, folders: dict[str, FolderItem]) -> None:
        for delta in paged(self._graph.folders, lambda it: not it.is_last and it.link, link):
            for item in delta.items:
                if item.removed is not None:
                    folders.pop(item.id, None)
                    continue
                before = folders.get(item.id, item)
                item.display_name = item.display_name or before.display_name
                item.parent_folder_id = item.parent_folder_id or before.parent_folder_id
                folders[item.id] = item
        self._tree.folders, self._tree.link = folders, delta.link

    def _path(self, folder: FolderItem) -> str:
        inbox = self._tree.well_known.get("inbox")
        names: dict[str, str] = {}
        step: FolderItem | None = folder
        while step and step.id not in names:
            is_inbox = inbox and step.id == inbox.id  # IMAP calls it so in every language.
            names[step.id] = "INBOX" if is_inbox else step.display_name or ""
            step = self._tree.folders.get(step.parent_folder_id or "")
        return "/".join(reversed(names.values()))

    def _match(self, pattern: str) -> dict[str, str]:
        if name := WELL_KNOWN.get(pattern.lower()):
            folder = self.well_known(name)
            return {folder.id: self._path(folder)} if folder else {}
        glob = re.sub(r"[\[?]", r"[\g<0>]", _folded(pattern).strip("/"))
        inbox = _folded(self._tree.well_known["inbox"].display_name or "")
        top, slash, rest = glob.partition("/")
        glob = f"inbox{slash}{rest}" if top == inbox else glob
        return {key: path for key, path in self._paths.items() if fnmatchcase(_folded(path), glob)}
