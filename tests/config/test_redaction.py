import json
from urllib.parse import quote, quote_plus

import pytest

from postbell.redaction import Redactor


@pytest.mark.parametrize("secret", ["p@ss w/\"ö\\rd'", "ö/'\"", "plainsecret"])
@pytest.mark.parametrize(
    ("spell", "expected"),
    [
        (str, "***"),
        (quote, "***"),
        (quote_plus, "***"),
        (json.dumps, '"***"'),
        (repr, "'***'"),
        (lambda text: repr(text.encode()), "b'***'"),
    ],
)
def test_a_secret_is_masked_however_it_is_quoted(secret, spell, expected):
    assert Redactor([secret])(f"login {spell(secret)} failed") == f"login {expected} failed"


def test_a_short_secret_is_masked_only_as_a_word():
    redact = Redactor(["1", "test", "", " "])
    unrelated = "the latest tests on test.example.org and 127.0.0.1:6371 took 1.5s or 10s"
    assert redact(unrelated) == unrelated
    assert (
        redact(r"redis://:1@db LOGIN a test. 'x\ntest'") == r"redis://:***@db LOGIN a ***. 'x\n***'"
    )


def test_overlapping_secrets_leave_no_piece():
    redact = Redactor(["abcdefgh", "abcdefghij", "ghijklmnop"])
    assert redact("_abcdefghijklmnop_") == "_***_"


def test_ten_thousand_secrets():
    redact = Redactor(f"password-{n}" for n in range(10_000))
    assert redact("password-7, password-9999, password-x") == "***, ***, password-x"
