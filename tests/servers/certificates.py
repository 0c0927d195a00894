"""A private CA, with a certificate for a loopback server and one for its client."""

from urllib.parse import quote, urlencode

import trustme


class Certificates:
    def __init__(self, folder):
        authority = trustme.CA()
        self.ca, self.server = folder / "ca.pem", folder / "server.pem"
        authority.cert_pem.write_to_path(self.ca)
        server = authority.issue_cert("localhost", "127.0.0.1")
        server.private_key_and_cert_chain_pem.write_to_path(self.server)
        client = authority.issue_cert("postbell.example.org")
        client.cert_chain_pems[0].write_to_path(folder / "client.pem")
        client.private_key_pem.write_to_path(folder / "client.key")
        self.client_files = {
            "ssl_ca_certs": str(self.ca),
            "ssl_certfile": str(folder / "client.pem"),
            "ssl_keyfile": str(folder / "client.key"),
        }
        self.query = urlencode(self.client_files, safe="/", quote_via=quote)

    def settings(self, port):
        """For a Redis that asks each client for a certificate."""
        files = {"tls-cert-file": self.server, "tls-key-file": self.server}
        return {"tls-port": port, "tls-ca-cert-file": self.ca, **files}
