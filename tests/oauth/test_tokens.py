"""Each grant against its token service, with the vault on Redis."""

import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from postbell.errors import CredentialsRejected, Unavailable
from tests.oauth.rig import ADA, assert_no_secret, signed_in, supply_for
from tests.servers.google_tokens import MAIL_SCOPE, TOKEN_URI, key_pem, rsa_key
from tests.servers.microsoft_tokens import refusal
from tests.servers.support import free_port


@pytest.fixture(params=["google user", "service account", "microsoft user", "microsoft app"])
def grant(request, vaults):
    """A service, and a function that makes a supply with a right to Ada's mailbox."""
    service = request.getfixturevalue("microsoft" if "microsoft" in request.param else "google")
    keys = {}
    if request.param == "google user":
        keys = {"token_file": service.token_file(ADA, token_uri=TOKEN_URI)}
    elif request.param == "service account":
        service.workspace_users.add(ADA)
        keys = {"service_account_file": service.service_account_file(token_uri=TOKEN_URI)}
    elif request.param == "microsoft app":
        service.full_access.add((None, ADA))
        keys = {"client_secret": service.client_secret}
    make = signed_in if request.param == "microsoft user" else supply_for
    return service, lambda **changes: make(service, vaults, **keys | changes)


def test_a_token_is_kept_until_it_is_refused(grant, monkeypatch):
    monkeypatch.setenv("MSAL_FORCE_REGION", "westus")
    service, make = grant
    supply = make()
    first = supply.token()
    assert service.opens(first, ADA)
    assert supply.token() == first
    second = supply.token(refused=first)
    assert second != first and service.opens(second, ADA)
    assert supply.token(refused=first) == second
    assert len(service.grant_types) == 2


def test_a_token_is_renewed_before_it_ends(grant, monkeypatch):
    service, make = grant
    supply = make(base_url=service.plain_url)
    first, now = supply.token(), datetime.now().timestamp()
    monkeypatch.setattr("postbell.oauth.supply.time.time", lambda: now + 3000)
    assert supply.token() == first
    monkeypatch.setattr("postbell.oauth.supply.time.time", lambda: now + 3500)
    assert supply.token() != first


def test_a_failing_service_is_an_outage(grant):
    service, make = grant
    supply = make()
    replies = [
        (500, {}, {"error": "invalid_grant"}),
        (502, {}, b"<html>Bad gateway</html>"),
        (400, {}, {"error": "temporarily_unavailable"}),
        (403, {}, b"Blocked by the proxy"),
        (307, {"Location": f"{service.url}/token"}, b""),
        (200, {}, b"\xff Sign in to this network"),
        (200, {}, b"[" * 100_000),
        (200, {}, {"token_type": "Bearer"}),
        (200, {}, {"access_token": "a\1user=other", "expires_in": 1}),
        (200, {}, {"access_token": "a", "expires_in": "soon"}),
        (200, {"Content-Length": 500}, b'{"access_token": "cut'),
    ]
    for reply in replies:
        service.interruptions.append(reply)
        with pytest.raises(Unavailable, match=r"(token service at|No answer from) 127\.0\.0\.1"):
            supply.token()
    assert service.opens(supply.token(), ADA)
    assert len(service.grant_types) == len(replies) + 1


def test_throttling_holds_back_further_requests(grant):
    service, make = grant
    supply = make()
    service.interruptions.append((429, {"Retry-After": "120"}, {"error": "slow_down"}))
    for _ in range(2):
        with pytest.raises(Unavailable) as raised:
            supply.token()
        assert 100 < raised.value.retry_after <= 120
    assert len(service.grant_types) == 1


def test_an_unreachable_or_untrusted_service_is_an_outage(grant):
    service, make = grant
    with pytest.raises(Unavailable, match="Could not connect"):
        make(base_url=f"https://127.0.0.1:{free_port()}").token()
    with pytest.raises(Unavailable, match="set `ca_file`"):
        make(ca_file=None).token()
    assert service.grant_types == []


def test_a_silent_service_is_given_up_in_time(microsoft, vaults):
    release = threading.Event()
    microsoft.before_token = release.wait
    with pytest.raises(Unavailable, match="timed out"):
        signed_in(microsoft, vaults).token(within=0.2)
    release.set()


def test_an_error_that_echoes_the_token_shows_none(microsoft, vaults):
    supply = signed_in(microsoft, vaults)
    echo = f"Bad token {microsoft.secrets[-1]}"
    microsoft.interruptions.append((400, {}, {"error": "invalid_grant", "error_description": echo}))
    with pytest.raises(CredentialsRejected, match=r"Bad token \*\*\*") as raised:
        supply.token()
    assert_no_secret(microsoft, str(raised.value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_names_its_service_and_is_only_read(google, vaults, encoding):
    google.spends_refresh_tokens = True
    path = Path(google.token_file(ADA))
    path.write_text(path.read_text(), encoding)
    before, token = path.read_bytes(), None
    for _ in range(3):
        token = supply_for(google, vaults, token_file=path, base_url=None).token(refused=token)
    assert google.opens(token, ADA)
    assert path.read_bytes() == before


def test_a_token_files_own_token_serves_while_it_lasts(google, vaults):
    for hours, is_used in [(1, True), (-1, False)]:
        expiry = f"{datetime.now(UTC) + timedelta(hours=hours):%Y-%m-%dT%H:%M:%S.%f}Z"
        path = google.token_file(ADA, token="in-file", expiry=expiry)
        assert (supply_for(google, vaults, token_file=path).token() == "in-file") == is_used


def test_a_replaced_token_file_ends_a_revoked_grant(google, vaults):
    supply = supply_for(google, vaults, "my mail", token_file=google.token_file(ADA))
    token = supply.token()
    google.revoke()
    with pytest.raises(CredentialsRejected, match=r"revoked.*`postbell auth google 'my mail'`"):
        supply.token(refused=token)
    assert google.opens(supply_for(google, vaults, token_file=google.token_file(ADA)).token(), ADA)


def test_googles_refusals_name_their_fix(google, vaults):
    def refused(fix, **keys):
        with pytest.raises(CredentialsRejected, match=fix):
            supply_for(google, vaults, **keys).token()

    refused("has not signed in yet; run `postbell auth google mail`")
    refused("There is no .*absent.json", token_file=google.folder / "absent.json")
    refused("--credentials-file", token_file=google.token_file(ADA, client_secret="old"))
    refused("has no `client_id`", token_file=google.token_file(ADA, client_id=None))
    refused("no http or https URL", token_file=google.token_file(ADA, token_uri="token"))
    refused("not a JSON file", token_file=google.ca_file)
    refused("is an OAuth client", token_file=google.client_file())
    refused("give it as `service_account_file`", token_file=google.service_account_file())
    refused("give it as `token_file`", service_account_file=google.token_file(ADA))
    refused("damaged", service_account_file=google.service_account_file(private_key="x"))
    refused("is a user of the Workspace", service_account_file=google.service_account_file())
    google.workspace_users.add(ADA)
    other_key = google.service_account_file(private_key=key_pem(rsa_key("other")).decode())
    refused("key of reader@.* is active", service_account_file=other_key)
    google.delegated_scopes.clear()
    fix = f"Domain-wide delegation, allow {MAIL_SCOPE} for client ID 104729"
    refused(fix, service_account_file=google.service_account_file())


def test_microsofts_refusals_name_their_fix(microsoft, vaults):
    def refused(fix, supply):
        with pytest.raises(CredentialsRejected, match=fix) as raised:
            supply.token()
        assert "Trace ID" not in str(raised.value)

    refused("has not signed in yet", supply_for(microsoft, vaults))
    refused("Value, not its ID.*poll mail", supply_for(microsoft, vaults, client_secret="id"))
    refused("set `client_id`", signed_in(microsoft, vaults, client_id="other"))
    refused("set `tenant`", signed_in(microsoft, vaults, tenant="other.example"))
    supply = signed_in(microsoft, vaults)
    microsoft.interruptions.append(refusal("invalid_grant", 65001, "No consent.").reply)
    refused("grant admin consent", supply)
    microsoft.revoke()
    refused("AADSTS50173.*; run `postbell auth microsoft mail`", supply)
    microsoft.interruptions.append(refusal("invalid_grant", 50196, "Request loop.").reply)
    with pytest.raises(Unavailable, match="AADSTS50196"):
        supply.token()


def test_an_apps_mailboxes_share_one_token(microsoft, vaults):
    keys = {"client_secret": microsoft.client_secret}
    supplies = [supply_for(microsoft, vaults, name, username=name, **keys) for name in "abc"]
    assert len({supply.token() for supply in supplies}) == len(microsoft.grant_types) == 1


def test_an_app_proves_itself_with_a_certificate_in_any_usual_form(microsoft, vaults, tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("app.example.org", key_type=trustme.KeyType.RSA)
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pem = issued.cert_chain_pems[0].bytes()
    microsoft.certificate = certificate = x509.load_pem_x509_certificate(pem)
    microsoft.full_access.add((None, ADA))
    locked = serialization.BestAvailableEncryption(b"007")
    pfx = pkcs12.serialize_key_and_certificates(b"app", key, certificate, None, locked)

    def token(content, password=None):
        (tmp_path / "app").write_bytes(content)
        keys = {"certificate_file": tmp_path / "app", "certificate_password": password}
        return supply_for(microsoft, vaults, **keys).token()

    for content, password in [(pem, None), (key_pem(key), None), (pfx, "wrong"), (b"", None)]:
        with pytest.raises(CredentialsRejected, match="must hold a certificate with its private"):
            token(content, password)
    assert microsoft.opens(token(key_pem(key) + pem), ADA)
    assert microsoft.opens(token(authority.cert_pem.bytes() + pem + key_pem(key, b"x"), "x"), ADA)
    assert microsoft.opens(token(pfx, "007"), ADA)
    other = authority.issue_cert("other.example.org", key_type=trustme.KeyType.RSA)
    with pytest.raises(CredentialsRejected, match="upload the certificate"):
        token(other.private_key_and_cert_chain_pem.bytes())
