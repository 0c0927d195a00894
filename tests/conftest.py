import uuid

import pytest

from tests.servers.dovecot import Dovecot


@pytest.fixture(scope="session")
def dovecot():
    """A Dovecot shared by all tests. A test that stops the server starts its own."""
    with Dovecot() as server:
        yield server


@pytest.fixture
def user():
    """The name of an account that no other test uses."""
    return f"user-{uuid.uuid4().hex[:12]}"
