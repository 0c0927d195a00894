"""What is particular to the `outlook` source."""

import threading
import time
from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from postbell.errors import CredentialsRejected, NotYet, Unavailable
from postbell.sources.base import Poll
from postbell.sources.imap.event_types import EVENT_TYPES as IMAP_TYPES
from postbell.sources.outlook.source import OutlookSource
from postbell.testing.stand_in import Reply, pass_through
from tests.servers.graph import ADA, Graph, graph_error, throttled
from tests.servers.support import make_mail
from tests.sources.rig import MemorySnapshots, SourceRig

LONG_AGO = datetime(2020, 5, 1, tzinfo=UTC)
TRACK_ALL = dict.fromkeys(["track_flags", "track_moves", "track_deletions"], True)


@pytest.fixture
def graph(tmp_path):
    with Graph(tmp_path) as service:
        yield service


@pytest.fixture
def box(graph):
    return graph.mailboxes[ADA]


@pytest.fixture
def rig(graph, monkeypatch):
    monkeypatch.setattr("postbell.http.service.random", SimpleNamespace(uniform=lambda *_: 0))
    return SourceRig(**graph.settings())


def add(box, *subjects, **options):
    return [box.add(make_mail(subject), **options) for subject in subjects]


def summaries(events):
    return [event.summary for event in events]


def kinds(events):
    return [(event.event_type.removeprefix("outlook."), event.data["mailbox"]) for event in events]


def answer(graph, part_of_path, reply):
    graph.intercept = lambda it, right: reply if part_of_path in it.path else right()


def download_of(message):
    return f"{message.id.rstrip('=')}%3D%3D/$value"


def test_events_are_as_declared_and_as_imaps(rig, box, tmp_path):
    rig.settings |= TRACK_ALL | dict.fromkeys(["get_attachments", "headers", "raw"], True)
    rig.settings["attachment_store"] = str(tmp_path)
    first = box.add(make_mail("Hello", attachments={"a.txt": b"a"}), received=LONG_AGO)
    [second] = add(box, "b")
    box.add(b"\r\n")
    mail = rig.poll()[0]
    assert (mail.summary, mail.occurred_at, mail.data["id"]) == ("Hello", LONG_AGO, first.id)
    assert (mail.data["mailbox"], mail.data["size"]) == ("INBOX", len(first.raw))
    first.folder = box.sent
    second.fields["isRead"] = True
    rig.poll()
    box.purge(second)
    rig.poll()
    found = defaultdict(set)
    for event in rig.events:
        found[event.event_type].update(event.data)
        assert event.occurred_at.tzinfo
    assert found == OutlookSource.event_types
    for name, keys in IMAP_TYPES.items():
        assert keys - found[name.replace("imap", "outlook")] == {"uid", "uid_validity"}


def test_a_quiet_poll_is_one_request_and_one_small_page(rig, graph, box):
    add(box, *"abcde")
    rig.poll()
    graph.requests.clear()
    rig.pages.clear()
    assert rig.poll() == []
    assert (len(graph.requests), [len(page.snapshots) for page in rig.pages]) == (1, [1])


@pytest.mark.parametrize(
    "expiry", [graph_error(410, "resyncRequired"), graph_error(400, "syncStateNotFound")]
)
def test_a_resync_delivers_the_gap_once(rig, graph, box, expiry):
    rig.settings |= TRACK_ALL
    read, moved, deleted, _ = add(box, *"abcd")
    rig.poll()
    rig.forget_event_ids()
    read.fields["isRead"], moved.folder = True, box.sent
    box.purge(deleted)
    add(box, "imported", received=LONG_AGO)
    graph.expiry = expiry
    graph.expire_links()
    assert sorted(summaries(rig.poll())) == [
        "Mail in Gesendete Elemente: moved from INBOX",
        "Mail in INBOX: +\\Seen",
        "Mail in INBOX: deleted",
        "imported",
    ]
    graph.expire_links()
    assert rig.poll() == []


def test_a_link_that_expires_in_mid_listing(rig, graph, box):
    add(box, *"abcde")
    rig.poll(most_pages=1)
    graph.expire_links()
    assert summaries(rig.poll()) == list("abcde")


def test_links_that_always_expire_end_the_poll(rig, graph, box):
    add(box, *"abc")
    graph.intercept = lambda it, right: graph.expiry if "$skiptoken" in it.query else right()
    with pytest.raises(Unavailable, match="410"):
        rig.poll()


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"value": []}, "no link"),
        ({"value": [], "@odata.deltaLink": "http://127.0.0.1:1/v1.0/x"}, "another host"),
    ],
)
def test_a_bad_link_is_not_kept(rig, graph, box, body, said):
    rig.poll()
    add(box, "a")
    answer(graph, "/delta", Reply(body))
    with pytest.raises(Unavailable, match=said):
        rig.poll()
    graph.intercept = pass_through
    assert summaries(rig.poll()) == ["a"]


def test_old_mail_is_left_out_beyond_the_5000_of_a_filter(rig, graph, box):
    rig.settings["start_from_beginning"] = False
    graph.page_size = 200
    raw = make_mail("old")
    old = [box.add(raw, received=LONG_AGO) for _ in range(5001)]
    assert rig.poll() == []
    old[-1].fields["isRead"] = True
    add(box, "new")
    assert summaries(rig.poll()) == ["new"]
    graph.expire_links()
    rig.forget_event_ids()
    assert rig.poll() == []


def test_since(rig, box):
    rig.settings["since"] = "2021-01-01"
    add(box, "old", received=LONG_AGO)
    add(box, "recent")
    assert summaries(rig.poll()) == ["recent"]


@pytest.mark.parametrize("tracked", [False, True])
def test_a_move_is_neither_new_mail_nor_a_deletion(rig, box, tracked):
    rig.settings |= {"mailbox": ["INBOX", "\\Sent"]} | (TRACK_ALL if tracked else {})
    [mail] = add(box, "a")
    [received] = rig.poll()
    rig.forget_event_ids()
    for folder in (box.sent, box.inbox, box.add_folder("Later"), box.inbox):
        mail.folder = folder
        rig.poll()
    moves = [(it.data["previous_mailbox"], it.data["mailbox"]) for it in rig.events[1:]]
    sent = "Gesendete Elemente"
    expected = [("INBOX", sent), (sent, "INBOX"), ("INBOX", "Later"), ("Later", "INBOX")]
    assert moves == (expected if tracked else [])
    assert {event.entity_id for event in rig.events} == {received.entity_id}


def test_each_way_of_deleting_and_a_return(rig, box):
    rig.settings |= TRACK_ALL
    trashed, soft, purged = add(box, *"abc")
    rig.poll()
    trashed.folder, soft.folder = box.trash, box.recoverable
    box.purge(purged)
    assert kinds(rig.poll()) == [("message_deleted", "INBOX")] * 3
    trashed.folder = box.inbox
    assert summaries(rig.poll()) == ["Mail in INBOX: restored"]


def test_the_trash_is_a_folder_like_any_where_it_is_watched(rig, box):
    rig.settings |= TRACK_ALL | {"mailbox": "*"}
    [mail] = add(box, "a")
    rig.poll()
    mail.folder = box.trash
    assert kinds(rig.poll()) == [("message_moved", "Gelöschte Elemente")]
    box.purge(mail)
    assert kinds(rig.poll()) == [("message_deleted", "Gelöschte Elemente")]


def test_replayed_items_change_nothing(rig, graph, box):
    rig.settings |= TRACK_ALL
    stays, goes = add(box, "a", "b")
    rig.poll()
    box.purge(goes)
    rig.poll()
    rig.forget_event_ids()
    graph.replays = [{"id": goes.id}, {"id": stays.id, "@removed": {}}, {"id": stays.id}]
    assert rig.poll() == []


def test_mail_that_moves_or_goes_before_its_download(rig, box):
    rig.settings |= TRACK_ALL
    moved, purged = add(box, "a", "b")
    assert rig.poll(most_pages=1) == []
    moved.folder = box.sent
    box.purge(purged)
    assert summaries(rig.poll()) == ["a", "Mail in Gesendete Elemente: moved from INBOX"]


def test_flags_that_an_item_leaves_out_stay(rig, box):
    rig.settings["track_flags"] = True
    [mail] = add(box, "a")
    mail.fields["flag"] = {"flagStatus": "flagged"}
    rig.poll()
    for is_read in (True, False, True):
        mail.fields["isRead"] = is_read
        [event] = rig.poll()
        assert event.data["flags"] == ["\\Flagged", "\\Seen"][: 1 + is_read]


def test_paths_and_globs_follow_the_folders(rig, graph, box):
    rig.settings["mailbox"] = ["posteingang/[Bills]", "Projects/*", "Nowhere", "\\Archive"]
    projects = box.add_folder("Projects")
    add(box, "bill", folder=box.add_folder("[Bills]", box.inbox))
    add(box, "unwatched", folder=projects)
    assert kinds(rig.poll()) == [("message_received", "INBOX/[Bills]")]
    assert "No folder matches Projects/*, Nowhere, \\Archive" in rig.pages[-1].problem
    deep = box.add_folder("B", box.add_folder("A", projects))
    add(box, "deep", folder=deep)
    assert kinds(rig.poll()) == [("message_received", "Projects/A/B")]
    rig.forget_event_ids()
    deep.name = "C"
    add(box, "renamed", folder=deep)
    assert kinds(rig.poll()) == [("message_received", "Projects/A/C")]
    graph.expire_links()
    assert rig.poll() == []


def test_a_misspelt_folder_is_an_error(rig):
    rig.settings["mailbox"] = "Inbx"
    for call in (rig.poll, rig.source().check):
        with pytest.raises(Unavailable, match="No folder matches Inbx"):
            call()


def test_failing_folders_hold_up_no_other(rig, graph, box):
    rig.settings["mailbox"] = "*"
    good = box.add_folder("Good")
    add(box, "a", folder=good)

    def only_good(request, right):
        is_bad = "messages/delta" in request.path and good.id.rstrip("=") not in request.path
        return graph_error(500, "ErrorInternalServerError") if is_bad else right()

    graph.intercept = only_good
    for _ in range(3):
        with pytest.raises(Unavailable, match=r"INBOX: .* 500"):
            rig.poll()
    assert summaries(rig.events) == ["a"]


def test_an_inbox_with_a_new_id_is_found(rig, box):
    rig.poll()
    del box.folders[box.inbox.id]
    box.inbox = box.well_known["inbox"] = box.add_folder("Posteingang")
    add(box, "a")
    with pytest.raises(Unavailable, match="404"):
        rig.poll()
    assert summaries(rig.poll()) == ["a"]


def test_an_inbox_that_cannot_be_looked_up_is_read_by_its_name(rig, graph, box):
    missing = graph_error(404, "ErrorItemNotFound")
    graph.intercept = lambda it, right: missing if it.path.endswith("/inbox") else right()
    add(box, "a")
    assert kinds(rig.poll()) == [("message_received", "INBOX")]
    answer(graph, "/inbox", missing)
    with pytest.raises(CredentialsRejected, match="has a mailbox"):
        rig.source().check()


def test_turns_of_one_page_get_through_everything(rig, box):
    rig.settings |= {"mailbox": "*", "batch_size": 2}
    for folder in (box.inbox, box.sent):
        add(box, *"abc", folder=folder)
    for _ in range(8):
        rig.poll(most_pages=1)
    assert sorted(summaries(rig.events)) == list("aabbcc")


@pytest.mark.parametrize(
    "reply",
    [graph_error(500, "ErrorMimeContentConversionFailed"), graph_error(403, "x"), Reply(b"<p>")],
)
def test_a_bad_mail_is_reported_once_and_tried_again(rig, graph, box, monkeypatch, reply):
    bad, _ = add(box, "bad", "good")
    answer(graph, download_of(bad), reply)
    for _ in range(4):
        try:
            rig.poll()
        except Unavailable:
            assert not rig.events
    assert summaries(rig.events) == ["good", "Mail in INBOX: cannot be read"]
    assert "1 of the mails" in rig.pages[-1].problem
    graph.intercept = pass_through
    assert rig.poll() == []
    later = SimpleNamespace(time=lambda: time.time() + 600)
    monkeypatch.setattr("postbell.sources.outlook.source.time", later)
    assert summaries(rig.poll()) == ["bad"]
    assert rig.pages[-1].problem == ""


@pytest.mark.parametrize("size", [5_000, 400_000])
def test_a_mail_over_the_limit_comes_with_its_header(rig, box, size):
    rig.settings["max_message_size"] = 2000
    box.add(make_mail("big", attachments={"a.bin": bytes(size)}))
    [event] = rig.poll()
    assert (event.summary, event.data["text"], event.data["size"]) == ("big", None, None)
    assert "max_message_size" in event.data["omitted"]


def test_large_mails_end_a_batch_early(rig, box):
    add(box, *"abcdefghijkl")
    snapshots, sizes = MemorySnapshots(), []
    for page in rig.source().poll(Poll(None, snapshots, page_bytes=100)):
        snapshots |= page.snapshots
        sizes.append(len(page.events))
    assert (sum(sizes), max(sizes) <= 4) == (12, True)


def test_four_requests_run_at_once_and_no_more(rig, graph, box):
    add(box, *"abcdefghijkl")
    together, running, counts = threading.Barrier(4, timeout=20), set(), []

    def count(request, right):
        if "$value" in request.path:
            running.add(request.path)
            counts.append(len(running))
            together.wait()
            running.remove(request.path)
        return right()

    graph.intercept = count
    assert summaries(rig.poll()) == list("abcdefghijkl")
    assert max(counts) == 4


def test_throttling_that_names_no_wait_begins_with_a_short_one(rig, graph):
    answer(graph, "/mailFolders", graph_error(429, "TooManyRequests"))
    with pytest.raises(Unavailable) as caught:
        rig.poll()
    assert caught.value.retry_after == 2


def test_throttling_keeps_what_was_downloaded_and_blames_no_mail(rig, graph, box):
    *_, last = add(box, *"abc")
    answer(graph, download_of(last), throttled("7.5"))
    for _ in range(4):
        with pytest.raises(Unavailable) as caught:
            rig.poll()
        assert caught.value.retry_after == 7.5
    assert summaries(rig.events) == ["a", "b"]
    graph.intercept = pass_through
    assert summaries(rig.poll()) == ["c"]


def test_the_request_limit_is_kept(rig, graph, box, monkeypatch):
    monkeypatch.setattr("postbell.sources.outlook.graph.MOST_REQUESTS", 4)
    rig.settings["batch_size"] = 1
    add(box, *"abcde")
    for _ in range(2):
        graph.requests.clear()
        with pytest.raises(NotYet):
            rig.poll()
        assert len([it for it in graph.requests if it.method == "GET"]) == 4
        rig.quota.clear()
    rig.poll()
    assert summaries(rig.events) == list("abcde")


def test_new_mail_passes_a_backfill_that_waits(rig, box, monkeypatch):
    monkeypatch.setattr("postbell.sources.outlook.source.MOST_BACKFILL_REQUESTS", 2)
    rig.settings["batch_size"] = 2
    add(box, *"abcd")
    assert summaries(rig.poll()) == ["a", "b"]
    page = rig.pages[-1]
    assert (page.progress, page.wait, page.poll_within > 0) == ((2, 4), 0, True)
    add(box, "new")
    assert summaries(rig.poll()) == ["new"]
    rig.quota.clear()
    assert summaries(rig.poll()) == ["c", "d"]
