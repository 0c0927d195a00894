"""A Redis master with replicas, watched by three Sentinels."""

from contextlib import ExitStack, suppress

import redis

from tests.servers.local_process import LocalProcess
from tests.servers.redis_server import RedisServer
from tests.servers.support import find_program, free_port, wait_until

NAME = "mail-store"
PASSWORD = "masters-password"
SENTINEL_PASSWORD = "sentinels+password"


def _client(port, password, **tls):
    return redis.Redis("127.0.0.1", port, password=password, socket_timeout=2, retry=None, **tls)


class SentinelGroup:
    """With `certificates`, every port takes TLS alone and asks for a client certificate."""

    def __init__(self, folder, replicas=1, certificates=None, down_after=1.5):
        self._certificates = certificates
        self._tls = {"ssl": True, **certificates.client_files} if certificates else {}
        self.servers = []
        for number in range(1 + replicas):
            port = free_port()
            follows = {"replicaof": f"127.0.0.1 {self.servers[0].port}"} if number else {}
            self.servers.append(self._server(folder / f"redis-{number}", port, follows))
        self.sentinels = [self._sentinel(folder / f"sentinel-{n}", down_after) for n in range(3)]
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        scheme, query = ("rediss", f"&{certificates.query}") if certificates else ("redis", "")
        self.url = (
            f"{scheme}+sentinel://:{PASSWORD}@{hosts}/{NAME}/2"
            f"?sentinel_password={SENTINEL_PASSWORD}{query}"
        )

    def _write_config(self, folder, port, lines):
        """Sentinel records each process's role in its file, where it outlives a restart."""
        ports = {"port": port}
        if self._certificates:
            ports = {"port": 0, "tls-replication": "yes", **self._certificates.settings(port)}
        lines = [f"{name} {value}" for name, value in ports.items()] + lines
        folder.mkdir(parents=True)
        (folder / "redis.conf").write_text("\n".join([*lines, "bind 127.0.0.1", f'dir "{folder}"']))
        return [find_program("redis-server", "redis-server"), folder / "redis.conf"]

    def _server(self, folder, port, follows):
        lines = [f"{name} {value}" for name, value in follows.items()]
        lines += [f"requirepass {PASSWORD}", f"masterauth {PASSWORD}", 'save ""']
        lines += ["appendonly yes", "appendfsync always", "repl-diskless-sync-delay 0"]
        return _Member(self._write_config(folder, port, lines), folder, port)

    def _sentinel(self, folder, down_after):
        port = free_port()
        lines = [
            f"requirepass {SENTINEL_PASSWORD}",
            f"sentinel monitor {NAME} 127.0.0.1 {self.servers[0].port} 2",
            f"sentinel auth-pass {NAME} {PASSWORD}",
            f"sentinel down-after-milliseconds {NAME} {round(down_after * 1000)}",
            f"sentinel failover-timeout {NAME} 4000",
        ]
        return _Member([*self._write_config(folder, port, lines), "--sentinel"], folder, port)

    def ask(self, sentinel):
        return _client(sentinel.port, SENTINEL_PASSWORD, **self._tls)

    def client(self, server):
        return _client(server.port, PASSWORD, db=2, **self._tls)

    def master(self):
        with self.ask(self.sentinels[0]) as sentinel:
            port = sentinel.sentinel_masters()[NAME]["port"]
        return next(server for server in self.servers if server.port == port)

    def fail_over(self):
        """As an operator does, while the master lives."""
        with self.ask(self.sentinels[0]) as sentinel:
            sentinel.execute_command("SENTINEL FAILOVER", NAME)

    def is_whole(self):
        """Whether each Sentinel knows the others, and sees every replica follow one master."""
        with suppress(redis.RedisError):
            return all(map(self._sees_all, self.sentinels))
        return False

    def _sees_all(self, process):
        with self.ask(process) as sentinel:
            state = sentinel.sentinel_masters()[NAME]
            replicas = sentinel.sentinel_slaves(NAME)
        linked = [
            it for it in replicas if (it["flags"], it["master-link-status"]) == ("slave", "ok")
        ]
        is_calm = state["flags"] == "master" and state["num-other-sentinels"] == 2
        return is_calm and len(linked) == len(self.servers) - 1

    def _is_replicating(self):
        with self.client(self.servers[0]) as master:
            return len(master.execute_command("ROLE")[2]) == len(self.servers) - 1

    def __enter__(self):
        with ExitStack() as stack:
            for server in self.servers:
                stack.enter_context(server)
            wait_until(self._is_replicating)  # Sentinel looks only every 10 seconds.
            for sentinel in self.sentinels:
                stack.enter_context(sentinel)
            wait_until(self.is_whole, 60, 0.1)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()


class _Member(RedisServer):
    def __init__(self, command, folder, port):
        LocalProcess.__init__(self, command, folder / "redis.log")
        self.port = port
