"""Keys of a service's source that come from the environment when they are left out."""

import pytest

from postbell.config.loader import load_config
from postbell.errors import ConfigError
from postbell.sources.outlook.settings import OutlookSettings


@pytest.fixture
def client_id(tmp_path, monkeypatch):
    monkeypatch.setattr(OutlookSettings, "variables", {"client_id": "TEST_CLIENT"})

    def load(line, in_file):
        (tmp_path / ".env").write_text(f"TEST_CLIENT='{in_file}'\n")
        path = tmp_path / "config.yaml"
        path.write_text(f"sources:\n  outlook:\n    username: a@b.c\n    {line}\nsinks:\n  stdout:")
        return load_config(path).sources["outlook"].client_id

    return load


@pytest.mark.parametrize(
    ("line", "expected"), [("", "${a}"), ("client_id:", "${a}"), ("client_id: typed", "typed")]
)
def test_only_a_key_that_is_left_out_is_filled_in(client_id, line, expected):
    assert client_id(line, "${a}") == expected


def test_the_environment_comes_before_the_file(client_id, monkeypatch):
    monkeypatch.setenv("TEST_CLIENT", "exported")
    assert client_id("", "in file") == "exported"


def test_an_empty_variable_counts_as_unset(client_id):
    with pytest.raises(ConfigError, match="add `client_id`"):
        client_id("", "")


@pytest.mark.parametrize(("line", "expected"), [("app: typed", "typed"), ("app:", "in file")])
def test_another_name_for_a_key_counts_as_the_key(client_id, monkeypatch, line, expected):
    monkeypatch.setattr(OutlookSettings, "aliases", {"app": "client_id"})
    assert client_id(line, "in file") == expected
