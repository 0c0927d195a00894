"""Limits of size and time, proxies and certificates."""

import gzip
import socket
import threading
import time
from contextlib import suppress

import pytest

from postbell.errors import Unavailable
from postbell.http import curl
from postbell.http.transport import NoAnswer, TooLarge, send
from postbell.testing.stand_in import Reply
from tests.servers.microsoft_tokens import MicrosoftTokens


def get(url, **options):
    usual = {"headers": {}, "body": None, "ca_file": None, "timeout": 20}
    return send("GET", url, **usual | options)


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return lambda url: monkeypatch.setenv("http_proxy", url)


def test_the_size_limit_counts_unpacked_bytes(server):
    server.replies = [Reply(gzip.compress(bytes(10**6)), 200, {"Content-Encoding": "gzip"})] * 3
    assert get(server.url, most_bytes=10**6).body == bytes(10**6)
    with pytest.raises(TooLarge, match="999,999 bytes"):
        get(server.url, most_bytes=10**6 - 1)
    with pytest.raises(TooLarge) as caught:
        get(server.url, most_bytes=1000)
    assert 1000 < len(caught.value.beginning) < 200_000


@pytest.mark.parametrize(
    "headers", [{"Content-Encoding": "gzip"}, {"Content-Length": "99", "Connection": "close"}]
)
def test_a_damaged_body_is_no_answer(server, headers):
    server.replies = [Reply(b"not the whole of it", 200, headers)]
    with pytest.raises(NoAnswer) as caught:
        get(f"{server.url}/hidden?token=hidden")
    assert not caught.value.timed_out
    assert "hidden" not in str(caught.value)


def test_a_slow_drip_meets_the_deadline():
    def drip(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
            for _ in range(1000):
                connection.sendall(b"x")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=drip, args=[listener])
        thread.start()
        with pytest.raises(NoAnswer) as caught:
            get(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2)
        thread.join()
    assert caught.value.timed_out


def test_a_header_cannot_bring_another(server):
    with pytest.raises(Unavailable, match="line break"):
        get(server.url, headers={"A": "b\r\nC: d"})
    assert not server.requests


def test_a_request_inherits_nothing_from_the_last(server):
    server.replies = [Reply(b"", 200, {"Set-Cookie": "a=b"})]
    send("POST", server.url, headers={"Authorization": "x"}, body=b"a\0b", ca_file=None, timeout=20)
    get(server.url)
    post, later = server.requests
    assert (post.body, later.body) == (b"a\0b", b"")
    assert not {"authorization", "cookie"} & later.headers.keys()


def test_a_proxy_is_used_but_not_for_loopback(server, set_proxy, monkeypatch):
    with type(server)() as proxy:
        set_proxy(proxy.url)
        get(f"{server.url}/direct")
        monkeypatch.setattr(curl, "is_loopback", lambda _: False)
        get(f"{server.url}/proxied")
    assert [it.path for it in server.requests + proxy.requests] == ["/direct", "/proxied"]
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("form", ["http://ada:hidden@{host} x", "odd://ada:hidden@{host}"])
def test_a_bad_proxys_password_is_not_shown(server, set_proxy, monkeypatch, form):
    set_proxy(form.format(host=server.url.removeprefix("http://")))
    monkeypatch.setattr(curl, "is_loopback", lambda _: False)
    with pytest.raises(NoAnswer, match="proxy") as caught:
        get(server.url)
    assert "hidden" not in str(caught.value)


def test_a_private_ca_is_trusted_only_where_it_is_named(tmp_path):
    with MicrosoftTokens(tmp_path) as service:
        url = f"{service.url}/introspect?token=a"
        assert get(url, ca_file=service.ca_file).status == 200
        with pytest.raises(NoAnswer, match="ca_file"):
            get(url)
