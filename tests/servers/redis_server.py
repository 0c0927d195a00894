"""The system's redis-server on loopback, as a user would run an outside one."""

from tests.servers.local_process import LocalProcess
from tests.servers.support import find_program, free_port, is_listening, wait_until


class RedisServer(LocalProcess):
    def __init__(self, folder, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.celeryconfig = {"url": self.url, "host_url": self.url}
        settings = {
            "port": self.port,
            "bind": "127.0.0.1",
            "dir": folder,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "always",
            **{name.replace("_", "-"): value for name, value in settings.items()},
        }
        arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
        program = find_program("redis-server", "redis-server")
        super().__init__([program, *arguments], folder / "redis.log")

    def start(self):
        super().start()
        wait_until(lambda: is_listening(self.port))
        return self

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.teardown()
