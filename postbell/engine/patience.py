"""How long a poll may hear nothing before it is taken to hang.

That depends on the others. Where all servers answer slowly they may be overloaded, and starting
more polls would make it worse.
"""

from collections import deque
from statistics import median

SHORTEST_SECONDS = 0.25
LONGEST_SECONDS = 4


class Patience:
    def __init__(self) -> None:
        self._answers = deque([SHORTEST_SECONDS], maxlen=15)

    def note_answer(self, seconds: float) -> None:
        """A poll worked, and took this long to its first page."""
        self._answers.append(seconds)

    @property
    def seconds(self) -> float:
        return min(max(2 * median(self._answers.copy()), SHORTEST_SECONDS), LONGEST_SECONDS)


patience = Patience()
"""This worker's."""
