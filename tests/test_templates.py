import pytest

from postbell.events import decode_json, encode_json
from postbell.templates import render_text, render_value

ROOT = decode_json(
    """{"id": 42, "summary": "Grüße #root.id", "entity_id": null, "data": {
    "sum": 12345678901234567890.10, "o": {"n": 1.50, "l": [true, "x"]},
    "list-id": "l", "0": "k"}}"""
)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("#root.id", "42"),
        ("#root.data.sum", "12345678901234567890.10"),
        ("#root.data.o", '{"n":1.50,"l":[true,"x"]}'),
        ("#root.data.o.l.0", "true"),
        ("#root.data.o.l[1]", '"x"'),
        ("#root.data.0", '"k"'),
        ("#root.data.list-id", '"l"'),
        ("#root.data.o.l.2", "null"),
        ("#root.summary.0", "null"),
        ("#root.data.absent.deeper", "null"),
    ],
)
def test_a_whole_placeholder_keeps_its_json_type(template, expected):
    filled = render_value({"#root.id": [template, 7, None]}, ROOT)
    assert encode_json(filled).decode() == f'{{"#root.id":[{expected},7,null]}}'


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("$root.data.o", '{"n": 1.50, "l": [true, "x"]}'),
        ("$root.absent", "null"),
        ("is $root.data.o.", 'is {"n":1.50,"l":[true,"x"]}.'),
        ("is #root.data.o", "is {'n': 1.50, 'l': [True, 'x']}"),
        ("#root.summary, $root.summary", 'Grüße #root.id, "Grüße #root.id"'),
        ("<#root.absent|#root.entity_id|$root.absent>", "<||null>"),
        ("#root.id/#root.id-#root.id", "42/42-42"),
        ("#general $5 #rooted $root_dir ## $$", "#general $5 #rooted $root_dir ## $$"),
        ("##root.id $$root ###root.id $#root.id", "#root.id $root #42 $42"),
    ],
)
def test_text(template, expected):
    assert render_text(template, ROOT) == render_value(template, ROOT) == expected


def test_text_stays_text_where_a_placeholder_is_all_of_it():
    assert render_text("#root.0.id", [ROOT]) == "42"
    assert render_text("#root.absent", ROOT) == ""
