"""The `jira` source's settings, queries and texts."""

import pytest
from pydantic import ValidationError

from postbell.config.loader import load_config
from postbell.sources.jira.jql import narrowed_to
from postbell.sources.jira.settings import JiraSettings
from postbell.sources.jira.values import plain


def settings(url, **keys):
    return JiraSettings.model_validate({"type": "jira", "url": url, "api_token": "t", **keys})


@pytest.mark.parametrize(
    ("typed", "site"),
    [
        ("https://Acme.atlassian.net/", "https://acme.atlassian.net"),
        ("https://acme.atlassian.net/jira/your-work?x=1", "https://acme.atlassian.net"),
        ("https://api.atlassian.com/ex/jira/1a-2b/", "https://api.atlassian.com/ex/jira/1a-2b"),
        ("https://example.org:8443/jira/browse/OPS-1", "https://example.org:8443/jira"),
        ("https://example.org/jira/rest/api/2", "https://example.org/jira"),
    ],
)
def test_addresses_as_people_paste_them(typed, site):
    assert settings(typed, email="ada@example.org").url == site


@pytest.mark.parametrize(
    ("url", "keys", "words"),
    [
        ("acme.atlassian.net", {}, "address such as"),
        ("https://ada:secret@example.org", {}, "address such as"),
        ("https://acme.atlassian.net", {}, "needs `email`"),
        ("https://example.org", {"deployment": "cloud"}, "needs `email`"),
    ],
)
def test_bad_settings(url, keys, words):
    with pytest.raises(ValidationError, match=words):
        settings(url, **keys)


def test_an_inboxclaw_config_takes_its_login_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("JIRA_EMAIL", "ada@example.org")
    monkeypatch.setenv("JIRA_API_TOKEN", "from-the-environment")
    (tmp_path / "config.yaml").write_text(
        "sources:\n"
        "  jira: {url: 'https://acme.atlassian.net', poll_interval: 5m}\n"
        "  own: {type: jira, url: 'https://example.org', deployment: data_center}\n"
    )
    cloud, own = load_config(tmp_path / "config.yaml").sources.values()
    assert (cloud.is_cloud, own.is_cloud, cloud.freq) == (True, False, 300)
    assert cloud.api_token.get_secret_value() == "from-the-environment"


@pytest.mark.parametrize(
    ("jql", "narrowed"),
    [
        ("ORDER BY created", "id = 7"),
        ("a = 1 OR b = 2 order by c, d DESC", "(a = 1 OR b = 2) AND id = 7"),
        ('"Order By" = 1', '("Order By" = 1) AND id = 7'),
        ("status WAS re-order BY ada", "(status WAS re-order BY ada) AND id = 7"),
        (r"a ~ it\'s ORDER BY 'b'", r"(a ~ it\'s) AND id = 7"),
    ],
)
def test_narrowing_a_query(jql, narrowed):
    assert narrowed_to(7, jql) == narrowed


def node(kind, *content, **attrs):
    children = [{"type": "text", "text": it} if isinstance(it, str) else it for it in content]
    return {"type": kind, "attrs": attrs} | ({"content": children} if children else {})


def test_a_document_becomes_text():
    link = {"type": "text", "text": "this", "marks": [node("link", href="https://example.org")]}
    bold = {"type": "text", "text": "Hi ", "marks": [{"type": "strong"}]}
    cells = [node("tableCell", node("paragraph", text)) for text in "ab"]
    document = node(
        "doc",
        node("paragraph", bold, node("mention", text="@Ada"), node("hardBreak"), "see ", link),
        node("paragraph"),
        node("bulletList", node("listItem", node("paragraph", node("emoji", shortName=":x:")))),
        node("table", node("tableRow", *cells)),
        node("codeBlock", "x = 1\ny = 2"),
        node("somethingNew", node("paragraph", "due ", node("date", timestamp="1773532800000"))),
    )
    assert plain(document).splitlines() == [
        "Hi @Ada",
        "see this (https://example.org)",
        "",
        "- :x:",
        "a | b",
        "x = 1",
        "y = 2",
        "due 2026-03-15",
    ]


def test_a_linked_issue_counts_by_its_key_alone():
    link = {"self": "x", "type": {"name": "Blocks"}, "inwardIssue": {"key": "A-1", "fields": {}}}
    assert plain([link]) == [{"type": "Blocks", "inwardIssue": "A-1"}]
