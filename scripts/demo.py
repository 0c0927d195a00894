"""Show sample mail going from a local Dovecot, through Postbell's workers, to a webhook."""

import signal
import sys
import tempfile
from pathlib import Path

from tests.servers.deployment import POSTBELL, write_config
from tests.servers.dovecot import Dovecot
from tests.servers.receiver import Receiver
from tests.servers.support import make_mail, running, wait_until

USER = "help@example.org"
WAITING_MAIL = [
    make_mail("Where is my order?", "It was due on Monday."),
    make_mail("Grüße aus Köln", "Vielen Dank für die schnelle Hilfe!"),
    make_mail("Invoice 7", "The invoice is attached.", {"invoice-7.csv": b"item,price\ntea,4\n"}),
]
NEXT_STEPS = """
The sample servers are stopped and their files removed. To watch your own mailbox:

  cd "{root}"
  .venv/bin/postbell init              # writes config.yaml; fill in your account and webhook
  .venv/bin/postbell check --connect   # tries the login
  scripts/run"""


def show_events(receiver, start, stop):
    for index in range(start, stop):
        wait_until(lambda index=index: len(receiver.events) > index, timeout=60)
        event = receiver.events[index]
        mail = event["data"]
        print(f"  POST {event['event_type']} from {mail['from'][0]['address']}: {mail['subject']}")
        print(f"       text: {mail['text'].strip()}")
        for attachment in mail["attachments"]:
            print(f"       file: {attachment['filename']} ({attachment['size']} bytes)")


def main():
    with tempfile.TemporaryDirectory() as name, Dovecot() as dovecot, Receiver() as receiver:
        folder = Path(name)
        waiting = len(WAITING_MAIL)
        dovecot.deliver(USER, WAITING_MAIL)
        write_config(folder, dovecot, USER, receiver.url, freq="2s")
        print("There is no config.yaml, so this is a demonstration.\n")
        print(f"Dovecot holds {waiting} mails at imaps://localhost:{dovecot.tls_port}.")
        print(f"A webhook listens at {receiver.url}.")
        print("Starting `postbell run`: Redis, Celery beat and the workers.\n")
        with running([POSTBELL, "run"], folder / "postbell.log", cwd=folder):
            show_events(receiver, 0, waiting)
            print("\nA new mail arrives.\n")
            dovecot.deliver(USER, [make_mail("One more thing", "The parcel just came.")])
            show_events(receiver, waiting, waiting + 1)
    print(NEXT_STEPS.format(root=Path(__file__).parents[1]))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True, errors="replace")
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Leave through the `with` blocks, so that the servers stop too.
        signal.signal(stop_signal, lambda number, _: sys.exit(128 + number))
    main()
