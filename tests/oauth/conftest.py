import ipaddress
import socket
from contextlib import closing

import pytest

from postbell.config.model import NodeConfig
from postbell.sources.imap.cache import connections
from postbell.store.client import Store
from postbell.store.vault import Vaults
from tests.oauth.rig import SECRET_KEY
from tests.servers.google_tokens import GoogleTokens
from tests.servers.microsoft_tokens import MicrosoftTokens
from tests.servers.redis_server import RedisServer


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """Stops, and fails the test for, any look-up of a vendor's or a metadata server's address."""
    look_up, strays = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        try:
            is_local = host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            is_local = False
        if not is_local:
            strays.append(host)
            raise socket.gaierror(host)
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    yield
    connections.close_idle()
    assert strays == []


@pytest.fixture
def google(tmp_path):
    with GoogleTokens(tmp_path) as service:
        yield service


@pytest.fixture
def microsoft(tmp_path):
    with MicrosoftTokens(tmp_path) as service:
        yield service


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def vaults(redis_server, tmp_path):
    with closing(Store(redis_server.url)) as store:
        store.redis.flushall()
        yield Vaults(store, NodeConfig(path=tmp_path, secret_key=SECRET_KEY))
