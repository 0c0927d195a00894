"""Postbell's errors, one class for each way of reacting. No message holds a secret."""


class PostbellError(Exception):
    """An expected failure. Its text names the cause and, where known, the fix."""


class ConfigError(PostbellError):
    """The config or the machine needs a change before Postbell can start."""


class Unavailable(PostbellError):
    """The other side failed for now. It is tried again, no sooner than `retry_after` seconds."""

    def __init__(self, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NotYet(Unavailable):
    """Nothing is wrong, but a quota is used up. The poll goes on after `retry_after` seconds."""


class CredentialsRejected(PostbellError):
    """A source's login was refused. Retries are rare, because servers ban repeats."""


class EventRefused(PostbellError):
    """A receiver calls this event invalid. If it accepts others, this one is a dead letter."""


class Undeliverable(PostbellError):
    """A sink's template or condition cannot handle this event, so it is a dead letter at once."""
