"""The configs that we hand out load, and agree with the generated schema."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from postbell.cli.init import FIRST_CONFIG, init
from postbell.config.loader import load_config

ROOT = Path(__file__).parents[2]
URLS = {"REDIS_URL": "redis://db", "WEBHOOK_URL": "https://app.example.org"}
EXAMPLES = {path.name: path.read_text() for path in sorted(ROOT.glob("config/*.yaml"))}
EXAMPLES["init, uncommented"] = re.sub(r"(?m)^  # (?=  |\w+:$)", "  ", FIRST_CONFIG)
for page in [
    "templates.md",
    "config.md",
    "sinks/command.md",
    "sinks/webhook.md",
    "sources/webhook.md",
]:
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / page).read_text())
    EXAMPLES |= {f"{page} {number}": block for number, block in enumerate(blocks)}


@pytest.fixture(scope="module")
def schema():
    document = json.loads((ROOT / "config/schema.json").read_text())
    Draft202012Validator.check_schema(document)
    return Draft202012Validator(document)


def test_the_schema_and_the_reference_are_current():
    command = [sys.executable, ROOT / "scripts/generate-reference", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_loads_and_fits_the_schema(name, load, schema, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", EXAMPLES[name]):
        monkeypatch.setenv(variable, URLS.get(variable, "a" * 32))
    document = yaml.safe_load(EXAMPLES[name])
    assert list(load(EXAMPLES[name]).sources) == list(document.get("sources", []))
    schema.validate(document)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("{sources: {mock: , imap: {type: mock, interval: 1}}, sink: {stdout: {}}}", True),
        ("sources: {imap: {host: h, username: u, password: 7, port: $PORT}}", True),
        ("sources: {imap: {provider: gmail, username: u, password: p, mailbox: Sent}}", True),
        ("sources: {mock: {frq: 1}}", False),
        ("sources: {a: {freq: 1}}", False),
        ("sinks: {a: {type: webhook}}", False),
        ("server: {port: 0}", False),
        ("sauces: {}", False),
    ],
)
def test_the_schema_tells_good_from_bad(schema, text, valid):
    assert schema.is_valid(yaml.safe_load(text)) is valid


def test_init_writes_a_private_config_and_never_overwrites(tmp_path):
    path = tmp_path / "new" / "first.yaml"
    result = CliRunner().invoke(init, ["-c", str(path)])
    assert f"postbell run -c {path}" in result.output
    assert path.stat().st_mode & 0o777 == 0o600
    config = load_config(path)
    assert (config.sources["demo"].type, config.sinks["console"].type) == ("mock", "stdout")

    path.write_text("mine")
    assert "already exists" in str(CliRunner().invoke(init, ["-c", str(path)]).exception)
    assert path.read_text() == "mine"
