"""Connects and logs in, and tells a wrong password from a passing failure."""

import re
from base64 import b64encode
from contextlib import ExitStack, suppress

from imapclient import IMAPClient
from imapclient.exceptions import LoginError, ProtocolError

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.oauth.supply import TokenSupply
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


def log_in(
    settings: ImapSettings, tokens: TokenSupply | None, within: float | None = None
) -> Connection:
    """A logged-in connection. Its failures concern the account, so none is a `CommandFailed`."""
    if tokens is None:
        assert settings.password
        provider = PROVIDERS.get(settings.provider or "")
        advice = provider.login_hint if provider else "check `username` and `password`"
        return _connect(settings, settings.password.get_secret_value(), advice, within)
    token = tokens.token(within=within)
    # A token can end before its time, or lack a right that was granted since.
    with suppress(CredentialsRejected):
        return _connect(settings, token, tokens.grant.advice, within)
    token = tokens.token(refused=token, within=within)
    return _connect(settings, token, tokens.grant.advice, within)


def _connect(settings: ImapSettings, secret: str, advice: str, within: float | None) -> Connection:
    """`secret` is the password or the access token, and `advice` what to do if it is refused."""
    context = None if settings.security == "none" else tls_context(settings)
    transport = Transport(*settings.address, min(within or settings.timeout, settings.timeout))
    connection = Connection(transport, _secrets(settings.username, secret))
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
            _authenticate(connection, settings, secret)
            _introduce(connection)
        except Refused as error:
            raise Unavailable(f"STARTTLS failed: {error} Try `security: tls`.") from None
        except CommandFailed as error:
            hint = "" if hasattr(connection, "client") else " Check `port` and `security`."
            raise Unavailable(f"Cannot log in: {error}{hint}") from None
        except (IMAPClient.Error, ValueError) as error:
            # Not chained: the library's text is the server's, which may echo the password.
            raise _explain(error, connection, settings, advice) from None
        on_failure.pop_all()
    connection.drop_client()
    return connection


def _authenticate(connection: Connection, settings: ImapSettings, secret: str) -> None:
    client, user = connection.client, settings.username
    if client.welcome.upper().startswith(b"* PREAUTH"):
        return
    login_disabled = client.has_capability("LOGINDISABLED")
    if login_disabled and settings.security == "none":
        raise Unavailable(f"{settings.host} allows no login in clear; set `security: starttls`.")
    if not settings.password:
        # A refusal may come as a second challenge, which takes an empty answer.
        answers = iter([_xoauth2(user, secret)])
        client.sasl_login("XOAUTH2", lambda _challenge: next(answers, b""))
    elif login_disabled or not (user + secret).isascii():
        client.plain_login(user, secret)
    else:
        # IMAPClient quotes the password, but not the user name.
        client.login(quote(user.encode()).decode(), secret)


def _xoauth2(user: str, token: str) -> bytes:
    return f"user={user}\1auth=Bearer {token}\1\1".encode()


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


def _secrets(user: str, secret: str) -> list[str]:
    """The secret in each form that it takes on the wire or in imaplib's errors."""
    quoted = quote(secret.encode())[1:-1]
    plain = b64encode(f"\0{user}\0{secret}".encode())
    return [
        b64encode(_xoauth2(user, secret)).decode(),
        plain.decode(),
        repr(b'"' + quoted)[3:-1],
        repr(quoted)[2:-1],
        quoted.decode(),
        secret,
    ]


def _explain(
    error: Exception, connection: Connection, settings: ImapSettings, advice: str
) -> PostbellError:
    said = re.sub(r"""\Ab(['"])(.*)\1\Z""", r"\2", connection.printable(str(error)))
    raise_if_account_limited(settings.host, said)
    if "[PRIVACYREQUIRED]" in said.upper():
        return Unavailable(f"{settings.host} allows no login in clear; set `security: starttls`.")
    answered = isinstance(error, LoginError) and not isinstance(
        error.__context__, IMAPClient.AbortError
    )
    if _REJECTED.search(said) or (answered and not _TEMPORARY.search(said)):
        return CredentialsRejected(
            f'{settings.host} refused the login of {settings.username} ("{said}"); {advice}.'
        )
    return Unavailable(f'{settings.host} accepts no IMAP login for now: "{said}".')
