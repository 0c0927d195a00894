import socket
import ssl
import threading
import time
from contextlib import closing, suppress

import pytest

from postbell.errors import Unavailable
from postbell.sources.imap.errors import TimedOut
from postbell.sources.imap.transport import Transport


def trickle(connection):
    connection.sendall(b"\x16\x03\x03\x3f\xff")  # A handshake record of 16,383 bytes follows.
    for _ in range(3000):
        connection.sendall(b"\x02")
        time.sleep(0.01)


def hang_up(connection):
    connection.recv(4096)


@pytest.mark.parametrize(("behave", "error"), [(trickle, TimedOut), (hang_up, Unavailable)])
def test_an_unfinished_record_ends_in_an_error(behave, error):
    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            behave(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = threading.Thread(target=serve)
        server.start()
        with closing(Transport(*listener.getsockname(), 0.5)) as transport, pytest.raises(error):
            transport.start_tls(ssl.create_default_context())
        server.join()
