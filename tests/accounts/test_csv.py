from datetime import UTC, datetime

import pytest
from pydantic import TypeAdapter

from postbell.config.account_csv import read_table
from postbell.config.accounts import Invalid, RowProblems
from postbell.settings import Moment

ROWS = [
    ["name", "password", "mailbox", "idle", "after_delivery.seen"],
    ["žofie", " 007 ", "[Gmail]/Sent", "FALSE", "TRUE"],
    ["bob", "=x", "", "", ""],
]
EXPECTED = {
    "žofie": {
        "password": " 007 ",
        "mailbox": "[Gmail]/Sent",
        "idle": "FALSE",
        "after_delivery": {"seen": "TRUE"},
    },
    "bob": {"password": "=x"},
}


def table(delimiter=",", end="\n", rows=ROWS):
    return "".join(delimiter.join(row) + end for row in rows)


def read(content):
    problems = RowProblems()
    drafts = read_table(content.encode() if isinstance(content, str) else content, problems)
    problems.raise_if_any()
    return {draft.name: draft.given for draft in drafts}


@pytest.mark.parametrize(
    "content",
    [
        table(),
        table(";", "\r\n").encode("utf-8-sig"),
        table("\t", "\r\n").encode("utf-16"),
        table(",", "\r"),
        "sep=:\r\n" + table(":"),
        "Our mailboxes;;\n\n" + table(";", ";;\n;;;\n\n"),
        table(rows=[[f'"{cell}"' for cell in row] for row in ROWS]),
        table(rows=[[" Name", "PASSWORD ", "Mailbox", "Idle", "After delivery.Seen"], *ROWS[1:]]),
    ],
)
def test_every_way_of_saving_gives_the_same_accounts(content):
    assert read(content) == EXPECTED


def test_remarks_are_left_out_and_a_type_may_have_capitals():
    assert read("name,Type,Notes,#owner\na,IMAP,call her,Bob\n") == {"a": {"type": "imap"}}


def test_typed_tables_may_pad_their_cells_and_lists_are_json():
    content = 'name, password, mailbox\na, "p,w", "[""INBOX"", ""Sent""]"\n'
    assert read(content) == {"a": {"password": "p,w", "mailbox": ["INBOX", "Sent"]}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("ada,hunter2\n", "no header"),
        (table().encode("cp1250"), "CSV UTF-8"),
        ("name,host,Host\n", "two columns set `host`"),
        ("name,password\n\na,hunter2,x\n", "row 3: column 3 has no title"),
        ('name,password\na,"hunter2\nb,x\n', "row 2: password: has a line break"),
        ("name,password\na,#NAME?\n", "row 2: password: the spreadsheet took it"),
        ("name;username\na;1,23457E+11\n", "row 2: username: the spreadsheet took it"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(content, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        read(content)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "text", ["3/14/2026", "14/03/2026", "14.03.2026", "2026/03/14", "14 Mar 2026", "14-Mar-26"]
)
def test_a_date_is_read_as_a_spreadsheet_saves_it(text):
    assert TypeAdapter(Moment).validate_python(text) == datetime(2026, 3, 14, tzinfo=UTC)


def test_day_and_month_are_not_guessed():
    with pytest.raises(ValueError, match="either way round"):
        TypeAdapter(Moment).validate_python("03/04/2026")
