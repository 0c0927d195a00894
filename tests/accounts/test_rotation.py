"""What someone with the old key and an old copy of Redis can read after a rotation."""

from contextlib import closing

import pytest

from postbell.config.loader import load_config
from postbell.data_dir import DataDir
from postbell.engine.node import Node
from postbell.store import keys, nodes
from postbell.store.access import SHARED_SOCKET
from postbell.store.client import Store
from postbell.store.private_server import PrivateServer
from postbell.store.vault import unlocked_vaults
from tests.accounts.test_running import NEW_KEY, cli
from tests.oauth.rig import SECRET_KEY


def opened_by(ring, store):
    sealed = {"account a": store.redis.hget(keys.ACCOUNTS, "a")}
    sealed |= {entry.decode(): it for entry, it in store.redis.hgetall(keys.VAULT).items()}
    return [ring.open(value, place) is not None for place, value in sealed.items()]


def running_node(postbell):
    node = Node(load_config(postbell.folder / "config.yaml"), lambda _: None)
    node.join()
    return node


@pytest.mark.parametrize("first_use", ["read", "write"])
def test_a_process_follows_a_rotation_that_the_old_key_cannot(postbell, first_use):
    postbell.configure()
    data_dir = DataDir(postbell.node_config.data_dir)
    data_dir.create()
    with (
        closing(PrivateServer(data_dir, SHARED_SOCKET)) as server,
        closing(Store(server.url)) as store,
    ):
        server.start()
        cli(postbell, "sources", "add", "a", "type=mock")
        vaults = unlocked_vaults(store, postbell.node_config)
        vault, leaked = vaults.of("a"), vaults.ring
        vault.put("before", b"token")
        assert opened_by(leaked, store) == [True] * 2
        cli(postbell, "rotate-key")
        if first_use == "read":
            assert vault.get("before") == b"token"
        vault.put("after", b"later token")
        assert (vault.get("before"), vault.get("after")) == (b"token", b"later token")
        assert opened_by(leaked, store) == [False] * 3


def test_the_data_key_changes_once_every_node_has_the_new_key(postbell, outside_redis):
    postbell.configure(redis=outside_redis.url, secret_key=SECRET_KEY)
    old = running_node(postbell)
    leaked = old.vaults.ring
    postbell.configure(secret_key=NEW_KEY)
    assert "again" in cli(postbell, "rotate-key", env={"POSTBELL_OLD_KEY": SECRET_KEY})
    cli(postbell, "sources", "add", "a", "type=mock")
    old.vaults.of("a").put("key", b"token")
    assert "a" in old.sources
    nodes.leave(old.store, old.id)
    new = running_node(postbell)
    assert "encrypted anew" in cli(postbell, "rotate-key")
    assert "a" in new.sources
    assert new.vaults.of("a").get("key") == b"token"
    assert opened_by(leaked, new.store) == [False] * 2
    old.store.close()
    new.store.close()
