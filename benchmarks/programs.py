"""The programs that can be measured.

Each is a function that installs what it needs and returns its command. The command runs in a folder
whose config.yaml names the accounts and the webhook; peers find the same in job.json.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.servers.deployment import POSTBELL
from tests.servers.support import find_program

PEERS = Path(__file__).parent / "peers"
INSTALLED = Path(__file__).parents[1] / "build" / "benchmarks"


def postbell():
    return [POSTBELL, "run"]


def imap_tools(script="imap_tools_script.py"):
    environment = INSTALLED / "imap-tools"
    python = environment / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "imap-tools==1.16.0"], check=True)
    return [python, PEERS / script]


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


PROGRAMS = {"postbell": postbell, "imap-tools": imap_tools, "imapflow": imapflow}
