"""The events of the `jira` source, on both products."""

from datetime import timedelta, timezone
from decimal import Decimal

import pytest

from postbell.sources.jira.source import JiraSource
from postbell.testing.waiting import wait_until
from tests.servers.jira import JiraCloud, JiraDataCenter
from tests.sources.rig import SourceRig


@pytest.fixture(params=[JiraCloud, JiraDataCenter])
def jira(request):
    with request.param() as server:
        yield server


@pytest.fixture
def rig(jira):
    return SourceRig(**jira.settings())


@pytest.fixture
def issue(jira, rig):
    """One that the source already watches."""
    issue = jira.create("Printer on fire")
    rig.poll()
    return issue


def kinds(events):
    return [event.event_type.removeprefix("jira.") for event in events]


def steps(events, name):
    return [(event.data[f"{name}_before"], event.data[f"{name}_after"]) for event in events]


def diffs(events):
    return [
        {name: (it["before"], it["after"]) for name, it in event.data["diff"].items()}
        for event in events
    ]


def test_every_event_has_inboxclaws_id_and_data(jira, rig, issue):
    jira.edit(issue, status="In Progress", priority="High")
    comment = jira.comment(issue, "On it")
    rig.poll()
    jira.edit_comment(issue, comment, "On it now")
    jira.edit(issue, assignee="bob")
    rig.poll()
    at = "2026-03-15T10:00:0{}.000+0000".format
    assert [(it.event_id, it.summary.partition(": ")[2]) for it in rig.events] == [
        (f"jira-OPS-1-{at(1)}", "now watched"),
        (f"jira-OPS-1-status-{at(2)}", "status To Do → In Progress"),
        (f"jira-OPS-1-{at(2)}", "Priority changed"),
        (f"jira-OPS-1-comment-{comment['id']}-created", "comment by Bob Example"),
        (f"jira-OPS-1-comment-{comment['id']}-updated-{at(4)}", "comment by Bob Example edited"),
        (f"jira-OPS-1-reassigned-{at(5)}", "assignee Ada Example → Bob Example"),
        (f"jira-OPS-1-unassigned-{at(5)}", "no longer watched"),
    ]
    declared = {kind: keys for kind, keys in JiraSource.event_types.items() if "error" not in kind}
    assert {it.event_type: set(it.data) for it in rig.events} == declared
    assert [it.occurred_at.second for it in rig.events] == [1, 2, 2, 3, 4, 5, 5]
    assert {(it.entity_id, it.data["summary"]) for it in rig.events} == {
        ("OPS-1", "Printer on fire")
    }
    assigned, _, updated, added, edited, _, unassigned = (it.data for it in rig.events)
    assert (assigned["issue_type"], assigned["project"]) == ("Task", "Operations")
    assert assigned["full_issue"]["fields"]["status"]["name"] == "To Do"
    assert updated["diff"] == {
        "Priority": {"field_id": "priority", "before": "Medium", "after": "High"}
    }
    assert updated["changelog"][0]["author"]["displayName"] == "Bob Example"
    assert (added["body"], added["author"], added["created"]) == ("On it", "Bob Example", at(3))
    assert (edited["body_before"], edited["body_after"]) == ("On it", "On it now")
    assert (unassigned["status"], unassigned["assignee"]) == ("In Progress", "Bob Example")


@pytest.mark.parametrize("tick", [timedelta(seconds=1), timedelta(0)])
def test_there_and_back_between_polls(jira, rig, issue, tick):
    jira.edit(issue, status="Blocked", assignee="bob", priority="High")
    jira.tick = tick
    jira.edit(issue, status="To Do", assignee="ada", priority="Medium")
    events = rig.poll()
    assert steps(events[0::3], "status") == [("To Do", "Blocked"), ("Blocked", "To Do")]
    assert steps(events[1::3], "assignee") == [
        ("Ada Example", "Bob Example"),
        ("Bob Example", "Ada Example"),
    ]
    assert diffs(events[2::3]) == [
        {"Priority": ("Medium", "High")},
        {"Priority": ("High", "Medium")},
    ]


def test_values_keep_their_types(jira, rig, issue):
    jira.edit(
        issue,
        labels=["a", "b"],
        components=["API", "Web"],
        description="Smoke",
        customfield_10016=Decimal("0.1"),
    )
    assert diffs(rig.poll()) == [
        {
            "Labels": ([], ["a", "b"]),
            "Components": ([], ["API", "Web"]),
            "Description": (None, "Smoke"),
            "Story Points": (None, Decimal("0.1")),
        }
    ]


def test_fields_that_share_a_name_stay_apart(jira, rig, issue):
    jira.edit(issue, customfield_10021="Blue")
    jira.edit(issue, priority="Low")
    first, _ = rig.poll()
    assert first.data["diff"] == {
        "Team": {"field_id": "customfield_10021", "before": None, "after": "Blue"}
    }
    jira.edit(issue, customfield_10020="Red", customfield_10021="Green")
    [event] = rig.poll()
    assert {it["field_id"]: it["after"] for it in event.data["diff"].values()} == {
        "customfield_10020": "Red",
        "customfield_10021": "Green",
    }


def test_a_change_that_the_changelog_lacks(jira, rig, issue):
    issue.values["customfield_10016"] = 5
    jira.touch(issue)
    assert diffs(rig.poll()) == [{"Story Points": (None, 5)}]


def test_a_renamed_status_or_person_is_no_change(jira, rig, issue):
    jira.renamed = {"To Do": "Backlog", "ada": "Ada Lovelace"}
    jira.comment(issue, "Hello")
    assert kinds(rig.poll()) == ["comment_added"]


def test_another_time_zone_is_no_change(jira, rig, issue):
    jira.comment(issue, "Hello")
    rig.poll()
    jira.zone = timezone(timedelta(hours=-8))
    assert rig.poll() == []
    jira.edit(issue, priority="Low")
    assert kinds(rig.poll()) == ["task_updated"]


def test_ignored_fields_by_id_or_name(jira, rig, issue):
    rig.settings["ignored_fields"] = ["updated", "labels", "story points"]
    jira.edit(issue, labels=["a"])
    jira.edit(issue, customfield_10016=3, priority="Low")
    [event] = rig.poll()
    assert list(event.data["diff"]) == ["Priority"]
    assert [item["field"] for item in event.data["changelog"][0]["items"]] == ["priority"]


def test_long_changelogs_and_comment_lists(jira, rig):
    jira.detail_cap = 3
    issue = jira.create("Busy", status="0")
    for number in range(1, 15):
        jira.edit(issue, status=str(number))
        jira.comment(issue, f"Comment {number}")
        if number == 7:
            assert kinds(rig.poll()) == ["task_assigned"]
    events = rig.poll()
    assert steps(events[0::2], "status") == [(str(it), str(it + 1)) for it in range(7, 14)]
    assert [it.data["body"] for it in events[1::2]] == [f"Comment {it}" for it in range(8, 15)]
    jira.edit_comment(issue, issue.comments[9], "Changed")
    jira.requests.clear()
    assert steps(rig.poll(), "body") == [("Comment 10", "Changed")]
    assert not [request for request in jira.requests if request.path.endswith("/changelog")]


def test_an_edit_while_the_changelog_is_paged_comes_once(jira, rig, issue):
    jira.detail_cap = 1
    jira.edit(issue, status="A")
    jira.edit(issue, status="B")

    def edit_after_the_issue_is_read(request, right_reply):
        reply = right_reply()
        if request.path.endswith(issue.key) and issue.values["status"] == "B":
            jira.edit(issue, status="C")
        return reply

    jira.intercept = edit_after_the_issue_is_read
    assert steps(rig.poll(), "status") == [("To Do", "A"), ("A", "B")]
    assert steps(rig.poll(), "status") == [("B", "C")]


def test_an_issue_that_leaves_brings_its_last_changes(jira, rig, issue):
    jira.comment(issue, "Fixed")
    jira.edit(issue, status="Done", resolution="Done")
    jira.comment(issue, "Thanks")
    assert kinds(rig.poll()) == [
        "comment_added",
        "task_status_changed",
        "task_updated",
        "comment_added",
        "task_unassigned",
    ]
    rig.forget_event_ids()
    assert rig.poll() == []


@pytest.mark.parametrize("index_lags", [False, True])
def test_a_deleted_issue(jira, rig, issue, index_lags):
    jira.index_lags = index_lags
    jira.touch(issue)
    jira.index[issue.id] = issue.searchable()
    jira.delete(issue)
    [event] = rig.poll()
    assert event.event_type == "jira.task_unassigned"
    assert event.data["last_known_state"]["key"] == issue.key
    rig.forget_event_ids()
    assert rig.poll() == []


def test_leaving_and_returning_without_an_edit(jira, rig, issue):
    for _ in range(2):
        rig.settings["jql"] = "status = Done"
        assert rig.poll() == []
        assert rig.pages[-1].poll_within == 10
        assert kinds(rig.poll()) == ["task_unassigned"]
        del rig.settings["jql"]
        assert kinds(rig.poll()) == ["task_assigned"]


def test_a_moved_issue_is_the_same_issue(jira, rig, issue):
    issue.key = "WEB-7"
    jira.edit(issue, project="Web")
    [event] = rig.poll()
    assert (event.entity_id, diffs([event])) == ("WEB-7", [{"Project": ("Operations", "Web")}])


def test_a_change_that_the_index_shows_late(jira, rig, issue):
    jira.index_lags = True
    jira.edit(issue, status="Late")
    jira.index_lags = False
    jira.create("Newer")
    assert kinds(rig.poll()) == ["task_assigned"]
    jira.catch_up()
    assert steps(rig.poll(), "status") == [("To Do", "Late")]


def test_an_index_that_falls_back_repeats_nothing(jira, rig, issue):
    other = jira.create("Other")
    rig.poll()
    old_index = dict(jira.index)
    jira.edit(issue, status="Doing")
    jira.edit(other, resolution="Done")
    assert len(rig.poll()) == 3
    rig.forget_event_ids()
    jira.index = old_index
    assert rig.poll() == []
    jira.catch_up()
    assert rig.poll() == []


def test_an_issue_that_the_index_lacks_for_a_moment_has_not_left(jira, rig, issue):
    for _ in range(2):
        del jira.index[issue.id]
        assert rig.poll() == []
        jira.catch_up()
        assert rig.poll() == []


def test_an_issue_that_paging_skips_has_not_left(jira, rig, issue):
    jira.search_cap = 1
    jira.create("Newer")
    rig.poll()

    def move_to_the_front(request, right_reply):
        reply = right_reply()
        if "/search" in request.path and not issue.comments:
            jira.comment(issue, "Meanwhile")
        return reply

    jira.intercept = move_to_the_front
    assert kinds(rig.poll()) == ["comment_added"]


@pytest.mark.parametrize(
    "jql",
    [
        'status = Blocked OR status = "To Do"',
        'status = Blocked or status = "To Do"\norder\n  by updated desc',
        "summary ~ 'x order by y' OR status = 'To Do' ORDER BY key",
        r'summary ~ "say \" ORDER BY (it" OR status = "To Do" OR summary ~ "žluť & 100% \\"',
        '(status = "To Do" OR summary ~ "it\'s")ORDER BY updated ASC',
    ],
)
def test_the_users_query_stays_intact(jira, rig, jql):
    rig.settings["jql"] = jql
    leaving, _ = jira.create("Leaves"), jira.create("Stays")
    assert kinds(rig.poll()) == ["task_assigned"] * 2
    assert [it.json["jql"] for it in jira.requests if it.method == "POST"] == [jql]
    jira.edit(leaving, status="Done")
    assert kinds(rig.poll()) == ["task_status_changed", "task_unassigned"]


def test_an_unchanged_poll_of_1000_issues_makes_no_request_per_issue(jira, rig):
    issues = [jira.create(f"Issue {number}") for number in range(1000)]
    assert len(rig.poll()) == 1000
    jira.requests.clear()
    assert rig.poll() == []
    assert len(jira.requests) == 1 + 1000 // jira.search_cap
    assert rig.pages[-1].snapshots == {}
    jira.requests.clear()
    jira.comment(issues[500], "Hello")
    assert kinds(rig.poll()) == ["comment_added"]
    assert len(jira.requests) == 2 + 1000 // jira.search_cap


def test_a_turn_that_ends_early_is_taken_up_without_listing_again(jira, rig):
    keys = [jira.create(f"Issue {number}").key for number in range(60)]
    assert [len(rig.poll(most_pages=1)) for _ in range(3)] == [25, 25, 10]
    assert sorted(event.entity_id for event in rig.events) == sorted(keys)
    assert len([request for request in jira.requests if request.method == "POST"]) == 1


def test_field_names_are_read_once_per_interval(jira, rig, issue):
    def readings():
        return len([request for request in jira.requests if request.path.endswith("/field")])

    rig.poll()
    assert readings() == 1
    rig.settings["field_discovery_interval"] = "1ms"
    wait_until(lambda: rig.poll() or readings() > 1)


def test_a_new_token_keeps_the_place_and_another_user_starts_afresh(jira, rig, issue):
    jira.create("Bob's", assignee="bob")
    jira.logins |= {"renewed": "ada", "of-bob": "bob"}
    rig.forget_event_ids()
    rig.settings["api_token"] = "renewed"
    assert rig.poll() == []
    rig.settings["api_token"] = "of-bob"
    assert [event.summary for event in rig.poll() + rig.poll()] == ["OPS-2 Bob's: now watched"]
