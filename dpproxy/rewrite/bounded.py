"""The SQL that reads private rows. Each query returns sums over people, with each person's share limited or labelled.

Requires: the release's input obeys `plan/ownership.py`, so one person's rows depend on nobody else.
"Person" here means the release's unit, which in a table with daily budgets may be one person's day.
Groups are given as a public list and come back by their position in it; rows of other groups are dropped.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dpproxy.cost import to_decimal
from dpproxy.mechanisms.bounds import BUCKETS_PER_DOUBLING
from dpproxy.mechanisms.keys import KeyRule
from dpproxy.mechanisms.ladders import Ladder
from dpproxy.mechanisms.variety import MAX_DOUBLINGS
from dpproxy.plan.nodes import Expr, Select
from dpproxy.plan.releases import ReleasePlan
from dpproxy.plan.statistics import MAX_SCALE, Choice, Measure, Statistic
from dpproxy.policy.types import Type
from dpproxy.quoting import array_literal
from dpproxy.rewrite.expressions import Mode, exact_number
from dpproxy.rewrite.guards import Operand, canonical
from dpproxy.rewrite.positions import position_sql
from dpproxy.rewrite.printer import Printer, ReleasedRows, Row, constant_rows, print_query

RANK_UNIT = 2**20


def key_text(sql: str, kind: Type) -> str:
    return f"{canonical(Operand(sql, kind.base))}::text"


def domain_sql(query: Select, released: ReleasedRows, limit: int) -> str:
    """The distinct rows of a public query as canonical text, in the order of their values."""
    kinds = [value.type for value in query.outputs]
    inner = f"SELECT DISTINCT * FROM ({print_query(query, Mode.PRIVATE, released)}) AS listed LIMIT {limit}"
    texts = ", ".join(key_text(f"o{i}", kind) for i, kind in enumerate(kinds))
    order = ", ".join(f"domain.o{i}{kind.collate}" for i, kind in enumerate(kinds))
    return f"SELECT {texts} FROM ({inner}) AS domain ORDER BY {order}"


@dataclass
class BoundedSql:
    release: ReleasePlan
    released: ReleasedRows

    def __post_init__(self) -> None:
        self.printer = Printer(Mode.PRIVATE, [*self.release.roots, *self.release.unit], self.released)
        self.block = self.printer.block(self.release.input, {})
        self.person = ", ".join(f"p{i}" for i in range(len(self.release.unit)))
        self.keys = [f"k{i}" for i in range(len(self.release.keys))]

    def rehearse(self) -> None:
        """Raise now what printing any of the release's queries would raise."""
        ranked = (each.value for each in self.release.statistics if each.value and not isinstance(each, Measure))
        for value in (*self.release.keys, *ranked):
            key_text(self._sql(value), value.type)
        for each in self.release.statistics:
            self._condition([*each.conditions, *([each.value] if each.value else [])])

    def key_weights(self, keys: Sequence[Expr], conditions: Sequence[Expr], rule: KeyRule) -> str:
        """Rows of (key..., weight). A person with n keys gives each min(rule.cap, rule.total / n), or 0 past rule.most."""
        names = ", ".join(f"k{i}" for i in range(len(keys)))
        rows = self._rows(keys, {"kept": self._condition(conditions)})
        counted = (
            f"SELECT {names}, count(*) OVER (PARTITION BY {self.person}) AS n"
            f" FROM (SELECT DISTINCT {self.person}, {names} FROM {rows} WHERE kept) AS pairs"
        )
        texts = ", ".join(key_text(f"k{i}", key.type) for i, key in enumerate(keys))
        weight = f"sum(LEAST({rule.cap}, {rule.total} / n))"
        return f"SELECT {texts}, {weight}::text FROM ({counted}) AS counted WHERE n <= {rule.most} GROUP BY {names} HAVING {weight} > {rule.floor}"

    def totals(self, groups: Sequence[Row]) -> str:
        """Rows of (group, measure, "bucket sum size bucket sum size ..."), in whole steps of the measure's grid.

        Guarantees: for each measure, a person is counted in one bucket, whose edge is at least their norm: the total
        of the sizes of their sums over the groups. Under a proved bound the bucket is 0 and the norm is within it.
        """
        release, measures = self.release, self.release.measures
        columns: dict[str, str] = {}
        for i, measure in enumerate(measures):
            columns |= {f"v{i}": self._value(measure), f"f{i}": self._condition(measure.conditions)}
        rows, keys = self._rows(release.keys, columns), self.keys
        if release.selected:
            # Rows of the keys that were not selected must not use up anyone's bound.
            rows, keys = f"(SELECT g, rows.* FROM {rows} {self._in_groups(groups)}) AS kept", ["g"]
        sums = ", ".join(f"{self._person_sum(measure, i)} AS s{i}" for i, measure in enumerate(measures))
        grouping = ", ".join([self.person, *keys])
        cells = f"SELECT {grouping}, {sums} FROM {rows}" + ("" if release.one_row else f" GROUP BY {grouping}")
        across = "" if release.is_fixed(*release.keys) else f" OVER (PARTITION BY {self.person})"
        labelled = [*keys]
        totals = [*keys]
        for i, measure in enumerate(measures):
            size = f"abs(s{i})" if measure.kind == "sum" else f"s{i}"
            proved = measure.bound is not None and not across
            labelled += [f"s{i}", f"{'0' if proved else _bucket(f'sum({size}){across}' if across else size)} AS b{i}"]
            totals += [f"b{i}", f"sum(s{i}) AS s{i}", f"sum({size}) AS a{i}"]
        by_bucket = (
            f"SELECT {', '.join(totals)} FROM (SELECT {', '.join(labelled)} FROM ({cells}) AS cells) AS labelled"
            f" GROUP BY {', '.join([*keys, *(f'b{i}' for i in range(len(measures)))])}"
        )
        stacked = ", ".join(f"({i}, b{i}, s{i} * 1e{m.scale}, a{i} * 1e{m.scale})" for i, m in enumerate(measures))
        return (
            "SELECT g, m, string_agg(concat_ws(' ', b, trunc(s), trunc(a)), ' ') FROM ("
            f"SELECT g, m, b, sum(s) AS s, sum(a) AS a FROM ({by_bucket}) AS totals"
            f" {'' if release.selected else self._in_groups(groups)}"
            f" CROSS JOIN LATERAL (VALUES {stacked}) AS stacked(m, b, s, a) WHERE b IS NOT NULL AND a > 0 GROUP BY g, m, b"
            ") AS sums GROUP BY g, m"
        )

    def first_holders(self, statistic: Statistic, groups: Sequence[Row]) -> str:
        """Rows of (group, d, the number of values that someone has among their first 2^d and nobody has earlier).

        Guarantees: the order of a person's (group, value) pairs depends on those pairs and the person alone.
        """
        assert statistic.value
        value = key_text(self._sql(statistic.value), statistic.value.type)
        rows = self._rows(
            self.release.keys, {"v": f'{value} COLLATE "C"', "kept": self._condition(statistic.conditions)}
        )
        pairs = (
            f"SELECT DISTINCT {self.person}, g, v FROM {rows} {self._in_groups(groups)} WHERE kept AND v IS NOT NULL"
        )
        shuffle = f"md5(concat_ws(' ', {key_text('p0', self.release.unit[0].type)}, g, left(v, 1000)))"
        ranked = f"SELECT g, v, row_number() OVER (PARTITION BY {self.person} ORDER BY {shuffle}, g, v) AS place FROM ({pairs}) AS pairs"
        edges = array_literal(str(2**d + 1) for d in range(MAX_DOUBLINGS + 1))
        firsts = f"SELECT g, width_bucket(min(place), {edges}::int8[]) AS d FROM ({ranked}) AS ranked GROUP BY g, v"
        return f"SELECT g, d, count(*) FROM ({firsts}) AS firsts GROUP BY g, d"

    def histogram(
        self,
        choice: Choice,
        groups: Sequence[Row],
        bound: int,
        cells: Ladder | Sequence[str],
        centres: Sequence[int] | None = None,
    ) -> str:
        """Rows of (group, "cell weight cell weight ...").

        Guarantees: one person's weights add up to at most bound * RANK_UNIT, and depend on their rows alone.
        """
        assert choice.value
        x = self.printer.expressions.operand(choice.value, self.block.names)
        if isinstance(cells, Ladder):
            position = position_sql(cells, x)
            cell = f"round(v / {cells.steps}.0)::int8"
            if centres is not None:
                half = cells.steps // 2 + 1
                cell = f"LEAST(GREATEST(v - centre * {cells.steps}, {-half}), {half})"
        else:
            position, cell = f"array_position({array_literal(cells)}::text[], {key_text(x.sql, x.type)}) - 1", "v"
        rows = self._rows(self.release.keys, {"v": position, "kept": self._condition(choice.conditions)})
        source = f"{rows} {self._in_groups(groups, centres)} WHERE kept AND v IS NOT NULL"
        if choice.kind in ("min", "max"):
            own = f"SELECT {self.person}, g, {choice.kind}({cell}) AS cell, 1 AS n FROM {source} GROUP BY {self.person}, g"
        else:
            own = (
                f"SELECT {self.person}, g, {cell} AS cell, count(*) AS n FROM {source} GROUP BY {self.person}, g, cell"
            )
        each = f"{bound * RANK_UNIT} / GREATEST((sum(n) OVER (PARTITION BY {self.person}))::int8, {bound})"
        weights = f"SELECT g, cell, sum(w) AS w FROM (SELECT g, cell, n * ({each}) AS w FROM ({own}) AS own) AS scaled GROUP BY g, cell"
        return f"SELECT g, string_agg(cell || ' ' || w, ' ') FROM ({weights}) AS weights GROUP BY g"

    def _sql(self, expr: Expr) -> str:
        return self.printer.expressions.sql(expr, self.block.names)

    def _condition(self, conditions: Sequence[Expr]) -> str:
        return " AND ".join(map(self._sql, conditions)) or "true"

    def _rows(self, keys: Sequence[Expr], columns: dict[str, str]) -> str:
        def grouped(expr: Expr) -> str:
            if expr.type.family == "text":
                return f'{self._sql(expr)}::text COLLATE "C"'
            return (
                self.printer.expressions.key(expr, self.block.names)
                if expr.type.name == "interval"
                else self._sql(expr)
            )

        items = [f"{grouped(value)} AS p{i}" for i, value in enumerate(self.release.unit)]
        items += (f"{grouped(key)} AS k{i}" for i, key in enumerate(keys))
        return f"({self.block.select([*items, *(f'{sql} AS {name}' for name, sql in columns.items())])}) AS rows"

    def _in_groups(self, groups: Sequence[Row], centres: Sequence[int] | None = None) -> str:
        """A join that gives each row its group's position, g. Keys get a prefix so that NULL can be matched by hash."""
        listed = [
            (str(g), str(centres[g] if centres else 0), *("" if key is None else f"={key}" for key in group))
            for g, group in enumerate(groups)
        ]
        table = constant_rows(["int4", "int8", *["text"] * len(self.keys)], listed)
        matches = (
            f"""COALESCE('=' || {key_text(k, key.type)}, '') COLLATE "C" = d{k}"""
            for k, key in zip(self.keys, self.release.keys, strict=True)
        )
        return f"JOIN {table} AS groups({', '.join(['g', 'centre', *(f'd{k}' for k in self.keys)])}) ON {' AND '.join(matches) or 'true'}"

    def _value(self, measure: Measure) -> str:
        if measure.value is None:
            return "1"
        x = self.printer.expressions.operand(measure.value, self.block.names)
        if measure.kind != "sum":
            return x.sql
        return f"trunc({exact_number(x)}, {MAX_SCALE})" if measure.scale == MAX_SCALE else exact_number(x)

    def _person_sum(self, measure: Measure, i: int) -> str:
        if self.release.one_row:
            value = f"CASE WHEN f{i} THEN {f'v{i}' if measure.kind == 'sum' else f'(v{i} IS NOT NULL)::int4'} END"
        else:
            call = {"sum": f"sum(v{i})", "distinct": f"count(DISTINCT v{i})"}.get(measure.kind, "count(*)")
            value = f"{call} FILTER (WHERE f{i})" if measure.conditions else call
        if measure.kind in ("people", "presence"):
            return f"({value} > 0)::int4"
        if measure.kind != "sum" or measure.value is None:
            return value
        value = f"NULLIF({value}::numeric, 'NaN')"
        if measure.bound is None:
            return value
        limit = to_decimal(measure.bound)
        return f"trunc(LEAST(GREATEST(COALESCE({value}, 0), -{limit}), {limit}), {measure.scale})"


def _bucket(norm: str) -> str:
    """The slack keeps an exact power of two in its own bucket. `bounds.edge` allows for it and for rounding."""
    return f"ceil(ln(NULLIF(({norm})::float8, 0)) * {BUCKETS_PER_DOUBLING / math.log(2)!r}::float8 - 1e-9)::int4"
