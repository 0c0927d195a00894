"""Small helpers that most tests need."""

import contextlib
import mimetypes
import os
import secrets
import shutil
import signal
import socket
import subprocess
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

from postbell.testing.waiting import wait_until as wait_until

# Below the range from which the kernel picks the ports of outgoing connections.
PORTS = range(15000, 32000)


def free_port():
    """Return a loopback TCP port that no other test process gets while this one lives."""
    while True:
        address = ("127.0.0.1", secrets.choice(PORTS))
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind(address)
                probe.bind(address)
            except OSError:
                continue
            # The UDP port of the same number stays bound, as a lock between processes.
            reservation.detach()
            return address[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_program(name, package):
    """Return a program's path, or fail with the command that installs it."""
    # An ordinary user's PATH lacks sbin on Debian.
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        raise RuntimeError(f"{name} is missing. Install it: sudo apt-get install {package}")
    return path


@contextlib.contextmanager
def running(command, log, **options):
    """Run a command for the length of a block, with its output in the file `log`.

    It gets SIGTERM at the end. If the block fails, the output is added to the error.
    """
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    except Exception as error:
        error.add_note(f"{log.name} ends with:\n{log.read_text(errors='replace')[-4000:]}")
        raise
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def make_mail(subject, body="Hello.", attachments=()):
    """Build a mail. `attachments` maps file names to bytes, or lists such pairs."""
    mail = EmailMessage(SMTP)
    mail["From"] = "Ada Example <ada@example.org>"
    mail["To"] = "help@example.org"
    mail["Subject"] = subject
    mail["Date"] = formatdate(usegmt=True)
    mail["Message-ID"] = make_msgid(domain="example.org")
    mail.set_content(body)
    for filename, content in attachments.items() if isinstance(attachments, dict) else attachments:
        content_type = mimetypes.guess_type(filename)[0] or "application/octet-stream"
        mail.add_attachment(content, *content_type.split("/"), filename=filename)
    return mail.as_bytes()
