"""From an analyst's text to a plan or a refusal. No private row is read, and nothing is paid."""

import asyncio
import math
import re
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import UUID

from dpproxy.engine.generation import Generation
from dpproxy.engine.public_queries import PublicQueries
from dpproxy.engine.request import Question
from dpproxy.engine.trials import Trials, trials_of
from dpproxy.engine.views.expansion import ResolvedQuestion, expand_views, with_rows, with_tables
from dpproxy.errors import SqlError, State, past_limit, unsupported
from dpproxy.ir import moments
from dpproxy.ir.catalog import Catalog
from dpproxy.ir.nodes import Call, Cast, Released, Select
from dpproxy.ir.walk import scans, walk
from dpproxy.lexer import statements
from dpproxy.lowering import parse
from dpproxy.lowering.queries import lower_statement
from dpproxy.lowering.simplify import simplify
from dpproxy.mirror.binder import Binder, BoundStatement, Reading
from dpproxy.policy.names import written_name
from dpproxy.privacy.check import check_statement
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.releases import Plan, Planning, ReleasePlan, select_instead
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import domain_sql, no_rows

_CACHED_STATEMENTS, _CACHED_BYTES, _CACHE_SECONDS = 256, 20_000, 300
_MOST_LISTED, _QUICKLY_PARSED = 2000, 1000
_CLOCK = re.compile(
    r"(?i)\b(now|today|tomorrow|yesterday|current_\w+|localtime\w*|(statement|transaction|clock)_timestamp)\b"
    r"|\bage\s*\("
)


@dataclass(frozen=True)
class Compiled:
    generation: Generation
    columns: tuple[tuple[str, str], ...]
    outcome: Plan | SqlError | None
    """None if the statement reads no exposed table."""
    listed: dict[Domain, list[Row]] = field(default_factory=dict)
    """The rows of the domains that depend on constants alone."""
    sizes: dict[Domain, int] = field(default_factory=dict)
    """The sizes of the domains that no release feeds."""
    last_rows: dict[tuple[UUID, ...], list[Row]] = field(default_factory=dict)
    """The latest result, by the ids of its releases."""
    last_specs: dict[object, list[ReleaseSpec]] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        """Raises the refusal, if that is what came of compiling."""
        if isinstance(self.outcome, SqlError):
            raise self.outcome
        assert self.outcome
        return self.outcome


class Compiler:
    def __init__(self, binder: Binder, queries: PublicQueries) -> None:
        self.binder, self.queries = binder, queries
        self._trials = Trials()
        self._cache: OrderedDict[Question, tuple[float, Compiled]] = OrderedDict()

    async def compile(self, generation: Generation, question: Question) -> Compiled:
        made_at, compiled = self._cache.pop(question, (-math.inf, None))
        if not (compiled and compiled.generation is generation and time.monotonic() - made_at <= _CACHE_SECONDS):
            made_at, compiled = time.monotonic(), await self._compile(generation, question)
            if not _is_worth_keeping(question) or isinstance(compiled.outcome, SqlError):
                return compiled
        self._cache[question] = made_at, compiled
        if len(self._cache) > _CACHED_STATEMENTS:
            self._cache.popitem(last=False)
        return compiled

    async def _compile(self, generation: Generation, question: Question) -> Compiled:
        if isinstance(question, ResolvedQuestion):
            bound = BoundStatement(question.columns, question.definition, reads_exposed=True)
        else:
            bound = await self.binder.bind(question.sql, question.parameter_types, question.text, question.reading)
        compiled = Compiled(generation, bound.columns, None)
        if not bound.reads_exposed:
            return compiled
        try:
            parse_now = partial(_parse, generation, bound.definition, question)
            is_long = isinstance(question, ResolvedQuestion) or len(bound.definition) > _QUICKLY_PARSED
            tree, parts, texts = await asyncio.to_thread(parse_now) if is_long else parse_now()
            for part, value in zip(parts, await self.binder.evaluate(texts, question.reading), strict=True):
                parse.set_constant(part, value)
            plan, trials = await asyncio.to_thread(plan_tree, generation, tree, question)
            zone = question.reading.time_zone
            if untried := self._trials.untried(trials):
                async with self.queries.upstream.reader(zone, public=True) as reader:
                    await self._trials.run(reader, untried)
            releases = [await _size_domains(self.queries, zone, release, compiled) for release in plan.releases]
            return replace(compiled, outcome=replace(plan, releases=tuple(releases)))
        except SqlError as error:
            return replace(compiled, outcome=error)
        except RecursionError:
            return replace(compiled, outcome=past_limit("the statement is nested too deeply", "Simplify it."))


def _is_worth_keeping(question: Question) -> bool:
    """A plan holds the clock's reading and the rows of materialized views as constants."""
    if isinstance(question, ResolvedQuestion):
        text, stored = question.full_text, question.stored_bytes
    else:
        text, stored = question.text, 0
    return len(text) + stored <= _CACHED_BYTES and not _CLOCK.search(text)


def _parse(
    generation: Generation, definition: str, question: Question
) -> tuple[parse.Tree, list[parse.Tree], list[str]]:
    """The tree of a bound statement, its column-free parts, and their SQL."""
    limits = generation.policy.limits
    if len(definition) > 4 * limits.statement_bytes:
        raise past_limit("the statement is too long once its names are written out", "Simplify it.")
    if definition.count("(") + definition.count("[") > limits.nesting:
        statements(definition, limits.nesting)
    tree = parse.parse(definition)
    if isinstance(question, ResolvedQuestion):
        expand_views(tree, question, limits)
    parts = parse.constant_parts(tree, generation.function_kinds)
    return tree, parts, [parse.constant_sql(part) for part in parts]


def plan_tree(generation: Generation, tree: parse.Tree, question: Question) -> tuple[Plan, list[Call]]:
    """Requires: the tree's constants are evaluated. Returns its plan, and the calls to try before it runs."""
    catalog, limits = generation.catalog, generation.policy.limits
    zone = moments.find_zone(question.reading.time_zone)
    readable = with_tables(catalog, question) if isinstance(question, ResolvedQuestion) else catalog
    lowered = lower_statement(tree, readable, generation.function_kinds, limits)
    _require_open(catalog, (scan.table.oid for scan in scans(lowered)))
    select = simplify(lowered, zone)
    if isinstance(question, ResolvedQuestion):
        select = with_rows(select, question)
    plan = check_statement(select, Planning(catalog, zone, question.keep_empty, limits.releases, limits.days))
    _require_open(catalog, plan.tables)
    _check_styles(select, question.reading)
    return plan, trials_of(select)


def _require_open(catalog: Catalog, oids: Iterable[int]) -> None:
    closed = {catalog.tables[name].oid: name for name in catalog.closed}
    if names := sorted({written_name(closed[oid]) for oid in oids if oid in closed}):
        message = f"{' and '.join(names)} cannot be read until the operator has reviewed a change to its definition"
        raise SqlError(State.FAILED, message, "Nothing was debited. Tell the operator; the log has the cause.")


async def _size_domains(queries: PublicQueries, zone: str, release: ReleasePlan, compiled: Compiled) -> ReleasePlan:
    """Count the public domains, and select the keys of those that would make too many groups."""
    most_groups = compiled.generation.policy.limits.groups
    counted: list[Domain] = []
    for domain in release.domains:
        if domain.query and not any(isinstance(node, Released) for node in walk(domain.query)):
            is_constant = not scans(domain.query)
            rows = await queries.rows(domain_sql(domain.query, no_rows, most_groups + 1), zone, is_constant)
            compiled.sizes[domain] = len(rows)
            if is_constant and len(rows) <= _MOST_LISTED:
                compiled.listed[domain] = list(dict.fromkeys(rows))
            counted.append(domain)
    counted.sort(key=lambda domain: compiled.sizes[domain])
    demoted: list[Domain] = []
    while counted:
        # Selected keys multiply the public ones, so they leave those less room.
        room = max(most_groups // 100, 1) if release.selected or demoted else most_groups
        if math.prod(compiled.sizes[domain] for domain in counted) <= room:
            break
        demoted.append(counted.pop())
    return select_instead(release, demoted) if demoted else release


def _check_styles(select: Select, reading: Reading) -> None:
    """The upstream prints dates and intervals in fixed styles, which must be the session's if the text is used."""
    styles = {"moment": reading.date_style.startswith("ISO"), "interval": reading.interval_style == "postgres"}
    for node in walk(select):
        if isinstance(node, Cast) and node.type.family == "text" and not styles.get(node.arg.type.family, True):
            raise unsupported(
                f"a cast from {node.arg.type.name} to text under this DateStyle or IntervalStyle", "Use to_char."
            )
