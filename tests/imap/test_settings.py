import subprocess
import sys

import pytest
from pydantic import ValidationError

from postbell.sources.imap.settings import ImapSettings
from postbell.sources.imap.source import ImapSource


def settings(**given):
    return ImapSettings(**{"type": "imap", "username": "ada", "password": "secret"} | given)


@pytest.mark.parametrize(
    ("given", "address", "limit"),
    [
        ({"host": "Mail.example.org"}, ("mail.example.org", 993), None),
        ({"host": "a", "security": "starttls"}, ("a", 143), None),
        ({"host": "[::1]", "port": "1993"}, ("::1", 1993), None),
        ({"provider": "Gmail"}, ("imap.gmail.com", 993), 2_400_000_000),
        ({"host": "imap.gmail.com"}, ("imap.gmail.com", 993), 2_400_000_000),
        ({"provider": "gmail", "host": "a", "daily_download_limit": "1kB"}, ("a", 993), 1000),
        ({"provider": "proton"}, ("127.0.0.1", 1143), None),
        ({"host": "127.0.0.1"}, ("127.0.0.1", 993), None),
    ],
)
def test_address_and_limit(given, address, limit):
    assert (settings(**given).address, settings(**given).daily_download_limit) == (address, limit)


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"host": "imap.example.org:993"}, "the port goes in `port`"),
        ({"host": "imaps://example.org"}, "give only a name"),
        ({"provider": "gmial"}, "use one of gmail"),
        ({"username": "ada\r\nx DELETE INBOX"}, "one line"),
        ({"password": "secret\n"}, "one line"),
        ({"mailbox": "a\r\nb"}, "one line"),
        ({"mailbox": []}, "at least one"),
        ({"mailbox": "\\Outbox"}, "no special use"),
        ({"since": "2026"}, "2026-01-31"),
    ],
)
def test_bad_value_names_the_fix(given, fix):
    with pytest.raises(ValidationError, match=fix):
        settings(**{"host": "a"} | given)


def test_account_is_host_and_user_only():
    def account(**given):
        return ImapSource("test", settings(**{"host": "a"} | given)).account

    assert account(port=1, security="none", password="other", mailbox="*") == account()
    assert len({account(), account(host="b"), account(username="bob")}) == 3


def test_settings_load_without_the_protocol_or_the_parser():
    code = "import sys, postbell.sources.imap.settings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"imapclient", "postbell.mail.events"} & set(loaded)
