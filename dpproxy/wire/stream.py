"""Framing: whole messages from a stream of bytes."""

from typing import Protocol

from dpproxy.errors import SqlError, State
from dpproxy.wire.messages import Message, malformed

_CHUNK_BYTES = 64 * 1024


class ByteSource(Protocol):
    async def read(self, size: int, /) -> bytes: ...


class OversizedError(SqlError):
    def __init__(self, kind: bytes, size: int, limit: int) -> None:
        message = f"a message of {size:,} bytes is past the limit of {limit:,}"
        super().__init__(State.PAST_LIMIT, message, "Send or select less at once.")
        self.kind = kind


class Inbox:
    """Holds at most one message within the limit and one chunk, whatever lengths the sender claims."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self._buffer = source, bytearray()
        self._unwanted = 0

    @property
    def is_empty(self) -> bool:
        return not self._buffer

    def take(self, limit: int, typed: bool = True) -> Message | None:
        """The next message, if all of it has come. A startup packet has no type byte.

        A message past the limit raises as soon as its length is known, and reading goes on after its end.
        """
        start = 5 if typed else 4
        if len(self._buffer) < start:
            return None
        kind, size = bytes(self._buffer[: start - 4]), int.from_bytes(self._buffer[start - 4 : start]) - 4
        if size < 0:
            raise malformed("its length is below 4")
        if size > limit:
            self._unwanted = start + size
            self._drop_unwanted()
            raise OversizedError(kind, size, limit)
        if len(self._buffer) < start + size:
            return None
        body = bytes(self._buffer[start : start + size])
        del self._buffer[: start + size]
        return Message(kind, body)

    async def read(self, limit: int, typed: bool = True) -> Message:
        while (message := self.take(limit, typed)) is None:
            if not (chunk := await self._source.read(_CHUNK_BYTES)):
                raise EOFError
            self._buffer += chunk
            self._drop_unwanted()
        return message

    def _drop_unwanted(self) -> None:
        dropped = min(self._unwanted, len(self._buffer))
        del self._buffer[:dropped]
        self._unwanted -= dropped
