from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import trustme

from tests.servers.rabbitmq import RabbitMQ
from tests.servers.redis_server import RedisServer
from tests.servers.support import free_port
from tests.sinks.calls import Consumer, make_sink

LARGEST_MESSAGE = 1_000_000


@pytest.fixture(scope="session")
def broker_tls(tmp_path_factory):
    """Files for a server whose certificate names 127.0.0.1 alone."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    files = SimpleNamespace(ca=folder / "ca.pem", cert=folder / "cert.pem", key=folder / "key.pem")
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(files.ca)
    issued.cert_chain_pems[0].write_to_path(files.cert)
    issued.private_key_pem.write_to_path(files.key)
    return files


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory, broker_tls):
    tls_port = free_port()
    config = f"""
listeners.ssl.1 = 127.0.0.1:{tls_port}
ssl_options.certfile = {broker_tls.cert}
ssl_options.keyfile = {broker_tls.key}
max_message_size = {LARGEST_MESSAGE}
"""
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq") / "server", config) as server:
        server.tls_url = f"amqps://guest:guest@127.0.0.1:{tls_port}//"
        yield server


@pytest.fixture(scope="session")
def redis_broker(tmp_path_factory, broker_tls):
    tls_port = free_port()
    with RedisServer(
        tmp_path_factory.mktemp("broker"),
        appendfsync="no",
        tls_port=tls_port,
        tls_cert_file=broker_tls.cert,
        tls_key_file=broker_tls.key,
        tls_auth_clients="no",
    ) as server:
        server.tls_url = f"rediss://127.0.0.1:{tls_port}/0"
        yield server


@pytest.fixture(params=["rabbitmq", "redis_broker"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def consumer(broker):
    with closing(Consumer(broker)) as consumer:
        yield consumer


@pytest.fixture
def open_sink():
    with ExitStack() as stack:
        yield lambda kind, **keys: stack.enter_context(closing(make_sink(kind, **keys)))
