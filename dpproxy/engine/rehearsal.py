"""Answering a statement with made-up numbers, so that a dashboard can be built for free.

Guarantees: no private table is read or locked, and nothing is debited or stored. The only queries are those that list
public domains, those over constants, and the statement's own post-processing over the made-up releases.
"""

from itertools import product

from dpproxy.engine.compiler import Compiled
from dpproxy.engine.request import Answer, Outcome, Request
from dpproxy.engine.results import result_rows
from dpproxy.ir import moments
from dpproxy.ir.functions import is_array
from dpproxy.ir.nodes import Among, Const, Exists, Expr, Scalar, Select, Values
from dpproxy.ir.ranges import Range
from dpproxy.ir.walk import free_columns, reads_private, substitute, walk
from dpproxy.postprocess.estimates import rows_of_releases
from dpproxy.postprocess.rehearsal import made_up_release, made_up_values
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.groups import too_many_groups
from dpproxy.privacy.execute.upstream import Reader, Upstream
from dpproxy.privacy.planning.domains import KeyFinder
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.privacy.planning.statistics import Choice
from dpproxy.privacy.sql.printer import ReleasedRows, Row
from dpproxy.privacy.sql.rows import domain_sql

WARNING = "dpproxy: rehearsal. These numbers are made up, and nothing was spent. SET dp.rehearse = off for real ones."


async def rehearse(upstream: Upstream, request: Request, compiled: Compiled) -> Answer:
    plan, question = compiled.plan, request.question
    made: dict[str, NoisyRelease] = {}
    released = rows_of_releases(plan, made, question.keep_empty)
    async with upstream.reader(question.reading.time_zone, public=True) as reader:
        for release in plan.releases:
            made[release.name] = await _Rehearsal(release, compiled, question.reading.time_zone, reader, released).run()
    return Answer(await result_rows(upstream, question, compiled, released), Outcome.REHEARSED, WARNING)


class _Rehearsal:
    def __init__(
        self, plan: ReleasePlan, compiled: Compiled, zone: str, reader: Reader, released: ReleasedRows
    ) -> None:
        self.plan, self.reader, self.released = plan, reader, released
        self.most_groups = compiled.generation.policy.limits.groups
        self.finder = KeyFinder(plan.input, compiled.generation.catalog, moments.find_zone(zone))

    async def run(self) -> NoisyRelease:
        candidates = {choice.name: await self._candidates(choice) for choice in self.plan.choices}
        return made_up_release(self.plan, await self._groups(), candidates)

    async def _groups(self) -> list[Row]:
        parts, count = [], 1
        for domain in self.plan.domains:
            rows = await (self._list(domain.query) if domain.query else self._make_up(self.plan.selected_keys))
            # Real answers seldom show the groups of NULL.
            parts.append([row for row in rows if None not in row] or rows)
            if (count := count * len(parts[-1])) > self.most_groups:
                raise too_many_groups(self.most_groups)
        places = [position for domain in self.plan.domains for position in domain.positions]
        return [tuple(key for _, key in sorted(zip(places, sum(rows, ()), strict=True))) for rows in product(*parts)]

    async def _candidates(self, choice: Choice) -> list[str] | Range:
        assert choice.value
        if isinstance(choice.candidates, Range):
            return choice.candidates
        rows = await (self._list(choice.candidates) if choice.candidates else self._make_up([choice.value]))
        return [text for (text,) in rows if text is not None]

    async def _make_up(self, keys: list[Expr]) -> list[Row]:
        """Compute the keys from made-up columns, so that a month starts on the first and `upper` gives capitals.

        A key that reads a subquery or an array, or that made-up columns leave NULL, is made up as a whole.
        """
        keys = [substitute(key, self.finder.computed) for key in keys]
        columns = tuple(sorted(free_columns(*keys), key=lambda col: col.id))
        has_subquery = any(isinstance(node, Exists | Among | Scalar) for node in walk(*keys))
        if not has_subquery and not any(is_array(col.type) for col in columns):
            lists = ([Const(text, col.type) for text in self._values(col)] for col in columns)
            rows = await self._list(Select(Values(columns, tuple(zip(*lists, strict=True))), tuple(keys)))
            if filled := [row for row in rows if None not in row]:
                return filled
        return list(dict.fromkeys(zip(*map(self._values, keys), strict=True)))

    def _values(self, value: Expr) -> list[str]:
        return made_up_values(value.type, self.finder.range_of(value))

    async def _list(self, query: Select) -> list[Row]:
        assert not reads_private(query), "a rehearsal must read no private table"
        return list(dict.fromkeys(await self.reader.rows(domain_sql(query, self.released, self.most_groups + 1))))
