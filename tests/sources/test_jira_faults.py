"""The `jira` source with lost logins, rate limits and replies that cannot be read."""

import itertools

import pytest

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.base import Poll
from postbell.sources.jira import api
from postbell.sources.jira.events import EVENT_TYPES
from postbell.testing.stand_in import Reply, pass_through
from tests.servers.jira import EMAIL, JiraCloud, error
from tests.sources.rig import MemorySnapshots, SourceRig
from tests.sources.test_jira import issue, jira, kinds, rig

__all__ = ["issue", "jira", "rig"]  # Fixtures.

NOTHING = {"issues": [], "isLast": True, "total": 0}


def answer(server, path_part, reply):
    server.intercept = lambda request, right: reply if path_part in request.path else right()


@pytest.mark.parametrize(
    "reply",
    [
        Reply(b"<html>Unauthorized (401)</html>", 401),
        Reply({"code": 401, "message": "Unauthorized; scope does not match"}, 401),
        Reply({"error": "Failed to parse Connect Session Auth Token"}, 403),
        Reply(b"", 403, {"X-Authentication-Denied-Reason": "CAPTCHA_CHALLENGE; login-url=/"}),
        Reply(NOTHING, 200, {"X-Seraph-LoginReason": "OUT, AUTHENTICATED_FAILED"}),
        Reply(NOTHING, 200, {"X-Seraph-LoginReason": "AUTHENTICATION_DENIED"}),
        Reply(NOTHING, 200, {"X-AUSERNAME": "anonymous"}),
        error(400, "Field 'assignee' does not exist.", {"X-AUSERNAME": "anonymous"}),
        Reply(b"", 302, {"Location": "/jira/login.jsp?permissionViolation=true"}),
        Reply(b"", 302, {"Location": "/plugins/servlet/samlsso?redirectTo=x"}),
    ],
)
def test_each_wording_of_a_lost_login(reply):
    with JiraCloud() as server:
        tested = SourceRig(**server.settings())
        for path_part in ("/myself", "/search"):
            answer(server, path_part, reply)
            with pytest.raises(CredentialsRejected):
                tested.poll()
            with pytest.raises(CredentialsRejected):
                tested.source().check()
        assert tested.pages == []


@pytest.mark.parametrize("passing", range(4))
def test_a_login_that_silently_ends_in_mid_poll_unassigns_nothing(jira, rig, issue, passing):
    jira.edit(issue, status="Done", resolution="Done")
    numbers = itertools.count()

    def expire_and_drop_headers(_request, right_reply):
        if next(numbers) == passing:
            jira.logins.clear()
        reply = right_reply()
        return Reply(reply.body, reply.status)

    jira.intercept = expire_and_drop_headers
    with pytest.raises(CredentialsRejected, match="api_token"):
        rig.poll()
    assert kinds(rig.events) == ["task_assigned"]
    jira.logins[jira.token] = "ada"
    assert kinds(rig.poll()) == ["task_status_changed", "task_updated", "task_unassigned"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(b"", 503, {"X-AUSERNAME": "anonymous"}), "503"),
        (Reply(b"", 301, {"Location": "/tracker/rest/api/2/search"}), "Check `url`"),
        (Reply({"issues": None}), "cannot be read"),
    ],
)
def test_other_failures_are_no_lost_login(jira, rig, reply, words):
    answer(jira, "/search", reply)
    with pytest.raises(Unavailable, match=words):
        rig.poll()


def test_a_bad_query_is_quoted(jira, rig):
    rig.source().check()
    rig.settings["jql"] = "status = 'Open"
    with pytest.raises(Unavailable, match=r"has not been completed.*Check `jql`"):
        rig.source().check()


def test_a_forbidden_issue_has_left_and_the_login_is_fine(jira, rig, issue):
    jira.touch(issue)
    answer(jira, "/issue/", error(403, "You do not have the permission to see the issue."))
    assert kinds(rig.poll()) == ["task_unassigned"]


def test_a_refused_query_for_one_issue_is_settled_by_a_second_listing(jira, rig, issue):
    def refuse(request, right_reply):
        if b"AND id" not in request.body:
            return right_reply()
        jira.catch_up()
        return error(400, "No such id.")

    jira.intercept = refuse
    jira.edit(issue, status="In Progress")
    del jira.index[issue.id]  # As when an edit moves it to a page that was read already.
    assert kinds(rig.poll()) == ["task_status_changed"]
    jira.edit(issue, assignee="bob")
    assert kinds(rig.poll()) == ["task_reassigned", "task_unassigned"]


def test_an_issue_is_read_by_its_key_unless_that_is_out_of_date(jira, rig, issue):
    assert jira.requests[-1].path.endswith("/issue/OPS-1")
    jira.create("Heir", assignee="bob").key, issue.key = issue.key, "DEV-7"
    jira.edit(issue, assignee="bob")
    assert [it.entity_id for it in rig.poll()] == ["DEV-7", "DEV-7"]


def test_an_email_does_not_make_a_site_cloud(jira, rig):
    rig.settings["email"] = EMAIL
    rig.source().check()
    jira.create("Printer")
    assert kinds(rig.poll()) == ["task_assigned"]
    jira.requests.clear()
    rig.poll()
    assert len(jira.requests) == 2
    jira.logins.clear()
    with pytest.raises(CredentialsRejected):
        rig.source().check()


def test_a_user_may_be_known_only_by_address(jira, rig):
    answer(jira, "/myself", Reply({"emailAddress": EMAIL, "timeZone": None}))
    jira.create("Printer")
    assert kinds(rig.poll()) == ["task_assigned"]


def test_an_issue_that_stays_unreadable_is_reported_once(jira, rig, issue):
    def fail():
        answer(jira, f"/issue/{issue.key}", Reply({}))
        start = len(rig.events)
        rig.forget_event_ids()
        with pytest.raises(Unavailable):
            rig.poll()
        return kinds(rig.events[start:])

    for _ in range(2):
        jira.comment(issue, "Hello")
        assert [fail(), fail(), fail()] == [[], ["error.unreadable_issue"], []]
        assert set(rig.events[-1].data) == EVENT_TYPES["jira.error.unreadable_issue"]
        jira.intercept = pass_through
        assert kinds(rig.poll()) == ["comment_added"]


def nested(depth):
    node = {"type": "doc", "content": []}
    for _ in range(depth):
        node = {"type": "doc", "content": [node]}
    return node


@pytest.mark.parametrize(
    "reply",
    [
        error(500, "Internal server error"),
        Reply({}),
        Reply({"id": "10001", "key": "OPS-1", "fields": {"updated": "yesterday"}}),
    ],
)
def test_one_bad_issue_blocks_no_other_and_loses_nothing(jira, rig, issue, reply):
    other = jira.create("Other")
    jira.comment(issue, "Hello")
    answer(jira, f"/issue/{issue.key}", reply)
    with pytest.raises(Unavailable, match="Issue OPS-1 cannot be read"):
        rig.poll()
    assert rig.events[-1].entity_id == other.key
    jira.intercept = pass_through
    assert kinds(rig.poll()) == ["comment_added"]


def test_content_that_is_nested_too_deeply_fails_alone(jira, rig):
    jira.create("Deep enough", description=nested(60))
    jira.create("Too deep", description=nested(200))
    with pytest.raises(Unavailable, match="more than 150 levels"):
        rig.poll()
    assert [event.data["summary"] for event in rig.events] == ["Deep enough"]


def allow(server, count):
    numbers = itertools.count()
    throttled = error(429, "Rate limit exceeded.", {"Retry-After": "7"})
    server.intercept = lambda _, right: right() if next(numbers) < count else throttled


def test_a_rate_limit_below_the_size_of_a_batch_still_lets_it_finish(jira, rig):
    for number in range(20):
        jira.create(f"Issue {number}")
    for _ in range(3):
        allow(jira, 8)
        with pytest.raises(Unavailable) as failure:
            rig.poll()
        assert failure.value.retry_after == 7
    allow(jira, 8)
    rig.poll()
    assert sum(len(page.events) for page in rig.pages) == len(rig.events) == 20


def test_a_rate_limit_is_kept_on_the_last_page_of_a_turn(jira, rig):
    for number in range(5):
        jira.create(f"Issue {number}")
    allow(jira, 5)
    page = next(rig.source().poll(Poll(None, MemorySnapshots(), last_page=True)))
    assert (len(page.events), page.wait, page.poll_within) == (2, 7, 0)


def test_a_small_store_gets_small_pages(jira, rig):
    for number in range(3):
        jira.create(f"Issue {number}")
    snapshots, sizes = MemorySnapshots(), []
    for page in rig.source().poll(Poll(None, snapshots, page_bytes=100)):
        snapshots.update(page.snapshots)
        sizes.append(len(page.events))
    assert sizes == [1, 1, 1]


def test_a_query_that_finds_too_much_is_refused(jira, rig, monkeypatch):
    monkeypatch.setattr(api, "MOST_ISSUES", 1)
    jira.create("One")
    jira.create("Two")
    with pytest.raises(Unavailable, match="narrow it"):
        rig.poll()


def test_cloud_sees_past_an_index_that_lacks_an_issue_for_long():
    with JiraCloud() as server:
        tested = SourceRig(**server.settings())
        server.create("Printer")
        tested.poll()
        server.index.clear()
        assert tested.poll() + tested.poll() + tested.poll() == []
