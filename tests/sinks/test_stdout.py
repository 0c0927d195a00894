import json
import subprocess
import sys

import pytest

PRELUDE = """
import json, os, sys, threading
from postbell.events import Delivery
from postbell.sinks.stdout import StdoutSettings, StdoutSink

def send(name, count):
    sink = StdoutSink(name, StdoutSettings(type="stdout"))
    body = json.dumps({"text": name * 100_000}, ensure_ascii=False).encode()
    for _ in range(count):
        sink.start([Delivery(1, None, "source", "1", "test.event", body)])
    return sink.finished(0)
"""


@pytest.mark.parametrize("blocking", [True, False])
def test_sinks_in_threads_write_whole_lines_at_once(blocking):
    script = f"""{PRELUDE}
os.set_blocking(1, {blocking})
threads = [threading.Thread(target=send, args=[name, 10]) for name in "abcé"]
for thread in threads: thread.start()
for thread in threads: thread.join()
os._exit(0)  # Flushes nothing.
"""
    output = subprocess.check_output([sys.executable, "-c", script])
    texts = sorted(json.loads(line)["text"] for line in output.splitlines())
    assert texts == [name * 100_000 for name in "abcé" for _ in range(10)]


def test_a_broken_pipe_is_an_outage():
    script = f"""{PRELUDE}
reader, writer = os.pipe()
os.dup2(writer, 1)
os.close(reader)
print(repr(send("a", 1)[0][1]), file=sys.stderr)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr == "Unreachable('Cannot write to stdout: Broken pipe.')\n"
