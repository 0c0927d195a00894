import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from postbell.store import keys, pulls, repairs
from tests.engine.rig import event
from tests.servers.support import wait_until

EMPTY = {"batch_id": None, "events": [], "remaining_events": 0}


def pull(**settings):
    return {"out": {"type": "http_pull", **settings}}


def names(reply):
    return [it["event_id"] for it in reply["events"]]


def confirm(api, reply, body=None):
    return api.post(f"/out/mark-processed?batch_id={reply['batch_id']}", body)["marked_count"]


def test_events_repeat_until_any_batch_of_theirs_is_confirmed(serve):
    api = serve(pull() | {"other": {"type": "http_pull"}})
    assert api.get("/out/extract") == EMPTY
    api.add(*(event(name, "one entity") for name in "abc"))
    first, second = api.get("/out/extract?batch_size=2"), api.get("/out/extract")
    assert (names(first), first["remaining_events"]) == (["a", "b"], 1)
    assert (names(second), second["remaining_events"]) == (["a", "b", "c"], 0)
    path = f"mark-processed?batch_id={first['batch_id']}"
    assert api.post(f"/other/{path}", status=404) == {"detail": "Batch 1 not found"}
    assert api.post(f"/out/{path}") == {"status": "success", "marked_count": 2}
    assert (confirm(api, first), confirm(api, second)) == (0, 1)
    assert api.get("/out/extract") == EMPTY
    assert (api.sink("out")["delivered"], api.sink("other")["backlog"]) == (3, 3)


def test_single_events_can_be_confirmed(serve):
    api = serve(pull())
    api.add(*map(event, "abc"))
    batch = api.get("/out/extract?batch_size=2")
    assert confirm(api, batch, {"ids": []}) == 0
    assert confirm(api, batch, {"ids": [2, 3]}) == 1
    for path, body in [("", {"id": [1]}), ("&ids=1", None), ("", {"ids": None})]:
        api.post(f"/out/mark-processed?batch_id=1{path}", body, status=422)
    assert names(api.get("/out/extract")) == ["a", "c"]
    assert confirm(api, batch, {}) == 1


def test_a_type_filter_reaches_past_other_events_and_counts_its_own(serve):
    api = serve(pull())
    api.add(*map(event, range(2500)))
    api.add(*(event(name, event_type="rare.one:x") for name in "abc"))
    for name, remaining in zip("abc", [2, 1, 0], strict=True):
        batch = api.get("/out/extract?event_type=rare.*&batch_size=1")
        assert (names(batch), batch["remaining_events"]) == ([name], remaining)
        confirm(api, batch)
    batch = api.get("/out/extract?batch_size=999999")
    assert (names(batch), batch["remaining_events"]) == (list(map(str, range(1000))), 1500)


def test_a_reply_is_capped_in_bytes_and_keeps_numbers_exact(serve):
    api = serve(pull(max_batch_bytes="25 KB"))
    api.add(
        *(event(n, data={"text": "x" * size}) for n, size in enumerate([50_000, *[10_000] * 3]))
    )
    for expected in [["0"], ["1", "2"], ["3"]]:
        batch = api.get("/out/extract")
        assert names(batch) == expected
        confirm(api, batch)
    api.add(event("sum", data={"amount": Decimal("0.10000000000000000001")}))
    with api.open("GET", "/out/extract") as response:
        assert b":0.10000000000000000001}" in response.read()


def test_a_lease_holds_an_entity_until_it_is_confirmed_or_ends(serve):
    api = serve(pull(lease="1500ms"))
    api.add(event("a1", "a"), event("a2", "a"), event("b1", "b"), event("b2", "b"))
    assert names(api.get("/out/extract?batch_size=1")) == ["a1"]
    second = api.get("/out/extract?batch_size=1")
    assert (names(second), api.get("/out/extract")) == (["b1"], EMPTY)
    confirm(api, second)
    third = api.get("/out/extract")
    assert names(third) == ["b2"]
    confirm(api, third)
    assert wait_until(lambda: names(api.get("/out/extract"))) == ["a1", "a2"]


def test_pullers_on_two_servers_get_each_event_once_and_in_order(serve):
    servers = [serve(pull(lease="1m")) for _ in range(2)]
    servers[0].add(*(event(number, f"entity {number % 40}") for number in range(400)))
    taken = []

    def work(api):
        while len(taken) < 400:
            if (batch := api.get("/out/extract?batch_size=7"))["events"]:
                taken.extend(map(int, names(batch)))
                confirm(servers[0], batch)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, servers * 2))
    assert sorted(taken, key=lambda n: n % 40) == sorted(range(400), key=lambda n: n % 40)


def test_batch_records_are_bounded_and_go_with_the_sink(serve, monkeypatch):
    monkeypatch.setattr(pulls, "MOST_BATCHES", 5)
    monkeypatch.setattr(pulls, "MOST_BATCH_BYTES", 2000)
    api = serve(pull() | {"leased": {"type": "http_pull", "lease": "1m"}})
    api.add(*map(event, range(20)))
    redis = api.store.redis
    for size in [1] * 8 + [20] * 8:
        newest = api.get(f"/out/extract?batch_size={size}")
        records = redis.hvals(keys.BATCHES + "out")
        assert len(records) <= 5
        assert sum(map(len, records)) <= 2000
    api.post("/out/mark-processed?batch_id=1", status=404)
    assert confirm(api, newest) == 20
    assert [api.code("GET", "/leased/extract?batch_size=1") for _ in range(6)] == [200] * 5 + [429]
    api.node.leave()
    repairs.forget(api.store, "sink", "out")
    assert redis.keys("*:out") == []


def test_expired_and_paused_events_are_withheld_but_replays_are_not(serve):
    api = serve(pull(event_ttl={"brief": "1ms"}))
    api.add(event("old", event_type="brief"), event("kept"))
    time.sleep(0.01)
    api.post("/sinks/out/pause")
    assert api.get("/out/extract") == EMPTY
    api.post("/sinks/out/resume")
    batch = api.get("/out/extract")
    assert (names(batch), batch["remaining_events"], api.sink("out")["expired"]) == (["kept"], 0, 1)
    assert api.post("/sinks/out/replay", {"last_id": 1}) == {"queued": 1}
    events = api.get("/out/extract")["events"]
    assert [(it["id"], it["meta"]) for it in events] == [(1, {"replayed": True}), (2, {})]


def test_a_sink_that_was_pushed_to_hands_over_its_whole_queue(serve):
    serve({"out": {"type": "stdout"}}).add(*(event(name, "one entity") for name in "abc"))
    api = serve(pull())
    api.add(event("d", "one entity"))
    batch = api.get("/out/extract")
    assert (names(batch), confirm(api, batch)) == (list("abcd"), 4)
    assert api.get("/status")["store"]["owed_bytes"] == 0
