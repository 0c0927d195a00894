"""Other projects' test mail, against the values that independent parsers agree on."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.mail.reading import read

CORPUS = Path(__file__).parents[3] / "shared" / "mail-corpus"

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the mail corpus is absent")


def collapsed(text):
    return " ".join(text.split())


def normalised(data):
    date = data["date"] and datetime.fromisoformat(data["date"]).astimezone(UTC)
    files = sorted(
        (collapsed(file["filename"]), file["sha256"])
        for file in data["attachments"]
        if file["filename"] and not file["content_type"].startswith(("text/", "message/"))
    )
    return {
        "subject": collapsed(data["subject"]),
        **{key: [box["address"].lower() for box in data[key]] for key in ("from", "to", "cc")},
        "message_id": data["message_id"] and data["message_id"].strip("<>"),
        "date": date and date.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "attachments": [{"filename": name, "sha256": digest} for name, digest in files],
        "text_contains": collapsed(data["text"]),
    }


@pytest.mark.parametrize("line_end", [None, b"\r\n"], ids=["as saved", "as served by IMAP"])
def test_at_least_99_5_percent_of_the_values_are_right(line_end):
    checked, wrong = 0, []
    for name, expected in json.loads((CORPUS / "expected.json").read_bytes()).items():
        raw = (CORPUS / name).read_bytes()
        found = normalised(read(re.sub(rb"\r?\n", line_end, raw) if line_end else raw))
        for key, value in expected.items():
            checked += 1
            if not (value in found[key] if key == "text_contains" else value == found[key]):
                wrong.append(f"{name} {key}: {found[key]!r:.300} is not {value!r:.300}")
    print(f"{checked - len(wrong)} of {checked}", *wrong, sep="\n")
    assert checked > 1000
    assert len(wrong) <= checked * 0.005
