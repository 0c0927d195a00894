"""Signing in for the sources that call Google's APIs, and `postbell google`."""

import json
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.oauth.rig import sign_in
from tests.servers.gmail import Gmail
from tests.servers.google_cloud import ADA, GoogleCloud

BOB = "bob@example.org"
PREFIX = "https://www.googleapis.com/auth/"


class Calendars:
    name = "calendar"

    def calendarList_list(self, call):
        if "pageToken" not in call.query:
            return {"items": [{"id": call.user, "summary": "Mine"}], "nextPageToken": "2"}
        return {"items": [{"id": "t@group.example.org", "summary": "Te\x1bam"}]}

    def events_list(self, _call, _calendar_id):
        return {"kind": "calendar#events", "items": [], "nextSyncToken": "1"}

    def calendars_get(self, call, _calendar_id):
        return {"id": call.user}


class Drive:
    name = "drive"

    def changes_getStartPageToken(self, _call):
        return {"startPageToken": "1"}

    def about_get(self, call):
        return {"user": {"emailAddress": call.user}}


@pytest.fixture
def cloud(tmp_path):
    with GoogleCloud(tmp_path, Gmail(), Calendars(), Drive()) as cloud:
        cloud.tokens.person = ADA
        yield cloud


def consent(_service, url):
    build_opener(ProxyHandler({})).open(url).close()


def auth(postbell, cloud, *arguments, **options):
    return sign_in(postbell, cloud.tokens, "google", *arguments, at_page=consent, **options)


def sources(cloud, **login):
    kinds = ("google_calendar", "gmail", "google_drive")
    return {kind: {"base_url": cloud.url, **login} for kind in kinds}


@pytest.mark.parametrize("login", [{"username": ADA}, {"token_file": "absent.json"}])
def test_one_sign_in_serves_all_sources_of_an_account(postbell, cloud, login):
    postbell.configure(sources=sources(cloud, **login))
    auth(postbell, cloud, "--credentials-file", cloud.tokens.client_file())
    [grant] = cloud.tokens.refresh_tokens.values()
    assert set(grant.scope.split()) == {
        f"{PREFIX}{it}.readonly" for it in ("gmail", "calendar", "drive")
    }
    cloud.tokens.expire_access_tokens()
    assert postbell.call("check", "--connect").count("ok      source") == 3
    assert postbell.call("google", "list-calendars").splitlines() == [
        "NAME  ID",
        f"Mine  {ADA}",
        "Team  t@group.example.org",
    ]


def test_a_sign_in_as_the_wrong_user_serves_no_source(postbell, cloud):
    postbell.configure(sources=sources(cloud, username=BOB))
    client = cloud.tokens.client_file()
    output = auth(postbell, cloud, "google_calendar", "--credentials-file", client, exit_code=1)
    assert f"not of {BOB}" in output
    assert postbell.call("check", "--connect", exit_code=1).count("has not signed in") == 3


def test_two_token_files_that_do_not_exist_yet_are_two_accounts(postbell, cloud):
    both = {it: {"type": "gmail", "base_url": cloud.url, "token_file": f"{it}.json"} for it in "ab"}
    postbell.configure(sources=both)
    auth(postbell, cloud, "a", "--credentials-file", cloud.tokens.client_file())
    output = postbell.call("check", "--connect", exit_code=1)
    assert "ok      source a" in output and "FAILED  source b" in output


def test_google_auth_writes_a_private_token_file_that_sources_use(postbell, cloud):
    def write(*more, **options):
        arguments = ["auth", "--scopes", "Gmail, calendar,docs", "--token", "data/t.json", *more]
        return sign_in(
            postbell, cloud.tokens, *arguments, group="google", at_page=consent, **options
        )

    addresses = {"auth_uri": f"{cloud.url}/o/oauth2/auth", "token_uri": f"{cloud.url}/token"}
    client = cloud.tokens.write("client.json", {"installed": cloud.tokens.client | addresses})
    write("--credentials-file", client)
    path = postbell.folder / "data/t.json"
    written = path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert json.loads(written)["scopes"] == [
        f"{PREFIX}{it}.readonly" for it in ("gmail", "calendar", "drive")
    ]

    cloud.tokens.person = None
    assert "access_denied" in write(exit_code=1)
    assert [it.read_text() for it in path.parent.iterdir()] == [written]

    postbell.configure(sources=sources(cloud, token_file="data/t.json"))
    assert postbell.call("check", "--connect").count("ok      source") == 3
    listing = ["google", "list-calendars", "-c", "config.yaml", "--token-file"]
    assert BOB in postbell.call(*listing, cloud.token_file(BOB, "calendar.readonly"))
    refusal = postbell.call(*listing, cloud.token_file(BOB, "gmail.readonly"), exit_code=1)
    assert "postbell google auth --scopes calendar --token" in refusal


def test_google_auth_takes_the_base_url_of_a_named_config(postbell, cloud):
    postbell.configure(sources={"gmail": {"base_url": cloud.url, "token_file": "t.json"}})
    options = ["--credentials-file", cloud.tokens.client_file(), "--scopes", "gmail"]
    arguments = ["auth", *options, "--token", "t.json", "-c", "config.yaml"]
    sign_in(postbell, cloud.tokens, *arguments, group="google", at_page=consent)
    assert json.loads((postbell.folder / "t.json").read_text())["refresh_token"]


def test_google_auth_refuses_bad_options_before_the_sign_in(postbell, cloud):
    def refusal(scopes, token):
        options = ["--credentials-file", client, "--scopes", scopes, "--token", token]
        return postbell.call("google", "auth", *options, exit_code=1)

    client = cloud.tokens.client_file()
    assert "`mail` is none of gmail" in refusal("gmail,mail", "t.json")
    assert "would overwrite" in refusal("gmail", client)
    assert "Cannot write" in refusal("gmail", f"{client}/t.json")
