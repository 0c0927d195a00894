"""Gmail's oddities, polled in the test's process."""

import random
from base64 import b64decode
from contextlib import suppress
from email.message import EmailMessage
from functools import partial
from pathlib import Path

import pytest
from pydantic import ValidationError

from postbell.errors import CredentialsRejected, NotYet, Unavailable
from postbell.sources.google.gmail import scan
from postbell.sources.google.gmail.events import EVENT_TYPES
from postbell.testing.stand_in import Reply, pass_through
from tests.servers.gmail import Gmail
from tests.servers.google_cloud import ADA, ApiError, GoogleCloud
from tests.sources.rig import SourceRig

BOB = "bob@example.org"
MONTH = 30 * 86400


class Inbox:
    """Ada's mailbox and a source that reads it. Only the source keeps events from repeating."""

    def __init__(self, cloud):
        self.cloud, [self.gmail] = cloud, cloud.apis
        token_file = cloud.token_file(ADA, "gmail.readonly")
        self.rig = SourceRig(type="gmail", token_file=token_file, base_url=cloud.url)
        for name in ("receive", "relabel", "delete", "forget_history"):
            setattr(self, name, partial(getattr(self.gmail, name), ADA))

    def start(self, **settings):
        self.rig.settings |= settings
        assert self.poll() == []

    def events(self, **options):
        self.rig.forget_event_ids()
        events = self.rig.poll(**options)
        for event in events:
            assert set(event.data) <= set(EVENT_TYPES[event.event_type])
            assert event.summary and event.occurred_at.tzinfo
        return events

    def poll(self, **options):
        return brief(self.events(**options))

    def drain(self):
        """Poll through the quota's waits. Returns the events, and the number of waits."""
        start = len(self.rig.events)
        for waits in range(50):
            try:
                self.events()
            except NotYet:
                self.rig.quota.clear()
            else:
                return brief(self.rig.events[start:]), waits
        raise AssertionError("It never finishes.")

    def fail(self, path, error):
        self.cloud.intercept = lambda it, right: error.reply if path in it.path else right()


def brief(events):
    return [(it.event_type.removeprefix("gmail."), it.entity_id) for it in events]


def received(*ids):
    return [("message_received", it) for it in ids]


@pytest.fixture
def inbox(tmp_path):
    with GoogleCloud(tmp_path, Gmail()) as cloud:
        yield Inbox(cloud)


@pytest.fixture(params=["labels in history", "no labels in history"])
def any_inbox(inbox, request):
    inbox.gmail.history_has_labels = request.param == "labels in history"
    return inbox


def test_a_mail_has_inboxclaws_fields_whatever_the_case_of_its_headers(inbox):
    inbox.start()
    mail = inbox.receive(
        raw=b'FROM: "Doe, Jo" <jo@x.org>\r\nto: a@x.org,\r\n Zo\xc3\xab <z@x.org>\r\n'
        b"CC: c@x.org\r\n"
        b"subject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\r\nDATE: Sat, 2 Jan 2027 09:30:00 +0100\r\n\r\nIt's"
    )
    [event] = inbox.events()
    assert event.event_id == event.entity_id == mail
    date_ms = inbox.gmail.mailboxes[ADA].mails[mail].date_ms
    assert round(event.occurred_at.timestamp() * 1000) == date_ms
    assert event.data == {
        "threadId": f"t{mail}",
        "messageId": mail,
        "snippet": "It&#x27;s",
        "from": {"name": "Doe, Jo", "email": "jo@x.org"},
        "to": {"name": "", "email": "a@x.org"},
        "allTo": [{"name": "", "email": "a@x.org"}, {"name": "Zoë", "email": "z@x.org"}],
        "allCc": [{"name": "", "email": "c@x.org"}],
        "subject": "Grüße",
        "date": "Sat, 2 Jan 2027 09:30:00 +0100",
        "labelIds": ["INBOX", "UNREAD"],
        "omitted": None,
    }


def test_a_poll_with_nothing_new_is_one_request(inbox):
    inbox.start()
    inbox.cloud.requests.clear()
    assert inbox.poll() == []
    assert [it.path for it in inbox.cloud.requests] == ["/gmail/v1/users/me/history"]


def test_an_empty_list_of_messages_needs_no_estimate(inbox):
    inbox.cloud.intercept = lambda it, right: (
        Reply({"messages": []}) if it.path.endswith("/messages") else right()
    )
    inbox.start()
    mail = inbox.receive()
    assert inbox.poll() == received(mail)


def test_drafts_are_silent_until_sent(inbox):
    inbox.start(emit_label_events=True)
    inbox.delete(inbox.receive(labels=["DRAFT"]))
    draft = inbox.receive(labels=["DRAFT"])
    assert inbox.poll() == []
    inbox.delete(draft)
    sent = inbox.receive(labels=["SENT"])
    assert inbox.poll() == [("message_sent", sent)]


def test_mail_to_oneself_is_sent_and_received(any_inbox):
    any_inbox.start()
    mail = any_inbox.receive(labels=["SENT", "INBOX"])
    assert [(it.event_type, it.event_id) for it in any_inbox.events()] == [
        ("gmail.message_sent", mail),
        ("gmail.message_received", f"{mail}-received"),
    ]


def test_spam_is_received_once_it_is_rescued(any_inbox):
    inbox = any_inbox
    old = inbox.receive(labels=["SPAM"], age=MONTH)
    inbox.start()
    good, bad = (inbox.receive(labels=["SPAM"]) for _ in range(2))
    assert inbox.poll() == []
    inbox.relabel(bad, add=["TRASH"], remove=["SPAM"])
    for mail in (good, old):
        inbox.relabel(mail, add=["INBOX"], remove=["SPAM"])
    assert inbox.poll() == received(good, old)
    inbox.delete(bad)
    inbox.relabel(good, add=["SPAM"])
    inbox.relabel(good, remove=["SPAM"])
    quick = inbox.receive(labels=["SPAM"])
    inbox.relabel(quick, add=["INBOX"], remove=["SPAM"])
    assert inbox.poll() == received(quick)


@pytest.mark.parametrize("get_content", [False, True])
def test_a_message_gone_before_it_is_fetched_is_still_reported(any_inbox, get_content):
    inbox = any_inbox
    inbox.start(get_content=get_content)
    inbox.delete(gone := inbox.receive())
    kept = inbox.receive()
    events = inbox.events()
    assert brief(events) == [*received(gone), ("message_deleted", gone), *received(kept)]
    assert "deleted before" in events[0].data["omitted"]
    assert events[1].event_id == f"{gone}-deleted"
    assert events[1].data == {"threadId": f"t{gone}", "messageId": gone}


def test_label_events_are_off_until_asked_for(any_inbox):
    inbox = any_inbox
    mail = inbox.receive(age=MONTH)
    inbox.start()
    inbox.relabel(mail, add=["STARRED"])
    assert inbox.poll() == []
    inbox.start(emit_label_events=True)
    inbox.relabel(mail, add=["Label_1"], remove=["UNREAD"])
    record = inbox.gmail.mailboxes[ADA].history_id
    events = inbox.events()
    assert [(it.event_type, it.event_id, it.data["labelIds"]) for it in events] == [
        ("gmail.label_added", f"{mail}-{record}-lab-add", ["Label_1"]),
        ("gmail.label_removed", f"{mail}-{record}-lab-rem", ["UNREAD"]),
    ]
    assert events[1].data["allLabelIds"] == ["INBOX", "STARRED", "Label_1"]


def test_labels_select_mail_when_it_arrives_or_later(inbox):
    inbox.start(label_ids=["INBOX", "Label_1"], exclude_label_ids="CATEGORY_PROMOTIONS")
    inbox.receive(labels=["INBOX", "CATEGORY_PROMOTIONS"])
    filed, archived = inbox.receive(labels=[]), inbox.receive()
    inbox.relabel(archived, remove=["INBOX"])
    assert inbox.poll() == received(archived)
    inbox.relabel(filed, add=["Label_1"])
    assert inbox.poll() == received(filed)


@pytest.mark.parametrize(
    "rule",
    [
        {"in": "subject", "contains": "WEEKLY  news"},
        {"in": "sender", "regex": r"^list <.*@x\.org"},
        {"in": "snippet", "contains": "don't miss"},
    ],
)
def test_a_filter_drops_a_mail_and_its_later_changes(inbox, rule):
    inbox.start(filters=[{"noise": rule}], emit_label_events=True)
    noise = inbox.receive(raw=b"From: List <l@x.org>\r\nSubject: Weekly News\r\n\r\nDon't miss")
    wanted = inbox.receive()
    assert inbox.poll() == received(wanted)
    inbox.relabel(noise, add=["TRASH"])
    inbox.delete(noise)
    assert inbox.poll() == []


def test_a_filter_on_an_unknown_part_is_refused():
    rig = SourceRig(type="gmail", username=ADA, filters=[{"x": {"in": "body", "contains": "a"}}])
    with pytest.raises(ValidationError, match="'subject', 'snippet' or 'sender'"):
        rig.source()


def with_a_file(size):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = BOB, "Invoice"
    mail.set_content("See the file.")
    mail.add_attachment(b"\xff" * size, "application", "pdf", filename="7.pdf")
    return mail.as_bytes(policy=mail.policy.clone(linesep="\r\n"))


def test_content_and_attachments_join_inboxclaws_fields(inbox):
    inbox.start(get_attachments=True, headers=True, raw=True)
    inbox.receive(raw=with_a_file(10))
    mail, file = inbox.events()
    assert mail.data["text"].strip() == "See the file."
    assert mail.data["from"] == file.data["from"] == {"name": "", "email": BOB}
    assert file.event_type == "gmail.attachment_received"
    assert b64decode(file.data["attachment_body"]) == b"\xff" * 10


@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_mail_over_the_size_limit_comes_with_its_header_only(inbox, size):
    inbox.start(get_attachments=True, max_message_size=1000)
    inbox.receive(raw=with_a_file(size))
    [mail] = inbox.events()
    assert (mail.data["subject"], mail.data["text"]) == ("Invoice", None)
    assert "max_message_size" in mail.data["omitted"]


def test_a_backlog_beyond_the_quota_finishes_with_each_mail_fetched_once(inbox):
    inbox.start(quota_per_minute=500)
    mails = [inbox.receive() for _ in range(60)]
    assert inbox.drain() == (received(*mails), 2)
    assert inbox.cloud.calls.count("gmail.users.messages.get") == 60


def test_one_record_beyond_the_quota_finishes(inbox):
    inbox.start(quota_per_minute=500)
    mails = [inbox.receive() for _ in range(40)]
    records = inbox.gmail.mailboxes[ADA].records
    records[:] = [records[-1] | {"messagesAdded": [it["messagesAdded"][0] for it in records]}]
    assert inbox.drain() == (received(*mails), 1)


def test_a_backlog_finishes_under_a_rate_limit_tighter_than_a_batch(inbox):
    inbox.start()
    mails, allowance = [inbox.receive() for _ in range(30)], []

    def limit(request, right):
        if "/messages/" in request.path and next(allowance[-1], None) is None:
            return ApiError(429, "rateLimitExceeded", "Too many requests.").reply
        return right()

    inbox.cloud.intercept = limit
    for _ in range(4):
        allowance.append(iter(range(10)))
        with suppress(Unavailable):
            inbox.poll()
    assert brief(inbox.rig.events) == received(*mails)


def test_a_rate_limit_keeps_what_was_read_before_it(inbox):
    inbox.start(quota_per_minute=100_000)
    mails = [inbox.receive() for _ in range(52)]
    inbox.fail(mails[-1], ApiError(429, "rateLimitExceeded", "Too many concurrent requests"))
    with pytest.raises(Unavailable) as caught:
        inbox.poll()
    assert caught.value.retry_after and len(inbox.rig.events) >= 50
    inbox.cloud.intercept = pass_through
    inbox.poll()
    assert brief(inbox.rig.events) == received(*mails)


@pytest.mark.parametrize("status", [400, 500])
def test_a_message_that_gmail_will_not_give_is_set_aside_and_tried_again(inbox, status):
    inbox.start()
    first, bad, last = (inbox.receive() for _ in range(3))
    inbox.fail(bad, ApiError(status, "backendError", "Broken"))
    for _ in range(3):
        with pytest.raises(Unavailable, match="Broken"):
            inbox.poll()
    assert brief(inbox.rig.events) == received(first)
    assert inbox.poll() == [("message_failed", bad), *received(last)]
    assert inbox.poll() == []
    assert bad in inbox.rig.pages[-1].problem
    inbox.cloud.intercept = pass_through
    assert inbox.poll() == received(bad)
    assert inbox.rig.pages[-1].problem == ""


def test_a_backfill_goes_oldest_first_and_lets_new_mail_pass(inbox):
    inbox.gmail.page_size = 7
    old = [inbox.receive(age=MONTH - number) for number in range(40)]
    inbox.receive(labels=["SPAM"])
    inbox.rig.settings |= {"start_from_beginning": True, "quota_per_minute": 500}
    with pytest.raises(NotYet):
        inbox.poll()
    new = inbox.receive()
    inbox.rig.quota.clear()
    inbox.drain()
    ids = [it.entity_id for it in inbox.rig.events]
    assert [it for it in ids if it != new] == old
    assert ids.index(new) < ids.index(old[-1])
    assert [page.progress for page in inbox.rig.pages if page.progress][-1] == (41, 41)


def test_a_backfill_outlives_the_history_and_its_page_token(inbox):
    inbox.gmail.page_size = 2
    mails = [inbox.receive(age=MONTH) for _ in range(5)]
    inbox.rig.settings["start_from_beginning"] = True
    inbox.poll(most_pages=2)
    [(account, cursor)] = inbox.rig.cursors.items()
    assert b'"page_token":"' in cursor
    inbox.rig.cursors[account] = cursor.replace(b'"page_token":"', b'"page_token":"stale')
    inbox.poll(most_pages=5)
    assert 0 < len(inbox.rig.events) < 5
    mails.append(inbox.receive())
    inbox.forget_history()
    inbox.poll()
    assert sorted(brief(inbox.rig.events)) == received(*mails)


@pytest.mark.parametrize("most_pages", [None, 1])
def test_a_resync_delivers_what_happened_meanwhile_once(inbox, most_pages):
    inbox.start(emit_label_events=True)
    inbox.gmail.page_size = 2
    deleted, read, same = (inbox.receive() for _ in range(3))
    spam = inbox.receive(labels=["SPAM"])
    assert inbox.poll() == received(deleted, read, same)
    inbox.delete(deleted)
    inbox.relabel(read, remove=["UNREAD"])
    inbox.relabel(spam, remove=["SPAM"])
    late, new = inbox.receive(age=3600), inbox.receive()
    inbox.forget_history()
    events = [event for _ in range(12) for event in inbox.poll(most_pages=most_pages)]
    assert events == [
        ("message_deleted", deleted),
        *received(late),
        ("label_removed", read),
        *received(spam),
        ("label_removed", spam),
        *received(new),
    ]


@pytest.mark.parametrize("page_size", [1, 500])
def test_a_resync_leaves_out_older_mail_and_reports_what_it_cannot_know(inbox, page_size):
    inbox.gmail.page_size = page_size
    old = [inbox.receive(age=age) for age in (MONTH, 60, 0.01, 0.01)]
    inbox.start()
    for mail in old:
        inbox.relabel(mail, remove=["UNREAD"])
    new = inbox.receive()
    inbox.forget_history()
    assert inbox.poll() == [*received(new), ("history_gap", ADA)]
    assert inbox.poll() == []


def test_a_resync_rechecks_only_so_many_messages(inbox, monkeypatch):
    monkeypatch.setattr(scan, "_MOST_RECHECKS", 1)
    inbox.start()
    mails = [inbox.receive(labels=["SPAM"]) for _ in range(2)]
    inbox.poll()
    for mail in mails:
        inbox.relabel(mail, remove=["SPAM"])
    inbox.forget_history()
    assert inbox.poll() == [*received(mails[1]), ("history_gap", ADA)]


def test_changes_during_a_resync_come_once(inbox):
    inbox.start(emit_label_events=True)
    known = inbox.receive()
    inbox.poll()
    inbox.forget_history()
    new = []

    def change_before_the_listing(request, right_reply):
        if request.path.endswith("/messages"):
            inbox.relabel(known, add=["STARRED"])
            new.append(inbox.receive())
        return right_reply()

    inbox.cloud.intercept = change_before_the_listing
    assert inbox.poll() + inbox.poll() == [("label_added", known), *received(*new)]


def test_a_token_file_of_another_account_starts_afresh_and_a_renewed_one_goes_on(inbox):
    def swap_to(user):
        fresh = Path(inbox.cloud.token_file(user, "gmail.readonly"))
        fresh.replace(inbox.rig.settings["token_file"])

    inbox.start()
    first = inbox.receive()
    swap_to(ADA)
    assert inbox.poll() == received(first)
    for _ in range(5):
        inbox.gmail.receive(BOB)
    swap_to(BOB)
    assert inbox.poll() == []
    bobs, second = inbox.gmail.receive(BOB), inbox.receive()
    assert inbox.poll() == received(bobs)
    swap_to(ADA)
    inbox.rig.settings["username"] = ADA.upper()
    assert inbox.poll() == received(second)


def test_a_login_of_another_user_than_username_is_refused(inbox):
    inbox.rig.settings["username"] = BOB
    with pytest.raises(CredentialsRejected, match=f"that of {ADA}, not of {BOB}"):
        inbox.poll()


def test_a_service_account_reads_the_named_user(inbox):
    tokens = inbox.cloud.tokens
    tokens.workspace_users.add(BOB)
    tokens.delegated_scopes.add("https://www.googleapis.com/auth/gmail.readonly")
    inbox.start(token_file=None, username=BOB, service_account_file=tokens.service_account_file())
    inbox.receive()
    mail = inbox.gmail.receive(BOB)
    assert inbox.poll() == received(mail)


@pytest.mark.parametrize("seed", range(3))
def test_each_mail_comes_once_whatever_happens_between_short_turns(any_inbox, seed):
    inbox, chance = any_inbox, random.Random(seed)
    inbox.receive(age=MONTH)
    inbox.start(emit_label_events=True, quota_per_minute=10**6)
    inbox.gmail.page_size = 3
    spam, good = [], []
    for _ in range(80):
        match chance.randrange(7):
            case 0:
                spam.append(inbox.receive(labels=["SPAM"]))
            case 1 if spam:
                good.append(spam.pop(chance.randrange(len(spam))))
                inbox.relabel(good[-1], add=["INBOX"], remove=["SPAM"])
            case 2 if good:
                inbox.relabel(chance.choice(good), add=[f"Label_{chance.random()}"])
            case 3 if chance.random() < 0.5:
                inbox.forget_history()
            case 4 | 5:
                inbox.poll(most_pages=chance.randint(1, 3))
            case _:
                good.append(inbox.receive())
    inbox.poll()
    arrivals = [it for it in brief(inbox.rig.events) if it[0] == "message_received"]
    assert sorted(arrivals) == received(*sorted(good))
    labels = [it.data["labelIds"] for it in inbox.rig.events if it.event_type.endswith("_added")]
    own = [label for added in labels for label in added if label.startswith("Label_")]
    assert len(own) == len(set(own))
