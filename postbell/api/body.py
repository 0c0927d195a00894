"""Reads a request's body within a limit on its size."""

from starlette.requests import ClientDisconnect
from starlette.types import Receive

MOST_BODY_BYTES = 1_000_000


class Body:
    def __init__(self, receive: Receive, content_length: str | None) -> None:
        self._receive = receive
        self._chunks: list[bytes] = []
        self._size = 0
        self._has_more = True
        self.announced_size = int(content_length or 0)

    async def read(self, most: int) -> bytes | None:
        """None if it is larger; a call with a higher limit goes on. Raises `ClientDisconnect`."""
        while max(self._size, self.announced_size) <= most:
            if not self._has_more:
                return b"".join(self._chunks)
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self._chunks.append(message.get("body", b""))
            self._size += len(self._chunks[-1])
            self._has_more = message.get("more_body", False)
        return None


def too_large(most: int) -> dict[str, str]:
    return {"detail": f"The request's body is larger than {most} bytes."}
