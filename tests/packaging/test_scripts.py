"""scripts/run, on machines where it cannot install anything, and its demonstration."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("python", "advice"),
    [
        (None, "then run this again: redis-server python3-venv"),
        ('[ "$1" = -V ] && echo Python 3.9.2', "Python 3.11 or newer"),
    ],
)
def test_without_apt_the_script_names_what_to_install(python, advice, tmp_path):
    scripts = shutil.copytree(ROOT / "scripts", tmp_path / "my checkout" / "scripts")
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("bash", "dirname"):
        (programs / name).symlink_to(shutil.which(name))
    if python:
        (programs / "python3").write_text(f"#!/bin/sh\n{python}\n")
        (programs / "python3").chmod(0o755)
    (tmp_path / "config.yaml").touch()

    result = subprocess.run(
        [scripts / "run"], cwd=tmp_path, env={"PATH": programs}, capture_output=True, text=True
    )

    assert result.returncode == 1
    assert advice in result.stderr


def test_demonstration_shows_old_and_new_mail():
    output = subprocess.check_output([sys.executable, "-m", "scripts.demo"], cwd=ROOT, text=True)
    assert output.count("POST imap.message_received") == 4
    assert "invoice-7.csv" in output
    assert "One more thing" in output
