"""`postbell nordigen auth` and `connect`."""

import os

import pytest
from click.testing import CliRunner
from dotenv import dotenv_values

from postbell.cli import main
from postbell.cli.nordigen_files import ConfigEditor, EnvFile
from postbell.config.loader import load_config
from postbell.errors import ConfigError
from tests.servers.gocardless import ACCOUNT, SECRET, GoCardless
from tests.servers.postbell import Postbell

SECOND = "9c0ffee0-5717-4562-b3fc-2c963f66afa6"
LOGIN = ["--secret-id", SECRET["secret_id"], "--secret-key", SECRET["secret_key"]]


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("NORDIGEN_", "POSTBELL_"))]:
        monkeypatch.delenv(name)
    with GoCardless() as service:
        yield service


def run(bank, *arguments, typed="", exit_code=0):
    result = CliRunner().invoke(
        main, ["nordigen", *arguments, "--base-url", bank.url], typed, catch_exceptions=False
    )
    assert result.exit_code == exit_code, result.output
    assert not [it for it in [SECRET["secret_key"], *bank.refresh] if it in result.output]
    return result.output


def test_from_nothing_to_a_working_source(bank, tmp_path):
    run(bank, "auth", typed="\n".join(SECRET.values()) + "\n")
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    assert dotenv_values(tmp_path / ".env")["NORDIGEN_REFRESH_TOKEN"] in bank.refresh
    postbell = Postbell(tmp_path)
    connect = ["nordigen", "connect", "--base-url", bank.url]
    assert "/start/" in postbell.call(*connect, input="nowhere\nnorth\n2\nDaily: #1\n")
    [agreement] = bank.agreements.values()
    assert (agreement["max_historical_days"], agreement["access_valid_for_days"]) == (60, 180)
    assert load_config(tmp_path / "config.yaml").sources["nordigen_3fa85f64"].label == "Daily: #1"
    assert "ok      source nordigen_3fa85f64" in postbell.call("check", "--connect")


def test_no_source_is_replaced_and_none_added_twice(bank, tmp_path):
    config = tmp_path / "other.yaml"
    config.write_text("sources:\n  bank: {type: mock}\n")
    bank.consenting = [ACCOUNT, SECOND]
    options = ["--config-file", config, "--source-name", "bank", "--history-days", "30", *LOGIN]
    run(bank, "connect", *options, typed="northern\n")
    sources = load_config(config).sources
    assert set(sources) == {"bank", "bank_3fa85f64", "bank_9c0ffee0"}
    assert sources["bank_9c0ffee0"].initial_history_days == 30
    before = config.read_bytes()
    assert "postbell poll bank_9c0ffee0" in run(bank, "connect", *options, typed="northern\n7\n2\n")
    assert config.read_bytes() == before


def test_failures_write_nothing(bank, tmp_path):
    assert "Check `secret_id`" in run(bank, "auth", *LOGIN[:3], "wrong", exit_code=1)
    assert list(tmp_path.iterdir()) == []
    assert "--country" in run(bank, "connect", *LOGIN, "--country", "xx", exit_code=1)
    bank.consenting = None
    assert "rejected" in run(bank, "connect", typed="northern\n", exit_code=1)
    assert not (tmp_path / "config.yaml").exists()


def test_another_secret_is_not_replaced_unasked(bank, tmp_path):
    (tmp_path / ".env").write_text("NORDIGEN_SECRET_ID=other\n")
    run(bank, "auth", *LOGIN, typed="n\n", exit_code=1)
    assert "another user secret" in run(bank, "connect", *LOGIN, exit_code=1)
    assert (tmp_path / ".env").read_text() == "NORDIGEN_SECRET_ID=other\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "sources:\n  n:\n    type: x\n"),
        ("# Mine\nsinks: {}", "# Mine\nsinks: {}\nsources:\n  n:\n    type: x\n"),
        ("sources: {}  # None\n", "sources:  # None\n  n:\n    type: x\n"),
        (
            "\ufeffsources:\r\n    # Old\r\n    a: {key: ${KEY}, pin: 007}\r\n",
            "\ufeffsources:\r\n    n:\r\n      type: x\r\n"
            "    # Old\r\n    a: {key: ${KEY}, pin: 007}\r\n",
        ),
    ],
)
def test_a_config_keeps_its_bytes_its_mode_and_its_link(tmp_path, before, after):
    real, link = tmp_path / "real.yaml", tmp_path / "config.yaml"
    real.write_bytes(before.encode()), real.chmod(0o640), link.symlink_to(real)
    ConfigEditor(link).add_sources({"n": {"type": "x"}})
    assert (real.read_bytes().decode(), real.stat().st_mode & 0o777) == (after, 0o640)
    assert sorted(tmp_path.iterdir()) == [link, real]


@pytest.mark.parametrize("text", ["sources: {a: {type: mock}}\n", "sources: &s\n  a: b\nx: *s\n"])
def test_a_config_that_cannot_be_edited_safely_is_left(tmp_path, text):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match="Add this under `sources`:\n\nn:\n  type: x"):
        ConfigEditor(path).add_sources({"n": {"type": "x"}})
    assert path.read_text() == text


def test_an_env_file_keeps_its_other_lines(tmp_path):
    others = '# A=1\r\nPEM="x\r\nA=inside\r\n"\r\n\r\n'
    (path := tmp_path / ".env").write_bytes(f"{others}export A=old\r\nZ=9".encode())
    EnvFile(path).set({"A": "new", "B": "it's #1"})
    assert path.read_bytes().decode() == f"{others}export A=new\r\nZ=9\r\nB='it\\'s #1'\r\n"
    assert dotenv_values(path)["B"] == "it's #1"
