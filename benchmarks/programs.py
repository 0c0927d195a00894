"""The programs that can be measured.

Each is a function that installs what it needs and returns its command. The command runs in a folder
whose config.yaml names the accounts and the webhook; peers find the same in job.json.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.servers.deployment import POSTBELL
from tests.servers.support import find_program

PEERS = Path(__file__).parent / "peers"
INSTALLED = Path(__file__).parents[1] / "build" / "benchmarks"
IMAP_TOOLS = "imap-tools==1.16.0"


def postbell():
    return [POSTBELL, "run"]


def _python_with(*packages):
    """The Python of the peers' own environment."""
    python = INSTALLED / "python" / "bin" / "python"
    if not python.with_name("pip").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", *packages], check=True)
    return python


def imap_tools(script="imap_tools_script.py"):
    return [_python_with(IMAP_TOOLS), PEERS / script]


def celery():
    python = _python_with(IMAP_TOOLS, "celery[redis,msgpack]~=5.7.0", "hiredis")
    return [python, PEERS / "celery_pipeline.py"]


def imapflow():
    node, npm = find_program("node", "nodejs"), find_program("npm", "npm")
    folder = shutil.copytree(PEERS / "imapflow", INSTALLED / "imapflow", dirs_exist_ok=True)
    subprocess.run(
        [npm, "install", "--loglevel=error", "--no-audit"],
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return [node, folder / "script.mjs"]


def go_imap():
    go, program = find_program("go", "golang-go"), INSTALLED / "go-imap"
    debian_libraries = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0"}
    subprocess.run(
        [go, "build", "-o", program, PEERS / "go_imap" / "main.go"],
        env=os.environ | debian_libraries,
        check=True,
    )
    return [program]


def limit():
    return [sys.executable, PEERS / "discard.py"]


PROGRAMS = {
    "postbell": postbell,
    "imap-tools": imap_tools,
    "imapflow": imapflow,
    "celery": celery,
    "go-imap": go_imap,
    "limit": limit,
}
SCRIPTS = ("imap-tools", "imapflow")
