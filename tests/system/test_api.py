"""The HTTP API and its commands, through `postbell run`."""

import json
import socket
from contextlib import ExitStack, suppress

from tests.api.rig import TOKEN, Client
from tests.servers.postbell import Postbell
from tests.servers.support import free_port, is_listening, wait_until

INBOXCLAW = """\
server:
  host: 127.0.0.1
  port: {port}
  token: {token}
database:
  db_path: ./data/data.db
  retention_days: 30
sources:
  mock:
    interval: 0.1
    coalesce:
      - {{match: "mock.*", strategy: batch, window: 1s}}
  held:
    type: mock
    interval: 1h
    coalesce:
      - {{match: "*", strategy: debounce, window: 1h}}
sink:
  http_pull:
    path: {{extract: /take, mark_processed: done}}
    default_ttl: 1h
  sse: {{}}
"""


def printing(postbell, *arguments):
    """Starts a command. Returns it, and a function that gives its whole lines so far."""
    output = postbell.folder / f"output-{len(postbell.processes)}"
    with output.open("w") as file:
        process = postbell.start(*arguments, stdout=file)
    return process, lambda: output.read_text().split("\n")[:-1]


def test_an_inboxclaw_config_and_its_commands_work_with_only_a_token_added(postbell):
    api = Client(free_port())
    postbell.configure(database={"db_path": "data/data.db"})
    (postbell.folder / "config.yaml").write_text(INBOXCLAW.format(port=api.port, token=TOKEN))
    assert "is `postbell run` running?" in postbell.call("pull", exit_code=1)
    run = postbell.start("listen")
    wait_until(lambda: is_listening(api.port))
    with api.stream("/sse/") as frames:
        assert json.loads(next(frames)["data"])["event_id"].startswith("coalesced:mock.")
    api.post("/sources/held/poll", status=202)
    wait_until(lambda: api.get("/status")["sources"]["held"]["events"] == 2)
    [group] = postbell.json("pending-events", "--source", "held")
    assert (group["count"], group["strategy"]) == (2, "debounce")

    postbell.call("pause", "http_pull")
    assert postbell.call("pull", "--config", "config.yaml") == ""
    postbell.call("resume", "http_pull")
    batch = json.loads(postbell.call("pull", "--batch-size", 1, "--event-type", "mock.*"))
    assert [it["id"] for it in batch["events"]] == [1]
    confirmed = postbell.call("pull-mark-processed", "--batch-id", batch["batch_id"])
    assert json.loads(confirmed) == {"status": "success", "marked_count": 1}
    assert "not found" in postbell.call("pull-mark-processed", "--batch-id", 999, exit_code=1)
    assert run.stop() == 0
    assert TOKEN not in run.logs()
    assert "WARNING" not in run.logs()


def test_followers_and_batches_outlast_a_restart(postbell):
    api = Client(free_port())
    postbell.configure(
        server={"port": api.port},
        sources={"mock": {"freq": "1h"}},
        sinks={"sse": {}, "http_pull": {}},
    )
    run = postbell.start("run")
    postbell.wait_for("source", "mock", events=1)
    token = (postbell.folder / "data/token").read_text().strip()
    subscribe, subscribed = printing(postbell, "subscribe")
    tail, tailed = printing(postbell, "tail", "--json")
    table, rows = printing(postbell, "tail", "--source", "mock")
    wait_until(lambda: "connected" in subscribe.logs() and tail.logs() and table.logs())
    batch = api.get("/http_pull/extract", token=token)["batch_id"]
    with api.stream("/sse/", token=token) as frames:
        assert run.stop() == 0
        assert list(frames) == []  # A stream that was killed would raise.

    subscribe.kill("SIGSTOP")
    postbell.start("run")
    wait_until(lambda: is_listening(api.port))
    assert api.post(f"/http_pull/mark-processed?batch_id={batch}", token=token)["marked_count"] == 1
    postbell.call("poll", "mock", "--wait")
    subscribe.kill("SIGCONT")
    assert wait_until(subscribed) == wait_until(tailed)
    assert [json.loads(line)["id"] for line in tailed()] == [2]
    assert "mock  mock.random_number  Random number" in wait_until(rows)[0]
    assert token not in postbell.logs()


def test_the_api_is_skipped_only_where_nothing_asks_for_it(postbell, outside_redis, tmp_path):
    with ExitStack() as stack:
        with suppress(OSError):  # If another program has the default port, that serves as well.
            stack.enter_context(socket.create_server(("127.0.0.1", 8000)))
        private = stack.enter_context(Postbell(tmp_path / "private"))
        private.configure(sinks={"stdout": {}})
        postbell.configure(sinks={"stdout": {}}, redis=outside_redis.url)
        for run, cause in [
            (private.start("run"), "cannot listen"),
            (postbell.start("run"), "token"),
        ]:
            wait_until(lambda run=run: "postbell.started" in run.logs())
            [line] = [line for line in run.logs().splitlines() if "INFO api.skipped" in line]
            assert cause in line
            run.teardown()
        assert "server.token" in postbell.call("api", exit_code=1)
        postbell.configure(sinks={"sse": {}})
        assert "server.token" in postbell.call("run", exit_code=1)
        taken = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        postbell.configure(sinks={}, server={"port": taken, "token": TOKEN})
        assert "change its host or port" in postbell.call("run", exit_code=1)
