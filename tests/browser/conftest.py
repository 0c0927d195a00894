import pytest

from tests.api.conftest import redis_server as redis_server
from tests.api.conftest import serve as serve
from tests.servers.browser import chromium


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    """In a tab of its own."""
    first_tab = shared_browser.current_window_handle
    shared_browser.switch_to.new_window("tab")
    shared_browser.errors()
    yield shared_browser
    shared_browser.close()
    shared_browser.switch_to.window(first_tab)
