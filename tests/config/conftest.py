from textwrap import dedent

import pytest

from postbell.config.loader import load_config
from postbell.errors import ConfigError


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def load(write):
    return lambda content: load_config(write(content))


@pytest.fixture
def problems(load):
    """Loads a config that must fail, and returns the lines of the error below its heading."""

    def problems(content):
        with pytest.raises(ConfigError) as caught:
            load(content)
        return [line.strip() for line in str(caught.value).splitlines()[1:]]

    return problems
