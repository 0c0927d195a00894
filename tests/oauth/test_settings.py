import subprocess
import sys

import pytest

from postbell.config.loader import load_config
from postbell.errors import ConfigError


def write(folder, keys):
    (folder / "f").touch()
    path = folder / "config.yaml"
    path.write_text(f"sources: {{imap: {{username: ada, {keys}}}}}")
    return path


@pytest.mark.parametrize(
    ("keys", "vendor"),
    [
        ("provider: gmail", "google"),
        ("host: imap.gmail.com", "google"),
        ("host: h, token_file: not-there-yet.json", "google"),
        ("provider: outlook, client_id: c", "microsoft"),
        ("host: h, client_id: c, tenant: t.example, certificate_file: f", "microsoft"),
        ("provider: gmail, password: p", None),
    ],
)
def test_the_keys_choose_the_login(tmp_path, keys, vendor):
    access = load_config(write(tmp_path, keys)).sources["imap"].access
    assert (access and access.vendor) == vendor


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("provider: yahoo", "password: is required"),
        ("provider: outlook", "add `client_id`"),
        ("provider: outlook, token_file: f", "is for Google"),
        ("provider: gmail, client_id: c, client_secret: s", "--credentials-file"),
        ("provider: gmail, password: p, token_file: f", "remove it or `password`"),
        ("provider: gmail, token_file: f, service_account_file: f", "not both"),
        ("provider: gmail, service_account_file: absent", "cannot read"),
        ("provider: gmail, base_url: 'https://h/token'", "only a scheme and host"),
        ("provider: gmail, base_url: h", "only a scheme and host"),
        ("host: h, client_id: c, client_secret: s", "needs `tenant`"),
        ("host: h, client_id: c, tenant: t, client_secret: ''", "must not be empty"),
        ("host: h, client_id: c, tenant: t, client_secret: s, certificate_file: f", "not both"),
        ("host: h, client_id: c, tenant: t, client_secret: s, sign_in_as: u", "remove `sign_in"),
        ("host: h, client_id: c, tenant: a/b", "the tenant's ID"),
    ],
)
def test_a_login_that_cannot_work_stops_start_up(tmp_path, keys, problem):
    with pytest.raises(ConfigError, match=problem):
        load_config(write(tmp_path, keys))


def test_checking_a_config_imports_neither_vendors_library(tmp_path):
    script = (
        "import sys; from postbell.cli import main; main(['check'], standalone_mode=False);"
        "sys.exit(len({'msal', 'google.auth'} & set(sys.modules)))"
    )
    write(tmp_path, "provider: gmail")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
