"""Forward mailboxes to webhooks with imap-tools. Stores nothing and signs nothing."""

import hashlib
import http.client
import json
import ssl
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from imap_tools import MailBox

BATCH_SIZE = 50
IN_FLIGHT = 16
ACCOUNTS_AT_ONCE = 16

this_thread = threading.local()


def addresses(values):
    return [{"address": value.email, "name": value.name} for value in values if value]


def describe(mail, uid_validity):
    def header(name):
        return mail.headers.get(name, [""])[0].strip() or None

    return {
        "subject": mail.subject,
        "from": addresses([mail.from_values]),
        "to": addresses(mail.to_values),
        "cc": addresses(mail.cc_values),
        "bcc": addresses(mail.bcc_values),
        "reply_to": addresses(mail.reply_to_values),
        "sender": header("sender"),
        "message_id": header("message-id"),
        "in_reply_to": header("in-reply-to"),
        "references": (header("references") or "").split(),
        "date": mail.date.isoformat(),
        "text": mail.text,
        "html": mail.html or None,
        "attachments": [
            {
                "filename": attachment.filename,
                "content_type": attachment.content_type,
                "size": len(attachment.payload),
                "sha256": hashlib.sha256(attachment.payload).hexdigest(),
                "content_id": attachment.content_id or None,
                "inline": attachment.content_disposition == "inline",
            }
            for attachment in mail.attachments
        ],
        "mailbox": "INBOX",
        "uid": int(mail.uid),
        "uid_validity": uid_validity,
        "flags": mail.flags,
        "size": mail.size_rfc822,
    }


def encode_event(mail, uid_validity):
    event = {"event_type": "imap.message_received", "data": describe(mail, uid_validity)}
    return json.dumps(event).encode()


def post(url, body):
    if not hasattr(this_thread, "webhook"):
        this_thread.webhook = http.client.HTTPConnection(url.netloc)
    this_thread.webhook.request("POST", url.path, body, {"Content-Type": "application/json"})
    with this_thread.webhook.getresponse() as response:
        response.read()
        if response.status >= 300:
            raise RuntimeError(f"The webhook answered {response.status}.")


def read_job():
    job = json.loads(Path("job.json").read_text())
    return job["accounts"], [urlsplit(url) for url in job["urls"]]


@cache
def tls_context(ca_file):
    return ssl.create_default_context(cafile=ca_file)


def log_in(account):
    tls = tls_context(account["ca_file"])
    mailbox = MailBox(account["host"], account["port"], ssl_context=tls)
    return mailbox.login(account["username"], account["password"], initial_folder=None)


def open_inbox(mailbox):
    """Returns its UIDVALIDITY."""
    mailbox.folder.set("INBOX", readonly=True)
    return int(mailbox.client.response("UIDVALIDITY")[1][0])


def forward(account, urls, senders):
    with log_in(account) as mailbox:
        uid_validity = open_inbox(mailbox)
        posts = deque()
        for mail in mailbox.fetch(mark_seen=False, bulk=BATCH_SIZE):
            body = encode_event(mail, uid_validity)
            posts.extend(senders.submit(post, url, body) for url in urls)
            while len(posts) > BATCH_SIZE * len(urls):
                posts.popleft().result()
    for pending in posts:
        pending.result()


def main():
    accounts, urls = read_job()
    with ThreadPoolExecutor(IN_FLIGHT) as senders, ThreadPoolExecutor(ACCOUNTS_AT_ONCE) as readers:
        list(readers.map(lambda account: forward(account, urls, senders), accounts))


if __name__ == "__main__":
    main()
