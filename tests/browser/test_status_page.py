import pytest
from selenium.common.exceptions import JavascriptException
from selenium.webdriver import Keys

from postbell.errors import CredentialsRejected, EventRefused
from postbell.store.history import keep_up
from tests.api.rig import TOKEN
from tests.engine.rig import event
from tests.servers.support import wait_until

HOOK = {"app": {"type": "webhook", "url": "http://127.0.0.1/unused"}}
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def sign_in(browser, api, token=TOKEN):
    browser.get(f"http://127.0.0.1:{api.port}/")
    wait_until(lambda: browser.find("#token").is_displayed())
    browser.type(token, Keys.ENTER)


def open_page(browser, api):
    sign_in(browser, api)
    browser.wait_for_text("#updated", "Updated")
    assert [it for it in browser.errors() if "401" not in it] == []


def button(browser, label):
    return browser.find(f'button[aria-label="{label}"]')


def test_the_token_is_asked_for_and_kept_out_of_urls_and_cookies(browser, serve):
    api = serve(HOOK, sources=["payroll"])
    sign_in(browser, api, "wröng")
    browser.wait_for_text("#trouble", "not the server's token")
    assert "payroll" not in browser.page_source
    browser.type(TOKEN, Keys.ENTER)
    browser.wait_for_text("#sources", "payroll")
    browser.refresh()
    browser.wait_for_text("#sources", "payroll")

    urls = browser.execute_script("return performance.getEntries().map(it => it.name)")
    assert {it.split("/")[2] for it in urls if "://" in it} == {f"127.0.0.1:{api.port}"}
    assert TOKEN not in str(urls) + browser.page_source
    assert browser.get_cookies() == []
    browser.find("#sign-out").click()
    wait_until(lambda: "payroll" not in browser.page_source)
    assert browser.execute_script("return sessionStorage.length") == 0


def test_markup_is_shown_as_text_and_a_dead_letter_is_retried(browser, serve):
    api = serve(HOOK)
    keep_up(api.store)
    api.add(event(1, summary=MARKUP, data={"html": MARKUP}), event(2), event(3))
    api.fail(CredentialsRejected(MARKUP))
    api.deliver("app", lambda it: EventRefused(MARKUP) if it["id"] == 1 else None)
    open_page(browser, api)
    for table, times in {"#sources": 1, "#sinks": 1, "#events": 1, "#dead": 2}.items():
        assert browser.text_of(table).count(MARKUP) == times
    assert "3 stored, 2 delivered" in browser.find("#plot").get_attribute("aria-label")

    button(browser, "View: event 1").click()
    browser.wait_for_text("dialog", '"html": "<img src=x')
    assert browser.find_elements("css selector", "img, b") == []
    assert browser.errors() == []
    with pytest.raises(JavascriptException, match="TrustedHTML"):
        browser.execute_script("document.body.innerHTML = arguments[0]", MARKUP)

    browser.type(Keys.ESCAPE)
    button(browser, "Retry: event 1").click()
    browser.wait_for_text("main", "There are no dead letters.")
    assert api.sink("app")["backlog"] == 1


def test_a_source_is_found_polled_paused_and_resumed_by_keyboard(browser, serve):
    name = "Zoë/a b?#%"
    api = serve(HOOK, sources=[name, *(f"box-{number:02}" for number in range(60))])
    open_page(browser, api)
    browser.find("#next").click()
    browser.wait_for_text("#range", "26–50 of 61")

    browser.type("/", "ZOË")
    wait_until(lambda: "box-" not in browser.text_of("#sources"))
    browser.type(Keys.TAB, Keys.TAB, Keys.ENTER)
    wait_until(lambda: ("poll", name) in map(tuple, api.wakeups))
    browser.type(Keys.TAB, Keys.ENTER)
    browser.wait_for_text("#sources", "Resume")
    assert api.get("/status")["sources"][name]["state"] == "paused"
    browser.type(Keys.ENTER)  # The refresh has left the focus where it was.
    browser.wait_for_text("#notice", f"Resumed {name}.")
    assert api.get("/status")["sources"][name]["state"] == "starting"


def test_it_fits_a_phone_and_says_when_redis_is_away(browser, serve, redis_server):
    api = serve(HOOK, sources=["a" * 100])
    api.add(event(1, summary="w" * 300), source="a" * 100)
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    open_page(browser, api)
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360

    button(browser, "Pause: app").click()
    browser.wait_for_text("#sinks", "paused")
    redis_server.teardown()
    button(browser, "Resume: app").click()
    browser.wait_for_text("#trouble", "out of date. Redis failed")
