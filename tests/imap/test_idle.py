"""`ImapSource.watch`, against real servers and against one that a test speaks for."""

import asyncio
import contextlib
import queue
import ssl
import threading
import time
import tracemalloc

import pytest
import trustme

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.imap import idle, idle_connection
from tests.imap.rig import Rig, mail
from tests.servers.deployment import imap_account
from tests.servers.pymap import pymap
from tests.servers.support import wait_until


class Watch:
    def __init__(self, loop, source):
        self.notices = 0
        self.outcome = asyncio.run_coroutine_threadsafe(source.watch(self._notice), loop)

    def _notice(self):
        self.notices += 1

    def wait_for(self, notices):
        wait_until(lambda: self.notices >= notices or self.outcome.done(), interval=0.005)
        assert self.notices >= notices, self.outcome.result()

    @contextlib.contextmanager
    def expecting_notice(self):
        before = self.notices
        yield
        self.wait_for(before + 1)


@pytest.fixture
def watch():
    """Call it with settings to start a `Watch`. All share one loop, in another thread."""
    started, stop = queue.Queue(), asyncio.Event()

    async def serve():
        started.put(asyncio.get_running_loop())
        await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    loop = started.get()
    yield lambda **settings: Watch(loop, Rig(**settings).source)
    loop.call_soon_threadsafe(stop.set)
    thread.join()


class Idler:
    """The server's end of a connection that has just sent IDLE."""

    def __init__(self, exchange):
        self.exchange = exchange
        self.send = exchange.send
        self.over = threading.Event()

    def hear(self):
        return self.exchange.rfile.readline()

    def finish(self, last_words=b""):
        """Answer the client's DONE, and let the server go on to its next command."""
        assert self.hear() == b"DONE\r\n"
        self.send(last_words + b"TAG OK Idle completed\r\n")
        self.over.set()


@pytest.fixture
def next_idle(server):
    """Call it to wait for an IDLE command, which the test then answers through the `Idler`."""
    arrived, idlers = queue.Queue(), []

    def hand_over(exchange):
        idlers.append(idler := Idler(exchange))
        exchange.connection.settimeout(30)
        arrived.put(idler)
        idler.over.wait(60)

    server.capabilities += " IDLE"
    server.on("^IDLE", hand_over)
    yield lambda: arrived.get(timeout=30)
    server.rules.clear()
    for idler in idlers:
        idler.over.set()


@pytest.fixture
def quick_renewal(monkeypatch):
    monkeypatch.setattr(idle_connection, "RENEW_SECONDS", 0.2)


@pytest.fixture
def idling(watch, rig, next_idle):
    """Call it with settings for a `Watch` whose IDLE has begun, and the server's end of it."""

    def begin(**settings):
        watching = watch(**rig.settings | settings)
        idler = next_idle()
        idler.send(b"+ idling\r\n")
        watching.wait_for(1)
        return watching, idler

    return begin


def notices_from(watching, idler, *packets):
    """Send the packets and then BYE, so that the count is final."""
    before = watching.notices
    for packet in packets:
        idler.send(packet)
        time.sleep(0.02)  # So that each is read by itself.
    idler.send(b"* BYE enough\r\n")
    with pytest.raises(Unavailable, match="enough"):
        watching.outcome.result(30)
    return watching.notices - before


def accept_idle(exchange):
    exchange.send(b"+ idling\r\n")
    exchange.hang()


def examined(server):
    return [command.split('"')[1] for command in server.commands if command.startswith("EXAMINE")]


@pytest.fixture(params=["tls", "starttls", "pymap"])
def real(request, dovecot, user, tmp_path):
    """An account's settings, and a client for it."""
    with contextlib.ExitStack() as stack:
        server, settings = dovecot, imap_account(dovecot, user)
        if request.param == "starttls":
            settings |= {"security": "starttls", "port": dovecot.plain_port}
        elif request.param == "pymap":
            server = stack.enter_context(pymap(tmp_path))
            settings = {"port": server.port, "security": "none"}
            settings |= {"username": server.user, "password": server.password}
        yield settings, stack.enter_context(server.client(settings["username"]))


def test_a_real_server_announces_mail_across_renewals(real, watch, monkeypatch):
    monkeypatch.setattr(idle_connection, "RENEW_SECONDS", 0.1)
    settings, owner = real
    watching = watch(**settings)
    watching.wait_for(1)
    for number in range(8):
        with watching.expecting_notice():
            owner.append("INBOX", mail(number))


def test_each_mailbox_on_dovecot_is_watched_also_one_that_appears_later(
    dovecot, user, watch, monkeypatch
):
    monkeypatch.setattr(idle, "LOOK_AGAIN_SECONDS", 0.2)
    watching = watch(**imap_account(dovecot, user), mailbox=["\\Sent", "INBOX", "Entwürfe*"])
    watching.wait_for(2)
    with watching.expecting_notice():
        dovecot.deliver(user, [], "Entwürfe 2")
    for mailbox in ("INBOX", "Sent", "Entwürfe 2"):
        with watching.expecting_notice():
            dovecot.deliver(user, [mail("new")], mailbox)


def test_the_first_notice_waits_until_idle_has_begun(watch, rig, next_idle):
    watching = watch(**rig.settings)
    assert notices_from(watching, next_idle(), b"* OK Soon\r\n") == 0


@pytest.mark.parametrize(
    "answer", [b"* 1 EXISTS\r\n+ idling\r\n", b"+ idling\r\n* 1 EXISTS\r\n", b"+\r\n* 1 EXISTS\r\n"]
)
def test_a_notice_next_to_the_start_of_a_renewed_idle_counts(
    quick_renewal, idling, next_idle, answer
):
    watching, idler = idling()
    idler.finish()
    assert notices_from(watching, next_idle(), answer) == 1


def test_a_notice_during_done_counts_and_a_renewal_alone_does_not(quick_renewal, idling, next_idle):
    watching, idler = idling()
    idler.finish()
    idler = next_idle()
    idler.send(b"+ idling\r\n")
    idler.finish(b"* 1 EXISTS\r\n")
    next_idle()
    assert watching.notices == 2


def test_a_line_that_a_renewal_interrupts_counts(quick_renewal, idling):
    watching, idler = idling()
    with watching.expecting_notice():
        idler.send(b"* 1 EXI")
        idler.finish(b"STS\r\n")


@pytest.mark.parametrize(
    ("packets", "notices"),
    [
        ([b"* 1 EXISTS\r\n* 1 RECENT\r\n"], 1),
        ([bytes([byte]) for byte in b"* 12 EXISTS\r\n"], 1),
        ([b"\r\n *  1  exists \n"], 1),
        ([b"* OK " + b"x" * 40_000, b"\r\n* 1 EXISTS\r\n"], 1),
        ([b"* OK Still here\r\n", b"* OK * 1 EXISTS\r\n", b"\xff\0\r\n"], 0),
        ([b"* 1 EXPUNGE\r\n", b"* 1 FETCH (FLAGS (\\Seen))\r\n"], 0),
    ],
)
def test_what_is_a_notice(idling, packets, notices):
    assert notices_from(*idling(), *packets) == notices


@pytest.mark.parametrize(
    ("key", "wanted", "other"),
    [
        ("track_flags", b"* 1 FETCH (FLAGS ())\r\n", b"* 1 EXPUNGE\r\n"),
        ("track_deletions", b"* 1 EXPUNGE\r\n", b"* 1 FETCH (FLAGS ())\r\n"),
    ],
)
def test_tracked_changes_are_notices(idling, key, wanted, other):
    assert notices_from(*idling(**{key: True}), wanted) == 1
    assert notices_from(*idling(**{key: True}), other) == 0


def test_a_notice_held_by_the_tls_layer_counts(server, idling, tmp_path, monkeypatch):
    monkeypatch.setattr(idle_connection, "_READ_BYTES", 64)
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def start_tls(exchange):
        exchange.send(b"TAG OK Begin\r\n")
        with (
            context.wrap_socket(exchange.connection.dup(), server_side=True) as secured,
            contextlib.suppress(OSError),
        ):
            server.greeting = b""
            type(exchange)(secured, exchange.client_address, exchange.server)

    server.on("STARTTLS", start_tls)
    watching, idler = idling(security="starttls", ca_file=tmp_path / "ca.pem")
    with watching.expecting_notice():
        idler.send(b"* OK Still here\r\n" * 20 + b"* 1 EXISTS\r\n")


def test_silent_death_is_found_at_the_renewal(quick_renewal, idling):
    watching, _ = idling(timeout=1)
    with pytest.raises(Unavailable, match="no answer to IDLE in 1 s"):
        watching.outcome.result(30)


def test_a_closed_connection_raises(server, idling):
    watching, _ = idling()
    server.drop_connections()
    with pytest.raises(Unavailable, match="closed the connection"):
        watching.outcome.result(30)


@pytest.mark.parametrize(
    ("answer", "message", "retry_after"),
    [
        (b"TAG NO Not for s3cret-word\r\n", r'ended IDLE: "NO Not for \*\*\*"', 0),
        (b"+ idling\r\nTAG OK Timeout\r\n", "ended IDLE", 0),
        (b"+ idling\r\n* BYE Session expired\r\n", "Session expired", 0),
        (b"* BYE [OVERQUOTA] Too much\r\n", "over its quota", 3600),
    ],
)
def test_a_dismissal_raises(server, watch, rig, answer, message, retry_after):
    server.capabilities += " IDLE"
    server.on("^IDLE", answer)
    with pytest.raises(Unavailable, match=message) as raised:
        watch(**rig.settings).outcome.result(30)
    assert raised.value.retry_after == retry_after
    assert server.count("^IDLE") == 1


@pytest.mark.parametrize("flood", [b"* 1 EXISTS\r\n", b"x"])
def test_a_flood_is_slowed_down_and_others_are_heard(idling, flood):
    flooded, flooder = idling()
    calm, idler = idling()
    flooder.exchange.connection.settimeout(0.5)
    block = flood * 10_000
    tracemalloc.start()
    try:
        with pytest.raises(TimeoutError):  # The client does not keep up, on purpose.
            flooder.exchange.connection.sendall(block * (20_000_000 // len(block)))
        tracemalloc.reset_peak()
        with calm.expecting_notice():
            idler.send(b"* 1 EXISTS\r\n")
        assert tracemalloc.get_traced_memory()[1] < 300_000
    finally:
        tracemalloc.stop()
    assert not flooded.outcome.done()


def test_a_server_without_idle_has_no_push(server, watch, rig):
    watching = watch(**rig.settings)
    assert watching.outcome.result(30) is None
    assert (watching.notices, server.count("^IDLE")) == (0, 0)
    wait_until(lambda: not server.sockets)


def test_a_wrong_password_is_tried_once(server, watch, rig):
    with pytest.raises(CredentialsRejected):
        watch(**rig.settings | {"password": "wrong"}).outcome.result(30)
    assert server.count("^LOGIN") == 1


def test_a_login_that_hangs_ends(server, watch, rig):
    server.on("^LOGIN", lambda exchange: exchange.hang())
    with pytest.raises(Unavailable, match="timed out"):
        watch(**rig.settings, timeout=0.3).outcome.result(30)


def test_cancelling_logs_out(idling):
    watching, idler = idling()
    watching.outcome.cancel()
    assert idler.exchange.rfile.read() == b"DONE\r\nbye LOGOUT\r\n"


def test_cancelling_during_the_login_leaves_no_connection(server, watch, rig):
    server.capabilities += " IDLE"
    go_on = threading.Event()
    server.on("^LOGIN", lambda exchange: go_on.wait(30) and exchange.behave())
    watching = watch(**rig.settings)
    wait_until(lambda: server.count("^LOGIN"))
    watching.outcome.cancel()
    go_on.set()
    wait_until(lambda: not server.sockets)
    assert server.commands[-1] == "LOGOUT"
    assert not server.count("^IDLE")


@pytest.fixture
def many_mailboxes(server):
    server.capabilities += " IDLE"
    server.on("^IDLE", accept_idle)
    for name in "ABCDEFG":
        server.folder(name)


def test_inbox_comes_first_up_to_the_cap(server, many_mailboxes, watch, rig):
    watching = watch(**rig.settings, mailbox=["Missing", "G", "*"])
    watching.wait_for(idle.MOST_MAILBOXES)
    opened = [name for name in examined(server) if name != "Missing"]
    assert opened == ["INBOX", "G", "A", "B", "C"]
    assert len(server.sockets) == idle.MOST_MAILBOXES


def test_one_broken_connection_closes_the_others(server, many_mailboxes, watch, rig):
    server.rules.clear()
    server.on("^IDLE", accept_idle, times=2)
    server.on("^IDLE", lambda exchange: exchange.drop())
    with pytest.raises(Unavailable):
        watch(**rig.settings, mailbox=["A", "B", "C"]).outcome.result(30)
    wait_until(lambda: not server.sockets)


def test_a_refused_second_connection_leaves_the_first(
    server, many_mailboxes, watch, rig, monkeypatch
):
    monkeypatch.setattr(idle, "LOOK_AGAIN_SECONDS", 0.1)
    server.on("^LOGIN", lambda exchange: exchange.behave(), times=1)
    server.on("^LOGIN", b"TAG NO Too many simultaneous connections\r\n", times=2)
    watch(**rig.settings, mailbox=["A", "INBOX"]).wait_for(2)
    assert examined(server) == ["INBOX", "A"]


def test_accounts_share_a_few_threads(dovecot, user, watch):
    count = idle.LOGIN_THREADS * 2
    before = threading.active_count()
    for watching in [watch(**imap_account(dovecot, f"{user}-{n}")) for n in range(count)]:
        watching.wait_for(1)
    assert threading.active_count() - before <= idle.LOGIN_THREADS
