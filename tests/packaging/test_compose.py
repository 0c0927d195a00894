"""docker-compose.yml, checked without a Docker engine."""

import base64
import contextlib
import http.client
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.api.rig import Client
from tests.servers.deployment import POSTBELL, WEBHOOK_SECRET
from tests.servers.receiver import Receiver
from tests.servers.support import free_port, is_listening, make_mail, running, wait_until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TOKEN = "a-token-for-the-compose-test"


def find_compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        probe = [*command, "version"]
        if shutil.which(command[0]) and subprocess.run(probe, capture_output=True).returncode == 0:
            return command
    pytest.skip("Docker Compose is not installed")


def service_of(container):
    return SERVICES[container.partition("-")[0]]


def mounted_config(service):
    [volume] = service["volumes"]
    return yaml.safe_load((ROOT / volume.split(":")[0]).read_text())


def flower_status(port, password):
    credentials = base64.b64encode(f"postbell:{password}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}"} if password else {}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as flower:
        flower.request("GET", "/api/tasks", headers=headers)
        with flower.getresponse() as response:
            return response.status


def test_compose_accepts_the_file_and_passes_on_dot_env(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / ".env").write_text("IMAP_HOST=imap.example.org\n")
    output = subprocess.check_output([*find_compose(), "config"], cwd=tmp_path)
    worker = yaml.safe_load(output)["services"]["worker"]
    assert worker["environment"]["IMAP_HOST"] == "imap.example.org"


def test_the_services_that_publish_no_port_can_be_scaled():
    for name in ("worker", "beat", "watch"):
        assert not {"ports", "container_name"} & SERVICES[name].keys()


def test_only_flower_and_the_api_are_published_and_only_on_loopback():
    config = mounted_config(SERVICES["flower"])
    ports = {"flower": config["flower"]["port"], "api": config["server"]["port"]}
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {name: [f"127.0.0.1:{port}:{port}"] for name, port in ports.items()}


def test_its_commands_and_health_checks_work_as_plain_processes(dovecot, user, tmp_path):
    redis_port, flower_port, api_port = free_port(), free_port(), free_port()
    dovecot.deliver(user, [make_mail("Through the fleet")])

    def on_loopback(words):
        """Only addresses differ from the containers'."""
        for port, local in {5555: flower_port, 8000: api_port}.items():
            words = [word.replace(f":{port}/", f":{local}/") for word in words]
        return [word.replace("redis-cli", f"redis-cli -p {redis_port}") for word in words]

    def container(name):
        """A folder and an environment of its own."""
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        variables = {key: dot_env[key] for key in service_of(name).get("environment", ())}
        return {
            "cwd": folder,
            "env": {"PATH": f"{POSTBELL.parent}:{os.environ['PATH']}"} | variables,
        }

    def start(name, command):
        return stack.enter_context(running(command, tmp_path / f"{name}.log", **places[name]))

    def is_healthy(name):
        form, *words = on_loopback(service_of(name)["healthcheck"]["test"])
        command = {"CMD": words, "CMD-SHELL": ["sh", "-c", *words]}[form]
        return subprocess.run(command, capture_output=True, **places[name]).returncode == 0

    with Receiver() as receiver, contextlib.ExitStack() as stack:
        dot_env = {
            "IMAP_HOST": "localhost",
            "IMAP_USERNAME": user,
            "IMAP_PASSWORD": dovecot.password,
            "WEBHOOK_URL": receiver.url,
            "WEBHOOK_SECRET": WEBHOOK_SECRET,
            "POSTBELL_KEY": "a key of more than thirty-two characters",
            "POSTBELL_TOKEN": TOKEN,
        }
        config = mounted_config(SERVICES["worker"])
        config["redis"] = config["redis"].replace("redis:6379", f"127.0.0.1:{redis_port}")
        config["flower"] = {"host": "127.0.0.1", "port": flower_port}
        config["server"] |= {"host": "127.0.0.1", "port": api_port}
        config["sources"]["mail"] |= {"port": dovecot.tls_port, "ca_file": dovecot.ca_file}
        # Two workers, as with `--scale worker=2`.
        places = {name: container(name) for name in [*SERVICES, "worker-2"]}

        assert not any(map(is_healthy, ["redis", "api", "flower"]))
        address = ["--bind", "127.0.0.1", "--port", str(redis_port)]
        start("redis", SERVICES["redis"]["command"] + address)
        wait_until(lambda: is_healthy("redis"))
        roles = {
            name: start(name, [POSTBELL, *service_of(name)["command"]])
            for name in places.keys() - {"redis"}
        }

        [event] = wait_until(lambda: receiver.events, timeout=90)
        assert event["data"]["subject"] == "Through the fleet"
        wait_until(lambda: is_listening(flower_port), timeout=60)
        assert flower_status(flower_port, None) == 401
        assert flower_status(flower_port, "a-wrong-token") == 401
        assert flower_status(flower_port, TOKEN) == 200
        wait_until(lambda: is_listening(config["server"]["port"]))
        assert Client(config["server"]["port"]).get("/status", token=TOKEN)["running"]
        for name in SERVICES:
            wait_until(lambda name=name: is_healthy(name), timeout=60)
        assert [role.poll() for role in roles.values()] == [None] * len(roles)
        roles["worker-2"].terminate()
        assert roles["worker-2"].wait(30) == 0
        assert not is_healthy("worker-2")
