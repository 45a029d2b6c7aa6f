"""One client's session: the simple and extended query protocols."""

import asyncio
from dataclasses import dataclass, replace

from dpproxy.errors import SqlError, State, past_limit, unsupported
from dpproxy.lexer import statements
from dpproxy.policy.file import Limits
from dpproxy.server.answering import Answerer, Pending, own_statement
from dpproxy.server.relay import Relay
from dpproxy.server.router import Kind, Route, Router
from dpproxy.wire import messages
from dpproxy.wire.messages import SYNC, Bind, Message, Reader
from dpproxy.wire.stream import read_message

_MAX_REMEMBERED_BYTES = 32 * 2**20
_MAX_PORTALS = 1000
_LEX_IN_THREAD_BYTES = 20_000
_BOOKKEEPING = b"123n"


@dataclass(frozen=True)
class _Portal:
    """A bound portal whose first Execute needs the proxy."""

    route: Route
    pending: Pending | None
    bind: Bind


class Session:
    def __init__(
        self, reader: asyncio.StreamReader, relay: Relay, answerer: Answerer, router: Router, limits: Limits
    ) -> None:
        self.reader, self.relay, self.answerer, self.router, self.limits = reader, relay, answerer, router, limits
        self.statements: dict[bytes, Route] = {}
        """The prepared statements that are not simply relayed. The mirror knows whether each still exists."""
        self.portals: dict[bytes, _Portal] = {}
        self.is_idle = True

    async def cancel(self) -> None:
        if not self.answerer.cancel():
            await self.relay.link.cancel()

    async def serve_one(self) -> bool:
        """Handle the client's next message. Returns whether the session goes on."""
        try:
            async with asyncio.timeout(self.limits.idle_time):
                message = await read_message(self.reader, self.limits.message_bytes)
        except TimeoutError:
            raise SqlError(State.IDLE, "the session was idle for too long", "Connect again.") from None
        if message.kind not in b"QPBEDCSHXFdcf":
            raise messages.malformed(f"unknown type {message.kind!r}")
        if message.kind == b"X":
            return False
        self.is_idle = False
        if message.kind not in b"SHdcf" and not self.relay.failed:
            try:
                await self._handle(message)
            except SqlError as error:
                await self.relay.fail(error)
            if message.kind in b"QF" and not self.is_idle:
                await self._ready(SYNC)
        elif message.kind == b"S":
            await self._ready(SYNC)
        if message.kind == b"H" or self.is_idle or self.relay.failed:
            await self.relay.flush()
        return True

    async def _ready(self, last: Message) -> None:
        await self.relay.forward([last])
        self.is_idle = True
        if not self.relay.in_transaction:
            self.portals.clear()

    async def _handle(self, message: Message) -> None:
        reader = Reader(message.body)
        match message.kind:
            case b"Q":
                await self._query(message, reader.string())
            case b"P":
                await self._parse(message, reader.string(), reader.string())
            case b"B":
                await self._bind(message)
            case b"E":
                await self._execute(message, reader.string())
            case b"F":
                raise unsupported("the function call protocol", "Call the function in a SELECT.")
            case _:
                kind, name = reader.take(1), reader.string()
                if message.kind == b"C":
                    (self.statements if kind == b"S" else self.portals).pop(name, None)
                await self.relay.forward([message])

    async def _routes(self, data: bytes) -> list[tuple[int, Route]]:
        """Each statement in the text, with the position where it starts."""
        if len(data) > self.limits.statement_bytes:
            raise past_limit(
                f"the statement is longer than {self.limits.statement_bytes:,} bytes", "Send a shorter one."
            )
        sql = self.relay.decode(data)
        self.answerer.note(sql)

        def route_all() -> list[tuple[int, Route]]:
            return [
                (tokens[0].start, self.router.route(sql, tokens)) for tokens in statements(sql, self.limits.nesting)
            ]

        return await asyncio.to_thread(route_all) if len(data) > _LEX_IN_THREAD_BYTES else route_all()

    async def _query(self, message: Message, data: bytes) -> None:
        self.statements.pop(b"", None)
        self.portals.pop(b"", None)
        routes = await self._routes(data)
        if all(route.is_plain for _, route in routes):
            await self._ready(message)
            return
        # With no Sync between them, the statements share a transaction as those of one Query do.
        for start, route in routes:
            await self._screen(route)
            try:
                pending = await self._prepare(route, None, None)
                sql = await self.answerer.answer(pending) if pending else self.relay.encode(route.text)
            except SqlError as error:
                error.position += start if error.position else 0
                raise
            parse, bind, execute = messages.run(sql)
            hidden = _BOOKKEEPING + (b"T" if route.prefix.lower().startswith("copy") else b"")
            if not await self.relay.forward([parse, bind, messages.describe(b"P", b""), execute], hidden, start):
                return
            self._remember(route)

    async def _parse(self, message: Message, name: bytes, data: bytes) -> None:
        if not name:
            self.statements.pop(name, None)
        routes = [route for _, route in await self._routes(data)]
        for route in routes:
            await self._screen(route)
        if await self.relay.forward([message]):
            self._keep(name, routes[0] if routes else None)

    async def _bind(self, message: Message) -> None:
        bind = Bind.decode(message.body)
        route = self.statements.get(bind.statement)
        pending = await self._prepare(route, bind.statement, bind) if route else None
        if route and len(self.portals) >= _MAX_PORTALS:
            raise past_limit(f"more than {_MAX_PORTALS} portals are waiting to be executed", "Execute or close some.")
        if pending and route and route.kind is Kind.QUERY and not route.prefix:
            # Binding the statement itself would plan it, so a stand-in with the same columns holds the portal.
            stand_in = self.relay.encode(pending.restated([], "dp.unanswered()"))
            batch = own_statement(stand_in, replace(bind, formats=(), values=()))
            bound = await self.relay.forward([batch[0], *batch[2:]], hidden=b"13")
        else:
            bound = await self.relay.forward([message])
        if bound:
            self.portals.pop(bind.portal, None)
        if bound and route:
            self.portals[bind.portal] = _Portal(route, pending, replace(bind, formats=(), values=()))

    async def _execute(self, message: Message, name: bytes) -> None:
        portal = self.portals.pop(name, None)
        batch = [message]
        if portal and portal.pending:
            # This fails, at no cost, if the portal has ended with its transaction.
            await self.relay.ask([messages.describe(b"P", name)])
            batch = [*own_statement(await self.answerer.answer(portal.pending), portal.bind), message]
        if await self.relay.forward(batch, hidden=b"123") and portal:
            self._remember(portal.route)

    async def _screen(self, route: Route) -> None:
        if route.error:
            await self.answerer.refused(route, route.error)
            raise route.error
        if route.kind is Kind.SET:
            await self.answerer.check_setting(route)

    async def _prepare(self, route: Route, statement: bytes | None, bind: Bind | None) -> Pending | None:
        arguments: tuple[str, ...] = ()
        if route.kind is Kind.EXECUTE:
            statement, bind, arguments = self.relay.encode(route.name), None, route.arguments
            route = self.statements.get(statement, route)
        pending = await self.answerer.prepare(route, statement, bind, arguments) if route.query else None
        if not pending:
            await self.answerer.fill_views(route)
        return pending

    def _remember(self, route: Route) -> None:
        """Follow what a statement that has succeeded did to the prepared statements."""
        name = self.relay.encode(route.name)
        if route.kind is Kind.PREPARE:
            self._keep(name, route.inner)
        elif route.kind is Kind.FORGET:
            self.statements = {
                each: kept for each, kept in self.statements.items() if not each or (name and each != name)
            }

    def _keep(self, name: bytes, route: Route | None) -> None:
        self.statements.pop(name, None)
        if route and not route.is_plain:
            if sum(len(each.text) + 1000 for each in self.statements.values()) > _MAX_REMEMBERED_BYTES:
                raise past_limit("the session has too many prepared statements", "DEALLOCATE some.")
            self.statements[name] = route
