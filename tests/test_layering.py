import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROCESSES = ("postbell.tasks", "postbell.workers", "tasks", "workers")
ENGINE = ("celery", "kombu", "redis", "postbell.store", "postbell.engine", "postbell.broker")
# These talk to the user's broker, not to Postbell's own.
ALLOWED = {"queue_amqp.py": ("kombu",), "queue_redis.py": ("kombu", "redis")}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("postbell", PROCESSES),
        ("tasks", PROCESSES),
        ("workers", PROCESSES),
        ("postbell/sources", ENGINE),
        ("postbell/sinks", ENGINE),
        ("postbell/mail", ENGINE),
        ("postbell/store", ("celery", "kombu", "postbell.engine", "postbell.cli")),
    ],
)
def test_a_layer_imports_nothing_above_it(folder, forbidden):
    files = list((ROOT / folder).rglob("*.py"))
    prefixes = tuple(f"{name}." for name in forbidden)
    assert files
    assert [
        (file.name, name)
        for file in files
        for name in imports(file)
        if f"{name}.".startswith(prefixes) and name.split(".")[0] not in ALLOWED.get(file.name, ())
    ] == []


def test_what_plugins_import_loads_no_engine():
    command = [sys.executable, "-c", "import sys, postbell.plugin; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "postbell.plugin" in loaded
    assert set(ENGINE).isdisjoint(loaded)
