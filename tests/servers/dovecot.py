"""The system's Dovecot, run privately: on loopback, from a temporary folder, without privileges."""

import contextlib
import grp
import os
import pwd
import re
import secrets
import shutil
import signal
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import trustme
from imapclient import IMAPClient, imap_utf7

from tests.servers.support import find_program, free_port, is_listening, wait_until

SYNTAX_2_3 = """\
disable_plaintext_auth = no
auth_username_format = %u
ssl_cert = <{root}/server.pem
ssl_key = <{root}/server.pem
mail_home = {root}/mail/%u
mail_location = maildir:~/Maildir:LAYOUT=fs
passdb {{
  driver = static
  args = password={password}
}}
service imap-login {{
  service_count = 0
}}
"""

SYNTAX_2_4 = """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
auth_allow_cleartext = yes
auth_username_format = %{{user}}
ssl_server_cert_file = {root}/server.pem
ssl_server_key_file = {root}/server.pem
mail_driver = maildir
mail_path = ~/Maildir
mailbox_list_layout = fs
passdb static {{
  password = {password}
}}
userdb static {{
  fields {{
    home = {root}/mail/%{{user}}
  }}
}}
service imap-login {{
  restart_request_count = unlimited
}}
"""

COMMON = """\
protocols = imap
listen = 127.0.0.1
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/dovecot.log
default_internal_user = {owner}
default_internal_group = {group}
default_login_user = {owner}
mail_uid = {owner}
mail_gid = {group}
first_valid_uid = 1
first_valid_gid = 0
ssl = yes
auth_mechanisms = plain login
auth_username_chars =
auth_verbose = yes
# Dovecot 2.3 still holds a refusal for up to half a second.
auth_failure_delay = 0
mail_fsync = never
mail_max_userip_connections = 0
default_client_limit = 20000
default_vsz_limit = 4G
# Used once the kernel's inotify instances have run out.
mailbox_idle_check_interval = 1s
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  process_min_avail = 1
  process_limit = 4
  inet_listener imap {{
    port = {plain_port}
  }}
  inet_listener imaps {{
    port = {tls_port}
    ssl = yes
  }}
}}
service imap {{
  process_limit = 10000
}}
namespace inbox {{
  inbox = yes
  separator = /
  mailbox Sent {{
    special_use = \\Sent
    auto = subscribe
  }}
  mailbox Trash {{
    special_use = \\Trash
    auto = subscribe
  }}
  mailbox Archive {{
    special_use = \\Archive
    auto = subscribe
  }}
}}
"""


class Dovecot:
    """Any user name logs in with `password` and gets a mailbox of its own."""

    def __init__(self, extra_config=""):
        self._program = find_program("dovecot", "dovecot-imapd")
        self._extra_config = extra_config
        # Dovecot refuses to read mail as root.
        self._owner = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self._process = None
        self.password = f"pw-{secrets.token_hex(8)}"
        self.tls_port = free_port()
        self.plain_port = free_port()

    def __enter__(self):
        # Not $TMPDIR: it may be closed to the owner, or too long for a socket's path.
        self.root = Path(tempfile.mkdtemp(prefix="dovecot-", dir="/tmp"))
        self.ca_file = str(self.root / "ca.pem")
        try:
            self._configure()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.root)

    def start(self):
        """Start the server, on the same ports and with the same mail as before."""
        account = {"user": self._owner.pw_uid, "group": self._owner.pw_gid, "extra_groups": []}
        with (self.root / "dovecot.log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, "-F", "-c", self.root / "dovecot.conf"],
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **({} if os.getuid() else account),
            )
        wait_until(lambda: self._process.poll() is not None or is_listening(self.tls_port))
        try:
            self._connect().shutdown()
        except (OSError, IMAPClient.Error) as error:
            raise RuntimeError(f"Dovecot did not start:\n{self.log}") from error

    def stop(self):
        """End the server and every open connection at once."""
        if self._process is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process = None
        wait_until(lambda: not is_listening(self.tls_port) and not is_listening(self.plain_port))
        for lock in self.root.glob("mail/**/*.lock"):
            lock.unlink()

    @property
    def log(self):
        return (self.root / "dovecot.log").read_text(errors="replace")

    def client(self, user):
        """Return a logged-in IMAPClient, for use in a `with` block. It counts in `logins`."""
        client = self._connect()
        client.login(user, self.password)
        return client

    def logins(self, user):
        """Count the user's login attempts so far, good or bad."""
        name = re.escape(user)
        accepted = rf"(?:Login|Logged in): user=<{name}>"
        refused = rf"\({name},.*Password mismatch"
        return len(re.findall(f"{accepted}|{refused}", self.log))

    def deliver(self, user, raws, mailbox="INBOX"):
        """Add mails, with ascending UIDs, to a mailbox that is created if need be.

        This needs no login and works while the server is stopped. Dovecot tells an IDLE-ing
        client half a second later; that delay is built in.
        """
        folder = self._maildir(user, mailbox)
        names = []
        stamp = 0
        for raw in raws:
            # Dovecot hands out UIDs in the order of the times in the file names.
            stamp = max(stamp + 1, time.time_ns() // 1000)
            seconds, microseconds = divmod(stamp, 10**6)
            size_with_crlf = len(raw) + raw.count(b"\n") - raw.count(b"\r\n")
            name = (
                f"{seconds}.M{microseconds}.{secrets.token_hex(4)},S={len(raw)},W={size_with_crlf}"
            )
            path = folder / "tmp" / name
            path.write_bytes(raw)
            self._hand_over(path)
            names.append(name)
        with self._changing(folder):
            for name in names:
                (folder / "tmp" / name).rename(folder / "new" / name)

    def reset_uidvalidity(self, user, mailbox="INBOX"):
        """Give the mailbox a new UIDVALIDITY and number its mails again from 1."""
        folder = self._maildir(user, mailbox)
        uid_list = folder / "dovecot-uidlist"
        with self._changing(folder):
            old = re.search(r" V(\d+)", uid_list.read_text()) if uid_list.exists() else None
            new = int(old[1]) + 1000 if old else int(time.time())
            replacement = folder / "tmp" / uid_list.name
            replacement.write_text(f"3 V{new} N1 G{secrets.token_hex(16)}\n")
            self._hand_over(replacement)
            replacement.rename(uid_list)

    def _configure(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert("localhost", "127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.root / "server.pem")
        self._tls = ssl.create_default_context(cafile=self.ca_file)

        version = subprocess.check_output([self._program, "--version"], text=True)
        template = (SYNTAX_2_3 if version.startswith("2.3") else SYNTAX_2_4) + COMMON
        config = template.format(
            root=self.root,
            password=self.password,
            owner=self._owner.pw_name,
            group=grp.getgrgid(self._owner.pw_gid).gr_name,
            plain_port=self.plain_port,
            tls_port=self.tls_port,
        )
        (self.root / "dovecot.conf").write_text(f"{config}{self._extra_config}\n")
        (self.root / "dovecot.log").touch()
        for path in (self.root, *self.root.iterdir()):
            self._hand_over(path)

    def _connect(self):
        return IMAPClient("127.0.0.1", self.tls_port, ssl_context=self._tls, timeout=120)

    def _hand_over(self, path):
        os.chown(path, self._owner.pw_uid, self._owner.pw_gid)

    def _maildir(self, user, mailbox):
        folder = self.root / "mail" / user / "Maildir"
        if mailbox.upper() != "INBOX":
            folder /= imap_utf7.encode(mailbox).decode()
        for part in ("cur", "new", "tmp"):
            (folder / part).mkdir(parents=True, exist_ok=True)
            self._hand_over(folder / part)
        for path in (folder, *folder.parents):
            if path.is_relative_to(self.root):
                self._hand_over(path)
        return folder

    @contextlib.contextmanager
    def _changing(self, folder):
        """Hold Dovecot's own lock, so that it never numbers half of a change."""
        lock = folder / "dovecot-uidlist.lock"

        def acquire():
            with contextlib.suppress(FileExistsError):
                lock.touch(exist_ok=False)
                return True

        wait_until(acquire)
        try:
            yield
        finally:
            lock.unlink()
        # Dovecot looks for a changed time, and the kernel's own stamps are coarse.
        now = time.time_ns()
        os.utime(folder / "new", ns=(now, now))
