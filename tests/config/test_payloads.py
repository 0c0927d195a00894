import pytest

from postbell.config.comments import QUOTE_TEMPLATE
from postbell.events import encode_json
from postbell.templates import render_value

SINK = "sinks:\n  é:\n    type: webhook\n    url: http://127.0.0.1/\n"


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("[5, -0.10, .5, 1e3, 123456789012345678901]", "[5,-0.10,0.5,1E+3,123456789012345678901]"),
        ("[true, False, null, ~]", "[true,false,null,null]"),
        ("['5', \"true\", 'null', '', !!str 5]", '["5","true","null","","5"]'),
        ("[007, +49301, no, 2027-01-02, 1.2.3]", '["007","+49301","no","2027-01-02","1.2.3"]'),
        ("[${N}, $root, $root.id, $$root]", r'["5","{\"id\": 1}","1","$root"]'),
        ("{1: 2, <<: *shared}", '{"1":2,"n":3}'),
        ("5  # like #root.id", "5"),
        ("5 #five", "5"),
        ("# nothing", "null"),
    ],
)
def test_a_payload_keeps_the_types_of_yaml(load, monkeypatch, written, sent):
    monkeypatch.setenv("N", "5")
    monkeypatch.setenv("root", "rewritten")
    config = load(f"x-shared: &shared {{n: 3}}\n{SINK}    payload:\n      key: {written}\n")
    payload = render_value(config.sinks["é"].payload, {"id": 1})
    assert encode_json(payload["key"]).decode() == sent


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "written",
    [
        "#root.id",
        "Grüße 😀 #root.summary",
        "#general",
        "No. #1 of $root.id",
        "[a, #root.id\n      ]",
    ],
)
def test_a_template_that_yaml_took_for_a_comment_is_refused(problems, written, newline, encoding):
    text = f"{SINK}    payload:\n      këy: {written}\n".replace("\n", newline)
    [problem] = problems(text.encode(encoding))
    assert problem.startswith("line 6: sinks.é.payload.këy")
    assert problem.endswith(QUOTE_TEMPLATE)


@pytest.mark.parametrize(
    "command",
    [
        "echo #root.id",
        'echo "mail #root.id"',
        "#root.id",
        "\n      - echo\n      - #root.id",
        "['echo', #root.id]\n    timeout: 1",
    ],
)
def test_so_is_a_command_that_was_cut_short(problems, command):
    found = problems(f"sinks:\n  command:\n    command: {command}\n")
    assert {problem.endswith(QUOTE_TEMPLATE) for problem in found} == {True}


def test_every_listed_secret_is_checked_and_kept_from_logs(load, problems):
    assert {"whsec_bmV3", "whsec_b2xk"} <= load(
        f"{SINK}    secret: [whsec_bmV3, whsec_b2xk]"
    ).secrets()
    assert "secret[1]: must be whsec_" in problems(f"{SINK}    secret: [whsec_bmV3, é]")[0]
    assert "must not be empty" in problems(f"{SINK}    secret: []")[0]
