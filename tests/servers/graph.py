"""A stand-in for Microsoft Graph's mail API and the token service, at one `base_url`."""

import itertools
import re
import time
from base64 import urlsafe_b64encode
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote, unquote

from postbell.testing.stand_in import Reply, StandIn
from tests.servers.microsoft_tokens import MicrosoftTokens

ADA = "ada@example.org"
RESOURCE = "https://graph.microsoft.com"
_PATH = re.compile(r"/v1\.0/users/([^/]+)/(mailFolders|messages)(?:/([^/]+)|\('([^']+)'\))(.*)")
_NOT_FOUND = 404, "ErrorItemNotFound", "The specified object was not found in the store."
_numbers = itertools.count(1)


def graph_error(status, code, message="", **headers):
    error = {"code": code, "message": message, "innerError": {"request-id": "0"}}
    return Reply({"error": error}, status, headers)


def throttled(seconds):
    return graph_error(429, "TooManyRequests", "Please retry later.", **{"Retry-After": seconds})


def _new_id(prefix):
    return prefix + urlsafe_b64encode(b"\xfb\xff%08d" % next(_numbers)).decode()


@dataclass(eq=False)
class Folder:
    name: str
    parent_id: str
    id: str = field(default_factory=lambda: _new_id("AQMk"))


@dataclass(eq=False)
class Message:
    raw: bytes
    folder: Folder
    fields: dict
    id: str = field(default_factory=lambda: _new_id("AAkA"))


class Mailbox:
    """Its folders have German names, as nothing may depend on the English ones."""

    def __init__(self):
        self.folders, self.messages = {}, {}
        self.inbox = self.add_folder("Posteingang")
        self.trash = self.add_folder("Gelöschte Elemente")
        self.sent = self.add_folder("Gesendete Elemente")
        self.recoverable = Folder("Deletions", "outside")
        self.well_known = {"inbox": self.inbox, "deleteditems": self.trash, "sentitems": self.sent}

    def add_folder(self, name, parent=None):
        folder = Folder(name, parent.id if parent else "root")
        self.folders[folder.id] = folder
        return folder

    def add(self, raw, folder=None, received=None):
        message_id = re.search(rb"Message-ID:\s*(\S+)", raw)
        fields = {
            "receivedDateTime": f"{received or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "internetMessageId": message_id and message_id[1].decode(),
            "isRead": False,
            "isDraft": False,
            "flag": {"flagStatus": "notFlagged"},
        }
        message = Message(raw, folder or self.inbox, fields)
        self.messages[message.id] = message
        return message

    def purge(self, message):
        del self.messages[message.id]


@dataclass
class _Place:
    """What a link stands for: the items as the client knows them, and those still to come."""

    select: list
    known: dict
    to_come: list | None = None


class Graph(StandIn):
    def __init__(self, folder):
        super().__init__()
        self.tokens = MicrosoftTokens(folder)
        self.resource = RESOURCE
        self.mailboxes = {ADA: Mailbox()}
        self.page_size = 2
        self.expiry = graph_error(410, "SyncStateNotFound", "The sync state is not found.")
        self.replays = []
        """Items that the next delta of messages repeats, though they are out of date."""
        self._places = {}

    def __enter__(self):
        self.tokens.url = super().__enter__().url
        return self

    def settings(self, *, app_only=True):
        tokens = self.tokens
        keys = {"base_url": self.url, "client_id": tokens.client_id, "tenant": tokens.tenant}
        secret = {"client_secret": tokens.client_secret} if app_only else {}
        return {"type": "outlook", "username": ADA} | keys | secret

    def expire_links(self):
        self._places.clear()

    def handle(self, request):
        if "/oauth2/v2.0/" in request.path:
            fields = request.query | dict(parse_qsl(request.body.decode()))
            status, headers, body = self.tokens.answer(request.path, fields)
            return Reply(body, status, headers)
        assert request.method == "GET", "Mail is only read."
        assert 'IdType="ImmutableId"' in request.headers["prefer"]
        user, kind, plain_key, quoted_key, rest = _PATH.fullmatch(request.path).groups()
        user, key = unquote(user).lower(), unquote(plain_key or quoted_key)
        if refusal := self._refusal(request, user):
            return refusal
        mailbox = self.mailboxes[user]
        if kind == "messages":
            return self._message(mailbox.messages.get(key), rest)
        base = f"{self.url}/v1.0/users/{user}/mailFolders"
        if key == "delta":
            folders = {it.id: _folder_fields(it) for it in mailbox.folders.values()}
            return self._delta(request, f"{base}/delta", folders)
        if not (folder := mailbox.well_known.get(key) or mailbox.folders.get(key)):
            return graph_error(*_NOT_FOUND)
        if not rest:
            return Reply({"id": folder.id} | _folder_fields(folder))
        assert rest == "/messages/delta"
        inside = {it.id: it.fields for it in mailbox.messages.values() if it.folder is folder}
        reply = self._delta(request, f"{base}('{quote(folder.id)}'){rest}", inside)
        if reply.status == 200:
            reply.body["value"], self.replays = reply.body["value"] + self.replays, []
        return reply

    def _refusal(self, request, user):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        issued = self.tokens.access_tokens.get(token)
        if not issued or issued.expires < time.time():
            return graph_error(401, "InvalidAuthenticationToken", "The token is expired.")
        if user not in self.mailboxes:
            return graph_error(404, "ErrorInvalidUser", f"The requested user '{user}' is invalid.")
        if not issued.user:
            enough = [".default"]
        elif issued.user == user:
            enough = ["Mail.Read", "Mail.Read.Shared"]
        else:
            enough = ["Mail.Read.Shared"] * ((issued.user, user) in self.tokens.full_access)
        if not {f"{self.resource}/{it}" for it in enough} & set(issued.scope.split()):
            return graph_error(403, "ErrorAccessDenied", "Access is denied.")
        return None

    def _message(self, message, rest):
        if not message:
            return graph_error(*_NOT_FOUND)
        if rest == "/$value":
            return Reply(message.raw, headers={"Content-Type": "text/plain"})
        assert not rest
        return Reply({"id": message.id, "parentFolderId": message.folder.id})

    def _delta(self, request, url, now):
        query = request.query
        if token := query.get("$skiptoken") or query.get("$deltatoken"):
            assert len(query) == 1, "A link is followed unchanged."
            if not (place := self._places.get(token)):
                return self.expiry
        else:
            assert query.keys() == {"$select"}, "With $filter, at most 5,000 come back."
            place = _Place(query["$select"].split(","), {})
        to_come = place.to_come
        known = place.known
        if to_come is None:
            known = {key: {name: it[name] for name in place.select} for key, it in now.items()}
            to_come = _changes(place.known, known)
        asked = int(re.search(r"odata\.maxpagesize=(\d+)", request.headers["prefer"])[1])
        size = 0 if self.pads_pages and place.to_come is None else min(self.page_size, asked)
        goes_on = len(to_come) > size or not size
        token = _new_id("t").rstrip("=")
        self._places[token] = _Place(place.select, known, to_come[size:] if goes_on else None)
        name, key = ("nextLink", "skiptoken") if goes_on else ("deltaLink", "deltatoken")
        return Reply({"value": to_come[:size], f"@odata.{name}": f"{url}?${key}={token}"})


def _folder_fields(folder):
    return {"displayName": folder.name, "parentFolderId": folder.parent_id}


def _changes(before, after):
    """A changed item comes with only what changed, which is the least that Graph promises."""
    removed = [{"id": key, "@removed": {"reason": "deleted"}} for key in before if key not in after]
    return removed + [
        {"id": key} | dict(pair for pair in it.items() if pair not in before.get(key, {}).items())
        for key, it in after.items()
        if it != before.get(key)
    ]
