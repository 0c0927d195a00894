"""Which processes each long-running command, such as `postbell run` or `worker`, consists of."""

import logging
import select
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial

from postbell.api.paths import needs_api
from postbell.broker import QUEUES, check_broker
from postbell.config.model import Config, FlowerSettings, ServerSettings
from postbell.config.reachability import impossible_paths, unmatchable_patterns
from postbell.data_dir import DataDir, server_token
from postbell.engine.current import node_of
from postbell.engine.node import Node
from postbell.errors import ConfigError, Unavailable
from postbell.logs import set_up_logs
from postbell.processes import allow_many_open_files
from postbell.store.access import SHARED_SOCKET, require_running
from postbell.store.private_server import PrivateServer

from .celery_app import app
from .supervisor import supervise
from .watcher import run_watcher
from .worker import run_worker

log = logging.getLogger("postbell.supervisor")


def run_command(command: str, queues: Sequence[str], concurrency: int | None) -> None:
    node = node_of(app)
    config = node.config
    set_up_logs(node.redact)
    allow_many_open_files()
    roles: dict[str, Callable[[], None]] = {}
    chores: list[Callable[[], None]] = []
    if command in ("run", "beat"):
        roles["beat"] = _run_beat
    if command in ("run", "worker"):
        for queue in queues or QUEUES:
            roles[f"worker {queue}"] = partial(run_worker, queue, concurrency)
    if command == "watch" or (command == "run" and _needs_watcher(node)):
        roles["watch"] = run_watcher
    with ExitStack() as stack:
        if command == "run" and not config.redis:
            chores.append(_start_private_redis(config, stack))
        else:
            require_running(config, command)
        if command == "flower" or (command == "run" and config.flower):
            roles["flower"] = _flower_role(config)
        if command in ("run", "api") and (api := _api_role(node, stack, asked=command == "api")):
            roles["api"] = api
        if command != "flower":
            for fault in unmatchable_patterns(config) + impossible_paths(config):
                log.warning("config.never_matches %s", fault)
            node.join()
            _require_broker()
        if command == "run" and sys.stderr.isatty():
            from .progress import BackfillBar

            chores.append(BackfillBar(node.store).update)
        app.loader.import_default_modules()  # Once, for all children.
        log.info(
            "postbell.started %s: %d source(s), %d sink(s)",
            command,
            len(node.sources),
            len(node.sinks),
        )
        supervise(roles, chores)
        node.leave()
    log.info("postbell.stopped %s", command)


def _needs_watcher(node: Node) -> bool:
    listens = any(gateway.listeners() for gateway in node.gateways)
    return listens or any(source.pushes for source in node.sources.values())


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


def _api_role(node: Node, stack: ExitStack, *, asked: bool) -> Callable[[], None] | None:
    """None if the API cannot start and nothing asks for it, so that `run`s can share a machine."""
    config = node.config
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
    log.info("api.started on %s, port %d", *listener.getsockname()[:2])

    def run() -> None:
        node.stay_alive()
        # The server is imported at the first connection: an unused API costs no time or memory.
        select.select([listener], [], [])
        from postbell.api.server import ApiServer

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
