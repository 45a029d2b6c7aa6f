"""SQL for what one person contributes to one measure, from rows that each have a value and a condition.

Guarantees: each result is a function of the person's own rows, whatever order they are met in, and never raises.
"""

import math
from dataclasses import dataclass

from dpproxy.amounts import to_decimal
from dpproxy.ir.nodes import Col
from dpproxy.privacy.mechanisms.clipping import BUCKETS_PER_DOUBLING
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import Measure, MeasureKind
from dpproxy.privacy.planning.summands import MAX_SCALE
from dpproxy.privacy.sql.expressions import exact_number
from dpproxy.privacy.sql.rows import PrivateRows

_EXACT_IN_FLOAT = 2**53


@dataclass(frozen=True)
class Contribution:
    measure: Measure
    index: int
    norm: int

    def column(self, name: str) -> str:
        return f"{name}_{self.index}"

    @property
    def is_sum(self) -> bool:
        return self.measure.kind is MeasureKind.SUM

    @property
    def may_be_negative(self) -> bool:
        """Only accuracy rests on this: a bound on the sizes of rows holds for either sign."""
        return self.is_sum and self.measure.span.low < 0 and not self.measure.is_square

    @property
    def in_steps(self) -> bool:
        """Whether a person's total is kept in whole steps of the grid, such as cents, and added up as float8.

        That is twice as quick as numeric. A sum of whole floats of one sign is exact below 2^53, and once it gets there
        it stays there in any order, so a total that is cut off at 2^53 is exact too.
        """
        value = self.measure.value
        modifiers = value.type.modifiers if isinstance(value, Col) and value.source else ()
        fits = len(modifiers) == 2 and modifiers[0] <= 15 and 0 <= modifiers[1] <= 2
        return fits and self.is_sum and self.measure.bound is None

    def to_steps(self, power: int) -> str:
        """The factor that turns a total, or a power of one, into steps of the grid."""
        return "1" if self.in_steps else f"1e{self.measure.scale * power}"

    def row_columns(self, rows: PrivateRows, drop_nan: bool) -> dict[str, str]:
        """The value of a row, and whether it is counted."""
        measure = self.measure
        value, condition = "1", rows.condition(measure.conditions)
        if measure.value is not None:
            x = rows.operand(measure.value)
            value = exact_number(x) if self.is_sum else x.sql
            if measure.scale == MAX_SCALE:
                value = f"trunc({value}, {MAX_SCALE})"
            if drop_nan and x.type.family == "integer":
                value += "::numeric" if x.type.name == "int8" else "::int8"  # so that abs cannot overflow
            elif self.in_steps or (drop_nan and isinstance(measure.value, Col)):
                condition += f" AND {value} <> 'NaN'"  # unlike NULLIF, postgres_fdw sends this to its shards
            elif drop_nan:
                value = f"NULLIF({value}, 'NaN')"
        return {self.column("value"): value, self.column("counted"): condition}

    def group_total(self, one_row: bool) -> str:
        """The person's total in one group. One that is NaN counts as nothing."""
        if self.in_steps:
            return self._total_in_steps(one_row)
        measure, value, counted = self.measure, self.column("value"), self.column("counted")
        if one_row:
            total = f"CASE WHEN {counted} THEN {value if self.is_sum else f'({value} IS NOT NULL)::int4'} END"
        else:
            calls = {MeasureKind.SUM: f"sum({value})", MeasureKind.DISTINCT: f"count(DISTINCT {value})"}
            total = f"{calls.get(measure.kind, 'count(*)')} FILTER (WHERE {counted})"
        if not self.is_sum:
            return f"({total} > 0)::int4" if measure.kind is MeasureKind.PEOPLE else total
        if one_row and measure.bound is None and self._is_small_integer:
            return f"{total}::int8"  # quicker than numeric, and wide enough for abs; its sums are numerics
        total = f"NULLIF({total}::numeric, 'NaN')"
        if measure.bound is None:
            return total
        limit = to_decimal(measure.bound)
        return f"trunc(LEAST(GREATEST(COALESCE({total}, 0), -{limit}), {limit}), {measure.scale})"

    def group_mass(self) -> str:
        """The size or the square of the person's total in one group, exactly. Their mass is its sum over the groups."""
        total = self.column("total")
        if self.norm == 2:
            return f"({total}::numeric * {total})"
        return f"abs({total})" if self.is_sum else total

    def mass_of_rows(self) -> str:
        """The total size of the person's rows, which is at least the L1 norm of their totals by group."""
        assert self.norm == 1, "an L2 norm over rows would be too small"
        counted = f"FILTER (WHERE {self.column('counted')})"
        if not self.in_steps:
            return f"sum(abs({self.column('value')})) {counted}" if self.measure.value else f"count(*) {counted}"
        total = f"{self._float_sum} {counted}"
        # The stand-in is so far above any bound that the person gets no weight.
        return f"CASE WHEN {total} >= {_EXACT_IN_FLOAT} THEN 1e150 ELSE ({total})::int8 END"

    def exact_total(self) -> str:
        """Of rows that are counted or summed, and of which none is NaN."""
        total = f"sum({self.column('value')})" if self.is_sum else "count(*)"
        return f"{total} FILTER (WHERE {self.column('counted')})"

    def mass_of_exact_totals(self) -> str:
        """The L1 norm of the person's totals by group, in the unit of `mass_of_rows`."""
        return f"sum(abs({self.column('total')}))" + (f" * 1e{self.measure.scale}" if self.in_steps else "")

    def bucket(self, mass: str) -> str:
        """The slack keeps an exact power of two in its own bucket. `Buckets` allows for it and for rounding."""
        size = f"({mass})::float8" + (f" / 1e{self.measure.scale * self.norm}::float8" if self.in_steps else "")
        per_logarithm = BUCKETS_PER_DOUBLING / math.log(2) / self.norm
        return f"ceil(ln(NULLIF({size}, 0)) * {per_logarithm!r}::float8 - 1e-9)::int4"

    def _total_in_steps(self, one_row: bool) -> str:
        counted = self.column("counted")
        if one_row:
            return f"CASE WHEN {counted} THEN {self._steps} END"
        size, negative = (
            f"LEAST(COALESCE({self._float_sum} FILTER (WHERE {condition}), 0), {_EXACT_IN_FLOAT})::int8"
            for condition in (counted, f"{self.column('value')} < 0 AND {counted}")
        )
        return f"{size} - 2 * {negative}"

    @property
    def _is_small_integer(self) -> bool:
        return self.measure.value is not None and self.measure.value.type.name in ("int2", "int4")

    @property
    def _steps(self) -> str:
        return f"({self.column('value')} * 1e{self.measure.scale})::int8"

    @property
    def _float_sum(self) -> str:
        return f"sum(abs({self._steps})::float8)"


def contributions_of(spec: ReleaseSpec) -> list[Contribution]:
    return [
        Contribution(measure, index, spec.buckets(measure).norm) for index, measure in enumerate(spec.plan.measures)
    ]


def row_columns(parts: list[Contribution], rows: PrivateRows, drop_nan: bool) -> dict[str, str]:
    return {name: sql for part in parts for name, sql in part.row_columns(rows, drop_nan).items()}


def one_row_per_measure(parts: list[Contribution], *columns: str) -> str:
    """A join that turns the numbered columns of each row into one row for each measure.

    A list of VALUES would be compiled anew for each row.
    """
    lists = {"measure": [str(part.index) for part in parts]}
    lists |= {name: [part.column(name) for part in parts] for name in columns}
    stacked = ", ".join(f"unnest(ARRAY[{', '.join(items)}]) AS {name}" for name, items in lists.items())
    return f"CROSS JOIN LATERAL (SELECT {stacked}) AS stacked"


def by_measure(factors: list[str]) -> str:
    return f"(ARRAY[{', '.join(factors)}])[measure + 1]"
