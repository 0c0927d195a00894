"""The store that the commands are timed on."""

import json
import subprocess

from benchmarks.fleet_server import FleetServer
from benchmarks.interfaces import accounts_at, at_rest
from benchmarks.measure import mail_config, started_with
from benchmarks.programs import postbell
from tests.servers.deployment import POSTBELL
from tests.servers.support import free_port, wait_until


def test_a_store_at_rest_has_healthy_sources_and_polls_only_when_asked():
    with FleetServer() as server:
        accounts = [it | {"idle": False} for it in accounts_at(server, 3)]
        config = mail_config(accounts, f"http://127.0.0.1:{free_port()}/")
        config["server"] = {"port": free_port()}
        with at_rest(config) as config, started_with(postbell(), config) as (_, folder):
            wait_until(lambda: "postbell.started" in (folder / "output.log").read_text())
            subprocess.run([POSTBELL, "poll", "user0", "--wait"], cwd=folder, check=True)
            status = json.loads(subprocess.check_output([POSTBELL, "status", "-j"], cwd=folder))
        assert [it["state"] for it in status["sources"].values()] == ["ok"] * 3
        assert server.logins == 1
