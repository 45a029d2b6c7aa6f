"""Carrying out a command on views. Each is one transaction in the ledger, whatever the session's own does."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction
from uuid import UUID

from dpproxy.admin.roles import list_roles
from dpproxy.admin.views import TEMPORARY, Contents, Namespace, View, locked_namespace, write_namespace
from dpproxy.engine.materialize import materialize
from dpproxy.engine.request import Progress, Question, Request
from dpproxy.engine.views.commands import (
    Command,
    CreateSchema,
    CreateView,
    DropSchemas,
    DropViews,
    Grant,
    Refresh,
    Rename,
    command_tag,
)
from dpproxy.engine.views.expansion import ResolvedQuestion
from dpproxy.engine.views.rules import MAX_VIEW_BYTES, Rules, missing
from dpproxy.engine.views.store import ViewStore, require_exposed, source_of
from dpproxy.errors import SqlError, State, past_limit, unsupported
from dpproxy.ir.catalog import TableName
from dpproxy.ir.fingerprint import digest
from dpproxy.mirror.binder import Reading
from dpproxy.pool import Pool
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.accounting.ledger import SETUP, ledger_failures
from dpproxy.privacy.accounting.releases import lock_questions, unlock_questions
from dpproxy.settings import Settings


@dataclass
class Job:
    """One command of one session, and what came of it."""

    role: str
    text: str
    reading: Reading
    settings: Settings
    path: Sequence[str]
    temporary: list[View]
    """The session's temporary views, before the command and then after it."""
    timeout: float | None = None
    progress: Progress = field(default_factory=Progress)
    notices: list[str] = field(default_factory=list)
    is_shared: bool = False
    """Whether it changed the ledger."""
    is_recorded: bool = False
    """Whether the history has it, as it has every attempt to make a view's rows."""
    spent: Cost = field(default_factory=Cost)


class ViewEditor:
    def __init__(self, store: ViewStore) -> None:
        self.store, self.engine = store, store.engine
        policy = self.engine.generation.policy
        # A command holds one of these while it takes others from the engine, so they cannot share a pool.
        self._claims = Pool(policy.server.ledger, policy.limits.upstream_connections, SETUP)
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def run(self, job: Job, command: Command) -> str:
        """Returns the command's tag."""
        await self.engine.role(job.role)
        await self.store.follow()
        match command:
            case CreateView():
                return await self._create(job, command)
            case Refresh():
                await self._refresh(job, command)
            case Rename():
                async with self._claim(job.role, command.new_name):
                    await self._change(job, lambda rules: rules.rename(command))
            case DropViews():
                await self._change(job, lambda rules: rules.drop(command))
            case Grant():
                roles = await self._roles()
                await self._change(job, lambda rules: rules.grant(command, roles))
            case CreateSchema():
                roles = await self._roles()
                await self._change(job, lambda rules: rules.create_schema(command, roles))
            case DropSchemas():
                await self._change(job, lambda rules: rules.drop_schemas(command))
        return command_tag(command)

    async def close(self) -> None:
        await self._claims.close()

    async def _create(self, job: Job, command: CreateView) -> str:
        name = self._rules(job).place(command)
        if name[0] == TEMPORARY:
            view = await self._define(job, command, name)
            await self._change(job, lambda rules: rules.create(view, command.replaces))
            return command_tag(command)
        async with self._claim(job.role, name[1]):
            if command.if_missing and self.store.namespace.named(name):
                job.notices.append(f'relation "{name[1]}" already exists, skipping')
                return command_tag(command)
            view, rows = await self._define(job, command, name), {}

            def create(rules: Rules) -> Namespace:
                rules.place(command)
                return rules.create(view, command.replaces)

            if view.is_materialized:
                create(self._rules(job))
                contents, rows[view.id] = await self._make_contents(job, view)
                view = replace(view, contents=contents)
            await self._change(job, create, rows)
        return f"SELECT {view.contents.row_count}" if view.contents else command_tag(command)

    async def _refresh(self, job: Job, command: Refresh) -> None:
        async with self._claim(job.role, command.name.name):
            view = self._rules(job).own(command.name, "materialized view")
            assert view
            contents, rows = await self._make_contents(job, view)

            def refresh(rules: Rules) -> Namespace:
                if not (current := rules.namespace.views.get(view.id)):
                    raise missing(view.label)
                return rules.namespace.with_views([replace(current, contents=contents)])

            await self._change(job, refresh, {view.id: rows})

    async def _define(self, job: Job, command: CreateView, name: TableName) -> View:
        return await self.engine.generations.within_one(lambda: self._bind_view(job, command, name))

    async def _bind_view(self, job: Job, command: CreateView, name: TableName) -> View:
        """The binder reads the query, with no privilege. Nothing is planned, so nothing is judged yet."""
        try:
            bound = await self.store.bind(Question(command.query, (), (), job.reading, False), job.temporary)
        except SqlError as error:
            error.position += command.query_start if error.position else 0
            raise
        namespace, catalog = self.store.namespace.with_views(job.temporary), self.engine.generation.catalog
        uses = self.store.uses(bound, namespace)
        self.store.reach(uses, namespace, job.role)
        read = ((table, column) for table, columns in bound.relations.items() for column in (None, *columns))
        sources = (source_of(table, column, catalog) for table, column in read)
        return View(
            name,
            job.role,
            _named_columns(bound.columns, command.columns),
            text=command.query,
            definition=bound.definition,
            uses=uses,
            sources=tuple(filter(None, sources)),
            reading=astuple(job.reading),
            is_materialized=command.is_materialized,
            share=str(command.share) if command.share else None,
        )

    async def _make_contents(self, job: Job, view: View) -> tuple[Contents, str]:
        """Pay for the view's rows, and give them as JSON. Whatever can be refused beforehand is."""
        await self.engine.generations.catch_up()
        generation, rules = self.engine.generation, self._rules(job)
        catalog = generation.catalog
        if job.settings.rehearse:
            raise unsupported("making a materialized view in a rehearsal", "It costs budget. RESET dp.rehearse first.")
        rules.require_storage(view)
        require_exposed(replace(view, contents=None), catalog)
        under = self.store.reach(view.uses, rules.namespace, job.role)
        if stored := next((each for each in under if each.is_materialized), None):
            # Its grantees would learn of releases that they had not paid for.
            hint = "Use a plain view, which is free, or define it on the tables."
            raise unsupported(f"a materialized view of the materialized view {stored.label}", hint)
        if any(kind.endswith("[]") for _, kind in view.columns):
            raise unsupported("an array in a materialized view", "Cast it to text, or give each item a column.")
        question = ResolvedQuestion(
            *(view.text, (), (), Reading(*view.reading), job.settings.empty_groups == "keep"),
            columns=view.columns,
            definition=view.definition,
            uses=view.uses,
            views=under,
            rows={},
        )
        request = Request(job.role, question, job.settings, job.timeout, job.progress)
        compiled = await self.engine.compile(request)
        if compiled.generation is not generation:
            raise SqlError("40001", "the exposed tables changed while the view was being made", "Try again.")
        collations = tuple(value.type.collation for value in compiled.plan.query.outputs)
        job.is_recorded = True
        share = Fraction(view.share) if view.share else None
        # A view of public tables is free and may be large. One of private rows must not keep the turn while it reads.
        async with nullcontext() if compiled.plan.releases else self.engine.large_result(request):
            made = await materialize(self.engine, request, compiled, share, job.text)
        job.spent = made.cost
        job.notices += filter(None, [made.notice])
        rows = await asyncio.to_thread(json.dumps, made.rows)
        if len(rows) > MAX_VIEW_BYTES:
            raise past_limit(f"the view's rows take more than {MAX_VIEW_BYTES // 2**20} MB", "Select less.")
        read = (source for each in (view, *under) for source in each.sources)
        contents = Contents(
            releases=tuple(made.release_ids),
            made_at=datetime.now(UTC),
            amounts=(str(made.cost.epsilon), str(made.cost.delta), str(made.cost.rho)),
            noise=made.noise,
            row_count=len(made.rows),
            size=len(rows),
            collations=collations,
            sources=tuple({now: None for old in read if (now := source_of(old.table, old.column, catalog))}),
        )
        return contents, rows

    async def _change(
        self, job: Job, change: Callable[[Rules], Namespace], rows: Mapping[UUID, str] | None = None
    ) -> None:
        """Apply the change to the ledger's latest state. One that touches only temporary views takes no lock."""
        rules = self._rules(job)
        changed = change(rules)
        if _shared(changed) != _shared(rules.namespace):
            async with self.engine.ledger() as ledger, locked_namespace(ledger, self.store.namespace) as latest:
                rules = self._rules(job, latest)
                changed = change(rules)
                await write_namespace(ledger, latest, changed, rows)
            job.is_shared = True
            await self.store.try_to_follow()
        job.temporary = [view for view in changed.views.values() if view.is_temporary]
        job.notices += rules.notices

    def _rules(self, job: Job, shared: Namespace | None = None) -> Rules:
        namespace = (shared or self.store.namespace).with_views(job.temporary)
        return Rules(namespace, self.engine.generation.catalog, self.store.mirror.built_in, job.role, job.path)

    async def _roles(self) -> list[str]:
        async with self.engine.ledger() as ledger:
            return list(await list_roles(ledger))

    @asynccontextmanager
    async def _claim(self, role: str, name: str) -> AsyncIterator[None]:
        """Keep others, on any proxy, from the name and from the role's room for views, so that what is free before a
        debit is free after it. The locks end with the connection, so a killed proxy holds none."""
        with ledger_failures():
            async with self._turns[role], self._claims.connection() as connection:
                await lock_questions(connection, [digest("views of", role), digest("view", name)])
                try:
                    await self.store.follow()
                    yield
                finally:
                    await unlock_questions(connection)


def _shared(namespace: Namespace) -> Namespace:
    return namespace.without(view for view in namespace.views.values() if view.is_temporary)


def _named_columns(columns: Sequence[tuple[str, str]], given: Sequence[str]) -> tuple[tuple[str, str], ...]:
    if len(given) > len(columns):
        raise SqlError(State.SYNTAX, "the view is given more column names than it has columns")
    names = [*given, *(name for name, _ in columns[len(given) :])]
    for name, times in Counter(names).items():
        if times > 1:
            raise SqlError("42701", f'column "{name}" specified more than once', "Name each column with AS.")
    return tuple(zip(names, (kind for _, kind in columns), strict=True))
