"""Delegated and app-only access to Graph, shared mailboxes and national clouds."""

import subprocess

import pytest
import yaml
from pydantic import ValidationError

from postbell.errors import CredentialsRejected
from postbell.oauth.supply import TokenSupply
from postbell.sources.outlook.graph import Graph as GraphClient
from postbell.sources.outlook.settings import OutlookSettings
from tests.servers.graph import ADA, Graph, Mailbox
from tests.servers.postbell import BIN
from tests.servers.support import make_mail
from tests.sources.rig import SourceRig

HELP = "help@example.org"
MINIMAL = {"type": "outlook", "username": ADA, "client_id": "app"}


@pytest.fixture
def graph(tmp_path):
    with Graph(tmp_path) as service:
        service.mailboxes[HELP] = Mailbox()
        for address, mailbox in service.mailboxes.items():
            mailbox.add(make_mail(f"for {address}"))
        yield service


def sign_in(graph, rig, person):
    graph.tokens.person = person
    supply = TokenSupply(rig.name, rig.source().settings, rig.vault)
    supply.replace(supply.grant.sign_in_by_code(lambda _: None, 30))


def summaries(rig):
    return [event.summary for event in rig.poll()]


def test_a_user_signs_in_again_and_keeps_the_cursor(graph):
    rig = SourceRig(**graph.settings(app_only=False))
    with pytest.raises(CredentialsRejected, match="postbell auth microsoft tested"):
        rig.poll()
    sign_in(graph, rig, ADA)
    graph.tokens.expire_access_tokens()
    assert summaries(rig) == [f"for {ADA}"]
    graph.tokens.revoke()
    with pytest.raises(CredentialsRejected, match="AADSTS50173"):
        rig.poll()
    sign_in(graph, rig, ADA)
    rig.forget_event_ids()
    assert summaries(rig) == []


def test_a_shared_mailbox_needs_full_access(graph):
    rig = SourceRig(**graph.settings(app_only=False) | {"username": HELP, "sign_in_as": ADA})
    sign_in(graph, rig, ADA)
    with pytest.raises(CredentialsRejected, match=r"ErrorAccessDenied.*Full Access"):
        rig.poll()
    graph.tokens.full_access.add((ADA, HELP))
    assert summaries(rig) == [f"for {HELP}"]


def test_another_mailbox_under_the_same_name_starts_afresh(graph):
    rig = SourceRig(**graph.settings())
    rig.poll()
    rig.settings["username"] = HELP
    assert summaries(rig) == [f"for {HELP}"]
    rig.settings["username"] = "nobody@example.org"
    with pytest.raises(CredentialsRejected, match=r"nobody@example\.org has a mailbox.*Mail\.Read"):
        rig.poll()


def test_the_auth_command_refuses_the_wrong_user(graph, tmp_path):
    config = {"sources": {"mail": graph.settings(app_only=False)}, "sinks": {"stdout": {}}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    for person, said in [(HELP, "Nothing was stored"), (ADA, "Signed in")]:
        graph.tokens.person = person
        command = [BIN / "postbell", "auth", "microsoft"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert said in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("cloud", "login_host", "graph_host"),
    [
        ("global", "login.microsoftonline.com", "graph.microsoft.com"),
        ("us_gov", "login.microsoftonline.us", "graph.microsoft.us"),
        ("us_dod", "login.microsoftonline.us", "dod-graph.microsoft.us"),
        ("china", "login.chinacloudapi.cn", "microsoftgraph.chinacloudapi.cn"),
    ],
)
def test_each_cloud_has_its_hosts_and_its_scope(graph, cloud, login_host, graph_host):
    settings = OutlookSettings(**MINIMAL, cloud=cloud)
    assert settings.login_url == f"https://{login_host}"
    assert GraphClient(settings, None).origin == f"https://{graph_host}"
    graph.resource = f"https://{graph_host}"
    assert summaries(SourceRig(**graph.settings(), cloud=cloud)) == [f"for {ADA}"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"base_url": "https://graph.microsoft.us/"}, "cloud: us_gov"),
        ({"mailbox": "\\All"}, "no special use"),
        ({"mailbox": []}, "at least one"),
        ({"username": "Ada <ada@example.org>"}, "only the address"),
        ({"client_id": None}, "add `client_id`"),
        ({"client_secret": "s"}, "needs `tenant`"),
        ({"since": "2026"}, "2026-01-31"),
    ],
)
def test_bad_settings(keys, said):
    with pytest.raises(ValidationError, match=said):
        OutlookSettings(**MINIMAL | keys)
