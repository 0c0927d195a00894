"""The `jira` client, written against the real products, understands the stand-ins."""

from contextlib import closing

import pytest
from jira import JIRA, JIRAError

from tests.servers.jira import EMAIL, JiraCloud, JiraDataCenter
from tests.sources.rig import SourceRig

JQL = "assignee = currentUser() AND resolution = Unresolved ORDER BY updated DESC"


@pytest.fixture(params=[JiraCloud, JiraDataCenter])
def server(request):
    with request.param() as server:
        yield server


@pytest.fixture
def client(server):
    is_cloud = isinstance(server, JiraCloud)
    login = {"basic_auth": (EMAIL, server.token)} if is_cloud else {"token_auth": server.token}
    options = {"rest_api_version": str(server.api_version)}
    with closing(JIRA(server.settings()["url"], options, max_retries=0, **login)) as client:
        yield client


@pytest.mark.parametrize("use_post", [False, True])
def test_the_client_pages_through_the_issues_that_the_source_finds(server, client, use_post):
    server.search_cap = 2
    mine = [server.create(f"Issue {number}").key for number in range(5)]
    server.create("Not mine", assignee="bob")
    server.create("Over", resolution="Done")
    found = client.search_issues(JQL, maxResults=False, use_post=use_post)
    assert [issue.key for issue in found] == mine[::-1]
    assert [(issue.key, issue.fields.summary, issue.fields.status.name) for issue in found] == [
        (event.entity_id, event.data["summary"], event.data["status"])
        for event in SourceRig(**server.settings()).poll()
    ]


def test_the_client_reads_changelogs_and_comments(server, client):
    server.detail_cap = 2
    issue = server.create("Printer")
    server.edit(issue, status="In Progress")
    ids = [server.comment(issue, f"Comment {number}")["id"] for number in range(3)]
    [history] = client.issue(issue.key, expand="changelog").changelog.histories
    [item] = history.items
    assert (item.field, item.fromString, item.toString) == ("status", "To Do", "In Progress")
    comments = client.comments(issue.key) + client.comments(issue.key, start_at=2)
    assert [comment.id for comment in comments] == ids
    assert comments[0].author.displayName == "Bob Example"


def test_the_client_reads_the_user_and_errors(server, client):
    assert client.myself()["displayName"] == "Ada Example"
    with pytest.raises(JIRAError, match="Error in the JQL Query"):
        client.search_issues("(status = Open")
    server.logins.clear()
    assert client.search_issues(JQL) == []
    with pytest.raises(JIRAError, match="401"):
        client.myself()
