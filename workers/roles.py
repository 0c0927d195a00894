"""Which processes each long-running command, such as `postbell run` or `worker`, consists of."""

import logging
import select
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

import redis

from postbell.api.paths import needs_api
from postbell.broker import QUEUES, check_broker
from postbell.config.model import Config, FlowerSettings, ServerSettings
from postbell.data_dir import DataDir, server_token
from postbell.engine.current import node_of
from postbell.engine.node import Node
from postbell.errors import ConfigError, Unavailable
from postbell.logs import set_up_logs
from postbell.processes import allow_many_open_files
from postbell.store import accounts
from postbell.store.access import SHARED_SOCKET, redis_url, require_running
from postbell.store.account_config import never_matching
from postbell.store.client import Store
from postbell.store.private_server import PrivateServer

from .celery_app import app
from .reloading import Reloader
from .supervisor import Supervisor
from .watcher import run_watcher
from .worker import run_worker

_FOLLOW_SECONDS = 0.75

log = logging.getLogger("postbell.supervisor")


def run_command(command: str, queues: Sequence[str], concurrency: int | None) -> None:
    node = node_of(app)
    config = node.config
    node.reloads = True
    set_up_logs(node.redact, config.log_format)
    allow_many_open_files()
    supervisor = Supervisor()
    chores: list[Callable[[], None]] = []
    if command in ("run", "beat"):
        supervisor.add("beat", _run_beat)
    if command in ("run", "worker"):
        for queue in queues or QUEUES:
            supervisor.add(f"worker {queue}", partial(run_worker, queue, concurrency))
    if command == "watch" or (command == "run" and _needs_watcher(node)):
        supervisor.add("watch", run_watcher)
    with ExitStack() as stack:
        if command == "run" and not config.redis:
            chores.append(_start_private_redis(config, stack))
        else:
            require_running(config, command)
        if command == "flower" or (command == "run" and config.flower):
            supervisor.add("flower", _flower_role(config))
        if command in ("run", "api") and (api := _api_role(config, stack, asked=command == "api")):
            supervisor.add("api", api)
        if command != "flower":
            node.join()
            _warn_of_patterns(node)
            _require_broker()
            # The short timeout keeps a Redis that hangs from holding the supervisor up.
            store = stack.enter_context(closing(Store(redis_url(config), timeout=1)))
            chores.append(_following_changes(command, supervisor, store))
        if command == "run" and sys.stderr.isatty():
            from .progress import BackfillBar

            chores.append(BackfillBar(node.store).update)
        app.loader.import_default_modules()  # Once, for all children.
        log.info(
            "postbell.started %s: %d source(s), %d sink(s)",
            command,
            len(config.sources) + (command != "flower" and accounts.count_accounts(node.store)),
            len(node.sinks),
        )
        supervisor.run(chores)
        node_of(app).leave()
    log.info("postbell.stopped %s", command)


def _warn_of_patterns(node: Node) -> None:
    for fault in never_matching(node.config, node.store):
        log.warning("config.never_matches %s", fault)


def _needs_watcher(node: Node) -> bool:
    """Whether the config file does."""
    listens = any(gateway.listeners() for gateway in node.gateways)
    return listens or any(node.sources[name].pushes for name in node.config.sources)


def _following_changes(command: str, supervisor: Supervisor, store: Store) -> Callable[[], None]:
    """Returns the chore that answers reloads, and starts a watcher once `run` needs one."""

    def vet(node: Node) -> None:
        if needs_api(node.config) and command == "run" and "api" not in supervisor:
            raise ConfigError("This config needs the HTTP API, which only a restart can start.")
        _warn_of_patterns(node)

    reloader = Reloader(supervisor, store, vet)
    next_look = 0.0

    def follow() -> None:
        nonlocal next_look
        if time.monotonic() < next_look:
            return
        next_look = time.monotonic() + _FOLLOW_SECONDS
        before = node_of(app)
        with suppress(redis.RedisError):  # The children's heartbeats report that.
            reloader.answer_requests()
        if command != "run" or "watch" in supervisor:
            return
        node = node_of(app)
        with suppress(redis.RedisError):
            if (node is not before and _needs_watcher(node)) or accounts.any_needs_watcher(store):
                supervisor.add("watch", run_watcher)

    return follow


def _start_private_redis(config: Config, stack: ExitStack) -> Callable[[], None]:
    """Returns the chore that keeps it running."""
    data_dir = DataDir(config.data_dir)
    server = PrivateServer(data_dir, SHARED_SOCKET)
    if not stack.enter_context(data_dir.lock("run", wait=False)):
        raise ConfigError(
            f"Another `postbell run` uses {data_dir.path}. Stop it, or add to it with "
            "`postbell worker`."
        )
    stack.enter_context(data_dir.lock("redis", wait=True))
    stack.enter_context(closing(server)).start()

    def keep_running() -> None:
        server.kill_if_frozen()
        if not server.is_running():
            log.warning("process.died redis-server; starting it again. %s", server.last_words())
            server.start()

    return keep_running


def _require_broker() -> None:
    """One that is only down is waited for; a refused login would never heal."""
    try:
        check_broker(app)
    except Unavailable as error:
        log.warning("broker.unavailable %s", error)


def _run_beat() -> None:
    app.Beat(quiet=True).run()


def _listen(key: str, address: FlowerSettings | ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except (OSError, TypeError) as error:  # The latter for a host that IDNA cannot encode.
        raise ConfigError(f"{key}: cannot listen there; change its host or port. {error}") from None


def _api_role(config: Config, stack: ExitStack, *, asked: bool) -> Callable[[], None] | None:
    """None if the API cannot start and nothing asks for it, so that `run`s can share a machine."""
    is_needed = needs_api(config) or asked
    try:
        token = server_token(config, "the HTTP API")
        # Held here, so that no other program takes the port while the child starts or restarts.
        listener = stack.enter_context(_listen("server", config.server))
    except ConfigError as error:
        if is_needed:
            raise
        log.info("api.skipped %s", error)
        return None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    host, port = listener.getsockname()[:2]
    log.info("api.started status page at http://%s:%d/", f"[{host}]" if ":" in host else host, port)

    def run() -> None:
        node = node_of(app)
        node.stay_alive()
        # The server is imported at the first connection: an unused API costs no time or memory.
        select.select([listener], [], [])
        from postbell.api.server import ApiServer

        node.accounts.follow()
        ApiServer(node, token).run([listener])

    return run


def _flower_role(config: Config) -> Callable[[], None]:
    address = config.flower or FlowerSettings.model_validate({})
    token = server_token(config, "Flower")
    _listen("flower", address).close()

    def run() -> None:
        from .dashboard import run_flower  # Only its own process pays for the import.

        run_flower(address, token)

    return run
