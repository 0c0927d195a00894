"""The system's Chromium, headless, which can reach nothing but loopback."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from selenium import webdriver

from tests.servers.support import find_program, wait_until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
]


class Browser(webdriver.Chrome):
    def find(self, selector):
        return self.find_element("css selector", selector)

    def text_of(self, selector):
        """In one step, since a page may replace the element."""
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self.execute_script(script, selector)

    def wait_for_text(self, selector, text):
        try:
            wait_until(lambda: text in self.text_of(selector), timeout=30)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.text_of(selector)!r}") from None

    def type(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()

    def errors(self):
        """What the console has reported since the last call."""
        return [it["message"] for it in self.get_log("browser") if it["level"] == "SEVERE"]


@contextmanager
def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium", "chromium")
    for flag in [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Given both programs, Selenium does not run its manager, which downloads and reports usage.
    service = webdriver.ChromeService(find_program("chromedriver", "chromium-driver"))
    with patch.dict(os.environ, SE_OFFLINE="true", SE_AVOID_STATS="true", no_proxy="*"):
        browser = Browser(options, service)
    with browser:
        yield browser
