"""Postbell as users get it: built, installed outside the checkout, and run from their folder."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from standardwebhooks import Webhook

from tests.servers.deployment import WEBHOOK_SECRET, write_config
from tests.servers.receiver import Receiver
from tests.servers.support import make_mail, running, wait_until

ROOT = Path(__file__).parents[2]
PACKAGES = {"postbell": "postbell", "tasks": "postbell/tasks", "workers": "postbell/workers"}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what the Docker build sees, so that building leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    for name in [rule[1:] for rule in rules if rule.startswith("!")] + [".gitignore"]:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    [path] = source.glob("dist/*.whl")
    return path


@pytest.fixture(scope="module")
def git_url(source):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *settings, "commit", "--no-gpg-sign", "--no-verify", "-m", "Source", cwd=source)
    return f"git+{source.as_uri()}"


def declared_dependencies(folder):
    """Fills the folder with links to what a plain `pip install .` would bring, and nothing else."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted, seen = [Requirement(text) for text in project["dependencies"]], set()
    folder.mkdir()
    while wanted:
        requirement = wanted.pop()
        if (key := (requirement.name, *sorted(requirement.extras))) in seen:
            continue
        seen.add(key)
        package = distribution(requirement.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))
        for needed in map(Requirement, package.requires or ()):
            extras = ({"extra": extra} for extra in ("", *requirement.extras))
            if not needed.marker or any(map(needed.marker.evaluate, extras)):
                wanted.append(needed)
    return folder


@pytest.fixture(params=["wheel", "git_url"])
def postbell(request, tmp_path_factory):
    """The command, in a new environment that borrows only its declared dependencies."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    [site_packages] = folder.glob("lib/*/site-packages")
    # Python skips the .pth files of a folder added this way, and so the editable install.
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    requirement = request.getfixturevalue(request.param)
    run(python, "-m", "pip", "install", *options, requirement, cwd=folder)
    (site_packages / "borrowed.pth").write_text(str(declared_dependencies(folder / "borrowed")))
    location = run(python, "-c", "import postbell.tasks as t; print(t.__file__)", cwd=folder)
    assert Path(location).is_relative_to(site_packages)
    return folder / "bin" / "postbell"


def test_wheel_holds_every_source_file_under_one_name(wheel):
    expected = {
        f"{package}/{path.relative_to(ROOT / folder)}"
        for folder, package in PACKAGES.items()
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".lua", ".typed")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert any(name.endswith(".lua") for name in expected)
    assert expected - names == set()
    assert {name.split("/")[0] for name in names} == {"postbell"}


def test_installed_command_delivers_a_mailbox_once(postbell, dovecot, user, tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    for module in ("tasks", "workers", "config", "celeryconfig", "celery"):
        (folder / f"{module}.py").write_text(f"raise SystemExit('Imported my own {module}.py')")
    subjects = [f"Order {number}" for number in range(60)]
    dovecot.deliver(user, map(make_mail, subjects))

    def received():
        return [event["data"]["subject"] for event in receiver.events]

    def backlog():
        return json.loads(run(postbell, "status", "--json", cwd=folder))["sinks"]["app"]["backlog"]

    def run_until_all_is_delivered():
        with running([postbell, "run"], tmp_path / "postbell.log", cwd=folder) as process:
            wait_until(lambda: set(received()) == set(subjects), timeout=60)
            wait_until(lambda: backlog() == 0)
        assert process.returncode == 0

    with Receiver() as receiver:
        write_config(folder, dovecot, user, receiver.url, freq="1s")
        run_until_all_is_delivered()
        subjects.append("Sent while stopped")
        dovecot.deliver(user, [make_mail(subjects[-1])])
        run_until_all_is_delivered()

    assert sorted(received()) == sorted(subjects)
    assert "Imported my own" not in (tmp_path / "postbell.log").read_text()
    for request in receiver.requests:
        Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers))
    with dovecot.client(user) as client:
        client.select_folder("INBOX", readonly=True)
        assert len(client.search("UNSEEN")) == len(subjects)
