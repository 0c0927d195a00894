"""Poll thousands of IMAP accounts: on time, with more workers, and when things go wrong.

PARTS are any of scripted, dovecot, hanging, workers and takeover; all by default.
"""

import itertools
import os
import signal
import time
from bisect import bisect_right
from contextlib import contextmanager

import click

from benchmarks.fleet_nodes import Fleet, Punctuality
from benchmarks.fleet_server import STAGES, WAVES, FleetServer
from benchmarks.measure import ProcessTree
from postbell.processes import allow_many_open_files
from postbell.store import keys
from tests.servers.deployment import imap_account
from tests.servers.dovecot import Dovecot
from tests.servers.support import wait_until

ON_TIME_SECONDS = 5
SLOTS = 4
DELAY = 0.05
STEADY_SECONDS = 10


def healthy_accounts(server, count):
    return [imap_account(server, f"user{number}") for number in range(count)]


def names_of(accounts):
    return [account["username"] for account in accounts]


def cpu_by_role(trees, redis_tree):
    used = {role: sum(trees[0].child(role).cpu_times()[:2]) for role in ("poll", "beat")}
    return used | {"redis": redis_tree.cpu_seconds(), "all": sum(it.cpu_seconds() for it in trees)}


def report_rounds(title, server_tree, accounts, names, options, at_third_round=lambda: None):
    """Run all `accounts`, and report on those in `names` from the third round on."""
    freq, punctuality = options["freq"], Punctuality(names)
    outside = options["outside_redis"]
    with Fleet(accounts, freq, outside_redis=outside, added=options["added"]) as fleet:
        _, tree = fleet.start("run")
        began = wait_until(lambda: max(fleet.ends(names[::20]), default=0), 120, interval=0.2)
        since, until = began + 2 * freq, began + options["rounds"] * freq
        redis_tree = fleet.redis_tree()
        trees = [tree, redis_tree] if outside else [tree]

        def watch(end):
            while time.time() < end:
                time.sleep(max(min(freq / 4, end - time.time()), 0))
                punctuality.add(fleet.times(names))
                for each in trees:
                    each.sample_memory()

        watch(since)
        at_third_round()
        before = cpu_by_role(trees, redis_tree) | {"server": server_tree.cpu_seconds()}
        watch(until + ON_TIME_SECONDS)
        after = cpu_by_role(trees, redis_tree) | {"server": server_tree.cpu_seconds()}
        seconds = time.time() - since
        stored = fleet.redis.info("memory")["used_memory"]
    peak_bytes = sum(each.peak_bytes for each in trees)
    delays = punctuality.delays(since, until)
    cores = {role: (after[role] - before[role]) / seconds for role in after}
    per_poll = {role: f"{1000 * it * freq / len(names):.2f} ms" for role, it in cores.items()}
    print(
        f"{title}, every {freq} s; {len(delays):,} polls from the third round on\n"
        f"  Ended within {ON_TIME_SECONDS} s of their due time: "
        f"{bisect_right(delays, ON_TIME_SECONDS) / len(delays):.2%} (target 99%). "
        f"Median {delays[len(delays) // 2]:.3f} s, p99 {delays[len(delays) * 99 // 100]:.3f} s, "
        f"latest {delays[-1]:.3f} s\n"
        f"  Peak memory with Redis: {peak_bytes / 1e6:,.0f} MB (target 1,000)\n"
        f"  Redis per account: {stored / len(accounts) / 1000:.1f} KB (target 10)\n"
        f"  CPU: {cores['all']:.2f} cores, {per_poll['all']} a poll (worker {per_poll['poll']}, "
        f"beat {per_poll['beat']}, Redis {per_poll['redis']}). "
        f"The server: {cores['server']:.2f} cores",
        flush=True,
    )


def scripted(options):
    with FleetServer() as server:
        accounts = healthy_accounts(server, options["accounts"] or 10_000)
        title = f"{len(accounts):,} accounts on the scripted server"
        report_rounds(title, ProcessTree(server.pid), accounts, names_of(accounts), options)
        print(f"  The server saw {server.polls:,} polls and {server.logins:,} logins in all")


def dovecot(options):
    with Dovecot() as server:
        accounts = healthy_accounts(server, options["accounts"] or 2000)
        tree = ProcessTree(int((server.root / "run" / "master.pid").read_text()))
        title = f"{len(accounts):,} accounts on Dovecot"
        report_rounds(title, tree, accounts, names_of(accounts), options)


def hanging(options):
    total = options["accounts"] or 10_000
    kinds = itertools.cycle(itertools.product(WAVES, STAGES))
    with FleetServer() as server:
        accounts = healthy_accounts(server, total)
        for number in range(0, total, 10):
            accounts[number] = server.hanging_account(number, *next(kinds))
        names = [name for name in names_of(accounts) if name.startswith("user")]
        title = f"{len(names):,} accounts beside {total - len(names):,} that hang, scripted server"
        report_rounds(title, ProcessTree(server.pid), accounts, names, options, server.hang_late)


@contextmanager
def polled_by(workers, count, freq):
    """Yields a slow server, once all workers are ready and beat is starting."""
    with (
        FleetServer(DELAY) as server,
        Fleet(healthy_accounts(server, count), freq, outside_redis=True) as fleet,
    ):
        for _ in range(workers):
            fleet.start("worker", "--queue=poll", f"--concurrency={SLOTS}")
        wait_until(lambda: fleet.redis.zcard(keys.HOMES) == workers, 60, interval=0.2)
        fleet.start("beat")
        yield server


def moment_of(server, polls):
    wait_until(lambda: server.polls >= polls, 60 + polls)
    return time.monotonic()


def first_polls_per_second(workers, count):
    """Each logs in. The first and the last tenth are left out, as not all slots are busy then."""
    with polled_by(workers, count, "1h") as server:
        first, last = count // 10, count - count // 10
        began = moment_of(server, first)
        return (last - first) / (moment_of(server, last) - began)


def later_polls_per_second(workers, count):
    """Every account is due all the time, and has logged in before."""
    with polled_by(workers, count, "100ms") as server:
        wait_until(lambda: server.logins >= count, 60 + count)
        began, polls = moment_of(server, server.polls + count), server.polls
        time.sleep(STEADY_SECONDS)
        return (server.polls - polls) / (time.monotonic() - began)


def workers(options):
    count = options["accounts"] or 240
    print(f"{count:,} accounts, scripted server with {DELAY * 1000:g} ms of delay, {SLOTS} slots")
    for title, rate in {"First": first_polls_per_second, "Later": later_polls_per_second}.items():
        one, four = rate(1, count), rate(4, count)
        print(
            f"  {title} polls: 1 worker {one:.1f} accounts/s, 4 workers {four:.1f}: "
            f"{four / one:.2f}x (target 3.5x)",
            flush=True,
        )


def takeover(options):
    freq = 5
    with FleetServer(DELAY) as server:
        accounts = healthy_accounts(server, options["accounts"] or 500)
        names = names_of(accounts)
        with Fleet(accounts, freq, outside_redis=True) as fleet:
            nodes = itertools.cycle([fleet.start("run")[0] for _ in range(2)])
            wait_until(lambda: server.polls >= 3 * len(names), 120)
            killed, count = wait_until(lambda: kill_mid_poll(fleet, next(nodes)), interval=2)
            wait_until(lambda: min(fleet.ends(names)) > killed, 120, interval=0.25)
            seconds = time.time() - killed
    print(
        f"{len(names):,} accounts every {freq} s on two nodes, scripted server\n"
        f"  One was killed during {count} polls. Every account had been polled again after "
        f"{seconds:.1f} s (target 20)"
    )


def kill_mid_poll(fleet, group):
    """Freeze a node, and kill it if it holds leases. Then returns when it froze, and how many."""

    def tokens():
        leases = fleet.redis.keys(f"{keys.LEASE}source:*")
        return set(fleet.redis.mget(leases) if leases else ()) - {None}

    os.killpg(group, signal.SIGSTOP)
    frozen, before = time.time(), tokens()
    time.sleep(1)  # The other node's polls end meanwhile.
    held = len(before & tokens())
    os.killpg(group, signal.SIGKILL if held else signal.SIGCONT)
    return held and (frozen, held)


PARTS = {part.__name__: part for part in (scripted, dovecot, hanging, workers, takeover)}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)), metavar="[PARTS]...")
@click.option("--accounts", type=click.IntRange(20), help="In place of each part's own number.")
@click.option("--freq", type=click.IntRange(1), default=60, help="Seconds in a round.")
@click.option("--rounds", type=click.IntRange(3), default=3, help="The first two are not counted.")
@click.option("--added", is_flag=True, help="Import the accounts, with none in the config file.")
@click.option("--outside-redis", is_flag=True, help="In place of the private one.")
def main(parts, **options):
    allow_many_open_files()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no node is left behind.
    print(f"{os.cpu_count()} cores, TLS on loopback, empty mailboxes, `idle: false`")
    for name in parts or PARTS:
        PARTS[name](options)
        print(f"  Load average in the last minute: {os.getloadavg()[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
