"""The `google_drive` source, against its stand-in."""

import time

import pytest

from postbell.config.loader import load_config
from postbell.errors import CredentialsRejected, Unavailable
from postbell.testing.running import Running
from postbell.testing.sources import SourceSuite
from postbell.testing.stand_in import Reply, pass_through
from postbell.testing.waiting import wait_until
from tests.servers.google_drive import DOC, FOLDER, open_drive_account
from tests.sources.rig import SourceRig

LONG_AGO = {"createdTime": "2020-05-01T09:00:00Z", "modifiedTime": "2020-05-02T09:00:00Z"}


class TestSuite(SourceSuite):
    open_account = staticmethod(open_drive_account)


@pytest.fixture
def account(tmp_path):
    with open_drive_account(tmp_path) as account:
        yield account


@pytest.fixture
def drive(account):
    return account.api


def watch(account, scope="drive.readonly", **settings):
    rig = SourceRig(**account.settings(scope=scope) | settings)
    assert rig.poll() == []
    return rig


def facts(events):
    return sorted((it.event_type.removeprefix("google.drive.file_"), it.entity_id) for it in events)


def test_the_life_of_a_file(account, drive):
    rig = watch(account)
    file = drive.add("Plan", description="For 2027")
    [created] = rig.poll()
    assert created.event_id == f"drive-{file}-google.drive.file_created-{drive.logs[None][-1][2]}"
    assert created.data == {
        "fileId": file,
        "name": "Plan",
        "mimeType": "application/pdf",
        "parentIds": ["root"],
        "owners": [{"emailAddress": "ada@example.org"}],
        "description": "For 2027",
        "modificationDate": drive.files[file]["modifiedTime"],
        "createdTime": drive.files[file]["createdTime"],
    }
    drive.edit(file, name="Old plan", parents=["archive"])
    moved, updated = rig.poll()
    assert moved.data["parentIds"] == {"before": ["root"], "after": ["archive"]}
    assert updated.data["previousName"] == "Plan"
    for trashed, kind in [(True, "trashed"), (False, "untrashed")]:
        drive.change(file, trashed=trashed)
        assert facts(rig.poll()) == [(kind, file)]
        assert rig.events[-1].data["trashedAfter"] is trashed
    drive.delete(file)
    [removed] = rig.poll()
    assert removed.data == {
        "fileId": file,
        "lastKnownName": "Old plan",
        "lastKnownMimeType": "application/pdf",
        "lastKnownParentIds": ["archive"],
    }
    for event in rig.events:
        assert set(event.data) <= set(rig.source().event_types[event.event_type])


def test_what_gives_no_event(account, drive):
    folder, file = drive.add("Folder", mime=FOLDER), drive.add("Plan")
    rig = watch(account)
    drive.edit(folder)
    drive.change(file, starred=True)
    drive.delete(drive.add("Never seen"))
    assert rig.poll() == []


def test_files_of_others(account, drive):
    rig = watch(account)
    sharing = {"sharedWithMeTime": "2027-01-02T09:00:00Z", "sharingUser": {"displayName": "Bo"}}
    shared = drive.add("Offer", ownedByMe=False, **sharing)
    in_shared_folder = drive.add("Notes", ownedByMe=False)
    events = rig.poll()
    assert facts(events) == [("created", in_shared_folder), ("shared_with_you", shared)]
    assert sharing.items() <= events[0].data.items()


def test_settings_that_leave_things_out(account, drive):
    drive.join("team")
    old = drive.add("Old")
    rig = watch(account, restrict_to_my_drive=True, include_removed=False)
    drive.delete(old)
    drive.add("Theirs", drive="team")
    mine = drive.add("Mine")
    assert facts(rig.poll()) == [("created", mine)]


def test_without_a_baseline_a_file_is_created_when_first_seen(account, drive):
    file = drive.add("Plan")
    rig = watch(account, bootstrap_mode="off")
    drive.edit(file)
    assert facts(rig.poll()) == [("created", file)]
    assert "drive.files.list" not in account.service.calls


def test_changes_during_the_baseline_are_reported(account, drive):
    files = [drive.add(name) for name in "abcde"]
    rig = SourceRig(**account.settings())
    assert rig.poll(most_pages=1) == []
    drive.edit(files[0])
    drive.edit(files[4])
    added = drive.add("f")
    assert facts(rig.poll()) == sorted(
        [("created", added), ("updated", files[0]), ("updated", files[4])]
    )


def test_the_log_tells_of_what_the_baseline_took_for_granted(account, drive):
    *_, moved, trashed = (drive.add(name, **LONG_AGO) for name in "abcde")
    rig = SourceRig(**account.settings())
    assert rig.poll(most_pages=1) == []
    drive.change(moved, parents=["archive"])
    drive.change(trashed, trashed=True)
    assert facts(rig.poll()) == [("trashed", trashed), ("updated", moved)]
    assert rig.events[0].data["parentIds"] == ["archive"]
    rig.forget_event_ids()
    drive.change(moved, starred=True)
    assert rig.poll() == []


def test_a_file_made_during_the_baseline_is_created_whatever_our_clock(account, drive, monkeypatch):
    for name in "abc":
        drive.add(name)
    account.service.tokens.lifetime, clock = 7200, time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 600)
    rig = SourceRig(**account.settings())
    assert rig.poll(most_pages=1) == []
    added = drive.add("d")
    assert facts(rig.poll()) == [("created", added)]


def test_a_change_without_a_version_counts(account, drive):
    file = drive.add("Plan")
    rig = watch(account)
    drive.edit(file)
    del drive.files[file]["version"]
    assert facts(rig.poll()) == [("updated", file)]


def test_a_poll_reads_only_the_changes(account, drive):
    files = [drive.add(str(number)) for number in range(20)]
    rig = watch(account)
    rig.snapshots[""].scan = None
    drive.edit(files[7])
    account.service.calls.clear()
    assert facts(rig.poll()) == [("updated", files[7])]
    assert account.service.calls == ["drive.drives.list", "drive.changes.list"]


def test_a_resync_reports_what_changed_meanwhile(account, drive):
    _, edited, deleted = (drive.add(name) for name in "abc")
    rig = watch(account)
    drive.edit(edited)
    drive.delete(deleted)
    added = drive.add("d")
    account.expire_cursor()
    assert facts(rig.poll()) == [("created", added), ("removed", deleted), ("updated", edited)]


def test_a_shared_drive_is_joined_and_left(account, drive):
    old = drive.add("Old", drive="team")
    rig = watch(account)
    drive.join("team")
    new = drive.add("New", drive="team")
    assert facts(rig.poll()) == [("created", new)]
    drive.edit(old)
    [updated] = rig.poll()
    assert (updated.entity_id, updated.data["driveId"]) == (old, "team")
    drive.leave("team")
    assert facts(rig.poll()) == sorted([("removed", old), ("removed", new)])
    assert (rig.pages[-1].problem, list(rig.pages[-1].cursor.places)) == ("", [""])


@pytest.mark.parametrize(("origin", "target"), [(None, "a"), ("a", None), ("a", "b"), ("b", "a")])
def test_a_move_between_drives_is_a_move(account, drive, origin, target):
    drive.join("a")
    drive.join("b")
    file = drive.add("Plan", drive=origin)
    rig = watch(account)
    drive.move_to_drive(file, target)
    assert facts(rig.poll()) == [("moved", file)]
    drive.delete(file)
    assert facts(rig.poll()) == [("removed", file)]


def test_drives_that_cannot_be_listed_are_learnt_from_the_log(account, drive):
    account.service.intercept = lambda it, right: (
        Reply(b"", 404) if it.path.endswith(("/drives", "/about")) else right()
    )
    rig = watch(account)
    drive.join("team")
    mine, theirs = drive.add("Mine"), drive.add("Theirs", drive="team")
    assert facts(rig.poll() + rig.poll()) == sorted([("created", mine), ("created", theirs)])
    assert rig.pages[-1].problem == ""


def test_a_failing_drive_does_not_stop_the_others(account, drive):
    drive.join("team")
    rig = watch(account)
    theirs, mine = drive.add("Theirs", drive="team"), drive.add("Mine")
    account.service.intercept = lambda request, right: (
        Reply(b"", 404) if "driveId" in request.query else right()
    )
    assert facts(rig.poll()) == [("created", mine)]
    assert "Shared drive Team" in rig.pages[-1].problem
    account.service.intercept = pass_through
    assert facts(rig.poll()) == [("created", theirs)]


@pytest.mark.parametrize("mime", [DOC, "text/plain"])
def test_an_edit_has_a_diff_even_after_a_change_of_metadata(account, drive, mime):
    file = drive.add("Plan", "Title\n\nGo west.\n\nEnd", mime)
    rig = watch(account, bootstrap_mode="full_snapshot")
    drive.change(file, starred=True)
    assert rig.poll() == []
    drive.edit(file, "\ufeffTitle\r\n\r\nGo north-east.\r\n\r\nEnd\r\n")
    [event] = rig.poll()
    assert event.data["contentDiff"] == {
        "changes": [{"before": "Go west.", "after": "Go north-east."}],
        "totalChangedSections": 1,
        "addedCharCount": 14,
        "removedCharCount": 8,
    }


@pytest.mark.parametrize("mime", [DOC, "text/plain"])
def test_there_is_no_diff_without_both_texts(account, drive, mime):
    file = drive.add("Plan", "0", mime)
    rig = watch(account, max_diffable_file_bytes=10)
    for text in ["1", "2", "too long to be kept", "3", "4"]:
        drive.edit(file, text)
        rig.poll()
    assert ["contentDiff" in it.data for it in rig.events] == [False, True, False, False, True]


def test_a_file_that_cannot_be_downloaded_does_not_block_the_rest(account, drive):
    file = drive.add("Plan", "one", DOC)
    rig = watch(account, bootstrap_mode="full_snapshot")
    drive.edit(file, "two")
    other = drive.add("Other")
    account.service.intercept = lambda request, right: (
        Reply(b"", 501) if request.path.endswith("/export") else right()
    )
    for _ in range(2):
        with pytest.raises(Unavailable):
            rig.poll()
    assert facts(rig.poll()) == [("created", other), ("updated", file)]
    assert "without its diff" in rig.pages[-1].problem
    account.service.intercept = pass_through
    drive.edit(file, "three")
    [event] = rig.poll()
    assert event.data["contentDiff"]["changes"] == [{"before": "one", "after": "three"}]


def test_a_reply_with_many_texts_is_stored_in_parts(account, drive):
    drive.page_size = 100
    rig = watch(account)
    files = [drive.add(str(number), "text", DOC) for number in range(25)]
    assert len(rig.poll(most_pages=1)) == 20
    rig.forget_event_ids()
    rig.poll()
    assert [event.entity_id for event in rig.events] == files
    assert account.service.calls.count("drive.files.export") == 25


def test_a_token_for_metadata_alone_will_do(account, drive):
    rig = watch(account, scope="drive.metadata.readonly")
    file = drive.add("Plan", "one", DOC)
    assert facts(rig.poll()) == [("created", file)]
    assert "drive.readonly" in rig.pages[-1].problem


def test_an_unreadable_change_does_not_block_the_rest(account, drive):
    rig = watch(account)
    changes = [{"fileId": "bad", "file": 7}, {"fileId": "good", "file": {"id": "good"}}]
    reply = Reply({"changes": changes, "newStartPageToken": "next"})
    account.service.intercept = lambda it, right: reply if "changes" in it.path else right()
    assert facts(rig.poll()) == [("created", "good"), ("unreadable", None)]


def test_another_account_starts_afresh(account, drive):
    rig = watch(account)
    file = drive.add("Plan")
    rig.settings |= account.settings()
    assert facts(rig.poll()) == [("created", file)]
    drive.delete(file)
    rig.settings |= account.settings("bo@example.org")
    assert (rig.poll(), rig.snapshots[""]) == ([], {})


def test_a_sign_in_as_another_user_than_username_is_refused(account, drive):
    rig = watch(account, username="Ada@example.org")
    file = drive.add("Plan")
    rig.settings |= account.settings("bo@example.org")
    for call in (rig.poll, rig.source().check):
        with pytest.raises(CredentialsRejected, match=r"that of bo@example\.org, not of Ada@"):
            call()
    rig.settings |= account.settings()
    assert facts(rig.poll()) == [("created", file)]


@pytest.mark.parametrize(
    ("rule", "befores"),
    [
        ({"strategy": "debounce"}, "0004"),
        ({"strategy": "debounce", "max_wait": 100}, "0034"),
        ({"strategy": "batch"}, "0034"),
        ({"strategy": "batch", "match": "*.file_moved"}, "0234"),
    ],
)
def test_a_diff_covers_the_edits_that_a_rule_joins(account, drive, monkeypatch, rule, befores):
    file, start = drive.add("Plan", "0", DOC), time.time()
    rules = [{"match": "google.drive.*", "window": 100} | rule]
    rig = watch(account, bootstrap_mode="full_snapshot", coalesce=rules)
    for text, seconds in [("2", 0), ("3", 80), ("4", 160), ("5", 400)]:
        monkeypatch.setattr(time, "time", lambda seconds=seconds: start + seconds)
        drive.edit(file, text)
        rig.poll()
    assert "".join(it.data["contentDiff"]["changes"][0]["before"] for it in rig.events) == befores
    drive.delete(file)
    rig.poll()
    assert rig.snapshots[""] == {}


def test_a_renaming_that_ends_a_burst_carries_its_diff(account, drive):
    file = drive.add("Plan", "one", "text/plain")
    rules = [{"match": "*", "strategy": "debounce", "window": "5m"}]
    rig = watch(account, bootstrap_mode="full_snapshot", coalesce=rules)
    drive.edit(file, "two")
    rig.poll()
    drive.edit(file, name="Final plan")
    assert rig.poll()[0].data["contentDiff"]["changes"] == [{"before": "one", "after": "two"}]


def test_edits_are_debounced_by_real_workers(account, drive, tmp_path):
    file = drive.add("Plan", "one", DOC)
    rule = {"match": "google.drive.file_updated", "strategy": "debounce", "window": "3s"}
    settings = account.settings() | {"bootstrap_mode": "full_snapshot", "coalesce": [rule]}
    with Running(tmp_path, settings) as running:
        for text in ["two", "three"]:
            drive.edit(file, text)
            running.poll()
        wait_until(running.events)
        [event] = running.events()
    assert event["meta"]["coalesced_count"] == 2
    assert event["data"]["contentDiff"]["changes"] == [{"before": "one", "after": "three"}]


def test_an_inboxclaw_config_loads(tmp_path):
    (path := tmp_path / "config.yaml").write_text("""
sources:
  google_drive:
    token_file: token.json
    bootstrap_mode: off
    eligible_mime_types_for_content_diff: []
    max_diffable_file_bytes: 1000
sink: {stdout: }
""")
    settings = load_config(path).sources["google_drive"]
    assert (settings.bootstrap_mode, settings.freq) == ("off", 600)
