"""The vault on Redis, between threads and processes."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from postbell.config.model import NodeConfig
from postbell.errors import Unavailable
from postbell.oauth.grant import Tokens
from postbell.store import keys, vault
from postbell.store.data_key import WrongKey
from postbell.store.vault import Vaults
from tests.oauth.rig import ADA, SECRET_KEY, account, signed_in, supply_for
from tests.servers.support import wait_until

WORKER = """
import json, sys
from postbell.config.model import NodeConfig
from postbell.oauth.supply import TokenSupply
from postbell.sources.imap.settings import ImapSettings
from postbell.store import vault
from postbell.store.client import Store

url, key, account = json.loads(sys.argv[1])
vault.LOCK_SECONDS = 1
vaults = vault.Vaults(Store(url), NodeConfig(path=".", secret_key=key))
supply = TokenSupply("mail", ImapSettings(**account), vaults.of("mail"))
print(supply.key, flush=True)
for refused in sys.stdin:
    print(supply.token(refused=refused.strip()), flush=True)
"""


@pytest.fixture
def start_workers(microsoft, redis_server):
    """Processes that answer each refused token on their input with a new one."""
    command = [sys.executable, "-c", WORKER]
    command.append(json.dumps([redis_server.url, SECRET_KEY, account(microsoft)]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:

        def start(count):
            workers = [
                stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)
            ]
            assert all(worker.stdout.readline() for worker in workers)
            return workers

        yield start


def test_processes_that_renew_at_once_spend_one_refresh_token(microsoft, vaults, start_workers):
    microsoft.spends_refresh_tokens = True
    token = signed_in(microsoft, vaults).token()
    workers = start_workers(4)
    for _ in range(10):
        for worker in workers:
            print(token, file=worker.stdin, flush=True)
        [token] = {worker.stdout.readline().strip() for worker in workers}
        assert microsoft.opens(token, ADA)
    assert len(microsoft.grant_types) == 11


def test_the_lock_of_a_killed_worker_expires(microsoft, vaults, start_workers):
    supply = signed_in(microsoft, vaults)
    [worker] = start_workers(1)
    microsoft.before_token = lambda: (worker.kill(), worker.wait())
    print(file=worker.stdin, flush=True)
    assert worker.stdout.read() == ""
    assert vaults.store.redis.keys(f"{keys.VAULT_LOCK}*")
    assert microsoft.opens(supply.token(), ADA)


def test_a_living_holder_keeps_the_lock_past_its_expiry(vaults, monkeypatch):
    monkeypatch.setattr(vault, "LOCK_SECONDS", 0.6)
    monkeypatch.setattr(vault, "PATIENCE_SECONDS", 1)
    waiting = pytest.raises(Unavailable, match="Another worker")
    with vaults.of("a").lock("key"), waiting, vaults.of("b").lock("key"):
        pass
    assert not vaults.store.redis.keys(f"{keys.VAULT_LOCK}*")


def test_a_renewal_under_way_does_not_undo_a_new_sign_in(microsoft, vaults):
    supply, release = signed_in(microsoft, vaults), threading.Event()
    microsoft.before_token = release.wait
    with ThreadPoolExecutor() as pool:
        pool.submit(supply.token)
        wait_until(lambda: microsoft.grant_types)
        pool.submit(supply_for(microsoft, vaults).replace, Tokens.lasting(3600, "new"))
        release.set()
    assert supply.token() == "new"


def test_only_the_same_key_reads_an_undamaged_entry(vaults, tmp_path):
    mine = vaults.of("mail")
    mine.put("first", b"\0one\xff")
    mine.put("second", b"two")
    assert vaults.of("other").get("first") == b"\0one\xff"
    other = Vaults(vaults.store, NodeConfig(path=tmp_path, secret_key="x" * 32))
    with pytest.raises(WrongKey):
        other.of("mail").get("first")
    redis = vaults.store.redis
    for damage in [redis.hget(keys.VAULT, vaults.entry(":second")), "not base64!"]:
        redis.hset(keys.VAULT, vaults.entry(":first"), damage)
        assert mine.get("first") is None
