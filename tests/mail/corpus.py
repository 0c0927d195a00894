"""Other projects' test mail, and the values that independent parsers agree on."""

import json
from datetime import UTC, datetime
from pathlib import Path

CORPUS = Path(__file__).parents[3] / "shared" / "mail-corpus"


def expected_values():
    return json.loads((CORPUS / "expected.json").read_bytes())


def corpus_mail():
    return {name: (CORPUS / name).read_bytes() for name in expected_values()}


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


def assert_accurate(data_by_name):
    checked, wrong = 0, []
    for name, expected in expected_values().items():
        found = normalised(data_by_name[name])
        for key, value in expected.items():
            checked += 1
            if not (value in found[key] if key == "text_contains" else value == found[key]):
                wrong.append(f"{name} {key}: {found[key]!r:.300} is not {value!r:.300}")
    print(f"{checked - len(wrong)} of {checked}", *wrong, sep="\n")
    assert checked > 1000
    assert len(wrong) <= checked * 0.005
