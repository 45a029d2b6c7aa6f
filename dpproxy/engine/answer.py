"""The path of a statement: compile, price, look up, debit, read, add noise, post-process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TypeVar

from dpproxy.admin import history
from dpproxy.engine.compiler import Compiled, Compiler
from dpproxy.engine.generation import Generation
from dpproxy.engine.generations import Generations
from dpproxy.engine.price import price_of
from dpproxy.engine.rehearsal import rehearse
from dpproxy.engine.releasing import Releasing
from dpproxy.engine.request import Answer, Outcome, Request
from dpproxy.engine.results import answer_rows, result_rows
from dpproxy.engine.services import Services
from dpproxy.errors import SqlError, State
from dpproxy.mirror.binder import Binder
from dpproxy.mirror.manager import Mirror
from dpproxy.pool import Connection
from dpproxy.postprocess.derived.wording import describe_sources
from dpproxy.postprocess.notice import write_notice, write_warnings
from dpproxy.privacy.accounting.budgets import Role, read_role, read_standing
from dpproxy.privacy.mechanisms.noise import Noise
from dpproxy.privacy.ownership.labels import RowQueryError
from dpproxy.privacy.sql.rows import no_rows

Result = TypeVar("Result")
Recompile = Callable[[], Awaitable[tuple[Request, Compiled]]]
_RECORD_SECONDS = 2
_MOST_CHANGES = 3
_AFTER_A_CHANGE = (State.FAILED, "22P02")  # the upstream says the second of an enum's old label


class Engine:
    def __init__(self, generation: Generation, mirror: Mirror, new_noise: Callable[[], Noise] = Noise) -> None:
        self.services = Services(generation.policy, new_noise)
        self.upstream, self.ledger, self.binder = self.services.upstream, self.services.ledger, Binder(mirror)
        self.compiler = Compiler(self.binder, self.services.public_queries)
        self.generations = Generations(generation, mirror, self.upstream)

    @property
    def generation(self) -> Generation:
        return self.generations.current

    async def compile(self, request: Request) -> Compiled:
        async with (
            _timed(request),
            self.services.compiling.slot(request.role, self.generation.policy.limits.queue_time),
        ):
            return await self.generations.within_one(lambda: self.compiler.compile(self.generation, request.question))

    async def answer(
        self, request: Request, compiled: Compiled, recompile: Recompile, memory: AsyncExitStack
    ) -> Answer:
        """The caller closes `memory` once it has let go of the rows.

        A statement that a migration or a reload overtakes before its debit starts again, so it costs no more.
        """
        entry = history.Entry(request.role, request.question.text)
        async with self.recorded(entry, request) as waiting:
            for changes in count():
                if compiled.generation is not self.generation:
                    request, compiled = await recompile()
                try:
                    answer = await self._answer(request, compiled, entry, waiting, memory)
                    break
                except SqlError as error:
                    if error.state not in _AFTER_A_CHANGE or entry.debited or changes == _MOST_CHANGES:
                        raise
                    await memory.aclose()
                    if not await self.generations.has_moved_on(compiled.generation):
                        raise
            entry.outcome = answer.outcome
        return answer

    async def _answer(
        self,
        request: Request,
        compiled: Compiled,
        entry: history.Entry,
        waiting: asyncio.Timeout,
        memory: AsyncExitStack,
    ) -> Answer:
        if isinstance(compiled.outcome, RowQueryError) and request.settings.row_queries == "empty":
            reason = f"{compiled.outcome.message} and dp.row_queries is 'empty'"
            return Answer([], Outcome.EMPTIED, f"dpproxy: no rows, because {reason}.")
        if compiled.plan.releases and not request.settings.rehearse:
            return await self._answer_privately(request, compiled, entry, waiting, memory)
        return await self._within_memory(request, compiled, memory, partial(self._answer_freely, request))

    async def _answer_privately(
        self,
        request: Request,
        compiled: Compiled,
        entry: history.Entry,
        waiting: asyncio.Timeout,
        memory: AsyncExitStack,
    ) -> Answer:
        async with self.quick_work(request), self.ledger() as ledger:
            releasing = await self.price_and_look_up(ledger, request, compiled)
            await releasing.refuse_if_hopeless()
            releases = releasing.releases
            balance = None if releases.new else await releasing.obtain(ledger, entry, waiting)
        balance = balance or await releasing.obtain_in_turn(entry, waiting)

        make_rows = partial(answer_rows, self.upstream, request.question, releases)
        rows = await self._within_memory(request, compiled, memory, make_rows)
        notice = write_notice(releases, releasing.price, balance, request.settings)
        entry.warning = write_warnings(releases, request.settings)
        if sources := releasing.derivations.sources:
            notice += f" {'Partly derived' if releases.specs else 'Derived'} from {describe_sources(sources)}."
        outcome = Outcome.ANSWERED if releases.new else Outcome.REUSED
        return Answer(rows, outcome, notice, releases.paid, balance.main.share_left)

    async def _answer_freely(self, request: Request, compiled: Compiled) -> Answer:
        """From public tables alone, or in a rehearsal."""
        await self.role(request.role)
        if compiled.plan.releases:
            return await rehearse(self.upstream, request, compiled)
        return Answer(await result_rows(self.upstream, request.question, compiled, no_rows), Outcome.PUBLIC)

    async def _within_memory(
        self,
        request: Request,
        compiled: Compiled,
        memory: AsyncExitStack,
        make: Callable[[Compiled], Awaitable[Result]],
    ) -> Result:
        """A result's size shows only as it is made. One that turns out large waits for its turn and is made again."""
        try:
            async with self.quick_work(request):
                return await make(replace(compiled, generation=compiled.generation.for_small_results))
        except SqlError as error:
            if error.state != State.PAST_LIMIT:
                raise
        await memory.enter_async_context(self.large_result(request))
        async with self.quick_work(request):
            return await make(compiled)

    async def price_and_look_up(self, ledger: Connection, request: Request, compiled: Compiled) -> Releasing:
        zone = compiled.generation.rules.budget_zone
        role, balance = _existing(await read_standing(ledger, request.role, zone, compiled.plan.days))
        releasing = Releasing(self.services, ledger, request, compiled, role, price_of(role, request.settings))
        releasing.releases.balance_at_start = balance
        await releasing.look_up()
        return releasing

    def quick_work(self, request: Request) -> AbstractAsyncContextManager[None]:
        """A slot for what reads no private table."""
        return self.services.quick_work.slot(request.role, self.generation.policy.limits.queue_time)

    def large_result(self, request: Request) -> AbstractAsyncContextManager[None]:
        """The turn to hold a large result in memory."""
        return self.services.large_results.slot(request.role, self.generation.policy.limits.queue_time)

    async def role(self, name: str) -> Role:
        async with self.ledger() as connection:
            return _existing(await read_role(connection, name))

    @asynccontextmanager
    async def recorded(self, entry: history.Entry, request: Request | None = None) -> AsyncIterator[asyncio.Timeout]:
        """Run the block as one of the role's statements. Whatever comes of it goes into the history."""
        try:
            async with _timed(request) as waiting:
                yield waiting
        except (Exception, asyncio.CancelledError) as error:
            outcome = Outcome.FAILED if entry.debited else Outcome.REFUSED
            if request:
                request.progress.debited = bool(entry.debited)
            await self.record(entry, outcome, _sqlstate(error))
            raise
        await self.record(entry, entry.outcome)

    async def record(self, entry: history.Entry, outcome: str, sqlstate: str | None = None) -> None:
        """A debit has its own record, so a failure here loses no spending and hides no other error."""
        with suppress(SqlError, TimeoutError):
            # After an error the ledger may be what hangs, and the analyst has waited long enough.
            async with asyncio.timeout(_RECORD_SECONDS if sqlstate else None), self.ledger() as connection:
                await history.record(connection, replace(entry, outcome=outcome, sqlstate=sqlstate))

    async def close(self) -> None:
        self.binder.close()
        await self.services.close()


@asynccontextmanager
async def _timed(request: Request | None) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(request.timeout if request else None) as waiting:
            yield waiting
    except TimeoutError:
        raise SqlError(
            State.CANCELLED, "canceling statement due to statement timeout", "Nothing was debited."
        ) from None


def _sqlstate(error: BaseException) -> str:
    if isinstance(error, SqlError):
        return error.state
    return State.BUG if isinstance(error, Exception) else State.CANCELLED


def _existing(role: Result | None) -> Result:
    if role is None:
        raise SqlError(State.NOT_AUTHORIZED, "this role has been removed", "Ask the operator for a login.")
    return role
