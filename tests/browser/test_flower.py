import base64
from contextlib import closing
from types import SimpleNamespace

import redis
from celery.worker.control import Panel
from postbell.workers import task_events

from postbell.broker import new_celery_app
from tests.servers.support import free_port, is_listening, wait_until

TOKEN = "a-token-for-this-test"


def visit(browser, postbell, path):
    port = postbell.config["flower"]["port"]
    wait_until(lambda: is_listening(port), timeout=60)
    login = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    browser.execute_cdp_cmd("Network.enable", {})
    headers = {"Authorization": f"Basic {login}"}
    browser.execute_cdp_cmd("Network.setExtraHTTPHeaders", {"headers": headers})
    browser.get(f"http://127.0.0.1:{port}{path}")


def configure(postbell, **keys):
    postbell.configure(
        server={"token": TOKEN, "port": free_port()},
        flower={"port": free_port()},
        sources={"ticker": {"type": "mock", "freq": "200ms"}},
        sinks={"archive": {"type": "file", "path": "events.jsonl"}},
        **keys,
    )


def test_flower_shows_workers_queues_and_whom_each_task_served(browser, postbell):
    configure(postbell)
    postbell.start("run")
    visit(browser, postbell, "/")
    for worker in ("poll.", "slow.", "deliver."):
        browser.wait_for_text(f'#workers-table tr:has(a[href*="{worker}"])', "Online")

    def tasks_name_their_jobs():
        visit(browser, postbell, "/tasks")
        browser.wait_for_text("#tasks-table", "UUID")
        rows = browser.text_of("#tasks-table").split("postbell.")
        return all(
            any(row.startswith(task) and job in row for row in rows)
            for task, job in [("poll", "ticker"), ("deliver", "archive")]
        )

    wait_until(tasks_name_their_jobs, timeout=30)
    visit(browser, postbell, "/broker")
    for queue in ("postbell.poll", "postbell.poll-slow", "postbell.deliver"):
        browser.wait_for_text("#queue-table", queue)
    assert browser.errors() == []


def test_an_outside_broker_shows_its_waiting_tasks(browser, postbell, redis_server):
    configure(postbell, redis=redis_server.url.replace("/0", "/3"))
    postbell.start("flower")
    with closing(new_celery_app(lambda: postbell.node_config)) as app:
        for _ in range(7):
            app.send_task("postbell.poll", ["ticker"])
    visit(browser, postbell, "/broker")
    browser.wait_for_text("#queue-table", "postbell.poll\t7")


def test_workers_send_task_events_only_while_flower_runs(postbell, redis_server):
    configure(postbell, redis=redis_server.url)
    postbell.start("beat")
    postbell.start("worker", "--queue", "poll")

    def polls():
        return postbell.wait_for("source", "ticker", state="ok")["events"]

    def sends_task_events():
        with redis.from_url(redis_server.url) as client, client.pubsub() as listener:
            listener.psubscribe("*postbell.events/task*")
            assert listener.get_message(timeout=10)["type"] == "psubscribe"
            before = polls()
            wait_until(lambda: polls() >= before + 3)
            return listener.get_message() is not None

    assert not sends_task_events()
    flower = postbell.start("flower")
    wait_until(sends_task_events, timeout=60)
    flower.stop()
    wait_until(lambda: not sends_task_events(), timeout=30)


def test_task_events_end_when_nobody_asks_for_them_any_more(monkeypatch):
    monkeypatch.setattr(task_events, "LAPSE_SECONDS", 0.05)
    monkeypatch.setitem(Panel.data, "enable_events", None)
    task_events.let_task_events_lapse()
    dispatcher = SimpleNamespace(groups={"worker"})
    state = SimpleNamespace(consumer=SimpleNamespace(event_dispatcher=dispatcher))
    assert Panel.data["enable_events"](state) == {"ok": "task events enabled"}
    wait_until(lambda: dispatcher.groups == {"worker"})
