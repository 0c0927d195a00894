import base64
import re
from urllib.parse import quote

import pytest
import yaml

from postbell.api.paths import OWN_PATHS, sink_endpoints
from postbell.config.loader import load_config
from postbell.errors import ConfigError, EventRefused
from postbell.store import failures, keys
from tests.api.rig import TOKEN
from tests.engine.rig import event


def test_only_the_health_checks_are_open_and_a_sinks_token_opens_only_its_urls(serve):
    api = serve({"http_pull": {"token": "for-pull"}, "sse": {"token": "for-sse"}})
    routes = [
        (method.upper(), path.replace("{name}", "in"))
        for path, methods in api.get("/openapi.json")["paths"].items()
        for method in methods
    ]
    routes += [("GET", path) for path in ["/", "/docs", "/openapi.json", "/nope", "/http_pull/x"]]

    def opened_by(token):
        return {path for method, path in routes if api.code(method, path, token=token) != 401}

    checks = {"/healthcheck", "/ready"}
    assert opened_by(None) == opened_by("é") == opened_by(TOKEN[:-1]) == checks
    pull_paths = {"/http_pull/extract", "/http_pull/mark-processed"}
    assert opened_by("for-pull") == {*checks, *pull_paths}
    assert opened_by("for-sse") == {*checks, "/sse/"}
    assert opened_by(TOKEN) == {path for _, path in routes}
    with api.open("GET", "/status", headers={"Origin": "https://example.org"}) as response:
        assert "Access-Control-Allow-Origin" not in response.headers


def test_a_browsers_password_opens_only_the_docs(serve):
    api = serve({"http_pull": {}})
    password = {"Authorization": "Basic " + base64.b64encode(f":{TOKEN}".encode()).decode()}
    requests = ["GET /docs", "GET /openapi.json", "GET /http_pull/extract", "POST /sources/in/poll"]
    assert [api.code(*it.split(), headers=password) for it in requests] == [307, 200, 401, 401]


def test_only_an_import_may_be_as_large_as_32_mb(serve):
    api = serve({})
    assert api.code("POST", "/sources/import", b"\n" * 2_000_000) != 413
    assert api.code("POST", "/sources/import", headers={"Content-Length": "32000001"}) == 413
    assert api.code("POST", "/sources", headers={"Content-Length": "1000001"}) == 413


def test_bad_requests_are_refused_with_4xx(serve):
    api = serve({"http_pull": {}, "sse": {}})
    replay = "POST /sinks/http_pull/replay"
    for request, body, status in [
        ("POST /dead/drop", b" " * 1_000_001, 413),
        ("POST /dead/drop", iter([b" " * 100_000] * 11), 413),
        ("POST /dead/drop", b"[" * 100_000, 400),
        ("POST /dead/drop", b'{"ids": [NaN], "sink": "\\ud800", "\\ud800": 1}', 422),
        ("POST /dead/drop", {}, 422),
        ("POST /dead/drop", {"ids": [7]}, 404),
        ("POST /dead/drop", {"all": True, "sink": ""}, 404),
        (replay, {}, 422),
        (replay, {"since": "soon"}, 422),
        (replay, {"first_id": 5, "last_id": 4}, 422),
        (replay, {"source": "nope"}, 404),
        (replay, {"from_sink": "sse"}, 409),
        ("POST /sinks/sse/replay", {"all": True}, 409),
        ("POST /sources/%00%ff/pause", None, 404),
        ("GET /events?limit=0", None, 422),
        (f"GET /events?before={10**30}", None, 422),
        ("GET /events?source=nope", None, 404),
        ("GET /http_pull/extract?batch_size=0", None, 422),
        ("POST /http_pull/mark-processed", None, 422),
        ("POST /http_pull/mark-processed?batch_id=x", None, 422),
        (f"POST /http_pull/mark-processed?batch_id=-{10**30}", None, 404),
    ]:
        assert api.code(*request.split(), body) == status, request
    api.get("/sse/", headers={"Last-Event-ID": "x"}, status=422)


def test_any_name_works_in_a_url(serve):
    name = "a b/{c}?%41é"
    api = serve({name: {"type": "http_pull"}, "events": {"type": "sse"}, "sse": {}}, sources=[name])
    api.add(event("a"), source=name)
    assert len(api.get(f"/{quote(name)}/extract")["events"]) == 1
    path = f"/sources/{quote(name, safe='')}"
    api.post(f"{path}/pause")
    assert "is paused" in api.post(f"{path}/poll", status=409)["detail"]
    api.post(f"{path}/resume")
    api.add(source=name)
    api.wakeups.clear()
    api.post(f"{path}/poll", status=202)
    assert api.wakeups == [["poll", name]]
    with api.stream("/events/", after=0) as frames:
        assert int(next(frames)["id"]) == api.get("/events")["events"][0]["id"]
    with api.open("GET", "/sse?event_type=a") as response:
        assert (response.status, response.headers["Location"]) == (307, "/sse/?event_type=a")


@pytest.mark.parametrize(
    ("sinks", "fault"),
    [
        ({"dead": {"type": "http_pull", "path": {"mark_processed": "drop"}}}, "belongs to the API"),
        ({"a": {"type": "sse", "path": "b/"}, "a/b": {"type": "sse"}}, "that of sink 'a'"),
        ({"..": {"type": "sse"}}, "only dots"),
    ],
)
def test_a_sink_that_no_request_could_reach_is_refused(tmp_path, sinks, fault):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"sinks": sinks}))
    with pytest.raises(ConfigError, match=re.escape(fault)):
        sink_endpoints(load_config(tmp_path / "config.yaml"))


def test_start_up_knows_every_path_of_the_api(serve):
    paths = serve({}).get("/openapi.json")["paths"]
    assert "/status" in paths
    assert [path for path in paths if not OWN_PATHS.fullmatch(path)] == []


def test_events_come_in_pages(serve):
    api = serve({"sse": {}})
    api.add(*(event(n, event_type=f"kind.{n % 2}") for n in range(7)))
    first = api.get("/events?limit=2&event_type=*.0&source=in")
    second = api.get(f"/events?limit=2&event_type=*.0&before={first['next']}")
    assert [it["id"] for it in first["events"] + second["events"]] == [7, 5, 3, 1]
    assert second["next"] is None
    assert api.get("/events?before=1") == {"events": [], "next": None}


def test_a_search_for_a_rare_event_goes_on_from_where_it_stopped(serve, monkeypatch):
    monkeypatch.setattr("postbell.store.history.MOST_SEARCHED", 3)
    api = serve({"sse": {}})
    api.add(*(event(n, event_type="rare" if n in (0, 4) else "usual") for n in range(8)))
    pages = [api.get("/events?event_type=rare")]
    while before := pages[-1]["next"]:
        pages.append(api.get(f"/events?event_type=rare&before={before}"))
    assert [[it["id"] for it in page["events"]] for page in pages] == [[], [5], [1]]


def test_a_name_is_suggested_only_among_few(serve):
    api = serve({"sse": {}})
    assert "Did you mean 'in'" in api.post("/sources/inn/poll", {}, status=404)["detail"]
    api.store.redis.sadd("postbell:names:source", *range(200))
    assert "Did you mean" not in api.post("/sources/inn/poll", {}, status=404)["detail"]
    assert api.post("/sources/in/pause", {}) == {"paused": True}


def test_dead_letters_are_listed_retried_and_dropped(serve):
    api = serve({name: {"type": "http_pull", "when": "abs(data)"} for name in "ab"})
    api.add(*map(event, range(3)))
    page = api.get("/dead?limit=1")
    assert [(it["id"], it["sink"]) for it in page["dead"]] == [(1, "a"), (1, "b")]
    assert [it["id"] for it in api.get(f"/dead?sink=a&after={page['next']}")["dead"]] == [2, 3]
    assert api.post("/dead/retry", {"ids": [2], "sink": "a"}) == {"queued": 1}
    assert api.post("/dead/drop", {"all": True}) == {"dropped": 5}
    assert [it["meta"] for it in api.get("/a/extract")["events"]] == [{"retried": True}]
    assert api.get("/dead") == {"dead": [], "next": None}


def failed_ids(api, query):
    page = api.get(f"/dead?{query}")
    ids = [it["id"] for it in page["dead"]]
    return ids + (failed_ids(api, f"{query}&after={page['next']}") if page["next"] else [])


def test_a_page_of_dead_letters_reads_only_about_its_own(serve, monkeypatch):
    api = serve({"app": {"type": "http_pull", "when": "abs(data)"}})
    api.add(*map(event, range(40)))
    # A second dead letter with one id, as a replay can leave, where a chunk ends.
    client = api.store.redis
    [ref] = client.zrangebyscore(keys.DEAD + "app", 4, 4)
    twin = ref.replace(b"4:0:", b"4:1:", 1)
    client.zadd(keys.DEAD + "app", {twin: 4})
    client.hset(keys.FAILURES + "app", twin, client.hget(keys.FAILURES + "app", ref))
    monkeypatch.setattr(failures, "_CHUNK", 4)
    assert failed_ids(api, "limit=7") == sorted([*range(1, 41), 4])
    decoded, parse = [], failures.Ref.parse
    monkeypatch.setattr(failures.Ref, "parse", lambda text: decoded.append(text) or parse(text))
    assert [it["id"] for it in api.get("/dead?limit=2&after=20")["dead"]] == [21, 22]
    assert len(decoded) == 4


def test_a_failed_event_is_listed_wherever_it_waits(serve, monkeypatch):
    api = serve({"app": {"type": "webhook", "url": "http://127.0.0.1:1", "concurrency": 1}})
    api.add(*map(event, range(9)))
    api.deliver("app", lambda _: EventRefused("No."))
    assert [(it["id"], it["state"]) for it in api.get("/dead")["dead"]] == [(1, "holding")]
    monkeypatch.setattr(failures, "_CHUNK", 2)
    client = api.store.redis
    [head] = client.zrange(keys.READY + "app", 0, 0)
    client.zadd(keys.READY + "app", {head: 100})
    assert failed_ids(api, "limit=5") == failed_ids(api, "failing=true") == [1]
    assert failed_ids(api, "after=1") == []
    client.zrem(keys.READY + "app", head)
    client.zadd(keys.RETRYING + "app", {head: 0})
    assert (failed_ids(api, "limit=5"), failed_ids(api, "failing=true")) == ([], [1])
