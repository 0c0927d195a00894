"""The libcurl options that every request needs, whoever sends it."""

import ipaddress
import os
import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pycurl

_LONGEST_TIMEOUT_MS = 2**31 - 1


def aim(handle: pycurl.Curl, url: str, timeout: float) -> None:
    """`timeout` is for the whole exchange. Redirects are not followed."""
    handle.setopt(pycurl.URL, url)
    handle.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
    handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    handle.setopt(pycurl.NOSIGNAL, True)
    handle.setopt(pycurl.TIMEOUT_MS, min(max(round(timeout * 1000), 1), _LONGEST_TIMEOUT_MS))
    if is_loopback(url):
        handle.setopt(pycurl.PROXY, "")  # To a proxy, this address means another machine.


def trust(handle: pycurl.Curl, ca_file: Path | None, *, and_public: bool) -> None:
    # A wheel's libcurl does not read SSL_CERT_FILE or SSL_CERT_DIR; Python's ssl does.
    system = ssl.get_default_verify_paths()
    if file := ca_file or system.cafile:
        handle.setopt(pycurl.CAINFO, os.fsencode(file))
    # With a folder set, libcurl reads the whole file again for each connection.
    if system.capath and (and_public if ca_file else not system.cafile):
        handle.setopt(pycurl.CAPATH, os.fsencode(system.capath))
    else:
        handle.unsetopt(pycurl.CAPATH)


def explain(code: int, reason: str) -> str:
    """Why libcurl got no answer."""
    if code == pycurl.E_PEER_FAILED_VERIFICATION:
        return f"{reason}; if the certificate is from a private CA, set `ca_file`"
    # libcurl quotes a proxy's address that it cannot use, password and all.
    return re.sub(r"(?is)(proxy\b[^']*)'.*", r"\1the proxy variable", reason)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
