"""Log lines on standard error, with secrets masked. Each starts with the name of what happened."""

import logging
import sys
from collections.abc import Callable


class _Formatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        # On a terminal, a line first clears the progress bar that it would run into.
        start = "\r\x1b[K" if sys.stderr.isatty() else ""
        super().__init__(f"{start}%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


def set_up_logs(redact: Callable[[str], str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(redact))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("postbell").setLevel(logging.INFO)
