import json
import sys

import pytest

from postbell.errors import Undeliverable
from tests.servers.support import running, wait_until
from tests.sinks.calls import delivery, make_sink, send, unique_name

APP = """
import json
from celery import Celery

app = Celery("shop")

@app.task(bind=True)
def on_mail(self, event):
    with open("calls.jsonl", "a") as calls:
        print(json.dumps([self.request.id, event]), file=calls)
"""


def test_a_real_worker_gets_the_event_unchanged(open_sink, broker, tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    calls, queue, log = tmp_path / "calls.jsonl", unique_name(), tmp_path / "worker.log"
    calls.touch()
    data = {
        "text": 'Private words 🙂 {"__type__": "bytes", "__value__": "x"}',
        "near": {"__type__": "uuid", "__value__": 1, "more": None},
        "numbers": [2**63, 1.5],
    }
    events = [delivery("1", data=data), delivery("2"), delivery("1", data=data)]
    sink = open_sink("celery", broker=broker.url, task="shop.on_mail", queue=queue)
    assert send(sink, events[0]) == [None]  # No worker has ever run.
    command = [sys.executable, "-m", "celery", "-A", "shop", "-b", broker.url, "worker"]
    options = ["-Q", queue, "-P", "solo", "-l", "info", "--without-mingle", "--without-gossip"]
    with running(command + options, log, cwd=tmp_path):
        assert send(sink, *events[1:]) == [None, None]
        wait_until(lambda: calls.read_text().count("\n") == 3)
    ids, arguments = zip(*map(json.loads, calls.read_text().splitlines()), strict=True)
    assert list(arguments) == [json.loads(event.body) for event in events]
    assert ids[0] == ids[2] != ids[1]
    assert ids[0] in log.read_text()
    assert "Private words" not in log.read_text()


def test_an_object_that_celery_would_change_is_undeliverable():
    sink = make_sink("celery", broker="redis://127.0.0.1", task="shop.on_mail")
    with pytest.raises(Undeliverable, match="__type__"):
        sink.prepare(delivery(data={"list": [{"__value__": "1.5", "__type__": "decimal"}]}))
