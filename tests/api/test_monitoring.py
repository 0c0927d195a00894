import re
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from postbell.api.metrics import MOST_NAMED_SOURCES
from postbell.errors import CredentialsRejected, EventRefused, Unavailable
from postbell.sources.slots import HostLimits, InLine
from postbell.store import jobs, keys
from postbell.store.history import keep_up
from postbell.store.lag import polling_has_stalled, redis_time
from postbell.store.slots import RedisSlots
from postbell.store.throughput import MINUTES, read_throughput
from tests.engine.rig import event
from tests.servers.support import wait_until

HOOK = {"type": "webhook", "url": "http://127.0.0.1/unused"}
ALERTS = Path(__file__).parents[2] / "config" / "alerts.yml"


def metrics(api):
    """By name and label values."""
    with api.open("GET", "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return {
            (it.name, *it.labels.values()): it.value for each in families for it in each.samples
        }


def make_late(api, key, name, seconds):
    api.store.redis.zrem(keys.DUE + "source", name)
    api.store.redis.zadd(key, {name: (redis_time(api.store) - seconds) * 1000})


def make_old(api, number, seconds):
    """Rewrites the log, whose entries Redis cannot change."""
    entries = api.store.redis.xrange(keys.LOG)
    api.store.redis.delete(keys.LOG)
    for stream_id, fields in entries:
        if stream_id == b"%d-0" % number:
            fields[b"time"] = int(fields[b"time"]) - seconds * 1000
        api.store.redis.xadd(keys.LOG, fields, stream_id)


def test_metrics_and_status_tell_how_far_behind_things_are(serve):
    name = 'a "quoted" \\ name'
    api = serve({"app": HOOK, "idle": HOOK | {"match": "other"}}, sources=["in", name])
    api.add(*map(event, range(4)))
    api.fail(CredentialsRejected("no"), source=name)
    errors = {1: EventRefused("never"), 3: Unavailable("later")}
    api.deliver("app", lambda it: errors.get(it["id"]))
    api.add(event("new"))
    make_old(api, 1, 9000)
    make_old(api, 3, 600)
    make_late(api, keys.WAITING + "poll", "in", 300)
    api.store.redis.hincrbyfloat(keys.SOURCE + "in", "last_success", -1200)

    found = metrics(api)
    assert {
        ("postbell_sources", "ok"): 1,
        ("postbell_sources", "needs_login"): 1,
        ("postbell_sources", "failing"): 0,
        ("postbell_source_failing", name): 1,
        ("postbell_source_failing", "in"): 0,
        ("postbell_events_total",): 5,
        ("postbell_sink_backlog_events", "app"): 2,
        ("postbell_sink_delivered_events_total", "app"): 2,
        ("postbell_sink_dead_letters", "app"): 1,
        ("postbell_sink_oldest_undelivered_seconds", "idle"): 0,
        ("postbell_waiting_tasks", "poll"): 1,
        ("postbell_polling_stalled",): 1,
    }.items() <= found.items()
    assert 600 <= found["postbell_sink_oldest_undelivered_seconds", "app"] < 700
    assert 300 <= found["postbell_poll_lag_seconds",] < 400
    assert 1200 <= found["postbell_poll_age_seconds",] < 1300
    lag = api.get("/status")["lag"]
    assert 300 <= lag["sources"]["in"] < 400
    assert lag["sinks"] == {"app": pytest.approx(650, abs=50)}


def test_a_wait_for_a_hosts_limit_is_lag(serve):
    api = serve({"app": HOOK})
    api.add(event(1))
    slots, limits = RedisSlots(api.store), HostLimits("example.org", connections=1, logins=None)
    held = slots.take(limits, "other", "poll")
    with pytest.raises(InLine):
        slots.take(limits, "in", "poll")
    (line,) = api.store.redis.keys(keys.HOST_SLOTS + "*:line:poll")
    api.store.redis.zincrby(line, -300e6, "in")
    assert 300 <= api.get("/status")["lag"]["sources"]["in"] < 400
    held.release()


def test_many_sources_add_no_series_and_no_rows(serve):
    names = [f"box-{number:03}" for number in range(MOST_NAMED_SOURCES + 1)]
    api = serve({"app": HOOK}, sources=names)
    api.add(event(1), source="box-007")
    api.fail(Unavailable("Mailbox is full"), source="box-099")
    assert "box-" not in str(metrics(api))

    def rows(query):
        return [row["name"] for row in api.get(f"/overview?{query}")["sources"]["rows"]]

    assert rows("") == ["box-099", *names[:7], *names[8:25]]
    assert rows("search=FULL+box") == rows("state=failing") == ["box-099"]
    assert rows("offset=5000") == ["box-007"]


def test_the_alert_rules_name_only_metrics_that_exist(serve):
    [group] = yaml.safe_load(ALERTS.read_text())["groups"]
    named = set(re.findall(r"postbell_\w+", " ".join(rule["expr"] for rule in group["rules"])))
    assert named
    assert named <= {name for name, *_ in metrics(serve({"app": HOOK}))}


def test_the_page_lists_an_event_that_holds_up_a_sink_in_strict_order(serve):
    api = serve({"app": HOOK | {"concurrency": 1}})
    api.add(event(1, summary="first"), event(2))
    api.deliver("app", lambda _: Unavailable("no"))
    assert [(it["summary"], it["state"]) for it in api.get("/overview")["dead"]] == [
        ("first", "holding")
    ]


def test_throughput_is_counted_by_the_minute_and_forgotten_after_an_hour(serve):
    api = serve({"app": HOOK})
    minute = int(redis_time(api.store) // 60)
    for age, stored in [(MINUTES + 5, 0), (10, 1), (9, 3)]:
        field = f"sample:{(minute - age) % MINUTES}"
        api.store.redis.hset(keys.STORE, field, f"[{minute - age}, {stored}, 0]")
    api.add(*map(event, range(7)))
    keep_up(api.store)
    api.deliver("app")
    busy = [it for it in read_throughput(api.store) if it.stored or it.delivered]
    assert [(it.stored, it.delivered) for it in busy] == [(2, 0), (4, 0), (0, 7)]
    assert [minute - it.start // 60 for it in busy[:2]] == [10, 9]


def wait_for_verdict(api, code, status):
    wait_until(lambda: api.code("GET", "/ready", token=None) == code)
    assert api.get("/ready", token=None, status=code) == {"status": status}


def test_failing_accounts_leave_it_ready_but_a_missing_beat_does_not(serve):
    api = serve({"app": HOOK})
    api.fail(CredentialsRejected("no"))
    wait_for_verdict(api, 200, "ok")
    make_late(api, keys.DUE + "source", "in", 60)
    wait_for_verdict(api, 503, "stalled")


def test_a_beat_that_is_only_behind_has_not_stalled(serve):
    api = serve({"app": HOOK}, sources=["woken", "not yet"])
    make_late(api, keys.DUE + "source", "not yet", 60)
    make_late(api, keys.WAITING + "poll", "woken", 1)
    assert not polling_has_stalled(api.store)


def test_workers_that_are_only_busy_have_not_stalled(serve):
    api = serve({"app": HOOK}, sources=["waits", "hangs", "slow"])
    api.fail(Unavailable("no"), source="slow")
    make_late(api, keys.WAITING + "poll", "waits", 60)
    assert jobs.begin_turn(api.store, jobs.Lease("source", "slow"), "slow", "account")
    assert polling_has_stalled(api.store)
    assert jobs.begin_turn(api.store, jobs.Lease("source", "hangs"), "poll", "account")
    assert not polling_has_stalled(api.store)


def test_it_is_not_ready_while_redis_hangs_or_is_gone(serve, redis_server):
    api = serve({"app": HOOK})
    redis_server.kill("SIGSTOP")
    wait_for_verdict(api, 503, "unavailable")
    redis_server.kill("SIGCONT")
    wait_for_verdict(api, 200, "ok")
    redis_server.teardown()
    wait_for_verdict(api, 503, "unavailable")
    assert api.code("GET", "/metrics") == 503


def test_only_a_browser_gets_the_page_and_it_may_load_nothing(serve):
    api = serve({"app": HOOK})
    assert api.get("/") == {"status": "ok"}
    browser = {"token": None, "headers": {"Accept": "text/html,*/*"}}
    assert api.code("GET", "/overview", **browser) == 401
    with api.open("GET", "/", **browser) as response:
        policy = response.headers["Content-Security-Policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
