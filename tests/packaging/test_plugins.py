"""The examples of docs/plugins.md, installed with pip; and plug-ins with something wrong."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.servers.postbell import Postbell
from tests.servers.support import free_port, wait_until

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/plugins.md").read_text()
FILES = dict(re.findall(r"(?s)`([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE))
[CONFIG] = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
[SINK] = re.findall(r"(?s)## A sink\n.*?```python\n(.*?)```", PAGE)

ODD_MODULE = """
from postbell.plugin import Source, SourceSettings

class MockSettings(SourceSettings):
    colour: str

class Incomplete(Source):
    pass

class WithoutSettings(Source):
    def poll(self, poll):
        yield from ()

class Namesake(WithoutSettings):
    settings_class = MockSettings
"""
FAULTY = {
    "unimportable": ("failing:Source", "cannot be imported: ModuleNotFoundError: No module named"),
    "misspelt": ("odd:Nothing", "cannot be imported: AttributeError"),
    "not_a_source": ("odd:MockSettings", "must be a subclass of Source"),
    "incomplete": ("odd:Incomplete", "must implement poll"),
    "unsettled": ("odd:WithoutSettings", "needs a `settings_class`"),
    "fio": ("odd:Namesake", "Postbell itself and the plug-in odd provide this type"),
    "twice": ("odd:Namesake", "the plug-in odd and the plug-in other provide this type"),
}


def add_package(site, name, entry_points, **modules):
    """As pip leaves one."""
    info = site / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join(entry_points))
    for module, text in modules.items():
        (site / f"{module}.py").write_text(text)


def run_python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("postbell-notes")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def site(project, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    run_python("-m", "pip", "install", *offline, "--no-cache-dir", "--target", site, project)
    add_package(site, "sink", ["[postbell.sinks]", "folder = sink:FolderSink"], sink=SINK)
    points = [f"{name} = {place}" for name, (place, _) in FAULTY.items()]
    failing = "open('imported', 'w').close()\nimport a_missing_library"
    add_package(site, "odd", ["[postbell.sources]", *points], odd=ODD_MODULE, failing=failing)
    add_package(site, "other", ["[postbell.sources]", points[-1], "namesake = odd:Namesake"])
    return site


@pytest.fixture
def postbell(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    with Postbell(tmp_path) as postbell:
        yield postbell


def test_the_examples_run_beside_broken_plugins(postbell, monkeypatch):
    test_module = {}
    exec(FILES["test_notes.py"], test_module)
    with test_module["Notes"]() as notes:
        for text in "abc":
            notes.add(text)
        monkeypatch.setenv("NOTES_URL", notes.url)
        monkeypatch.setenv("NOTES_TOKEN", "a-test-token")
        config = yaml.safe_load(CONFIG)
        config["sinks"]["folder"] = {"folder": "."}
        postbell.configure(**config, server={"port": free_port()})
        postbell.start("run")
        postbell.wait_for("sink", "folder", delivered=3)
        wait_until(lambda: postbell.logs().count('"notes.created"') == 3)
    written = [json.loads(path.read_text()) for path in sorted(postbell.folder.glob("*.json"))]
    assert [event["data"] for event in written] == notes.notes
    assert not (postbell.folder / "imported").exists()


def test_the_source_passes_the_exported_suite(postbell):
    (postbell.folder / "test_notes.py").write_text(FILES["test_notes.py"])
    base = f"--basetemp={postbell.folder / 'temp'}"
    assert " passed" in run_python("-m", "pytest", "-q", base, cwd=postbell.folder).stdout


def test_a_config_is_told_what_is_wrong_with_its_plugins_and_their_settings(postbell):
    sources = dict.fromkeys(FAULTY) | {"notes": {"tokn": "t"}, "typo": {"type": "notess"}}
    postbell.configure(sources=sources)
    output = postbell.call("check", exit_code=1)
    problems = dict(re.findall(r"line \d+: sources\.(\S+): (.*)", output))
    for name, (_, cause) in FAULTY.items():
        assert cause in problems[f"{name}.type"]
        assert "the plug-in odd" in problems[f"{name}.type"]
    assert "did you mean `token`?" in problems["notes.tokn"]
    assert "did you mean `notes`?" in problems["typo.type"]


def test_the_schema_has_the_plugins_that_work(postbell):
    done = run_python("-m", "postbell", "schema", cwd=postbell.folder)
    assert sorted(re.findall(r"Left out: `(\w+)`", done.stderr)) == sorted(FAULTY)
    schema = Draft202012Validator(json.loads(done.stdout))
    for text, is_valid in {
        CONFIG: True,
        "sources: {a: {type: notes}}": False,
        "sinks: {a: {type: folder, folder: out}}": True,
        "sinks: {a: {type: folder, path: out}}": False,
        "sources: {namesake: {colour: red}, mock: {}}": True,
        "sources: {mock: {colour: red}}": False,
    }.items():
        assert schema.is_valid(yaml.safe_load(text)) is is_valid, text


def test_the_committed_schema_does_not_depend_on_plugins(postbell):
    run_python(ROOT / "scripts/generate-reference", "--check", cwd=postbell.folder)
