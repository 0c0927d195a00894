"""The limit: read a mailbox from the socket and discard it. One last POST names what was read."""

import json
import re
import socket
import ssl
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

LITERAL = re.compile(rb"\{(\d+)\}\r\n")
MESSAGE_ID = re.compile(rb"\nMessage-ID: (\S+)")


def run(stream, command):
    """Yields each mail in the reply."""
    stream.write(f"a {command}\r\n".encode())
    stream.flush()
    for line in stream:
        if line.startswith(b"a OK"):
            return
        if line.startswith(b"a "):
            break
        if literal := LITERAL.search(line):
            yield stream.read(int(literal[1]))
    raise RuntimeError(f"{command.split()[0]} failed.")


def main():
    job = json.loads(Path("job.json").read_text())
    [account], [url] = job["accounts"], map(urlsplit, job["urls"])
    tls = ssl.create_default_context(cafile=account["ca_file"])
    plain = socket.create_connection((account["host"], account["port"]))
    stream = tls.wrap_socket(plain, server_hostname=account["host"]).makefile("rwb", 2**16)
    commands = [
        f"LOGIN {account['username']} {account['password']}",
        "EXAMINE INBOX",
        "FETCH 1:* (UID FLAGS RFC822.SIZE BODY.PEEK[])",
    ]
    ids = [MESSAGE_ID.search(mail)[1].decode() for it in commands for mail in run(stream, it)]
    webhook = HTTPConnection(url.netloc)
    webhook.request("POST", url.path, json.dumps(ids).encode())
    webhook.getresponse()


if __name__ == "__main__":
    main()
