"""Which stored cells go into which of a statement's groups. PostgreSQL evaluates the restated keys and conditions.

Domains that no expression ties together are evaluated apart, so the work grows with their sum and not their product.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np
from numpy.typing import NDArray

from dpproxy.ir.functions import call
from dpproxy.ir.nodes import Col, Expr, Rel, Released, Select
from dpproxy.ir.types import INT4
from dpproxy.ir.walk import free_columns, join, outputs, scans, substitute
from dpproxy.postprocess.derived.coverage import places_to_add, require_covered
from dpproxy.postprocess.derived.cube import Cube
from dpproxy.postprocess.derived.match import Match
from dpproxy.postprocess.derived.rows import MismatchError
from dpproxy.privacy.sql.expressions import Mode
from dpproxy.privacy.sql.printer import Row, print_query
from dpproxy.privacy.sql.rows import key_text

RunSql = Callable[[str, bool], Awaitable[list[Row]]]
"""Takes a query, and whether it reads no table."""
_MOST_ROWS = 1_000_000


@dataclass
class Cluster:
    """Domains and lookups that expressions tie together. Once evaluated it has a row for each cell in each part."""

    domains: list[int] = field(default_factory=list)
    lookups: list[Rel] = field(default_factory=list)
    columns: set[Col] = field(default_factory=set)
    expressions: list[Expr] = field(default_factory=list)

    key_positions: list[int] = field(default_factory=list)
    parts: list[Row] = field(default_factory=lambda: [()])
    """The different values of the statement's keys at those positions."""
    cell_of_row: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    part_of_row: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    passes: dict[Expr, NDArray[np.bool_]] = field(default_factory=dict)
    """For each condition that only some terms have."""

    def rows_passing(self, conditions: Sequence[Expr]) -> NDArray[np.bool_]:
        passing = np.ones(len(self.cell_of_row), dtype=np.bool_)
        for condition in conditions:
            passing &= self.passes.get(condition, True)
        return passing


class CellFinder:
    def __init__(self, match: Match, cube: Cube, zone: tzinfo | None, run: RunSql) -> None:
        self.match, self.cube, self.zone, self.run = match, cube, zone, run
        self.restater = match.restater
        conditions = [set(term.conditions) for terms in match.terms.values() for term in terms]
        self.where = set.intersection(*conditions)
        self.conditions = list(
            dict.fromkeys(each for terms in match.terms.values() for term in terms for each in term.conditions)
        )
        self.lists = [self._list_node(domain) for domain in range(len(cube.shape))]

    async def clusters(self) -> list[Cluster]:
        clusters = self._tied_together()
        for cluster in clusters:
            if cluster.expressions or cluster.lookups:
                for domain in cluster.domains:
                    require_covered(self.match, self.cube, domain, self.zone)
                    await self._require_whole_buckets(domain)
                await self._evaluate(cluster)
            else:
                cluster.cell_of_row = np.array(places_to_add(self.cube, cluster.domains[0]), dtype=np.int64)
                cluster.part_of_row = np.zeros_like(cluster.cell_of_row)
        return clusters

    def _list_node(self, domain: int) -> Released:
        """A domain's listed rows: their places, their keys, and the ends of their buckets."""
        keys = [self.restater.key_columns[position] for position in self.cube.spec.plan.domains[domain].positions]
        ends = [
            end for each in self.restater.bucketed.values() if each.domain == domain for end in (each.first, each.last)
        ]
        return Released(str(domain), True, (), (Col(INT4), *keys, *ends))

    def _list_rows(self, node: Released) -> list[Row]:
        domain = int(node.name)
        rows = [(str(place), *keys) for place, keys in enumerate(self.cube.listed(domain))]
        for each in self.restater.bucketed.values():
            if each.domain == domain:
                ends = self.cube.ends(domain, each.stored, self.restater.stored_keys, self.zone)
                rows = [row + pair for row, pair in zip(rows, ends, strict=True)]
        return rows

    def _tied_together(self) -> list[Cluster]:
        clusters = [Cluster(domains=[domain], columns=set(node.columns)) for domain, node in enumerate(self.lists)]
        clusters += (Cluster(lookups=[rel], columns=set(outputs(rel))) for rel in self.restater.alignment.lookups)
        for expr in dict.fromkeys((*self.match.keys, *self.conditions)):
            used, tied = free_columns(expr), Cluster(expressions=[expr])
            for cluster in [each for each in clusters if each.columns & used]:
                clusters = [each for each in clusters if each is not cluster]
                tied.domains += cluster.domains
                tied.lookups += cluster.lookups
                tied.columns |= cluster.columns
                tied.expressions += cluster.expressions
            clusters.append(tied)
        return clusters

    async def _require_whole_buckets(self, domain: int) -> None:
        differences = [
            call("is distinct from", witness, substitute(witness, {each.first: each.last}))
            for each in self.restater.bucketed.values()
            if each.domain == domain
            for witness in dict.fromkeys(each.witnesses)
        ]
        if differences:
            cut = Select(join([self.lists[domain]], [call("or", *differences)]), ())
            if await self.run(f"{print_query(cut, Mode.TOTAL, self._list_rows)} LIMIT 1", not scans(cut)):
                raise MismatchError("the statement cuts through one of its buckets of time")

    async def _evaluate(self, cluster: Cluster) -> None:
        cluster.key_positions = [position for position, key in enumerate(self.match.keys) if key in cluster.expressions]
        keys = [self.match.keys[position] for position in cluster.key_positions]
        conditions = [each for each in self.conditions if each in cluster.expressions]
        tests = [each for each in conditions if each not in self.where]
        lists = [self.lists[domain] for domain in cluster.domains]
        rel = join([*lists, *cluster.lookups], (each for each in conditions if each in self.where))
        select = Select(rel, (*keys, *tests, *(node.columns[0] for node in lists)))
        texts = [
            key_text(f"o{at}", value.type) if at < len(keys) else f"o{at}" for at, value in enumerate(select.outputs)
        ]
        inner = print_query(select, Mode.TOTAL, self._list_rows)
        sql = f"SELECT {', '.join(texts)} FROM ({inner}) AS cells LIMIT {_MOST_ROWS + 1}"
        rows = await self.run(sql, not scans(select))
        if not 0 < len(rows) <= _MOST_ROWS:
            raise MismatchError(
                "its cells are joined with too many rows" if rows else "none of its cells passes the filter"
            )

        numbers: dict[Row, int] = {}
        cluster.part_of_row = np.array([numbers.setdefault(row[: len(keys)], len(numbers)) for row in rows])
        cluster.parts = list(numbers)
        cluster.passes = {test: np.array([row[len(keys) + at] == "t" for row in rows]) for at, test in enumerate(tests)}
        cluster.cell_of_row = np.zeros(len(rows), dtype=np.int64)
        for at, domain in enumerate(cluster.domains, len(keys) + len(tests)):
            places = np.array([int(row[at] or 0) for row in rows])
            cluster.cell_of_row = cluster.cell_of_row * self.cube.shape[domain] + places
