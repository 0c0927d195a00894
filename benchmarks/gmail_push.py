"""Time new mail from Gmail's notification to the webhook, by pull and by push."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.measure import WEBHOOK_SECRET, delay_columns, started_with, wait_for_mails
from benchmarks.programs import PEERS, postbell
from benchmarks.receiver import Receiver
from postbell.sources.google.settings import SCOPE_PREFIX
from tests.servers.deployment import POSTBELL
from tests.servers.pubsub import PUSHER, SUBSCRIPTION, TOPIC, PushCloud
from tests.servers.support import free_port, wait_until

USERS = [f"user{number}@example.org" for number in range(20)]
MAILS_PER_SECOND = 15
"""Under Gmail's limit of one notification a second for each account."""
ENDPOINT = "https://bell.example.org/gmail/push"


def config_of(cloud, url, port):
    """With a `port` it takes pushes, else it pulls."""
    push = {"endpoint": ENDPOINT, "service_account": PUSHER} if port else {}
    return {
        "sources": {user.partition("@")[0]: cloud.source(user, **push) for user in USERS},
        "sinks": {"app": {"type": "webhook", "url": url, "secret": WEBHOOK_SECRET}},
    } | ({"server": {"port": port}} if port else {})


def job_of(cloud, url, port):
    scope = f"{SCOPE_PREFIX}gmail.readonly {SCOPE_PREFIX}pubsub"
    tokens = {it: cloud.tokens.issue(it, scope, refreshable=False)["access_token"] for it in USERS}
    names = {"topic": TOPIC, "subscription": SUBSCRIPTION, "puller": USERS[0]}
    return {"base_url": cloud.url, "tokens": tokens, "url": url, "port": port} | names


def send_mail(gmail, count):
    """Returns the time just before each mail's notification."""
    sent_at = []
    for number in range(count):
        time.sleep(1 / MAILS_PER_SECOND)
        sent_at.append(time.monotonic())
        gmail.receive(USERS[number % len(USERS)], f"<workload.{number}@example.org>")
    return sent_at


def quiet_requests(cloud, folder):
    """All that one poll sends, except for the pull that is always under way."""
    before = len(cloud.requests)
    command = [POSTBELL, "poll", "user1", "--wait"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return sum(not request.path.endswith(":pull") for request in cloud.requests[before:])


def measure(name, command, mode, count):
    """Returns the delays in milliseconds, and for Postbell the requests of a quiet poll."""
    port = free_port() if mode == "push" else None
    with tempfile.TemporaryDirectory() as keys, PushCloud(Path(keys)) as cloud, Receiver() as hook:
        cloud.add_topic()
        cloud.add_subscription(USERS[0])
        if port:
            cloud.start_pushing(f"http://127.0.0.1:{port}/gmail/push", ENDPOINT)
        backlog = cloud.pubsub.backlogs[SUBSCRIPTION]
        config, job = config_of(cloud, hook.url, port), job_of(cloud, hook.url, port)
        with started_with(command, config, job) as (tree, folder):
            # Each watch sends one notification as it begins.
            wait_until(lambda: backlog.acknowledged >= len(USERS) or tree.has_ended(), 120)
            time.sleep(1)  # For the polls that those cause.
            sent_at = send_mail(cloud.gmail, count)
            time.sleep(1)  # Sampling memory, as the wait does, would delay the last mails.
            wait_for_mails(hook, count, tree)
            requests = quiet_requests(cloud, folder) if name == "postbell" else ""
        deliveries = hook.finish()
    if deliveries.requests != count:
        raise RuntimeError(f"{deliveries.requests} requests came for {count} mails.")
    return [(deliveries.arrived_at[n] - at) * 1000 for n, at in enumerate(sent_at)], requests


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--mails", type=click.IntRange(10), default=600, help="Mails for each row.")
def main(mails):
    commands = {"postbell": postbell(), "script": [sys.executable, PEERS / "gmail_push_script.py"]}
    print(f"{mails:,} mails to {len(USERS)} accounts, {os.cpu_count()} cores\n")
    print("| Program | Subscription | Median | p99 | Slowest | Requests, nothing new |")
    print("|---|---|--:|--:|--:|--:|")
    for mode in ("pull", "push"):
        for name, command in commands.items():
            delays, requests = measure(name, command, mode, mails)
            print(f"| {name} | {mode} | {delay_columns(delays)} | {requests} |", flush=True)
    print("| Target | | 100 ms | | | 1 |")


if __name__ == "__main__":
    main()
