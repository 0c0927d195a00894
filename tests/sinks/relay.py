"""A TCP relay on loopback, through which a test cuts or freezes a shared server."""

import contextlib
import socket
import threading

from tests.servers.support import free_port


class Relay:
    """Clear `replying` to hold back the server's replies; `held` counts the bytes sent since."""

    def __init__(self, server_port):
        self.server_port = server_port
        self.port = free_port()
        self.replying = threading.Event()
        self.replying.set()
        self.held = 0
        self._sockets = []

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets.append(listener)
        self._acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
        self._acceptor.start()

    def stop(self):
        self.replying.set()
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop(0) as each:
                each.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                server = socket.create_connection(("127.0.0.1", self.server_port))
                self._sockets += client, server
                for ends in ((client, server, False), (server, client, True)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if is_reply:
                    self.replying.wait()
                elif not self.replying.is_set():
                    self.held += len(data)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
