"""A stand-in for the Gmail API, to give to `GoogleCloud`."""

import html
import itertools
import re
import threading
import time
from base64 import urlsafe_b64encode
from collections import defaultdict
from dataclasses import dataclass
from email import message_from_bytes

from tests.servers.google_cloud import ADA, ApiError, GoogleAccount

_message_numbers = itertools.count(0x19B7A00000000000)


def _not_found():
    return ApiError(404, "notFound", "Requested entity was not found.")


@dataclass
class Mail:
    id: str
    raw: bytes
    labels: list[str]
    date_ms: int
    history_id: int = 0

    @property
    def stub(self):
        return {"id": self.id, "threadId": f"t{self.id}"}

    @property
    def labelled(self):
        return self.stub | ({"labelIds": list(self.labels)} if self.labels else {})


class Mailbox:
    def __init__(self):
        self.mails = {}
        self.records = []
        self.history_id = 990  # Soon one digit longer, which a comparison of texts gets wrong.
        self.oldest_start = 0


class Gmail:
    name = "gmail"

    def __init__(self, page_size=500):
        self.page_size = page_size
        self.mailboxes = defaultdict(Mailbox)
        self.on_change = []
        """Each is called with the user, the new history id and the mail's labels."""
        self.pads_pages = lambda: False
        self.history_has_labels = True
        """Gmail does not promise a message's `labelIds` in its history."""
        self._lock = threading.RLock()

    def receive(self, user, subject="Hello", *, labels=("INBOX", "UNREAD"), raw=None, age=0):
        """Returns the message's id. `age` dates it back by that many seconds."""
        usual = (
            f"From: Bob Example <bob@example.org>\r\nTo: {user}\r\nSubject: {subject}\r\n"
            "Date: Sat, 2 Jan 2027 09:30:00 +0100\r\n\r\nIt's me.\r\n"
        )
        date_ms = int((time.time() - age) * 1000)
        mail = Mail(f"{next(_message_numbers):x}", raw or usual.encode(), list(labels), date_ms)
        with self._lock:
            self.mailboxes[user].mails[mail.id] = mail
        self._record(user, mail, messagesAdded={})
        return mail.id

    def relabel(self, user, message_id, add=(), remove=()):
        mail = self.mailboxes[user].mails[message_id]
        mail.labels = [label for label in mail.labels if label not in remove] + list(add)
        changes = {"labelsAdded": add, "labelsRemoved": remove}
        self._record(user, mail, **{k: {"labelIds": list(v)} for k, v in changes.items() if v})

    def delete(self, user, message_id):
        with self._lock:
            mail = self.mailboxes[user].mails.pop(message_id)
        self._record(user, mail, messagesDeleted={})

    def forget_history(self, user):
        with self._lock:
            box = self.mailboxes[user]
            box.records = []
            box.oldest_start = box.history_id = box.history_id + 1

    def _record(self, user, mail, **changes):
        with self._lock:
            box = self.mailboxes[user]
            mail.history_id = box.history_id = box.history_id + 3
            message = mail.labelled if self.history_has_labels else mail.stub
            entries = {kind: [{"message": message} | more] for kind, more in changes.items()}
            box.records.append({"id": str(box.history_id), "messages": [mail.stub]} | entries)
        for callback in self.on_change:
            callback(user, mail.history_id, list(mail.labels))

    def mailbox(self, call, user_id):
        if user_id not in ("me", call.user):
            raise ApiError(403, "forbidden", f"Delegation denied for {call.user}")
        return self.mailboxes[call.user]

    def users_getProfile(self, call, user_id):
        box = self.mailbox(call, user_id)
        return {
            "emailAddress": call.user,
            "historyId": str(box.history_id),
            "messagesTotal": len(box.mails),
            "threadsTotal": len(box.mails),
        }

    def users_history_list(self, call, user_id):
        box, start = self.mailbox(call, user_id), int(call.query["startHistoryId"])
        assert not {"labelId", "historyTypes"} & call.query.keys(), "not modelled"
        with self._lock:
            if not box.oldest_start <= start <= box.history_id:
                raise _not_found()
            records = [(int(it["id"]), it) for it in box.records if int(it["id"]) > start]
            return self._page(call, "history", records) | {"historyId": str(box.history_id)}

    def users_messages_list(self, call, user_id):
        assert "labelIds" not in call.query, "not modelled"
        after = int(re.fullmatch(r"after:(\d+)", call.query.get("q", "after:0"))[1])
        hidden = set() if call.query.get("includeSpamTrash") == "true" else {"SPAM", "TRASH"}
        with self._lock:
            newest_first = sorted(
                (-(mail.date_ms << 64 | int(mail.id, 16)), mail.stub)
                for mail in self.mailbox(call, user_id).mails.values()
                if mail.date_ms > after * 1000 and hidden.isdisjoint(mail.labels)
            )
        reply = self._page(call, "messages", newest_first)
        return reply | {"resultSizeEstimate": len(newest_first)}

    def users_messages_get(self, call, user_id, message_id):
        if not (mail := self.mailbox(call, user_id).mails.get(message_id)):
            raise _not_found()
        head, _, body = mail.raw.partition(b"\r\n\r\n")
        reply = mail.labelled | {
            "snippet": html.escape(" ".join(body[:200].decode(errors="replace").split())),
            "historyId": str(mail.history_id),
            "internalDate": str(mail.date_ms),
            "sizeEstimate": len(mail.raw),
        }
        if call.query["format"] == "raw":
            return reply | {"raw": urlsafe_b64encode(mail.raw).decode()}
        assert call.query["format"] == "metadata", "not modelled"
        wanted = [name.lower() for name in call.queries.get("metadataHeaders", ())]
        headers = [
            {"name": name, "value": value.encode(errors="surrogateescape").decode()}
            for name, value in message_from_bytes(head).raw_items()
            if name.lower() in wanted or not wanted
        ]
        return reply | {"payload": {"headers": headers}}

    def _page(self, call, key, numbered):
        """`numbered` has each item after a number that ascends. A token is the next to give."""
        token = call.query.get("pageToken")
        if token and not re.fullmatch(r"-?\d+", token):
            raise ApiError(400, "invalidArgument", "Invalid pageToken")
        rest = [pair for pair in numbered if not token or pair[0] >= int(token)]
        size = min(int(call.query.get("maxResults", 100)), self.page_size, 500)
        size = 0 if self.pads_pages() and not token else size
        reply = {key: [item for _, item in rest[:size]]} if rest[:size] else {}
        return reply | ({"nextPageToken": str(rest[size][0])} if rest[size:] else {})


class GmailAccount(GoogleAccount):
    """Ada's mailbox, for the source suite."""

    reports_existing = False

    def __init__(self, cloud, gmail):
        self.service, self.gmail = cloud, gmail
        gmail.page_size, gmail.pads_pages = self.page_size, lambda: cloud.pads_pages
        self.token_file = cloud.token_file(ADA, "gmail.readonly")

    def settings(self):
        return {"type": "gmail", "token_file": str(self.token_file), "base_url": self.service.url}

    def add(self, mark):
        self.gmail.receive(ADA, mark)

    def expire_cursor(self):
        self.gmail.forget_history(ADA)
