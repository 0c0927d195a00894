"""Log lines on standard error, with secrets masked. Each starts with the name of what happened."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

_ACTION = re.compile(r"(\w+\.\w+):? ?(.*)", re.DOTALL)
_PLACEHOLDER = re.compile(r"%%|(?:(\w+)=)?%[-+.\d]*[a-z]")
_SUBJECT = re.compile(r"(source|sink|watch|turn|process)\.\S+ %s")
"""The actions that are followed by the name of what they are about."""
_SUBJECT_FIELDS = {"watch": "source", "turn": "job"}


class _TextFormatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        # On a terminal, a line first clears the progress bar that it would run into.
        start = "\r\x1b[K" if sys.stderr.isatty() else ""
        super().__init__(f"{start}%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


def _named_arguments(record: logging.LogRecord) -> Iterator[tuple[str, object]]:
    """The action's subject, and each argument that the message writes as `key=%s`."""
    if not record.args or not isinstance(record.args, tuple):
        return
    template = str(record.msg)
    names = [found[1] for found in _PLACEHOLDER.finditer(template) if found[0] != "%%"]
    yield from ((name, value) for name, value in zip(names, record.args, strict=False) if name)
    if subject := _SUBJECT.match(template):
        place = subject[0].count("%") - 1  # The action may have a placeholder too.
        yield _SUBJECT_FIELDS.get(subject[1], subject[1]), record.args[place]


class _JsonFormatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        ours = record.name.startswith("postbell") and _ACTION.fullmatch(message)
        fields: dict[str, object] = {"message": ours[2] if ours else message}
        if ours:
            fields = dict(_named_arguments(record)) | fields
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "action": ours[1] if ours else None,
            "logger": record.name,
            "pid": record.process,
        }
        # Masked before encoding, which would spell a secret anew, and so the line stays JSON.
        for name, value in fields.items():
            line.setdefault(name, value if isinstance(value, int) else self._redact(str(value)))
        return json.dumps(line)


def set_up_logs(redact: Callable[[str], str], log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter((_JsonFormatter if log_format == "json" else _TextFormatter)(redact))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("postbell").setLevel(logging.INFO)
