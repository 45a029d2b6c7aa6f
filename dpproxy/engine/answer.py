"""The path of a statement: compile, price, debit, read, add noise, post-process."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction

import psycopg

from dpproxy.cost import Cost, brief, round_down
from dpproxy.engine.compiler import Compiled, Compiler, Question, no_rows
from dpproxy.engine.estimates import released_rows
from dpproxy.engine.noisy import NoisyRelease
from dpproxy.engine.notice import needed_fraction, write_notice
from dpproxy.engine.payment import Bill
from dpproxy.engine.releasing import ReleaseMaker
from dpproxy.engine.upstream import Reader, Upstream, timed_out
from dpproxy.errors import SqlError, State, past_limit
from dpproxy.ledger import history, releases
from dpproxy.ledger.budgets import Role, read_role
from dpproxy.ledger.schema import SETUP
from dpproxy.logs import log_database_error
from dpproxy.mechanisms.noise import Noise
from dpproxy.mirror.binder import LINKS, Binder
from dpproxy.mirror.manager import Mirror
from dpproxy.plan.nodes import Released
from dpproxy.plan.ownership import RowQueryError
from dpproxy.plan.pricing import allot, price
from dpproxy.plan.releases import Plan
from dpproxy.plan.simplify import is_empty
from dpproxy.plan.statistics import Choice
from dpproxy.policy.catalog import Catalog
from dpproxy.policy.file import Policy
from dpproxy.pool import Connection, Pool
from dpproxy.rewrite.expressions import Mode
from dpproxy.rewrite.printer import ReleasedRows, Row, print_query
from dpproxy.settings import Settings

_PILOT_SHARE = Fraction(1, 50)


@dataclass(frozen=True)
class Request:
    role: str
    question: Question
    settings: Settings


@dataclass(frozen=True)
class Answer:
    rows: list[Row]
    outcome: str
    notice: str = ""
    cost: Cost = field(default_factory=Cost)


class Engine:
    def __init__(
        self, policy: Policy, catalog: Catalog, mirror: Mirror, new_noise: Callable[[], Noise] = Noise
    ) -> None:
        self.policy, self.catalog, self.new_noise = policy, catalog, new_noise
        self.binder, self.upstream = Binder(mirror), Upstream(policy, catalog)
        self.compiler = Compiler(catalog, policy.limits, self.binder, self.upstream)
        # A statement keeps its ledger connection while it runs, so logins and other short visits have their own.
        self._long_visits = Pool(policy.server.ledger, policy.limits.upstream_connections, SETUP)
        self._short_visits = Pool(policy.server.ledger, 4, SETUP)
        # No role may take more than half of what all roles share.
        self._binding: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(min(LINKS, policy.limits.upstream_connections) // 2)
        )
        self._running: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(policy.limits.upstream_connections // 2)
        )

    async def compile(self, request: Request) -> Compiled:
        async with self._binding[request.role]:
            return await self.compiler.compile(request.question)

    async def answer(self, request: Request, compiled: Compiled) -> Answer:
        plan = compiled.outcome
        if isinstance(plan, RowQueryError) and request.settings.row_queries == "empty":
            await self.record(request.role, request.question.text, "emptied")
            return Answer(
                [], "emptied", f"dpproxy: no rows are returned, because {plan.message} and dp.row_queries is 'empty'."
            )
        if not isinstance(plan, Plan):
            assert plan is not None
            await self.record(request.role, request.question.text, "refused", plan.state)
            raise plan
        async with self._running[request.role]:
            if plan.releases:
                return await self._answer_privately(request, compiled, plan)
            await self.role(request.role)
            rows = await self._post_process(request, plan, no_rows)
            await self.record(request.role, request.question.text, "public")
            return Answer(rows, "public")

    async def _answer_privately(self, request: Request, compiled: Compiled, plan: Plan) -> Answer:
        bill = None
        try:
            async with self.ledger(long_visit=True) as connection:
                bill = await self.bill(connection, request, plan)
                made = await self._obtain(request, compiled, bill)
                receipt = await bill.final_receipt()
            rows = await self._post_process(request, plan, _rows_from(plan, made, request))
        except (SqlError, asyncio.CancelledError) as error:
            state = error.state if isinstance(error, SqlError) else State.CANCELLED
            entry = bill.receipt.statement if bill and bill.receipt else request.question.text
            await self.record(request.role, entry, "refused" if isinstance(entry, str) else "failed", state)
            raise
        outcome = "answered" if bill.new else "reused"
        await self.record(request.role, receipt.statement or request.question.text, outcome)
        return Answer(
            rows, outcome, write_notice(plan, made, receipt, len(bill.stored), request.settings), receipt.cost
        )

    async def bill(self, connection: Connection, request: Request, plan: Plan) -> Bill:
        """Price the plan and find what is stored already. Nothing is paid yet."""
        budget, settings = _existing(await read_role(connection, request.role)).budget, request.settings
        epsilon = settings.epsilon or budget.default_epsilon
        if budget.max_query_epsilon and epsilon > budget.max_query_epsilon:
            raise above_maximum(epsilon, budget.max_query_epsilon)
        prices = price(
            plan.releases, Cost(epsilon, budget.default_delta(epsilon) if settings.delta is None else settings.delta)
        )
        # Under dp.max_error a release's cost tells of its value, so other roles must not be shown that cost.
        circumstances = (self.catalog.digest, settings.max_error, settings.max_error and request.role)
        question = request.question
        bill = Bill(
            connection,
            self.policy.privacy,
            request.role,
            question.text,
            plan,
            prices,
            circumstances,
            question.reading.time_zone,
        )
        await bill.look_up(settings.fresh)
        return bill

    async def _obtain(self, request: Request, compiled: Compiled, bill: Bill) -> dict[str, NoisyRelease]:
        """Every release of the plan, paid for: the stored ones, and the others newly made."""
        waits = bool(bill.new) and not request.settings.fresh
        try:
            if waits:
                await releases.lock_questions(bill.connection, map(bill.question, bill.new))
                await bill.look_up(fresh=False)
            made = {name: NoisyRelease.from_json(each.payload) for name, each in bill.stored.items()}
            if not bill.new:
                await bill.pay({})
                return made
            async with self.upstream.reader(bill.time_zone) as reader:
                await reader.check_tables(bill.plan.tables)
                costs = await self._pay_and_make(request, compiled, bill, reader, made)
                await reader.check_tables(bill.plan.tables)
            for release in bill.new:
                await bill.store(release, costs[release.name], made[release.name].to_json())
            return made
        finally:
            if waits and not bill.connection.closed:
                await releases.unlock_questions(bill.connection)

    async def _pay_and_make(
        self, request: Request, compiled: Compiled, bill: Bill, reader: Reader, made: dict[str, NoisyRelease]
    ) -> Mapping[str, Cost]:
        """Adds the new releases to `made`, and returns what each has cost. Each read comes after its own debit."""

        async def attempt(costs: Mapping[str, Cost], later: Mapping[str, Cost] | None = None) -> None:
            await bill.pay(costs, later)
            async with self._timed(), reader.snapshot():
                for release in bill.new:
                    share, rows = allot(release, costs[release.name]), _rows_from(bill.plan, made, request)
                    maker = ReleaseMaker(
                        release, share, reader, self.new_noise(), rows, compiled.listed, self.policy.limits.groups
                    )
                    made[release.name] = await maker.make()

        full, target = {release.name: bill.prices[release.name] for release in bill.new}, request.settings.max_error
        if target is None or any(isinstance(each, Choice) for release in bill.new for each in release.statistics):
            await attempt(full)
            return full
        pilot = {
            name: Cost(round_down(cost.epsilon * _PILOT_SHARE), round_down(cost.delta / 2))
            for name, cost in full.items()
        }
        rest = {name: full[name] - pilot[name] for name in full}
        await attempt(pilot, later=rest)
        needed = needed_fraction(bill.plan, {name: made[name] for name in full}, target)
        if needed is not None and needed <= 1 and not any(release.selected for release in bill.new):
            return pilot
        if needed is not None:
            wanted = {name: round_down(pilot[name].epsilon * max(needed, Fraction(1)), 3) for name in full}
            rest = {name: Cost(min(wanted[name], cost.epsilon), cost.delta) for name, cost in rest.items()}
        await attempt(rest)
        return {name: pilot[name] + rest[name] for name in full}

    async def _post_process(self, request: Request, plan: Plan, released: ReleasedRows) -> list[Row]:
        if is_empty(plan.query.input):
            return []
        limit = self.policy.limits.result_rows
        sql = await asyncio.to_thread(print_query, plan.query, Mode.TOTAL if plan.releases else Mode.PLAIN, released)
        async with self.upstream.reader(request.question.reading.time_zone, public=True) as reader:
            if not plan.releases:
                await reader.check_tables(plan.tables)
            rows = await reader.rows(f"{sql} LIMIT {limit + 1}")
        if len(rows) > limit:
            raise past_limit(f"the result has more than {limit:,} rows", "Add a LIMIT or a filter.")
        return rows

    @asynccontextmanager
    async def _timed(self) -> AsyncIterator[None]:
        """Limit a read's time, and hold back its result or error until a multiple of privacy.min_response_time."""
        step, start = self.policy.privacy.min_response_time, time.monotonic()
        try:
            async with asyncio.timeout(self.policy.limits.upstream_time):
                yield
        except TimeoutError:
            raise timed_out() from None
        finally:
            task = asyncio.current_task()
            if step and not (task and task.cancelling()):
                elapsed = time.monotonic() - start
                await asyncio.sleep(math.ceil(elapsed / step) * step - elapsed)

    @asynccontextmanager
    async def ledger(self, long_visit: bool = False) -> AsyncIterator[Connection]:
        try:
            async with (self._long_visits if long_visit else self._short_visits).connection() as connection:
                yield connection
        except psycopg.Error as error:
            log_database_error("ledger failed", error)
            raise SqlError(
                State.FAILED, "the privacy ledger is not available", "Try again; the operator's log has the cause."
            ) from None

    async def role(self, name: str) -> Role:
        async with self.ledger() as connection:
            return _existing(await read_role(connection, name))

    async def record(self, role: str, entry: int | str, outcome: str, sqlstate: str | None = None) -> None:
        """A debit has its own record, so a failure here loses no spending and hides no other error."""
        with suppress(SqlError):
            async with self.ledger() as connection:
                await history.record(connection, role, entry, outcome, sqlstate)

    async def close(self) -> None:
        self.binder.close()
        for pool in (self._long_visits, self._short_visits, self.upstream.pool):
            await pool.close()


def above_maximum(epsilon: Fraction, maximum: Fraction) -> SqlError:
    message = f"dp.epsilon = {brief(epsilon)} is above this role's maximum of {brief(maximum)}"
    return SqlError(State.BAD_VALUE, message, f"SET dp.epsilon = {brief(maximum)} or less.")


def _existing(role: Role | None) -> Role:
    if role is None:
        raise SqlError(State.NOT_AUTHORIZED, "this role has been removed", "Ask the operator for a login.")
    return role


def _rows_from(plan: Plan, made: Mapping[str, NoisyRelease], request: Request) -> ReleasedRows:
    def rows(node: Released) -> list[Row]:
        release = next(each for each in plan.releases if each.name == plan.served_by[node.name])
        return released_rows(node, release, made[release.name], request.question.keep_empty)

    return rows
