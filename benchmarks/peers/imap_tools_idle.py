"""Wait in IDLE, fetch and POST with imap-tools, a thread per account. Stores and signs nothing."""

from threading import Thread

from imap_tools_script import encode_event, log_in, post, read_job


def forward(account, url):
    with log_in(account) as mailbox:
        status = mailbox.folder.status("INBOX", ["UIDVALIDITY", "UIDNEXT"])
        mailbox.folder.set("INBOX", readonly=True)
        next_uid = status["UIDNEXT"]
        while True:
            mailbox.idle.wait(timeout=300)
            for mail in mailbox.fetch(f"UID {next_uid}:*", mark_seen=False, bulk=True):
                if int(mail.uid) >= next_uid:
                    post(url, encode_event(mail, status["UIDVALIDITY"]))
                    next_uid = int(mail.uid) + 1


if __name__ == "__main__":
    accounts, [url] = read_job()
    for account in accounts:
        Thread(target=forward, args=(account, url)).start()
