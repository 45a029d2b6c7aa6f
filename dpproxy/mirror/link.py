"""One connection to the mirror, spoken message by message."""

import asyncio
import select
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from dpproxy.errors import SqlError, State
from dpproxy.wire import messages, scram
from dpproxy.wire.messages import Message, Reader, int32
from dpproxy.wire.stream import Inbox

MAX_ROW_BYTES = 16 * 2**20
_CANCEL_SECONDS = 5
_READ_AHEAD_BYTES = 16 * 1024


class MirrorLostError(Exception):
    """The connection cannot be used again. `error` is what the client is told."""

    def __init__(self, error: SqlError | None = None) -> None:
        self.error = error or SqlError(State.SHUTDOWN, "the session's state was lost in a restart", "Connect again.")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    database: str
    password: str

    async def open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self.host.startswith("/"):
            return await asyncio.open_unix_connection(f"{self.host}/.s.PGSQL.{self.port}", limit=_READ_AHEAD_BYTES)
        return await asyncio.open_connection(self.host, self.port, limit=_READ_AHEAD_BYTES)


class Link:
    def __init__(self, endpoint: Endpoint, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.endpoint, self.inbox, self.writer = endpoint, Inbox(reader), writer
        self.greeting: list[Message] = []
        self.key = b""
        self.is_in_transaction = False
        """After the last `exchange`."""

    @staticmethod
    async def connect(endpoint: Endpoint, role: str, parameters: Mapping[str, str]) -> "Link":
        link = Link(endpoint, *await endpoint.open())
        try:
            link.send([messages.startup({**parameters, "user": role, "database": endpoint.database})])
            await link._log_in()
        except BaseException:
            link.close()
            raise
        return link

    def send(self, batch: Iterable[Message]) -> None:
        self.writer.write(b"".join(message.encode() for message in batch))

    async def send_in_pieces(self, kind: bytes, body: Sequence[bytes]) -> None:
        self.writer.write(kind + int32(4 + sum(map(len, body))))
        try:
            for piece in body:
                self.writer.write(piece)
                await self.writer.drain()
        except OSError:
            raise MirrorLostError from None

    async def peek(self) -> tuple[bytes, int]:
        try:
            return await self.inbox.peek()
        except (OSError, EOFError):
            raise MirrorLostError from None

    async def pieces(self) -> AsyncIterator[bytes]:
        try:
            async for piece in self.inbox.pieces():
                yield piece
        except (OSError, EOFError):
            raise MirrorLostError from None

    async def read(self) -> Message:
        try:
            return await self.inbox.read(MAX_ROW_BYTES)
        except (OSError, EOFError):
            raise MirrorLostError from None
        except SqlError as error:
            raise MirrorLostError(error) from None

    async def exchange(self, batch: Iterable[Message]) -> list[Message]:
        """Send the batch and a Sync, and return the replies. Raises the first error among them."""
        self.send([*batch, messages.SYNC])
        replies = []
        while (reply := await self.read()).kind != b"Z":
            replies.append(reply)
        self.is_in_transaction = reply.body != messages.IDLE
        if failure := next((reply for reply in replies if reply.kind == b"E"), None):
            raise messages.decode_error(failure.body, "utf-8")
        return replies

    async def cancel(self) -> None:
        with suppress(OSError):
            reader, writer = await self.endpoint.open()
            with closing(writer):
                writer.write(Message(b"", int32(messages.CANCEL_REQUEST) + self.key).encode())
                await asyncio.wait_for(reader.read(), _CANCEL_SECONDS)

    def is_alive(self) -> bool:
        """For an idle link: a server says nothing to one unless it is closing it."""
        if self.writer.is_closing():
            return False
        poller = select.poll()
        poller.register(self.writer.get_extra_info("socket"), select.POLLIN)
        return not poller.poll(0)

    def close(self) -> None:
        self.writer.transport.abort()

    async def _log_in(self) -> None:
        exchange = scram.ClientExchange(self.endpoint.password)
        while (reply := await self.read()).kind != b"Z":
            if reply.kind == b"E":
                raise messages.decode_error(reply.body, "utf-8")
            if reply.kind == b"K":
                self.key = reply.body
            elif reply.kind != b"R":
                self.greeting.append(reply)
            elif (code := Reader(reply.body).int32()) == messages.AUTH_SASL:
                self.send([Message(b"p", scram.MECHANISM + b"\0" + int32(len(exchange.first)) + exchange.first)])
            elif code == messages.AUTH_SASL_CONTINUE:
                self.send([Message(b"p", exchange.answer(reply.body[4:]))])
            elif code not in (messages.AUTH_OK, messages.AUTH_SASL_FINAL):
                raise SqlError(State.FAILED, "the mirror must use trust or scram-sha-256 authentication")
