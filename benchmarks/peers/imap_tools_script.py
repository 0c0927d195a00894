"""Forward a mailbox to a webhook with imap-tools. Stores nothing and signs nothing."""

import hashlib
import http.client
import json
import ssl
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from imap_tools import MailBox

BATCH_SIZE = 50
IN_FLIGHT = 16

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


def post(url, event):
    if not hasattr(this_thread, "webhook"):
        this_thread.webhook = http.client.HTTPConnection(url.netloc)
    body = json.dumps(event).encode()
    this_thread.webhook.request("POST", url.path, body, {"Content-Type": "application/json"})
    with this_thread.webhook.getresponse() as response:
        response.read()
        if response.status >= 300:
            raise RuntimeError(f"The webhook answered {response.status}.")


def read_job():
    job = json.loads(Path("job.json").read_text())
    return job["accounts"], urlsplit(job["url"])


def log_in(account):
    tls = ssl.create_default_context(cafile=account["ca_file"])
    mailbox = MailBox(account["host"], account["port"], ssl_context=tls)
    return mailbox.login(account["username"], account["password"], initial_folder=None)


def main():
    [account], url = read_job()
    with log_in(account) as mailbox, ThreadPoolExecutor(IN_FLIGHT) as pool:
        uid_validity = mailbox.folder.status("INBOX", ["UIDVALIDITY"])["UIDVALIDITY"]
        mailbox.folder.set("INBOX", readonly=True)
        posts = deque()
        for mail in mailbox.fetch(mark_seen=False, bulk=BATCH_SIZE):
            event = {"event_type": "imap.message_received", "data": describe(mail, uid_validity)}
            posts.append(pool.submit(post, url, event))
            if len(posts) > BATCH_SIZE:
                posts.popleft().result()
        for pending in posts:
            pending.result()


if __name__ == "__main__":
    main()
