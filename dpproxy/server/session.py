"""One client's session: the simple and extended query protocols."""

import asyncio
from dataclasses import dataclass, replace

from dpproxy.errors import SqlError, State, past_limit, unsupported
from dpproxy.lexer import statements
from dpproxy.policy.file import Limits
from dpproxy.server.answering import Answerer, Pending
from dpproxy.server.long_texts import scan
from dpproxy.server.relay import COMPLETIONS, Relay, bind_own, own_statement
from dpproxy.server.router import Kind, Route, Router
from dpproxy.server.shelf import Shelf
from dpproxy.wire import messages
from dpproxy.wire.messages import ABORTED, IDLE, SYNC, Bind, Message, Reader
from dpproxy.wire.stream import Inbox, OversizedError

_REQUESTS, _STRAY_COPY = b"QPBEDCF", b"dcf"
_COLUMNS, _NO_DATA, _NOTICE, _TAG = b"T", b"n", b"N", b"C"
_IN_PLACE_OF_COMMAND = b"UNLISTEN dpproxy"
"""Does nothing, gives no rows and fails in an aborted transaction. A command on views never reaches the mirror."""


@dataclass(frozen=True)
class _Portal:
    """A bound portal whose first Execute needs the proxy."""

    route: Route
    pending: Pending | None
    bind: Bind


class Session:
    def __init__(self, inbox: Inbox, relay: Relay, answerer: Answerer, limits: Limits) -> None:
        self.inbox, self.relay, self.answerer, self.limits = inbox, relay, answerer, limits
        self.statements: Shelf[Route] = Shelf("prepared statements", "DEALLOCATE some.")
        """Those that are not simply relayed. The mirror knows whether each still exists."""
        self.portals: Shelf[_Portal] = Shelf("portals waiting to be executed", "Execute or close some.")
        self.is_idle = True
        self._has_executed = False
        """Since the last ReadyForQuery."""

    async def cancel(self) -> None:
        if not self.answerer.cancel():
            await self.relay.link.cancel()

    async def serve_one(self) -> bool:
        """Handle the client's next message. Returns whether the session goes on."""
        request: Message | OversizedError
        try:
            request = self.inbox.take(self.limits.message_bytes) or await self._wait_for_message()
        except OversizedError as error:
            request = error
        kind = request.kind
        if kind not in _REQUESTS and (isinstance(request, SqlError) or kind not in b"SHX" + _STRAY_COPY):
            raise messages.malformed(f"unknown type {kind!r} or a wrong length")
        if kind in _STRAY_COPY:
            return True
        if kind == b"S":
            await self._ready(SYNC)
        elif kind in _REQUESTS:
            await self._serve(request)
        else:
            await self.relay.settle()
        if kind in b"HX" or self.is_idle or self.relay.failed:
            await self.relay.flush()
        return kind != b"X"

    async def _wait_for_message(self) -> Message:
        if not await self.relay.settle():
            await self.relay.flush()
        try:
            async with asyncio.timeout(self.limits.idle_time):
                return await self.inbox.read(self.limits.message_bytes)
        except TimeoutError:
            raise SqlError(State.IDLE, "the session was idle for too long", "Connect again.") from None

    async def _serve(self, request: Message | OversizedError) -> None:
        self.is_idle = False
        # One Execute at most is in a round trip, so that the time limit is each statement's own.
        if request.kind in b"QF" or self.relay.holds_execute:
            await self.relay.settle()
        if self.relay.failed:
            return
        try:
            if isinstance(request, SqlError):
                raise request
            await self._handle(request)
        except SqlError as error:
            await self.relay.fail(error)
        if request.kind in b"QF" and not self.is_idle:
            await self._ready(SYNC)
        if request.kind == b"Q" and self.relay.status == ABORTED:
            # PostgreSQL keeps the failed Query's portal. Executing that can crash it, and end every session.
            self.relay.queue([messages.close(b"P", b"")], COMPLETIONS)

    async def _ready(self, last: Message) -> None:
        await self.relay.forward([last])
        self.is_idle, self._has_executed = True, False
        if self.relay.status == IDLE:
            self.portals.clear()
            await self.answerer.temporary.forget_dropped()

    async def _handle(self, message: Message) -> None:
        reader = Reader(message.body)
        match message.kind:
            case b"Q":
                await self._query(message, reader.last(reader.string()))
            case b"P":
                await self._parse(message, reader.string(), reader.string())
            case b"B":
                await self._bind(message, reader.string(), reader.string())
            case b"E":
                name, _ = reader.string(), reader.last(reader.int32())
                await self._execute(message, name)
            case b"C":
                await self._close(message, reader.take(1), reader.string())
            case b"D":
                self.relay.queue([message])
            case _:
                raise unsupported("the function call protocol", "Call the function in a SELECT.")

    async def _routes(self, data: bytes) -> list[tuple[int, Route]]:
        """Each statement in the text, with the position where it starts."""
        if len(data) > self.limits.statement_bytes:
            raise past_limit(
                f"the statement is longer than {self.limits.statement_bytes:,} bytes", "Send a shorter one."
            )
        sql = self.relay.decode(data)
        self.answerer.note(sql)
        views = await self.answerer.view_names(sql)
        router = Router(self.answerer.engine.generation.table_names)

        def route_all() -> list[tuple[int, Route]]:
            return [
                (tokens[0].start, router.route(sql, tokens, views)) for tokens in statements(sql, self.limits.nesting)
            ]

        return await scan(len(data), route_all)

    async def _query(self, message: Message, data: bytes) -> None:
        routes = await self._routes(data)
        if all(route.is_plain for _, route in routes):
            self.statements.pop(b"")
            self.portals.pop(b"")
            await self._ready(message)
            return
        self._drop_unnamed_statement()
        self.portals.pop(b"")
        if several := len(routes) > 1:
            await self.answerer.check_syntax(self.relay.decode(data))
        # With no Sync between them, the statements share a transaction as those of one Query do.
        for number in range(len(routes)):
            if number and not await self.relay.settle():
                return
            start, route = routes[number]
            await self._screen(route)
            try:
                if route.command:
                    await self._run_command(route)
                    routes = await self._routes_again(data, routes, number + 1)
                    continue
                pending = await self._prepare(route, None, None)
                if pending:
                    await self.answerer.answer(pending)
                    binding = bind_own(Bind(b"", b""))
                else:
                    binding = own_statement(self.relay.encode(route.text), Bind(b"", b""))
            except SqlError as error:
                error.position += start if error.position else 0
                raise
            batch = [*binding, messages.describe(b"P", b""), messages.execute(b"")]
            # The mirror would warn that SET LOCAL has no effect here, which is untrue.
            hidden = COMPLETIONS + _NO_DATA + (_NOTICE if several and route.kind is Kind.SET else b"")
            self.relay.queue([*batch, messages.close(b"P", b"")], hidden, start)
            await self._executed(route)

    async def _run_command(self, route: Route, execute: Message | None = None) -> None:
        self._has_executed = True
        tag = await self.answerer.run_command(route)
        if execute is None or await self.relay.forward([execute], _TAG):
            self.relay.write(Message(_TAG, tag.encode() + b"\0"))

    async def _routes_again(self, data: bytes, routes: list[tuple[int, Route]], done: int) -> list[tuple[int, Route]]:
        """The rest of a Query may read a view that it has just made. Further commands are routed the same anyway."""
        return await self._routes(data) if done < len(routes) and not routes[done][1].command else routes

    def _drop_unnamed_statement(self) -> None:
        self.statements.pop(b"")
        self.relay.queue([messages.close(b"S", b"")], COMPLETIONS)

    async def _parse(self, message: Message, name: bytes, data: bytes) -> None:
        routes = [route for _, route in await self._routes(data)]
        if name not in self.statements and all(route.is_plain for route in routes):
            self.relay.queue([message])
            return
        if not await self.relay.settle():
            return
        if name:
            self.statements.check_room()
        else:
            self._drop_unnamed_statement()
        for route in routes:
            await self._screen(route)
        if len(routes) == 1 and routes[0].command:
            message = messages.parse(name, _IN_PLACE_OF_COMMAND)
        if await self.relay.forward([message]):
            self._keep(name, routes[0] if routes else None)

    async def _bind(self, message: Message, name: bytes, statement: bytes) -> None:
        route = self.statements.get(statement)
        if route is None and name not in self.portals:
            self.relay.queue([message])
            return
        if not await self.relay.settle():
            return
        if name:
            self.portals.check_room()
        bind = Bind.decode(message.body)
        if unknown := set(bind.result_formats) - {0, 1}:
            raise SqlError(State.BAD_VALUE, f"unsupported format code: {min(unknown)}", "Use 0 or 1.")
        pending = await self._prepare(route, statement, bind) if route else None
        bind, batch, hidden = replace(bind, formats=(), values=()), [message], b""
        if pending and route and route.kind is Kind.QUERY and not route.prefix:
            # Binding the statement itself would plan it, so a stand-in with the same columns holds the portal.
            # The portal is not closed first: its name being taken is the client's error.
            forget, _, *rest = own_statement(self.relay.encode(pending.stand_in()), bind)
            batch, hidden = [forget, *rest], b"13"
        self.relay.queue(batch, hidden)
        # A failed Bind leaves a named portal as it was. It drops the unnamed one, which an Execute then finds out.
        if not name or await self.relay.settle():
            self.portals.pop(name)
            if route:
                self.portals.put(name, _Portal(route, pending, bind), len(route.text) + len(message.body))

    async def _execute(self, message: Message, name: bytes) -> None:
        # This fails, at no cost, if the portal has ended with its transaction.
        if name in self.portals and not await self.relay.forward([messages.describe(b"P", name)], _COLUMNS + _NO_DATA):
            return
        portal = self.portals.pop(name)
        if portal and portal.route.command:
            await self._run_command(portal.route, message)
            return
        if portal and portal.pending:
            await self.answerer.answer(portal.pending)
            self.relay.queue(bind_own(portal.bind), COMPLETIONS)
        self.relay.queue([message])
        await self._executed(portal.route if portal else None)

    async def _close(self, message: Message, kind: bytes, name: bytes) -> None:
        shelf = self.statements if kind == b"S" else self.portals
        self.relay.queue([message])
        if name in shelf and await self.relay.settle():
            shelf.pop(name)

    async def _screen(self, route: Route) -> None:
        if route.error:
            await self.answerer.refused(route, route.error)
            raise route.error
        if route.kind is Kind.SET:
            await self.answerer.check_setting(route)
        if route.kind is Kind.PREPARE:
            self.statements.check_room()

    async def _prepare(self, route: Route, statement: bytes | None, bind: Bind | None) -> Pending | None:
        if route.needs_transaction and self.relay.status == IDLE and not self._has_executed:
            # Newer mirrors take the proxy's own statements for the start of one, and the cursor would be paid for.
            raise SqlError("25P01", "DECLARE CURSOR can only be used in transaction blocks", "Send BEGIN first.")
        arguments: tuple[str, ...] = ()
        if route.kind is Kind.EXECUTE:
            statement, bind, arguments = self.relay.encode(route.name), None, route.arguments
            route = self.statements.get(statement) or route
        pending = await self.answerer.prepare(route, statement, bind, arguments) if route.query else None
        if not pending:
            await self.answerer.fill_views(route)
        return pending

    async def _executed(self, route: Route | None) -> None:
        """Follow what the statement that was just queued does to statements and portals, if it succeeds."""
        self._has_executed = True
        if route is None:
            return
        if route.cursor and await self.relay.settle():
            self.portals.pop(self.relay.encode(route.cursor))
        if route.kind in (Kind.PREPARE, Kind.FORGET) and await self.relay.settle():
            if route.name:
                self._keep(self.relay.encode(route.name), route.inner)
            else:
                unnamed = self.statements.get(b"")
                self.statements.clear()
                self._keep(b"", unnamed)

    def _keep(self, name: bytes, route: Route | None) -> None:
        self.statements.pop(name)
        if route and not route.is_plain:
            self.statements.put(name, route, len(route.text))
