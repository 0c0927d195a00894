"""The mail layer's own error."""

from postbell.errors import PostbellError


class UnreadableMail(PostbellError):
    """Nothing at all can be read from a message. Its source reports that and goes on."""
