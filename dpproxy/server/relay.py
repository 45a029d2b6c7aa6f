"""Passing messages between one client and its mirror session, with the proxy's own slipped in between.

The relay works in lockstep: it waits for the mirror's reply to each message before it takes the client's next.
"""

import asyncio
import codecs
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from dpproxy.errors import SqlError, State, unsupported
from dpproxy.mirror.link import Link, MirrorLostError
from dpproxy.policy.file import Limits
from dpproxy.wire import messages
from dpproxy.wire.messages import FLUSH, Message

OWN = b"dpproxy.own"
"""The name of the statement and the portal that the proxy uses in a client's session."""
_GRACE_SECONDS = 2
_DRAIN_BYTES = 64 * 1024
# The replies that end each kind of message, if no error does.
_ENDINGS = {b"P": b"1", b"B": b"2", b"C": b"3", b"D": b"Tn", b"E": b"CsI", b"S": b"Z", b"Q": b"Z"}


class Relay:
    def __init__(self, client: asyncio.StreamWriter, link: Link, limits: Limits) -> None:
        self.client, self.link, self.limits = client, link, limits
        self.codec = "utf-8"
        self.failed = False
        """After an error the mirror ignores messages until Sync, and so must the proxy."""
        self.in_transaction = False
        self._output = bytearray()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def write(self, message: Message) -> None:
        if message.kind == b"S":
            self._note_parameter(*message.body.decode("ascii", "replace").split("\0")[:2])
        self._output += message.encode()

    async def flush(self) -> None:
        self.client.write(bytes(self._output))
        self._output.clear()
        start = self._loop.time()
        if timer := self._timer:
            timer.cancel()
        async with asyncio.timeout(self.limits.idle_time):
            await self.client.drain()
        if timer:
            # Time spent waiting for a slow client is not the statement's.
            self._timer = self._loop.call_later(timer.when() - start, self._stop_mirror)

    def decode(self, data: bytes) -> str:
        try:
            return data.decode(self.codec)
        except UnicodeDecodeError:
            raise SqlError(
                State.BAD_ENCODING, f"the text is not valid {self.codec}", "Check client_encoding."
            ) from None

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.codec)
        except UnicodeEncodeError:
            raise SqlError(
                "22P05", f"the result has a character that {self.codec} lacks", "Use client_encoding UTF8."
            ) from None

    async def forward(self, batch: Iterable[Message], hidden: bytes = b"", shift: int = 0) -> bool:
        """Send messages and pass the replies on, but for the `hidden` kinds. Returns whether no error came."""
        succeeded = True

        async def deliver(reply: Message) -> None:
            nonlocal succeeded
            succeeded &= reply.kind != b"E"
            if reply.kind not in hidden:
                self.write(_shifted(reply, shift) if shift and reply.kind == b"E" else reply)
            if len(self._output) > _DRAIN_BYTES:
                await self.flush()

        await self._exchange(list(batch), deliver)
        return succeeded

    async def ask(self, batch: Iterable[Message]) -> list[Message]:
        """Send the proxy's own messages and return the replies. An error among them is raised."""
        replies: list[Message] = []

        async def keep(reply: Message) -> None:
            replies.append(reply)

        await self._exchange(list(batch), keep)
        if replies[-1].kind == b"E":
            raise messages.decode_error(replies[-1].body, self.codec)
        return replies

    async def fail(self, error: SqlError) -> None:
        """Report an error, and have it abort the transaction as one of the mirror's own would."""
        if not self.failed:
            with suppress(SqlError):
                await self.ask([messages.parse(OWN, b"refused")])
        self.write(messages.report("ERROR", error, self.codec))

    async def _exchange(self, batch: list[Message], take: Callable[[Message], Awaitable[None]]) -> None:
        endings = [_ENDINGS[message.kind] for message in reversed(batch)]
        self.link.send(batch if endings[0] == b"Z" else [*batch, FLUSH])
        # An analyst can reset statement_timeout, so the proxy keeps the time itself.
        self._timer = self._loop.call_later(self.limits.mirror_time, self._stop_mirror)
        try:
            while endings:
                reply = await self.link.read()
                if reply.kind == b"E" and re.match(rb"S[^\0]*\0V(FATAL|PANIC)", reply.body):
                    raise MirrorLostError(messages.decode_error(reply.body, self.codec))
                await take(reply)
                if reply.kind == b"Z":
                    self.failed, self.in_transaction = False, reply.body != b"I"
                if reply.kind == b"E" and endings[0] != b"Z":
                    self.failed = True
                    return
                if reply.kind in endings[-1] or reply.kind == b"Z":
                    del endings[0 if reply.kind == b"Z" else -1 :]
        finally:
            self._timer.cancel()
            self._timer = None

    def _stop_mirror(self) -> None:
        """Cancel what runs there. If that does not end it soon, drop the connection."""
        self._cancelling = asyncio.create_task(self.link.cancel())
        self._timer = self._loop.call_later(_GRACE_SECONDS, self.link.close)

    def _note_parameter(self, name: str, value: str) -> None:
        if name == "standard_conforming_strings" and value != "on":
            raise MirrorLostError(unsupported("turning standard_conforming_strings off", "Write E'...' for escapes."))
        if name == "client_encoding":
            try:
                self.codec = codecs.lookup(
                    {"SQL_ASCII": "utf-8", "UNICODE": "utf-8"}.get(value, value.replace("WIN", "cp"))
                ).name
            except LookupError:
                raise MirrorLostError(unsupported(f"client_encoding {value}", "Use UTF8.")) from None


def _shifted(error: Message, shift: int) -> Message:
    """An error in one statement of several, with its position counted from the start of them all."""
    return Message(b"E", re.sub(rb"(?<=\0P)\d+(?=\0)", lambda at: b"%d" % (int(at[0]) + shift), error.body))
