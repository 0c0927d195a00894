"""Forward a mailbox with a Celery task per mail, through a Redis that syncs nothing to disk."""

import os
import subprocess
import time
from pathlib import Path

from celery import Celery
from celery.signals import worker_ready
from imap_tools import MailMessage
from imap_tools_script import BATCH_SIZE, encode_event, log_in, open_inbox, post, read_job

SOCKET = Path("redis.sock").absolute()
[ACCOUNT], [URL] = read_job()

app = Celery("pipeline", broker=f"redis+socket://{SOCKET}")
app.conf.update(
    task_ignore_result=True,
    task_serializer="msgpack",
    accept_content=["msgpack"],
    worker_prefetch_multiplier=16,
    # One for each core, and one for the poll.
    worker_concurrency=os.cpu_count() + 1,
)


@app.task
def poll():
    with log_in(ACCOUNT) as mailbox:
        uid_validity = open_inbox(mailbox)
        uids = mailbox.uids()
        for start in range(0, len(uids), BATCH_SIZE):
            batch = ",".join(uids[start : start + BATCH_SIZE])
            # Below imap-tools, which would parse the mail here and not in its task.
            _, reply = mailbox.client.uid("FETCH", batch, "(UID FLAGS RFC822.SIZE BODY.PEEK[])")
            for attributes, raw in reply[::2]:
                forward.delay(attributes, raw, uid_validity)


@app.task(acks_late=True, autoretry_for=[OSError, RuntimeError], retry_backoff=True)
def forward(attributes, raw, uid_validity):
    post(URL, encode_event(MailMessage([(attributes, raw)]), uid_validity))


@worker_ready.connect
def start_polling(**_):
    poll.delay()


if __name__ == "__main__":
    redis = subprocess.Popen(["redis-server", "--port", "0", "--unixsocket", SOCKET, "--save", ""])
    while not SOCKET.exists() and redis.poll() is None:
        time.sleep(0.01)
    app.worker_main(["worker", "--without-gossip", "--without-mingle", "--without-heartbeat"])
