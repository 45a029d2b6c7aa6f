"""Getting a session's statement answered by the engine, and restating it with its rows for the mirror to serve."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from dpproxy import settings
from dpproxy.admin.history import Entry
from dpproxy.engine.advice import advice_json
from dpproxy.engine.answer import Engine, Recompile
from dpproxy.engine.compiler import Compiled
from dpproxy.engine.dp_schema import view_json
from dpproxy.engine.explain import explain
from dpproxy.engine.request import Answer, Outcome, Question, Request
from dpproxy.engine.views.editor import Job, ViewEditor
from dpproxy.errors import SqlError, State, past_limit, unsupported
from dpproxy.lexer import inlined_pieces
from dpproxy.logs import log
from dpproxy.mirror.binder import PseudoTypeError
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.accounting.refusals import check_price
from dpproxy.privacy.execute.reading import RowFailureError
from dpproxy.privacy.sql.printer import Row, constant_rows
from dpproxy.quoting import literal
from dpproxy.server.bugs import log_bug
from dpproxy.server.long_texts import scan
from dpproxy.server.metrics import Metrics
from dpproxy.server.relay import OWN, Relay
from dpproxy.server.restating import restate
from dpproxy.server.router import Kind, Route
from dpproxy.server.session_settings import READ_SETTINGS, SessionSettings, understand
from dpproxy.server.temporary_views import TemporaryViews
from dpproxy.wire import messages
from dpproxy.wire.messages import IDLE, Bind, Message

_OFF = ("false", "off", "0")
_ROW_COLUMNS = 1600  # PostgreSQL allows 1,664
_MAY_SEE_VIEWS = re.compile("from|table|copy|regclass|schema", re.IGNORECASE)
_COMMAND_CONTEXT = """
SELECT pg_catalog.to_json(pg_catalog.current_schemas(false)), pg_catalog.current_setting('transaction_read_only')"""


@dataclass
class Pending:
    """A statement that reads exposed tables and is compiled, but not yet paid for."""

    route: Route
    request: Request
    compiled: Compiled
    quiet: bool
    compile_again: Recompile
    is_described: bool
    """Whether the client may have been told its columns."""

    async def recompile(self) -> tuple[Request, Compiled]:
        """Under the current generation."""
        try:
            request, compiled = await self.compile_again()
        except SqlError as error:
            error.position = 0
            raise
        if compiled.outcome is None or (self.is_described and compiled.columns != self.compiled.columns):
            hint = "A table's definition has just changed. Send the statement again."
            raise SqlError(State.UNSUPPORTED, "cached plan must not change result type", hint)
        self.request, self.compiled = request, compiled
        return request, compiled

    def restated(self, rows: Sequence[Row], condition: str = "true") -> Iterator[str]:
        yield self.route.prefix
        yield from restate(self.compiled.columns, rows, condition)
        yield self.route.suffix

    def stand_in(self) -> str:
        """Has the same columns, and fails if it is read."""
        return "".join(self.restated([(None,) * len(self.compiled.columns)], "dp.unanswered()"))


class Answerer:
    def __init__(
        self,
        role: str,
        login_defaults: dict[str, str],
        relay: Relay,
        engine: Engine,
        views: ViewEditor,
        metrics: Metrics,
    ) -> None:
        self.role, self.relay, self.engine, self.metrics = role, relay, engine, metrics
        self.views, self.temporary = views, TemporaryViews(relay)
        self.unchosen = login_defaults
        """The role's dp.epsilon and dp.delta at login. Until the session names one, it follows the role's budget."""
        self._working: asyncio.Timeout | None = None
        self._is_abandoned = False

    def abandon(self) -> None:
        """The client has gone. What runs is cancelled, and nothing that it sent ahead is paid for."""
        self._is_abandoned = True
        self.cancel()

    def cancel(self) -> bool:
        if self._working and not self._working.expired():
            self._working.reschedule(0)
        return self._working is not None

    def note(self, sql: str) -> None:
        if self.unchosen and "dp" in (lowered := sql.lower().replace('"', "")):
            self.unchosen = {name: value for name, value in self.unchosen.items() if name not in lowered}

    async def view_names(self, sql: str) -> frozenset[str]:
        """Those that this text may read. The mirror's catalog is brought up to date for it."""
        if _MAY_SEE_VIEWS.search(sql):
            await self.views.store.try_to_follow()
        return self._view_names()

    async def prepare(
        self, route: Route, statement: bytes | None, bind: Bind | None, arguments: Sequence[str] = ()
    ) -> Pending | None:
        """Compile a statement under the session's settings. None if it turns out to read no exposed table.

        Its parameters, if it is a prepared statement, come from a Bind message or from EXECUTE's arguments.
        """
        described = [] if statement is None else [messages.describe(b"S", statement)]
        replies = await self.relay.ask([*described, *self.relay.own_run(READ_SETTINGS)])
        types = messages.decode_parameter_types(replies[0].body) if described else []
        if len(types) != (given := len(bind.values if bind else arguments)):
            message = f"the statement takes {len(types)} parameters, but {given} were given"
            raise SqlError(State.PROTOCOL if bind else State.SYNTAX, message)
        session = self._understand(replies)
        typed, quiet = await self._typed_parameters(bind, arguments, types), session.is_quiet
        await self._check_length(route.query, typed)
        question = Question(route.query, tuple(types), typed, session.reading, session.chosen.empty_groups == "keep")
        request = Request(self.role, question, session.chosen, session.timeout)
        names_view = not route.names.isdisjoint(self._view_names())
        temporary = await self.temporary.read() if names_view else []

        async def resolve_and_compile() -> tuple[Request, Compiled]:
            resolved = request
            if names_view:
                resolved = await self.views.store.resolve(request, temporary, lambda text: self._tell(text, quiet))
            return resolved, await self.engine.compile(resolved)

        compile_now = partial(self.engine.generations.within_one, resolve_and_compile)
        try:
            async with self._cancellable():
                resolved, compiled = await compile_now()
        except SqlError as error:
            if isinstance(error, PseudoTypeError) and route.names.isdisjoint(self.engine.generation.table_names):
                # Anyone can name a view like a column of the catalog. If it does read a view, the shell refuses it.
                return None
            error.position = error.position + len(route.prefix) if error.position and statement is None else 0
            await self.refused(route, error)
            raise
        if compiled.outcome is None:
            return None
        return Pending(route, resolved, compiled, quiet, compile_now, is_described=statement is not None)

    async def answer(self, pending: Pending) -> None:
        """Pay for the statement and send its notice. The mirror gets its rows as the proxy's own statement."""
        route = pending.route
        if route.kind is Kind.EXPLAIN:
            await self.relay.parse_own([self.relay.encode(await self._explain(pending))])
            return
        if route.prefix:
            # A mistake in DECLARE or COPY itself must show before the debit.
            await self.relay.run_own("".join(pending.restated([])))
            if route.cursor:
                await self.relay.ask([messages.close(b"P", self.relay.encode(route.cursor))])
        elif pending.request.timeout:
            # The mirror's own timer runs from a Bind to the next Execute, and would end a paid statement.
            await self.relay.run_own("SELECT")
        start = time.monotonic()
        async with AsyncExitStack() as memory:
            try:
                async with self._cancellable():
                    answer = await self.engine.answer(pending.request, pending.compiled, pending.recompile, memory)
            except SqlError as error:
                self._count_failure(error, start, pending.request.progress.debited)
                raise
            self._report(pending, answer, start)
            await self._hand_over(pending, answer.rows)

    async def _hand_over(self, pending: Pending, rows: Sequence[Row]) -> None:
        values = len(rows) * len(pending.compiled.columns)
        sql = await scan(values, lambda: [self.relay.encode(piece) for piece in pending.restated(rows)])
        await self.relay.parse_own(sql)

    def _report(self, pending: Pending, answer: Answer, start: float) -> None:
        self._count(answer.outcome, start, epsilon=float(answer.cost.price))
        self._count_cost(answer.cost)
        if answer.share_left is not None:
            self.metrics.share_left.labels(self.role).set(float(answer.share_left))
        warns = answer.outcome in (Outcome.EMPTIED, Outcome.REHEARSED)
        if answer.notice and (warns or not pending.quiet):
            notice = SqlError("01000" if warns else "00000", answer.notice)
            self.relay.write(messages.report("WARNING" if warns else "NOTICE", notice, self.relay.codec))

    async def run_command(self, route: Route) -> str:
        """Carry out a command on views, and return its tag."""
        assert route.command
        session = await self._read_settings()
        [[path, read_only]] = messages.decode_rows(await self.relay.run_own(_COMMAND_CONTEXT))
        before, start = await self.temporary.read(), time.monotonic()
        schemas = json.loads(self.relay.decode(path or b""))
        job = Job(self.role, route.text, session.reading, session.chosen, schemas, before)
        job.timeout = session.timeout
        try:
            if read_only == b"on":
                raise SqlError(State.READ_ONLY, "cannot change views in a read-only transaction", "Use another.")
            async with self._cancellable():
                tag = await self.views.run(job, route.command)
            await self.temporary.change(before, job.temporary)
        except SqlError as error:
            self._count_failure(error, start, job.progress.debited or bool(job.spent))
            if not job.is_recorded:
                await self.engine.record(Entry(self.role, route.text), Outcome.REFUSED, error.state)
            raise
        finally:
            self._count_cost(job.spent)
        self._count(Outcome.ANSWERED if job.spent else Outcome.PUBLIC, start, epsilon=float(job.spent.price))
        if job.is_shared and not job.is_recorded:
            await self.engine.record(Entry(self.role, route.text), Outcome.PUBLIC)
        if job.is_shared and self.relay.status != IDLE:
            job.notices.append("dpproxy: this has taken effect for all sessions, and ROLLBACK will not undo it.")
        for notice in job.notices:
            self._tell(notice, session.is_quiet)
        return tag

    async def refused(self, route: Route, error: SqlError) -> None:
        self._count(Outcome.REFUSED, time.monotonic(), sqlstate=error.state)
        await self.engine.record(Entry(self.role, route.text), Outcome.REFUSED, error.state)

    async def fill_views(self, route: Route) -> None:
        for view in route.views:
            rows = await self._view_json(view)
            fill = f"SELECT set_config('dpproxy.{view}', convert_from($1, 'UTF8'), true) IS NULL"
            await self.relay.run_own(fill, Bind(OWN, OWN, [1], [rows.encode()]))

    async def check_syntax(self, sql: str) -> None:
        """PostgreSQL runs none of a Query's statements if any is malformed, so none may be paid for."""
        async with self._cancellable():
            await self.engine.binder.check_syntax(sql)

    async def check_setting(self, route: Route) -> None:
        settings.check_name(route.name)
        for text in route.arguments:
            value = settings.parse_setting(route.name, text)
            if route.name == "dp.epsilon":
                check_price((await self.engine.role(self.role)).budget, value)

    async def _view_json(self, view: str) -> str:
        role = await self.engine.role(self.role)
        if view == "advice":
            reading = (await self._read_settings()).reading
            async with self._cancellable():
                return await advice_json(self.views.store, self.role, reading)
        if view == "views":
            return await self.views.store.listing_json(self.role, await self.temporary.read())
        async with self.engine.ledger() as connection:
            return await view_json(connection, view, role, self.engine.generation.rules.budget_zone)

    def _view_names(self) -> frozenset[str]:
        return self.views.store.names | self.temporary.names

    async def _read_settings(self) -> SessionSettings:
        return self._understand(await self.relay.run_own(READ_SETTINGS))

    def _understand(self, replies: Sequence[Message]) -> SessionSettings:
        [values] = messages.decode_rows(replies)
        # The mirror reports a change only with ReadyForQuery, which is too late within a pipeline.
        self.relay.note_parameter("client_encoding", (values[0] or b"").decode())
        return understand(self.role, self._decoded(values), self.unchosen)

    def _decoded(self, values: Sequence[bytes | None]) -> list[str | None]:
        return [None if value is None else self.relay.decode(value) for value in values]

    def _tell(self, notice: str, quiet: bool) -> None:
        if not quiet:
            self.relay.write(messages.report("NOTICE", SqlError("00000", notice), self.relay.codec))

    async def _typed_parameters(
        self, bind: Bind | None, arguments: Sequence[str], types: Sequence[int]
    ) -> tuple[str, ...]:
        """SQL for each value, with its type. The mirror names the types, and turns bound values into text."""
        items = [f"format_type({oid}, -1)" for oid in types]
        items += (f"dp.exact_text(${i + 1})" for i in range(len(types) if bind else 0))
        values: list[str | None] = []
        for at in range(0, len(items), _ROW_COLUMNS):
            select = f"SELECT {', '.join(items[at : at + _ROW_COLUMNS])}"
            values += self._decoded(
                messages.decode_rows(await self.relay.run_own(select, bind, types if bind else ()))[0]
            )
        texts = list(map(literal, values[len(types) :])) if bind else arguments
        return tuple(f"(({text})::{kind})" for text, kind in zip(texts, values, strict=False))

    async def _check_length(self, sql: str, values: Sequence[str]) -> None:
        pieces = await scan(len(sql), lambda: inlined_pieces(sql, values))
        if sum(map(len, pieces)) > self.relay.limits.message_bytes:
            raise past_limit("the statement is too long once its parameters are written out", "Send fewer values.")

    async def _explain(self, pending: Pending) -> str:
        options = [*pending.route.arguments, ""]
        if any(word in ("analyze", "analyse") and after not in _OFF for word, after in pairwise(options)):
            raise unsupported(
                "EXPLAIN ANALYZE", "Its timings and row counts would be exact. Use plain EXPLAIN, which is free."
            )
        if "xml" in options or "yaml" in options:
            raise unsupported("this EXPLAIN format", "Use FORMAT TEXT or FORMAT JSON.")
        async with self._cancellable():
            if pending.compiled.generation is not self.engine.generation:
                await pending.recompile()
            rows = await explain(self.engine, pending.request, pending.compiled, "json" in options)
        kind = "json" if "json" in options else "text"
        return f'SELECT line::{kind} AS "QUERY PLAN" FROM {constant_rows(["text"], rows)} AS plan(line)'

    @asynccontextmanager
    async def _cancellable(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as self._working:
                if self._is_abandoned:
                    raise TimeoutError
                yield
        except TimeoutError:
            raise SqlError(
                State.CANCELLED, "canceling statement due to user request", "Whatever was debited stays spent."
            ) from None
        except SqlError:
            raise
        except Exception as error:
            log_bug(error)
            raise SqlError(
                State.BUG, "dpproxy failed on this statement", "This is a bug; the operator's log says where."
            ) from None
        finally:
            self._working = None

    def _count_cost(self, cost: Cost) -> None:
        self.metrics.epsilon.inc(float(cost.epsilon))
        self.metrics.rho.inc(float(cost.rho))

    def _count_failure(self, error: SqlError, start: float, debited: bool) -> None:
        self._count(Outcome.FAILED if debited else Outcome.REFUSED, start, sqlstate=error.state)
        if isinstance(error, RowFailureError):
            self.metrics.row_failures.inc()
            self.metrics.suspensions.inc(error.suspends)

    def _count(self, outcome: Outcome, start: float, **details: object) -> None:
        seconds = time.monotonic() - start
        self.metrics.statements.labels(outcome).inc()
        self.metrics.seconds.observe(seconds)
        log("statement", role=self.role, outcome=outcome, seconds=round(seconds, 3), **details)
