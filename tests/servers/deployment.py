"""Postbell as a user sets it up: the installed command and a config file."""

import base64
import sysconfig
from pathlib import Path

import yaml

POSTBELL = Path(sysconfig.get_path("scripts")) / "postbell"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"signs only sample deliveries").decode()


def imap_account(dovecot, user):
    return {
        "host": "localhost",
        "port": dovecot.tls_port,
        "ca_file": dovecot.ca_file,
        "username": user,
        "password": dovecot.password,
    }


def write_config(folder, dovecot, user, url, **imap_settings):
    """Write a config.yaml that sends one mailbox to one signed webhook."""
    config = {
        "sources": {"mail": {"type": "imap", **imap_account(dovecot, user), **imap_settings}},
        "sinks": {"app": {"type": "webhook", "url": url, "secret": WEBHOOK_SECRET}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
