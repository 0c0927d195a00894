"""The `google_calendar` source, against its stand-in."""

import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from postbell.config.loader import load_config
from postbell.errors import CredentialsRejected, Unavailable
from postbell.testing.sources import SourceSuite
from postbell.testing.stand_in import Reply, pass_through
from tests.servers.google_calendar import Calendar, in_days, open_calendar_account
from tests.sources.rig import SourceRig

TEAM = "en.team#holiday@group.calendar.google.com"


class TestSuite(SourceSuite):
    open_account = staticmethod(open_calendar_account)


@pytest.fixture
def account(tmp_path):
    with open_calendar_account(tmp_path) as account:
        yield account


@pytest.fixture
def calendar(account):
    return account.primary


def watch(account, scope="calendar.readonly", **settings):
    rig = SourceRig(**account.settings(scope=scope) | settings)
    assert rig.poll() == []
    return rig


def facts(events):
    return sorted((event.event_type.rpartition(".")[2], event.entity_id) for event in events)


def guests(**answers):
    return [{"email": f"{name}@example.org", "responseStatus": it} for name, it in answers.items()]


def test_the_life_of_an_event(account, calendar):
    rig = watch(account)
    item = calendar.add("Review", attendees=guests(bo="needsAction"))
    [created] = rig.poll()
    first = calendar.items[item]
    assert created.event_id == f"gcal:{item}:{first['etag'][1:-1]}:created"
    assert (created.data["event"], created.data["calendar_id"]) == (first, "primary")
    assert created.occurred_at == datetime.fromisoformat(first["updated"])

    calendar.edit(item, summary="Final review", attendees=guests(bo="accepted"))
    updated, answered = rig.poll()
    assert updated.data["changes"] == {"summary": {"before": "Review", "after": "Final review"}}
    assert answered.data["rsvp_changes"] == [
        {"attendee": "bo@example.org", "before": "needsAction", "after": "accepted"}
    ]

    last = calendar.items[item]
    calendar.delete(item)
    [deleted] = rig.poll()
    assert (deleted.summary, deleted.data["previous"]) == ("Deleted: Final review", last)

    calendar.put(last)
    assert facts(rig.poll()) == [("created", item)]
    for event in rig.events:
        assert set(event.data) <= set(rig.source().event_types[event.event_type])


def test_what_is_not_an_update(account, calendar):
    item = calendar.add("Review", attendees=guests(bo="accepted", cy="needsAction"))
    rig = watch(account)
    start = datetime.fromisoformat(in_days(1)["dateTime"]).astimezone(ZoneInfo("Asia/Tokyo"))
    people = guests(cy="declined", bo="accepted")
    calendar.edit(item, attendees=people, sequence=2, start={"dateTime": start.isoformat()})
    assert facts(rig.poll()) == [("rsvp_changed", item)]


def test_a_poll_with_nothing_new_is_one_request(account):
    rig = watch(account)
    account.service.calls.clear()
    rig.poll()
    assert account.service.calls == ["calendar.events.list"]


def test_a_resync_reports_what_changed_meanwhile(account, calendar):
    _, edited, deleted, postponed = (calendar.add(name) for name in "abcd")
    calendar.add("Far away", days=900)
    rig = watch(account)
    added = calendar.add("e")
    calendar.edit(edited, location="Oslo")
    calendar.edit(postponed, start=in_days(800))
    calendar.delete(deleted)
    calendar.expire_tokens()
    assert facts(rig.poll()) == sorted(
        [("created", added), ("deleted", deleted), ("updated", edited), ("updated", postponed)]
    )
    rig.forget_event_ids()
    calendar.expire_tokens()
    assert rig.poll() == []


def test_changes_during_an_interrupted_baseline_are_reported(account, calendar):
    first = min(calendar.add(name) for name in "abc")
    rig = SourceRig(**account.settings())
    account.service.intercept = lambda it, right: None if "pageToken" in it.query else right()
    with pytest.raises(Unavailable):
        rig.poll()
    account.service.intercept = pass_through
    calendar.edit(first, location="Oslo")
    added = calendar.add("d")
    calendar.expire_tokens()
    assert facts(rig.poll()) == [("created", added), ("updated", first)]


def test_old_changes_and_past_events_are_reported(account, calendar):
    item = calendar.add("Last year", days=-400)
    rig = watch(account, max_event_age_days=1)
    calendar.edit(item, summary="Minutes")
    calendar.items[item]["updated"] = in_days(-30)["dateTime"]
    assert facts(rig.poll()) == [("updated", item)]


def test_the_horizon_applies_to_changes_and_may_be_moved(account, calendar):
    near, far = calendar.add("Near", days=20), calendar.add("Far", days=200)
    rig = watch(account, max_into_future="30d")
    calendar.add("Too far", days=40)
    assert rig.poll() == []
    rig.settings["max_into_future"] = "1000d"
    calendar.edit(near, location="Oslo")
    assert facts(rig.poll()) == [("updated", near)]
    calendar.edit(far, location="Rome")
    assert facts(rig.poll()) == [("updated", far)]
    rig.settings["max_into_future"] = "1d"
    calendar.expire_tokens()
    assert rig.poll() == []


def test_an_event_that_time_brings_near_is_known(account, calendar, monkeypatch):
    item = calendar.add("Far", days=100)
    rig = watch(account, max_into_future="30d")
    later = time.time() + 80 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert rig.poll() == []
    calendar.edit(item, location="Oslo")
    assert facts(rig.poll()) == [("updated", item)]


def test_all_day_events_begin_in_the_calendars_zone(account, calendar):
    calendar.zone = "Asia/Tokyo"
    day = date.today() + timedelta(10)
    midnight = datetime.fromisoformat(f"{day}T00:00:00+09:00")
    rig = watch(account, max_into_future=midnight.timestamp() - time.time() + 3600)
    calendar.add("Holiday", start={"date": str(day)}, end={"date": str(day + timedelta(1))})
    [event] = rig.poll()
    assert (event.data["all_day"], event.data["starts_at"]) == (True, midnight.isoformat())


def test_a_change_to_a_series_is_one_event_that_hides_no_other(account, calendar):
    rig = watch(account)
    _, ids = calendar.add_series("Stand-up", [7, 14, 21, 28, 35, 42])
    [created] = rig.poll()
    assert [it["event_id"] for it in created.data["occurrences"]] == ids
    calendar.edit(*ids, summary="Sit-down")
    calendar.edit(ids[1], location="Oslo")
    calendar.delete(ids[2])
    calendar.delete(ids[3])
    assert facts(rig.poll()) == sorted(
        [("updated", ids[0]), ("updated", ids[1]), ("deleted", ids[2]), ("deleted", ids[3])]
    )
    calendar.delete(ids[4], ids[5])
    [deleted] = rig.poll()
    assert len(deleted.data["occurrences"]) == 2


def test_an_override_turns_collapsing_off(account, calendar):
    rig = watch(account, calendar_overrides={"primary": {"collapse_recurring_events": False}})
    _, ids = calendar.add_series("Stand-up", [1, 8])
    assert facts(rig.poll()) == [("created", it) for it in ids]


def test_series_in_place_of_occurrences(account, calendar):
    series, ids = calendar.add_series("Stand-up", [1, 8, 15])
    rig = watch(account)
    rig.settings["single_events"] = False
    item = calendar.add("Made before the switch")
    assert facts(rig.poll()) == [("created", item)]
    calendar.edit(series, location="Oslo")
    calendar.delete(ids[1])
    updated, deleted = rig.poll()
    assert updated.data["recurrence"] == ["RRULE:FREQ=WEEKLY;COUNT=3"]
    assert (deleted.summary, deleted.data["start"]) == ("Deleted: Stand-up", in_days(8))


def test_deletions_can_be_left_out(account, calendar):
    item = calendar.add("Review")
    rig = watch(account, show_deleted=False)
    calendar.delete(item)
    added = calendar.add("Next")
    assert facts(rig.poll()) == [("created", added)]


def test_a_filter_also_drops_the_deletion(account, calendar):
    rig = watch(account, filters=[{"bo": {"in": "attendees", "contains": "BO@"}}])
    hidden, shown = calendar.add("a", attendees=guests(bo="accepted")), calendar.add("b")
    assert facts(rig.poll()) == [("created", shown)]
    calendar.delete(hidden)
    assert rig.poll() == []


def test_one_invitation_in_two_calendars_gives_two_events(account, calendar):
    team = account.api.calendars[TEAM] = Calendar()
    rig = watch(account, calendar_ids=["primary", TEAM])
    calendar.add("Review")
    team.items, team.changed_in = calendar.items, calendar.changed_in
    assert {event.data["calendar_id"] for event in rig.poll()} == {"primary", TEAM}


def test_a_failing_calendar_does_not_stop_the_others(account, calendar):
    team = account.api.calendars[TEAM] = Calendar()
    rig = watch(account, calendar_ids=[TEAM, "primary"])
    del account.api.calendars[TEAM]
    ours, theirs = calendar.add("Ours"), team.add("Theirs")
    assert facts(rig.poll()) == [("created", ours)]
    assert f"Calendar {TEAM}: Google answered 404" in rig.pages[-1].problem
    with pytest.raises(Unavailable, match=TEAM):
        rig.source().check()
    account.api.calendars[TEAM] = team
    assert facts(rig.poll()) == [("created", theirs)]
    assert rig.pages[-1].problem == ""


def test_a_calendar_that_always_asks_to_wait_does_not_starve_the_others(account, calendar):
    account.api.calendars[TEAM] = Calendar()
    rig = watch(account, calendar_ids=[TEAM, "primary"])
    busy = Reply(b"", 503, {"Retry-After": "5"})
    account.service.intercept = lambda request, right: busy if "team" in request.path else right()
    item = calendar.add("Ours")
    for _ in range(2):
        with pytest.raises(Unavailable):
            rig.poll()
    assert facts(rig.events) == [("created", item)]


def test_an_unreadable_item_does_not_block_the_rest(account, calendar):
    rig = watch(account)
    items = [{"id": "bad", "attendees": 7}, {"id": "good", "start": {"date": "soon"}}]
    account.service.intercept = lambda *_: Reply({"items": items, "nextSyncToken": "next"})
    assert facts(rig.poll()) == [("created", "good"), ("unreadable", None)]
    assert "attendees" in rig.pages[-1].problem


def test_new_credentials_keep_the_cursor_only_for_the_same_account(account, calendar):
    rig = watch(account)
    item = calendar.add("Ada's")
    rig.settings |= account.settings()
    assert facts(rig.poll()) == [("created", item)]
    other = account.api.calendars["bo@example.org"] = Calendar()
    other.add("Already there")
    rig.settings |= account.settings("bo@example.org")
    assert rig.poll() == []
    item = other.add("Bo's")
    assert facts(rig.poll()) == [("created", item)]


def test_a_sign_in_as_another_user_than_username_is_refused(account, calendar):
    rig = watch(account, username="Ada@example.org")
    item = calendar.add("Ada's")
    account.api.calendars["bo@example.org"] = Calendar()
    rig.settings |= account.settings("bo@example.org")
    for call in (rig.poll, rig.source().check):
        with pytest.raises(CredentialsRejected, match=r"that of bo@example\.org, not of Ada@"):
            call()
    rig.settings |= account.settings()
    assert facts(rig.poll()) == [("created", item)]


@pytest.mark.parametrize("scope", ["calendar.readonly", "calendar.events.readonly"])
def test_adding_username_keeps_the_cursor(account, calendar, scope):
    rig = watch(account, scope=scope)
    item = calendar.add("Meanwhile")
    rig.settings["username"] = "ada@example.org"
    assert facts(rig.poll()) == [("created", item)]


def test_a_token_for_events_alone_will_do(account, calendar):
    rig = watch(account, scope="calendar.events.readonly")
    item = calendar.add("Review")
    assert facts(rig.poll()) == [("created", item)]


def test_an_inboxclaw_config_loads(tmp_path):
    (path := tmp_path / "config.yaml").write_text("""
sources:
  google_calendar:
    token_file: token.json
    poll_interval: 5m
    max_event_age_days: null
    calendar_overrides: {team: {max_into_future: 30d, single_events: false}}
    filters: [{focus: {in: summary, regex: Focus}}]
sink: {stdout: }
""")
    team = load_config(path).sources["google_calendar"].for_calendar("team")
    assert (team.max_into_future, team.single_events, team.show_deleted) == (2592000, False, True)
