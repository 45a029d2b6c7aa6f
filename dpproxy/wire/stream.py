"""Framing: whole messages from a stream of bytes."""

from typing import Protocol

from dpproxy.errors import past_limit
from dpproxy.wire.messages import Message, malformed


class ByteSource(Protocol):
    async def readexactly(self, size: int, /) -> bytes: ...


async def read_message(source: ByteSource, limit: int, typed: bool = True) -> Message:
    """The length is checked before the body is read. A startup packet has no type byte."""
    head = await source.readexactly(5 if typed else 4)
    size = int.from_bytes(head[-4:]) - 4
    if size < 0:
        raise malformed("its length is below 4")
    if size > limit:
        raise past_limit(f"a message of {size:,} bytes is past the limit of {limit:,}", "Send or select less at once.")
    return Message(head[:-4], await source.readexactly(size))
