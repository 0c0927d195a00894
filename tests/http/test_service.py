"""Retries, errors, links and paging."""

import threading
import time
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from postbell.errors import CredentialsRejected, Unavailable
from postbell.http.headers import parse_headers, retry_after
from postbell.http.service import Service, in_parallel, paged, segment
from postbell.oauth.service import OAuthService
from postbell.sources.google.api import GoogleApi
from postbell.testing.stand_in import Reply
from tests.http.conftest import VENDOR


class Tokens:
    grant = SimpleNamespace(advice="sign in")

    def token(self, refused, within):
        return "second-token" if refused else "first-token"


class Quoting(OAuthService):
    secrets = ("own secret/1",)

    def complaint(self, response):
        return self.read(response, str)


def failure(call, *arguments, kind=Unavailable):
    with pytest.raises(kind) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize("fault", [None, *(Reply(b"", it) for it in (500, 502, 503, 504))])
def test_a_get_is_tried_twice_and_a_post_once(server, fault):
    client = server.client()
    server.replies = [fault, Reply([1])]
    failure(client.post, "/a", list, {})
    assert len(server.requests) == 1
    server.replies = [fault, Reply([1])]
    assert client.get("/a", list) == [1]
    server.replies = [fault] * 9
    failure(client.get, "/a", list)
    assert len(server.replies) >= 6  # libcurl itself repeats what a kept connection drops.


@pytest.mark.parametrize(
    ("reply", "kind", "wait"),
    [
        (Reply(b"", 429), Unavailable, 30),
        (Reply(b"", 429, {"Retry-After": "7"}), Unavailable, 7),
        (Reply(b"", 503, {"retry-after": "90"}), Unavailable, 90),
        (Reply(b"", 400), Unavailable, 0),
        (Reply(b"", 302, {"Location": "/v1/b"}), Unavailable, 0),
        (Reply(b"", 401), CredentialsRejected, 0),
        (Reply(b"", 403), CredentialsRejected, 0),
    ],
)
def test_replies_that_end_a_request_at_once(server, reply, kind, wait):
    server.replies = [reply]
    error = failure(server.client().get, "/a?key=hidden", dict, kind=kind)
    assert (getattr(error, "retry_after", 0), len(server.requests)) == (wait, 1)
    assert str(reply.status) in str(error)
    assert "hidden" not in str(error)


def test_an_allowed_status_is_returned(server):
    server.replies = [Reply(b"", 503)]
    assert server.client().request("GET", "/a", allow=[503]).status == 503


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[("120", 120), ("1.5", 1.5), ("9" * 400, 86400), (formatdate(0, usegmt=True), 0)],
        *[(value, 0) for value in ("", "0", "-5", "soon", "nan", "inf", "²", "1 Jan 99999999 0:0")],
    ],
)
def test_retry_after_in_seconds(value, seconds):
    assert retry_after({"retry-after": value}) == seconds


@pytest.mark.parametrize(
    "form", ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"]
)
def test_retry_after_as_a_date(form):
    date = time.strftime(form, time.gmtime(time.time() + 1000))
    assert 900 < retry_after({"retry-after": date}) <= 1000


def test_a_proxys_headers_are_not_the_replys():
    lines = [b"HTTP/1.1 200 Connected", b"Retry-After: 9", b"", b"HTTP/1.1 200 OK: yes", b"A: b:c"]
    assert parse_headers(lines) == {"a": "b:c"}


def test_a_refused_token_is_renewed_once_and_none_is_quoted(server):
    echo = Reply("first-token\x1b second-token\nown%20secret%2F1 " + "x" * 999, 401)
    server.replies = [echo, echo]
    error = failure(server.client(Quoting, Tokens()).get, "/a", dict, kind=CredentialsRejected)
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer first-token", "Bearer second-token"]
    assert f'"*** *** *** {"x" * 288}". To fix it, sign in.' in str(error)


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"a": "\xff"}', b'{"a":' * 100_000])
def test_an_unreadable_reply(server, body):
    server.replies = [Reply(body)]
    assert "cannot be read" in str(failure(server.client().get, "/a", dict))


def test_half_an_emoji_does_not_spoil_a_reply(server):
    server.replies = [Reply(rb'["cut \ud83d", "\ude00\ud83d\ude00", "\\ud83d"]')]
    assert server.client().get("/a", list) == ["cut \ufffd", "\ufffd😀", "\\ud83d"]


def test_amounts_stay_exact(server):
    server.replies = [Reply(b"[0.10]")]
    assert server.client().get("/a", list) == [Decimal("0.10")]


def test_queries(server):
    server.client().get("/a?z=1", dict, text="a b&c=é+", many=[1, 2], on=True, absent=None)
    expected = {"z": ["1"], "text": ["a b&c=é+"], "many": ["1", "2"], "on": ["true"]}
    assert server.requests[0].queries == expected


@pytest.mark.parametrize(
    ("text", "sent"), [("a/b?c#d", "a%2Fb%3Fc%23d"), ("..", "%2E%2E"), ("é@x.y", "%C3%A9@x.y")]
)
def test_an_id_stays_one_segment(server, text, sent):
    server.client().get(f"/a/{segment(text)}/b", dict)
    assert server.requests[0].path == f"/v1/a/{sent}/b"


@pytest.mark.parametrize("origin", ["{url}", VENDOR, VENDOR.upper() + ":443"])
def test_own_links_go_to_base_url(server, origin):
    server.client().get(origin.format(url=server.url) + "/v2/b?t=a%2Bb é", dict)
    assert (server.requests[0].path, server.requests[0].query) == ("/v2/b", {"t": "a+b é"})


@pytest.mark.parametrize(
    "start", ["{url}@127.0.0.1:1", "{url}0", "http://api.vendor.invalid", "http://[", "b", ""]
)
def test_other_links_are_refused(server, start):
    error = failure(server.client().after_origin, start.format(url=server.url) + "/b?t=hidden")
    assert "sent a link" in str(error)
    assert "hidden" not in str(error)


def test_a_link_to_another_server_gets_no_request(server):
    with type(server)() as other:
        failure(server.client().get, f"{other.url}/v1/a", dict)
    assert other.requests == server.requests == []


def test_only_the_first_request_has_the_login_timeout(server):
    client = server.client(Service, 10)
    assert client.timeout == 10
    client.get("/a", dict)
    assert client.timeout == 120


def test_paging_ends_only_without_a_token():
    pages = {None: ([1], "a"), "a": ([], "b"), "b": ([2], "")}
    assert [items for items, _ in paged(pages.get, lambda page: page[1])] == [[1], [], [2]]


def test_pages_in_a_circle():
    assert "circle" in str(failure(list, paged({"a": "b", "b": "a"}.get, str, "a")))


def test_parallel_results_keep_their_order():
    assert in_parallel(str, range(20), 4) == list(map(str, range(20)))


def test_no_call_starts_after_a_failure_while_an_earlier_one_runs():
    called, third_began = [], threading.Event()

    def call(number):
        called.append(number)
        if number == 0:
            third_began.wait(0.2)
        elif number == 1:
            raise Unavailable("down")
        else:
            third_began.set()

    assert str(failure(in_parallel, call, range(50), 2)) == "down"
    assert max(called) == 1


@pytest.mark.parametrize(
    ("status", "reason", "kind", "wait"),
    [
        (403, "userRateLimitExceeded", Unavailable, 2),
        (429, "", Unavailable, 2),
        (403, "dailyLimitExceeded", Unavailable, 3600),
        (403, "accessNotConfigured", Unavailable, 0),
        (403, "insufficientPermissions", CredentialsRejected, 0),
        (403, "domainPolicy", CredentialsRejected, 0),
    ],
)
@pytest.mark.parametrize("key", ["errors", "details"])
def test_googles_reasons(server, status, reason, kind, wait, key):
    server.replies = [Reply({"error": {"message": "No.", key: [{"reason": reason}]}}, status)]
    error = failure(server.client(GoogleApi, Tokens()).get, "/a", dict, kind=kind)
    assert getattr(error, "retry_after", 0) == wait
    assert '"No."' in str(error)


def test_gmails_wait_in_words(server):
    when = datetime.fromtimestamp(time.time() + 1000, UTC)
    message = f"User-rate limit exceeded.  Retry after {when:%Y-%m-%dT%H:%M:%S}.000Z"
    server.replies = [Reply({"error": {"message": message}}, 429)]
    assert 900 < failure(server.client(GoogleApi, Tokens()).get, "/a", dict).retry_after <= 1000
