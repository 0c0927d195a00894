"""Connects and logs in, and tells a wrong password from a passing failure."""

import re
from base64 import b64encode
from contextlib import ExitStack

from imapclient import IMAPClient
from imapclient.exceptions import LoginError, ProtocolError

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.sources.imap.connection import Connection, quote
from postbell.sources.imap.errors import CommandFailed, Refused, raise_if_account_limited
from postbell.sources.imap.providers import PROVIDERS
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.imap.transport import Transport, tls_context

_REJECTED = re.compile(r"\[(AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|EXPIRED)\]", re.I)
_TEMPORARY = re.compile(
    r"\[(INUSE|LIMIT|SERVERBUG)\]|unavailable|temporar|try (again )?later|busy|"
    r"(internal|system|server) error",
    re.I,
)


def log_in(settings: ImapSettings, within: float | None = None) -> Connection:
    """A logged-in connection. Its failures concern the account, so none is a `CommandFailed`."""
    context = None if settings.security == "none" else tls_context(settings)
    transport = Transport(*settings.address, min(within or settings.timeout, settings.timeout))
    connection = Connection(transport, _secrets(settings))
    with ExitStack() as on_failure:
        on_failure.callback(transport.close)
        try:
            if context and settings.security == "tls":
                transport.start_tls(context)
            connection.greet()
            if context and settings.security == "starttls":
                connection.start_tls(context)
            if within is None:
                transport.allow(settings.timeout)
            _authenticate(connection, settings)
            _introduce(connection)
        except Refused as error:
            raise Unavailable(f"STARTTLS failed: {error} Try `security: tls`.") from None
        except CommandFailed as error:
            hint = "" if hasattr(connection, "client") else " Check `port` and `security`."
            raise Unavailable(f"Cannot log in: {error}{hint}") from None
        except (IMAPClient.Error, ValueError) as error:
            # Not chained: the library's text is the server's, which may echo the password.
            raise _explain(error, connection, settings) from None
        on_failure.pop_all()
    return connection


def _authenticate(connection: Connection, settings: ImapSettings) -> None:
    client, user = connection.client, settings.username
    password = settings.password.get_secret_value()
    if client.welcome.upper().startswith(b"* PREAUTH"):
        return
    login_disabled = client.has_capability("LOGINDISABLED")
    if login_disabled and settings.security == "none":
        raise Unavailable(f"{settings.host} allows no login in clear; set `security: starttls`.")
    if login_disabled or not (user + password).isascii():
        client.plain_login(user, password)
    else:
        # IMAPClient quotes the password, but not the user name.
        client.login(quote(user.encode()).decode(), password)


def _introduce(connection: Connection) -> None:
    connection.capabilities = connection.client.capabilities()
    # NetEase opens no mailbox for a client that has not named itself.
    if b"ID" in connection.capabilities:
        try:
            connection.client.id_({"name": "Postbell"})
        except IMAPClient.AbortError:
            raise
        except (IMAPClient.Error, ProtocolError):
            return


def _secrets(settings: ImapSettings) -> list[str]:
    """The password in each form that it takes on the wire or in imaplib's errors."""
    password = settings.password.get_secret_value()
    quoted = quote(password.encode())[1:-1]
    plain = b64encode(f"\0{settings.username}\0{password}".encode())
    return [
        plain.decode(),
        repr(b'"' + quoted)[3:-1],
        repr(quoted)[2:-1],
        quoted.decode(),
        password,
    ]


def _explain(error: Exception, connection: Connection, settings: ImapSettings) -> PostbellError:
    said = re.sub(r"""\Ab(['"])(.*)\1\Z""", r"\2", connection.printable(str(error)))
    raise_if_account_limited(settings.host, said)
    if "[PRIVACYREQUIRED]" in said.upper():
        return Unavailable(f"{settings.host} allows no login in clear; set `security: starttls`.")
    answered = isinstance(error, LoginError) and not isinstance(
        error.__context__, IMAPClient.AbortError
    )
    if _REJECTED.search(said) or (answered and not _TEMPORARY.search(said)):
        provider = PROVIDERS.get(settings.provider or "")
        hint = provider.login_hint if provider else "check `username` and `password`"
        return CredentialsRejected(
            f'{settings.host} refused the login of {settings.username} ("{said}"); {hint}.'
        )
    return Unavailable(f'{settings.host} accepts no IMAP login for now: "{said}".')
