"""Forward a mailbox to a webhook with imap-tools. Stores nothing and signs nothing."""

import hashlib
import http.client
import json
import os
import ssl
from urllib.parse import urlsplit

from imap_tools import MailBox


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


def main(job):
    url = urlsplit(job["url"])
    # The script is bound by its CPU, so one lean connection beats a pool of threads.
    webhook = http.client.HTTPConnection(url.netloc)
    tls = ssl.create_default_context(cafile=job["ca_file"])
    mailbox = MailBox(job["host"], job["port"], ssl_context=tls)
    with mailbox.login(job["username"], job["password"], initial_folder=None):
        uid_validity = mailbox.folder.status("INBOX", ["UIDVALIDITY"])["UIDVALIDITY"]
        mailbox.folder.set("INBOX", readonly=True)
        for mail in mailbox.fetch(mark_seen=False, bulk=50):
            event = {"event_type": "imap.message_received", "data": describe(mail, uid_validity)}
            body = json.dumps(event).encode()
            webhook.request("POST", url.path, body, {"Content-Type": "application/json"})
            with webhook.getresponse() as response:
                response.read()
                if response.status >= 300:
                    raise RuntimeError(f"The webhook answered {response.status}.")


if __name__ == "__main__":
    main(json.loads(os.environ["JOB"]))
