"""Which part of the code may import which. Imports inside functions count too."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = {"postbell": "postbell", "tasks": "postbell.tasks", "workers": "postbell.workers"}

# A module is in the layer of its folder, unless it is named here.
MEMBERS = {
    "basics": "CONFIG_VARIABLE DEFAULT_CONFIG __init__ coalescing conditions errors "
    "events folders logs matching nesting processes redaction settings templates",
    "contracts": "sources.base sources.gateway sources.slots sinks.base sinks.settings",
    "config": "data_dir",
    "paths": "api.paths",
    "cli": "__main__",
}
# Besides itself and `basics`, a layer imports only these layers, modules and frameworks.
MAY_IMPORT = {
    "basics": "",
    "contracts": "",
    "mail": "",
    "http": "contracts pycurl",
    "oauth": "contracts http",
    "sources": "contracts http mail oauth",
    "sinks": "contracts http pycurl",
    "plugin": "contracts http",
    "connectors": "contracts",
    "config": "connectors contracts mail.settings",
    "paths": "config connectors sinks.http_pull sinks.sse",
    "store": "config contracts oauth.settings redis",
    "broker": "config store celery kombu redis",
    "engine": "broker config connectors contracts paths store celery kombu redis",
    "api": "broker config connectors contracts engine http paths sinks.http_pull sinks.sse store "
    "fastapi redis starlette uvicorn",
    "cli": "api broker config connectors contracts http mail oauth paths sources store "
    "click kombu redis",
    "testing": "broker config connectors contracts engine store pytest",
    "tasks": "broker engine store celery redis",
    "workers": "api broker config engine http paths store celery flower kombu redis",
}
# These talk to the user's broker, not to Postbell's own.
MAY_ALSO_IMPORT = {"sinks.queue_amqp": "kombu", "sinks.queue_redis": "kombu redis"}
FRAMEWORKS = {
    *("celery", "click", "fastapi", "flower", "kombu", "pycurl", "pytest", "redis", "starlette"),
    *("uvicorn", "benchmarks", "tasks", "tests", "workers"),
}
SHARED_BY_CONNECTORS = {"sources.money", "sources.snapshots", "sinks.json_array"}
BUILT_ON = {"sinks.celery": "sinks.queue"}


def is_within(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def layer_of(name):
    named = (layer for layer, members in MEMBERS.items() if is_within(name, members.split()))
    return next(named, name.partition(".")[0])


def connector_of(name):
    """`sources.fio` for both `sources.fio` and `sources.fio_api`."""
    folder, module, *_ = f"{name}.".split(".")
    connector = f"{folder}.{module.partition('_')[0]}"
    return BUILT_ON.get(connector, connector)


def is_allowed(module, imported):
    """`module` is named from below `postbell`, and `imported` in full."""
    layer = layer_of(module)
    allowed = f"{MAY_IMPORT[layer]} {MAY_ALSO_IMPORT.get(module, '')}".split()
    package, _, name = imported.partition(".")
    if package != "postbell":
        return package not in FRAMEWORKS or package in allowed
    if layer_of(name) == layer and layer in ("sources", "sinks"):
        return connector_of(name) == connector_of(module) or is_within(name, SHARED_BY_CONNECTORS)
    modules = [it for it in allowed if "." in it]
    return layer_of(name) in (layer, "basics", *allowed) or is_within(name, modules)


def faults_in(module, code):
    package = f"postbell.{module}".rpartition(".")[0]
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            written, names = "", [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            written = "." * node.level + (node.module or "")
            names = [f"{resolve_name(written, package)}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            # A checkout has these two beside `postbell`, where only a relative import finds them.
            needs_dots = is_within(name, ["postbell.tasks", "postbell.workers"])
            if not is_allowed(module, name) or (needs_dots and not written.startswith(".")):
                yield f"{module}:{node.lineno} imports {name}"


def test_each_layer_imports_only_what_it_may():
    files = {
        ".".join([package, *file.relative_to(ROOT / folder).with_suffix("").parts]): file
        for folder, package in PACKAGES.items()
        for file in (ROOT / folder).rglob("*.py")
    }
    modules = {name.removeprefix("postbell."): file for name, file in files.items()}
    assert set(map(layer_of, modules)) == set(MAY_IMPORT)
    assert [it for name, file in modules.items() for it in faults_in(name, file.read_text())] == []


def test_the_layers_form_no_circle():
    below = {layer: map(layer_of, names.split()) for layer, names in MAY_IMPORT.items()}
    assert set(TopologicalSorter(below).static_order()) - FRAMEWORKS <= set(MAY_IMPORT)


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("sources.mock", "import redis"),
        ("sources.mock", "from postbell import store"),
        ("sources.mock", "def poll():\n    from ..store.client import Store"),
        ("sources.fio", "from postbell.sources.jira.api import Jira"),
        ("sources.fio", "from postbell.sinks.file import FileSink"),
        ("sources.base", "from postbell.sources.imap import source"),
        ("sinks.file", "import kombu"),
        ("mail.events", "from celery import Celery"),
        ("http.service", "import postbell.oauth.supply"),
        ("oauth.supply", "from postbell.config.model import Config"),
        ("config.loader", "from postbell.mail import events"),
        ("store.pages", "from postbell.engine.node import Node"),
        ("engine.node", "from postbell.api.app import build_app"),
        ("api.app", "import click"),
        ("cli.roles", "import postbell.workers"),
        ("cli.roles", "import workers"),
        ("cli.check", "from postbell.testing import running"),
        ("testing.sources", "from tests.servers import dovecot"),
        ("errors", "from postbell.config import model"),
        ("tasks.poll", "from postbell.tasks.turns import run_turn"),
        ("tasks.poll", "from ..workers import pool"),
    ],
)
def test_a_forbidden_import_is_found(module, code):
    assert len(list(faults_in(module, code))) == 1


def test_what_plugins_import_loads_no_engine():
    command = [sys.executable, "-c", "import sys, postbell.plugin; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    engine = {"celery", "kombu", "redis", "postbell.store", "postbell.engine", "postbell.broker"}
    assert "postbell.plugin" in loaded
    assert engine.isdisjoint(loaded)


def test_help_loads_no_library_but_click():
    command = [sys.executable, "-c", "import sys, postbell.cli; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    slow = {"asyncio", "msgspec", "pydantic", "yaml", *FRAMEWORKS}
    assert slow.intersection(loaded) == {"click"}
