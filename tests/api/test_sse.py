import json
from contextlib import ExitStack
from itertools import islice

from postbell.store.history import shed_history
from tests.engine.rig import event
from tests.servers.support import wait_until

HEARTBEAT = {"event": "heartbeat", "data": "ping"}


def ids(frames, count):
    return [int(it["id"]) for it in islice((it for it in frames if it != HEARTBEAT), count)]


def test_a_client_gets_what_is_stored_after_it_connects_and_passes_every_filter(serve):
    settings = {"match": "a.*", "sources": "in", "when": "abs(data.n) > `1`"}
    api = serve({"sse": settings}, sources=["in", "other"])
    api.add(event("early", event_type="a.x", data={"n": 2}))
    with api.stream("/sse/?event_type=*.x") as frames:
        api.add(event("elsewhere", event_type="a.x", data={"n": 2}), source="other")
        cases = [("b.x", 2), ("a.y", 2), ("a.x", 1), ("a.x", "text"), ("a.x", 2)]
        api.add(*(event(i, event_type=it, data={"n": n}) for i, (it, n) in enumerate(cases)))
        assert next(frames)["data"].startswith("skipped event 6: `when` gave abs()")
        frame = next(frames)
    assert (frame["event"], frame["id"]) == ("message", "7")
    assert json.loads(frame["data"]) == api.get("/events")["events"][0]
    assert api.get("/status")["store"]["owed_bytes"] == 0


def test_a_resume_goes_through_the_history_and_names_what_is_gone(serve):
    api = serve({"sse": {}})
    api.add(*map(event, range(2400)))
    shed_history(api.store)
    with api.stream("/sse/", after=100) as frames, api.stream("/sse/", after=9999) as ahead:
        assert "500 event(s) with ids from 101 to 600" in next(frames)["data"]
        api.add(event("new"))
        assert ids(frames, 1801) == list(range(601, 2402))
        assert "id 9999 is unknown" in next(ahead)["data"]
        assert ids(ahead, 1) == [2401]


def test_a_client_that_does_not_read_holds_up_nobody_and_loses_nothing(serve):
    api = serve({"sse": {}})
    with api.stream("/sse/") as slow, api.stream("/sse/") as quick:
        for start in range(0, 300, 10):
            api.add(*(event(start + n, data={"text": "x" * 100_000}) for n in range(10)))
            assert ids(quick, 10) == list(range(start + 1, start + 11))
        assert ids(slow, 300) == list(range(1, 301))


def test_a_stop_does_not_wait_for_a_client_that_does_not_read(serve):
    api = serve({"sse": {}})
    api.add(*(event(n, data={"text": "x" * 1_000_000}) for n in range(30)))
    with api.stream("/sse/", after=0):
        assert api.stop()


def test_all_clients_share_one_blocking_read(serve):
    api = serve({"sse": {}})
    with ExitStack() as stack:
        clients = [stack.enter_context(api.stream("/sse/")) for _ in range(50)]
        assert wait_until(lambda: api.store.redis.info()["blocked_clients"]) == 1
        api.add(event("a"))
        assert [ids(frames, 1) for frames in clients] == [[1]] * 50


def test_a_paused_sink_sends_only_heartbeats_and_then_catches_up(serve):
    api = serve({"sse": {"heartbeat_timeout": "100ms", "path": "/live"}})
    with api.stream("/sse/live") as frames:
        api.post("/sinks/sse/pause")
        api.add(event("a"))
        assert list(islice(frames, 4)) == [HEARTBEAT] * 4
        api.post("/sinks/sse/resume")
        assert ids(frames, 1) == [1]


def test_redis_going_away_gives_503_and_ends_no_stream(serve, redis_server):
    api = serve({"sse": {}, "http_pull": {}})
    with api.stream("/sse/") as frames:
        redis_server.stop()
        for path in ["/status", "/events", "/dead", "/sse/", "/http_pull/extract"]:
            api.get(path, status=503)
        assert api.get("/healthcheck") == {"status": "ok"}
        redis_server.start()
        wait_until(lambda: api.code("GET", "/status") == 200)
        api.add(event("a"))
        assert ids(frames, 1) == [1]
