"""A small IMAP server on loopback that behaves well until a test scripts a fault.

`server.on(pattern, action)` takes over the commands that match. An action is the bytes to send,
with TAG for the tag, or a function of the `Exchange`. `server.rewrite[uid]` alters the reply that
carries one mail's body.
"""

import contextlib
import re
import socket
import socketserver
import threading
import time
from base64 import b64decode
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field


class Folder:
    def __init__(self, flags=""):
        self.flags = flags
        self.uid_validity = 7
        self.uid_next = 1
        self.uids = []
        self.mails = {}
        self.received = {}
        self.sizes = {}
        """RFC822.SIZE, where it should be wrong."""
        self.mail_flags = {}
        self.modseqs = {}
        self.modseq = 1
        self.permanent_flags = "\\Seen \\Flagged \\Deleted \\*"
        self.read_only = False

    def set_flags(self, uid, *flags):
        self.mail_flags[uid] = list(flags)
        self.modseqs[uid] = self.modseq = self.modseq + 1

    @property
    def contents(self):
        return [self.mails[uid] for uid in self.uids]

    def add(self, *raws, uid=None, received=None):
        for raw in raws:
            uid = uid or self.uid_next
            self.uids.insert(bisect_left(self.uids, uid), uid)
            self.mails[uid] = raw
            self.set_flags(uid, "\\Answered")
            self.received[uid] = received or time.time()
            self.uid_next = max(self.uid_next, uid + 1)
            uid = None

    def remove(self, *uids):
        for uid in uids:
            self.uids.remove(uid)

    def renumber(self, uid_validity):
        kept = [(self.mails[uid], self.received[uid]) for uid in self.uids]
        self.uid_validity, self.uid_next, self.uids = uid_validity, 1, []
        for raw, received in kept:
            self.add(raw, received=received)

    def matching(self, uid_set):
        found = set()
        for item in uid_set.split(",") if self.uids else ():
            ends = sorted(self.uids[-1] if end == "*" else int(end) for end in item.split(":"))
            found.update(
                self.uids[bisect_left(self.uids, ends[0]) : bisect_right(self.uids, ends[-1])]
            )
        return sorted(found)


@dataclass
class Rule:
    pattern: str
    action: object
    times: float
    uid: int | None


@dataclass
class ScriptedImap:
    password: str = "s3cret-word"
    greeting: bytes = b"* OK ready\r\n"
    capabilities: str = "IMAP4rev1 AUTH=PLAIN"
    tells_uid_next: bool = True
    modseq_is_stuck: bool = True
    message_limit: int | None = None
    folders: dict = field(default_factory=lambda: {"INBOX": Folder()})
    """By the name on the wire."""
    delimiter: str = "/"
    rewrite: dict = field(default_factory=dict)
    rules: list = field(default_factory=list)
    commands: list = field(default_factory=list)
    downloads: list = field(default_factory=list)
    """The UID of each whole mail sent."""
    sockets: set = field(default_factory=set)

    def __enter__(self):
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Exchange)
        self._server.script = self
        self.port = self._server.server_address[1]
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.005,))
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.drop_connections()
        self._server.server_close()
        self._thread.join()

    @property
    def inbox(self):
        return self.folders["INBOX"]

    def folder(self, name, flags=""):
        return self.folders.setdefault(name, Folder(flags))

    def on(self, pattern, action, *, times=float("inf"), uid=None):
        """With `uid`, the rule holds only for a FETCH that covers that mail."""
        self.rules.append(Rule(pattern, action, times, uid))

    def count(self, pattern):
        return sum(bool(re.search(pattern, command)) for command in self.commands)

    def drop_connections(self):
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Exchange(socketserver.StreamRequestHandler):
    """One connection. `command` and `tag` are those being answered."""

    disable_nagle_algorithm = True

    def handle(self):
        self.script = self.server.script
        self.folder = None
        self.writable = False
        self.script.sockets.add(self.connection)
        with contextlib.suppress(OSError):
            self.wfile.write(self.script.greeting)
            for line in self.rfile:
                self.tag, _, command = line.rstrip(b"\r\n").partition(b" ")
                self.command = command.decode()
                self.script.commands.append(self.command)
                self._act()
        self.script.sockets.discard(self.connection)

    def send(self, data):
        self.wfile.write(data.replace(b"TAG ", self.tag + b" "))

    def drop(self):
        raise ConnectionAbortedError

    def hang(self):
        self.rfile.read()

    def behave(self):
        self.send(self.answer())

    def answer(self):
        """What a correct server would send."""
        verb, _, arguments = self.command.removeprefix("UID ").partition(" ")
        respond = getattr(self, f"_{verb.lower()}", None)
        return respond(arguments) if respond else b"TAG BAD Unknown command\r\n"

    def _act(self):
        for rule in self.script.rules:
            if rule.times and re.search(rule.pattern, self.command) and self._covers(rule.uid):
                rule.times -= 1
                return rule.action(self) if callable(rule.action) else self.send(rule.action)
        return self.behave()

    def _covers(self, uid):
        return uid is None or uid in self.folder.matching(self.command.split()[2])

    def _capability(self, _):
        return f"* CAPABILITY {self.script.capabilities}\r\nTAG OK done\r\n".encode()

    def _id(self, _):
        return b'* ID ("name" "scripted")\r\nTAG OK done\r\n'

    def _logout(self, _):
        self.drop()

    def _login(self, arguments):
        _user, password = _strings(arguments)
        return self._verdict(password)

    def _authenticate(self, _):
        self.send(b"+\r\n")
        return self._verdict(b64decode(self.rfile.readline()).decode().split("\0")[2])

    def _verdict(self, password):
        if password == self.script.password:
            return b"TAG OK Logged in\r\n"
        return b"TAG NO [AUTHENTICATIONFAILED] Invalid credentials\r\n"

    def _list(self, _):
        lines = [
            f'* LIST ({folder.flags}) "{self.script.delimiter}" "{name}"\r\n'
            for name, folder in self.script.folders.items()
        ]
        return "".join(lines).encode() + b"TAG OK done\r\n"

    def _examine(self, arguments):
        self.writable = False
        self.folder = folder = self.script.folders.get(_strings(arguments)[0])
        if folder is None or "Noselect" in folder.flags:
            return b"TAG NO [NONEXISTENT] No such mailbox\r\n"
        lines = b"* %d EXISTS\r\n* OK [UIDVALIDITY %d] .\r\n" % (
            len(folder.uids),
            folder.uid_validity,
        )
        if self.script.tells_uid_next:
            lines += b"* OK [UIDNEXT %d] .\r\n" % folder.uid_next
        modseq = 1 if self.script.modseq_is_stuck else folder.modseq
        return lines + b"* OK [HIGHESTMODSEQ %d] .\r\nTAG OK [READ-ONLY] done\r\n" % modseq

    def _select(self, arguments):
        reply = self._examine(arguments)
        if b"TAG NO" in reply or self.folder.read_only:
            return reply
        self.writable = True
        flags = b"* OK [PERMANENTFLAGS (%s)] .\r\n" % self.folder.permanent_flags.encode()
        return flags + reply.replace(b"READ-ONLY", b"READ-WRITE")

    def _create(self, arguments):
        self.script.folder(_strings(arguments)[0])
        return b"TAG OK done\r\n"

    def _store(self, arguments):
        uid_set, flags = re.fullmatch(r"(\S+) \+FLAGS.SILENT \((.*)\)", arguments).groups()
        for uid in self.folder.matching(uid_set) if self.writable else ():
            self.folder.set_flags(uid, *sorted({*self.folder.mail_flags[uid], *flags.split()}))
        return b"TAG OK done\r\n"

    def _copy(self, arguments):
        target = self.script.folders.get(_strings(arguments)[0])
        if target is None:
            return b"TAG NO [TRYCREATE] No such mailbox\r\n"
        for uid in self.folder.matching(arguments.split()[0]):
            target.add(self.folder.mails[uid], received=self.folder.received[uid])
        return b"TAG OK done\r\n"

    def _move(self, arguments):
        if "MOVE" not in self.script.capabilities or not self.writable:
            return b"TAG BAD Not possible\r\n"
        reply = self._copy(arguments)
        if b"TAG OK" in reply:
            self.folder.remove(*self.folder.matching(arguments.split()[0]))
        return reply

    def _expunge(self, uid_set):
        if not self.writable or (uid_set and "UIDPLUS" not in self.script.capabilities):
            return b"TAG BAD Not possible\r\n"
        uids = self.folder.matching(uid_set or "1:*")
        self.folder.remove(*(uid for uid in uids if "\\Deleted" in self.folder.mail_flags[uid]))
        return b"TAG OK done\r\n"

    def _limited(self, uid_set):
        uids, limit = self.folder.matching(uid_set), self.script.message_limit
        if limit and len(uids) > limit:
            return uids[-limit:], b"TAG OK [MESSAGELIMIT %d %d] cut\r\n" % (limit, uids[-limit])
        return uids, b"TAG OK done\r\n"

    def _search(self, arguments):
        plain = re.fullmatch(r"UID ([\d:,*]+)", "UID 1:*" if arguments == "ALL" else arguments)
        if not plain or any(int(a) > int(b) for a, b in re.findall(r"(\d+):(\d+)", arguments)):
            return b"TAG BAD Only plain ascending ranges\r\n"
        uids, done = self._limited(plain[1])
        return b"* SEARCH" + b"".join(b" %d" % uid for uid in uids) + b"\r\n" + done

    def _fetch(self, arguments):
        uid_set, items = arguments.split(" ", 1)
        uids, done = self._limited(uid_set)
        if since := re.search(r"CHANGEDSINCE (\d+)", items):
            uids = [uid for uid in uids if self.folder.modseqs[uid] > int(since[1])]
        return b"".join(self.describe(uid, items) for uid in uids) + done

    def describe(self, uid, items):
        folder, raw = self.folder, self.folder.mails[uid]
        reply = b"* %d FETCH (UID %d" % (bisect_right(folder.uids, uid), uid)
        if "FLAGS" in items:
            reply += b" FLAGS (%s)" % " ".join(folder.mail_flags[uid]).encode()
        if "INTERNALDATE" in items:
            date = time.strftime("%d-%b-%Y %H:%M:%S", time.gmtime(folder.received[uid]))
            reply += b' INTERNALDATE "%s +0000"' % date.encode()
        if "RFC822.SIZE" in items:
            reply += b" RFC822.SIZE %d" % folder.sizes.get(uid, len(raw))
        header = raw.partition(b"\r\n\r\n")[0] + b"\r\n\r\n"
        if "BODY.PEEK[HEADER] " in items:
            reply += b" BODY[HEADER] {%d}\r\n%s" % (len(header), header)
            items = items.replace("BODY.PEEK[HEADER] ", "")
        body = re.search(r"BODY\.PEEK\[(.*)\](?:<(\d+)\.(\d+)>)?", items)
        if not body:
            return reply + b")\r\n"
        section, origin, length = body.groups()
        reply += b" BODY[%s]" % section.encode()
        if section:
            raw = header
        elif origin:
            reply += b"<%s>" % origin.encode()
            raw = raw[int(origin) : int(origin) + int(length)]
        else:
            self.script.downloads.append(uid)
        reply += b" {%d}\r\n%s)\r\n" % (len(raw), raw)
        return reply if section else self.script.rewrite.get(uid, bytes)(reply)


def _strings(arguments):
    return [re.sub(r"\\(.)", r"\1", text) for text in re.findall(r'"((?:[^"\\]|\\.)*)"', arguments)]
