"""Passing messages between one client and its mirror session, with the proxy's own slipped in between.

Messages that the proxy has no interest in are queued, and cross in one round trip. Before it acts on any other, the
proxy settles the queue, so it always knows the state that the mirror's session is in.
"""

import asyncio
import codecs
import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from dpproxy.errors import SqlError, State, unsupported
from dpproxy.mirror.link import MAX_ROW_BYTES, Link, MirrorLostError
from dpproxy.policy.file import Limits
from dpproxy.wire import messages
from dpproxy.wire.messages import FLUSH, IDLE, Bind, Message, int32

OWN = b"dpproxy.own"
"""The name of the statement and the portal that the proxy uses in a client's session."""
COMPLETIONS = b"123"
"""The replies to Parse, Bind and Close."""
_GRACE_SECONDS = 2
_DRAIN_BYTES = 64 * 1024
_ROWS, _REPORTS = b"Dd", b"EN"
# The replies that end each kind of message, if no error does.
_ENDINGS = {b"P": b"1", b"B": b"2", b"C": b"3", b"D": b"Tn", b"E": b"CsI", b"S": b"Z", b"Q": b"Z"}
_CODECS = {"SQL_ASCII": "utf-8", "UNICODE": "utf-8", "KOI8R": "koi8-r", "KOI8U": "koi8-u"}


class _Queued(NamedTuple):
    message: Message
    hidden: bytes
    shift: int
    is_sent: bool = False


def own_statement(sql: bytes, bind: Bind, types: Iterable[int] = ()) -> list[Message]:
    """Bind a portal to the proxy's own SQL. The client's statements, the unnamed one included, are left alone."""
    forget_portal, *binding = bind_own(bind)
    return [messages.close(b"S", OWN), forget_portal, messages.parse(OWN, sql, list(types)), *binding]


def bind_own(bind: Bind) -> list[Message]:
    """The same for SQL that `Relay.parse_own` has sent."""
    return [
        messages.close(b"P", bind.portal),
        Bind(bind.portal, OWN, bind.formats, bind.values, bind.result_formats).message(),
        messages.close(b"S", OWN),
    ]


class Relay:
    def __init__(self, client: asyncio.StreamWriter, link: Link, limits: Limits) -> None:
        self.client, self.link, self.limits = client, link, limits
        client.transport.set_write_buffer_limits(_DRAIN_BYTES)
        self.codec = "utf-8"
        self.failed = False
        """After an error the mirror ignores messages until Sync, and so must the proxy."""
        self.status = IDLE
        """The transaction's, as of the last ReadyForQuery."""
        self._queue: deque[_Queued] = deque()
        self._output = bytearray()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._stopping: asyncio.Task[None] | None = None

    def write(self, message: Message) -> None:
        if message.kind == b"S":
            self.note_parameter(*message.body.decode("ascii", "replace").split("\0")[:2])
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

    def note_parameter(self, name: str, value: str) -> None:
        """Follow the settings that decide how text is read. The session ends if the proxy cannot."""
        if name == "standard_conforming_strings" and value != "on":
            raise MirrorLostError(unsupported("turning standard_conforming_strings off", "Write E'...' for escapes."))
        if name == "client_encoding":
            try:
                self.codec = codecs.lookup(_CODECS.get(value, value.replace("WIN", "cp"))).name
            except LookupError:
                raise MirrorLostError(unsupported(f"client_encoding {value}", "Use UTF8.")) from None

    @property
    def holds_execute(self) -> bool:
        return bool(self._queue) and self._queue[-1].message.kind == b"E"

    def queue(self, batch: Iterable[Message], hidden: bytes = b"", shift: int = 0) -> None:
        """Their replies will be passed on, but for the `hidden` kinds, with `shift` added to an error's position.

        Requires: a Sync comes last in the queue, and a Query alone.
        """
        self._queue.extend(_Queued(message, hidden, shift) for message in batch)

    async def settle(self) -> bool:
        """Send what is queued and pass the replies on. Returns whether the mirror takes further messages."""
        await self._exchange(None)
        return not self.failed

    async def forward(self, batch: Iterable[Message], hidden: bytes = b"") -> bool:
        self.queue(batch, hidden)
        return await self.settle()

    async def ask(self, batch: Iterable[Message]) -> list[Message]:
        """Send the proxy's own messages and return the replies, or raise an error.

        Requires: whatever is still queued is hidden and cannot fail.
        """
        replies: list[Message] = []
        self.queue(batch)
        await self._exchange(replies)
        if self.failed:
            error = messages.decode_error(replies[-1].body, self.codec)
            error.position = 0
            raise error
        return replies

    async def run_own(self, sql: str, bind: Bind | None = None, types: Sequence[int] = ()) -> list[Message]:
        return await self.ask(self.own_run(sql, bind, types))

    def own_run(self, sql: str, bind: Bind | None = None, types: Sequence[int] = ()) -> list[Message]:
        own = Bind(OWN, OWN, bind.formats, bind.values) if bind else Bind(OWN, OWN)
        return [*own_statement(self.encode(sql), own, types), messages.execute(OWN), messages.close(b"P", OWN)]

    async def parse_own(self, sql: Sequence[bytes]) -> None:
        """Hand the mirror the pieces of a statement of any length. This never waits for the client.

        A short one is only queued.
        """
        forget = messages.close(b"S", OWN)
        if sum(map(len, sql)) <= _DRAIN_BYTES:
            self.queue([forget, messages.parse(OWN, b"".join(sql))], COMPLETIONS)
            return
        await self.ask([forget])
        try:
            async with asyncio.timeout(self.limits.mirror_time):
                await self.link.send_in_pieces(b"P", [OWN + b"\0", *sql, b"\0" + messages.int16(0)])
        except TimeoutError:
            raise MirrorLostError from None
        self._queue.append(_Queued(Message(b"P"), b"", 0, is_sent=True))
        await self.ask([])

    async def fail(self, error: SqlError) -> None:
        """Report an error, and have it abort the transaction as one of the mirror's own would."""
        if self._queue and not await self.settle():
            return
        if not self.failed:
            with suppress(SqlError):
                await self.ask([messages.parse(OWN, b"refused")])
        self.write(messages.report("ERROR", error, self.codec))

    async def close(self) -> None:
        """A statement left running would hold one of the mirror's connections for as long as its author liked."""
        self.link.close()
        if self._queue:
            await self.link.cancel()

    async def _exchange(self, kept: list[Message] | None) -> None:
        if not (queue := self._queue):
            return
        ends_ready = queue[-1].message.kind in b"SQ"
        self.link.send([*(each.message for each in queue if not each.is_sent), *([] if ends_ready else [FLUSH])])
        # An analyst can reset statement_timeout, so the proxy keeps the time itself.
        self._timer, self._stopping = self._loop.call_later(self.limits.mirror_time, self._stop_mirror), None
        try:
            while queue:
                reply = await (self._next_for_client() if kept is None else self.link.read())
                message, hidden, shift, _ = queue[0]
                if reply.kind == b"E":
                    reply, self.failed = self._as_told(reply, shift), True
                    while len(queue) > ends_ready:
                        queue.popleft()
                elif reply.kind in _ENDINGS[message.kind]:
                    queue.popleft()
                if reply.kind == b"Z":
                    self.failed, self.status = False, reply.body
                if reply.kind in hidden:
                    continue
                if kept is not None:
                    kept.append(reply)
                else:
                    self.write(reply)
                    if len(self._output) > _DRAIN_BYTES or reply.kind == b"N":
                        await self.flush()
        finally:
            self._timer.cancel()
            self._timer = None

    async def _next_for_client(self) -> Message:
        """Guarantees: a client that never reads holds little of the proxy's memory, however long a message is.

        Long rows go straight through, and a long error or notice, which quotes a value, is cut short.
        """
        while True:
            kind, size = await self.link.peek()
            if not _DRAIN_BYTES < size <= MAX_ROW_BYTES or kind not in _ROWS + _REPORTS:
                return await self.link.read()
            if kind in _REPORTS:
                start = b""
                async for piece in self.link.pieces():
                    start += piece[: _DRAIN_BYTES - len(start)]
                text = start.decode(self.codec, "ignore").encode(self.codec, "ignore")
                return Message(kind, text.rstrip(b"\0") + b"\0\0")
            await self._pass_long_row(kind, size)

    async def _pass_long_row(self, kind: bytes, size: int) -> None:
        self._output += kind + int32(size + 4)
        try:
            async for piece in self.link.pieces():
                self._output += piece
                await self.flush()
        except BaseException:
            self.client.transport.abort()  # no last word can follow half a row
            raise

    def _as_told(self, reply: Message, shift: int) -> Message:
        """One of the mirror's errors, as the client should see it."""
        if re.match(rb"S[^\0]*\0V(FATAL|PANIC)", reply.body):
            raise MirrorLostError(messages.decode_error(reply.body, self.codec))
        if self._stopping and b"\0C57014\0" in reply.body:
            message = f"the statement ran past the time limit of {self.limits.mirror_time:g} s"
            return messages.report("ERROR", SqlError(State.CANCELLED, message, "Ask for less at once."))
        return Message(b"E", re.sub(rb"(?<=\0P)\d+(?=\0)", lambda at: b"%d" % (int(at[0]) + shift), reply.body))

    def _stop_mirror(self) -> None:
        """Cancel what runs there. If that does not end it soon, drop the connection."""
        if self._stopping:
            self.link.close()
        else:
            self._stopping = asyncio.create_task(self.link.cancel())
            self._timer = self._loop.call_later(_GRACE_SECONDS, self._stop_mirror)
