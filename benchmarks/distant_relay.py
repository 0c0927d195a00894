"""Puts a server far away: a TCP relay that delays every byte and never limits the bandwidth."""

import contextlib
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def _carry(source, target, delay):
    def pass_on(data, due):
        time.sleep(max(0, due - time.monotonic()))
        target.sendall(data)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    landing = memoryview(bytearray(2**20))
    with contextlib.suppress(OSError):
        # One worker keeps the order, and its queue has no bound.
        with ThreadPoolExecutor(1) as line:
            while size := source.recv_into(landing):
                line.submit(pass_on, bytes(landing[:size]), time.monotonic() + delay)
        target.shutdown(socket.SHUT_WR)


class DistantRelay(socketserver.ThreadingTCPServer):
    """It can stand where a `Dovecot` does. TLS passes through."""

    daemon_threads = True

    def __init__(self, dovecot, round_trip):
        super().__init__(("127.0.0.1", 0), None)
        self.tls_port = self.server_address[1]
        self.ca_file, self.password = dovecot.ca_file, dovecot.password
        self._dovecot_address = ("127.0.0.1", dovecot.tls_port)
        self._delay = round_trip / 2

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with socket.create_connection(self._dovecot_address) as dovecot:
            replies = threading.Thread(target=_carry, args=(dovecot, request, self._delay))
            replies.start()
            _carry(request, dovecot, self._delay)
            replies.join()
