"""Breaking a release's aggregates down into the statistics that mechanisms can release. Equal ones are shared."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from dpproxy.errors import revealing, unsupported
from dpproxy.plan.aggregates import COLLECTING, PAIRS, PERCENTILES, SPREADS
from dpproxy.plan.domains import KeyFinder
from dpproxy.plan.fingerprint import Fingerprinter, digest
from dpproxy.plan.functions import call, not_null
from dpproxy.plan.nodes import Agg, Call, Case, Cast, Col, Const, Estimate, Expr, Select
from dpproxy.plan.ranges import Range, Ranges
from dpproxy.plan.walk import cast_to, conjuncts, rebuild, uncast
from dpproxy.policy.types import NUMERIC, TEXT

MAX_SCALE = 18
_MAX_PROVED_BOUND = 10**30
_SHIFT_FREE = (*SPREADS, "covar_pop", "covar_samp", "corr", "regr_slope", "regr_r2")
# Shares of a release's epsilon, against 1 for a statistic that an aggregate is made of.
_HELPER_WEIGHT, _DIVISOR_WEIGHT = Fraction(1, 3), Fraction(1, 2)


@dataclass(frozen=True)
class Statistic:
    name: str
    label: str
    value: Expr | None
    conditions: tuple[Expr, ...]
    weight: Fraction


@dataclass(frozen=True)
class Measure(Statistic):
    """A number for each person and group, summed over people."""

    kind: Literal["rows", "people", "distinct", "sum"]
    scale: int = 0
    """Values are whole multiples of 10^-scale."""
    bound: Fraction | None = None
    """A limit on one person's total that the plan proves. Without one, a bound is found privately."""
    span: Range = Range()  # noqa: RUF009 - immutable
    """The range of one row's value."""
    is_presence: bool = False
    """No aggregate needs it: it only tells the groups that have rows from those that have none."""

    @property
    def only_ranks(self) -> bool:
        """Whether it is there only for the quantiles that it bounds."""
        return self.weight == _HELPER_WEIGHT and not self.is_presence

    def possible(self, value: Fraction, is_mean: bool) -> Fraction:
        """The nearest value that a sum or a mean of this measure can have."""
        low, high = self.span.low, self.span.high
        if not is_mean:
            low, high = 0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf
        return Fraction(min(max(value, low), high))


@dataclass(frozen=True)
class Variety(Statistic):
    """The number of different values, which people may share."""


@dataclass(frozen=True)
class Choice(Statistic):
    """One value for each group, picked by its rank or frequency from candidates that do not depend on the data."""

    kind: Literal["quantile", "min", "max", "mode"]
    fraction: Fraction
    size: str
    """The measure that counts what is ranked, and whose bound limits a person's weight."""
    candidates: Select | Range | None
    """A public list, or a range of numbers or moments. None means that candidates are selected, like keys."""


class StatisticSet:
    def __init__(
        self, finder: KeyFinder, names: Fingerprinter, keys: dict[Expr, str], one_row: bool, one_group: bool
    ) -> None:
        self.finder, self.names, self.keys = finder, names, keys
        self.one_row, self.one_group = one_row, one_group
        self.found: dict[str, Statistic] = {}

    def estimate(self, agg: Agg) -> Estimate:
        conditions = conjuncts(agg.filter) if agg.filter else ()
        if agg.name in COLLECTING:
            raise revealing(f"{agg.name} would list the values of individuals", "Use GROUP BY with count(*) instead.")
        if agg.name in ("min", "max", "mode", "bool_and", "bool_or", *PERCENTILES):
            if agg.margin:
                raise unsupported(f"dp.margin of {agg.name}", "Margins exist for counts, sums, means and spreads.")
            if uncast(agg.args[0]) in self.keys and not conditions:
                return Estimate("key", (self.keys[uncast(agg.args[0])],), agg.type)
            return Estimate("choice", (self._choice(agg, conditions),), agg.type)
        if agg.distinct and not agg.name.startswith("count"):
            raise unsupported(
                f"{agg.name}(DISTINCT ...) across people", "Take DISTINCT person and value in a subquery."
            )
        function, parts = self._moments(agg, conditions)
        return Estimate(function, parts, agg.type, agg.margin)

    def add_presence(self) -> None:
        """Make sure that some measure counts every row or every person."""
        measures = [each for each in self.found.values() if isinstance(each, Measure)]
        if any(each.value is None and not each.conditions for each in measures):
            return
        weight = sum((each.weight for each in self.found.values()), Fraction(0)) / 10 or Fraction(1)
        presence = Measure(
            "", "presence of each group", None, (), weight, "people", bound=Fraction(1), is_presence=True
        )
        # Beside sums, a count of rows keeps the release quick to compute.
        by_rows = not self.one_group and any(each.kind == "sum" for each in measures)
        self._add(replace(presence, kind="rows", bound=None) if by_rows else presence)

    def _moments(self, agg: Agg, conditions: tuple[Expr, ...]) -> tuple[str, tuple[str, ...]]:
        present = (*conditions, *self._not_null(*agg.args))
        if agg.name == "count people":
            return "count", (self._count("people", present),)
        if agg.name == "count owned":
            return "count", (
                self._add(Measure("", "distinct values", agg.args[0], conditions, Fraction(1), "distinct")),
            )
        if agg.name == "count" and agg.distinct:
            return "count", (self._add(Variety("", "distinct values", agg.args[0], present, Fraction(1))),)
        if agg.name in ("count", "regr_count"):
            return "count", (self._count("rows", present),)
        values = [_as_number(_clamped(arg)) for arg in agg.args]
        if agg.name == "sum":
            ones = isinstance(values[0], Const) and values[0].value == "1"
            return (
                ("count", (self._count("rows", conditions),)) if ones else ("sum", (self._sum(values[0], conditions),))
            )
        rows = self._count("rows", present, _DIVISOR_WEIGHT if self.one_row else Fraction(1))
        if self.one_row and agg.name in _SHIFT_FREE:
            values = list(map(_centred, values))
        if agg.name not in PAIRS:
            x = values[0]
            powers = [x, _product(x, x)] if agg.name in SPREADS else [x]
            return agg.name, (rows, *(self._sum(power, conditions) for power in powers))
        y, x = values
        if agg.name in ("regr_avgx", "regr_avgy"):
            return "avg", (rows, self._sum(x if agg.name == "regr_avgx" else y, present))
        terms = [x, y, _product(x, y), _product(x, x), _product(y, y)]
        needed = 3 if agg.name.startswith("covar") else 5 if agg.name in ("corr", "regr_r2") else 4
        return agg.name, (rows, *(self._sum(term, present) for term in terms[:needed]))

    def _not_null(self, *values: Expr) -> tuple[Expr, ...]:
        """The tests that the values are not NULL, but for those that every row is known to pass."""
        unsure = (v for v in map(uncast, values) if not (isinstance(v, Const) and v.value is not None))
        tests = (not_null(value) for value in unsure if value not in self.finder.never_null)
        return tuple(test for test in tests if test not in self.finder.conditions)

    def _count(
        self, kind: Literal["rows", "people"], conditions: tuple[Expr, ...], weight: Fraction = Fraction(1)
    ) -> str:
        kind = "rows" if self.one_row else kind
        bound = Fraction(1) if self.one_row or (kind == "people" and self.one_group) else None
        return self._add(Measure("", f"count of {kind}", None, conditions, weight, kind, bound=bound))

    def _sum(self, value: Expr, conditions: tuple[Expr, ...]) -> str:
        scale = None if value.type.family == "float" else Ranges().of(value).scale
        # A type's own range is far too loose to serve as the bound.
        span = Ranges(_declared_range).of(value)
        tight = self.one_row and 0 < span.size < _MAX_PROVED_BOUND and _has_chosen_range(value)
        digits = MAX_SCALE if scale is None else min(scale, MAX_SCALE)
        return self._add(
            Measure(
                "", "sum", value, conditions, Fraction(1), "sum", digits, Fraction(span.size) if tight else None, span
            )
        )

    def _choice(self, agg: Agg, conditions: tuple[Expr, ...]) -> str:
        value, present = agg.args[0], (*conditions, *self._not_null(agg.args[0]))
        kind: Literal["quantile", "min", "max", "mode"] = (
            "min"
            if agg.name in ("min", "bool_and")
            else "max"
            if agg.name in ("max", "bool_or")
            else "mode"
            if agg.name == "mode"
            else "quantile"
        )
        fraction = Fraction(agg.fraction or int(kind == "max"))
        if kind == "quantile" and agg.order[0].descending:
            fraction = 1 - fraction
        ordered = value.type.is_number or value.type.family in ("moment", "interval", "time")
        listed = isinstance(value, Col) and value.source and value.source.values
        few = listed or (isinstance(value, Case) and all(isinstance(result, Const) for result in value.results))
        candidates: Select | Range | None
        if kind != "mode" and ordered and (agg.name == "percentile_cont" or not few):
            candidates = self.finder.range_of(value)
        else:
            candidates = self.finder.domains([value])[0].query
        size = self._count("people" if kind in ("min", "max") else "rows", present, _HELPER_WEIGHT)
        label = f"quantile {float(fraction):g}" if kind == "quantile" else kind
        weight = Fraction(2 if candidates is None else 1)
        return self._add(Choice("", label, value, present, weight, kind, fraction, size, candidates))

    def _add(self, statistic: Statistic) -> str:
        conditions = sorted({self.names.of(condition) for condition in statistic.conditions})
        details = (getattr(statistic, name, None) for name in ("kind", "fraction", "is_presence"))
        listed = isinstance(statistic, Choice) and type(statistic.candidates).__name__
        name = digest(type(statistic).__name__, self.names.of(statistic.value), conditions, listed, *details)[:24]
        weight = max(statistic.weight, self.found[name].weight) if name in self.found else statistic.weight
        self.found[name] = replace(statistic, name=name, weight=weight)
        return name


def _clamped(value: Expr) -> Expr:
    """Clamp the columns that have a declared range, wherever their value flows into the result."""
    if isinstance(value, Col) and value.source and value.type.is_number:
        kept: Expr = value if value.type.family == "integer" else call("nullif", value, Const("NaN", value.type.base))
        ends = [
            (op, Const(end, value.type.base)) for op, end in (("<", value.source.low), (">", value.source.high)) if end
        ]
        whens = tuple(call(op, kept, end) for op, end in ends)
        return Case(whens, (*(end for _, end in ends), kept), value.type.base) if ends else value
    if isinstance(value, Case):
        return replace(value, results=tuple(map(_clamped, value.results)))
    return rebuild(value, _clamped) if isinstance(value, Call | Cast) and value.type.is_number else value


def _centred(value: Expr) -> Expr:
    """Move a value with a declared range to around zero, where it and its square need smaller bounds."""
    span = Ranges(_declared_range).of(value)
    if not (span.is_bounded and _has_chosen_range(value)):
        return value
    return call("-", cast_to(value, NUMERIC), Const(str(round((span.low + span.high) / 2)), NUMERIC))


def _declared_range(value: Expr) -> Range:
    if not (
        isinstance(value, Col) and value.source and value.source.low and value.source.high and value.type.is_number
    ):
        return Range()
    return Range(Fraction(value.source.low), Fraction(value.source.high))


def _has_chosen_range(value: Expr) -> bool:
    """Whether the value's range comes from constants and declarations alone."""
    match value:
        case Col():
            return _declared_range(value).is_bounded
        case Case():
            return all(map(_has_chosen_range, value.results))
        case Cast():
            return value.arg.type.name == "bool" or _has_chosen_range(value.arg)
        case Call():
            return all(map(_has_chosen_range, value.args))
    return isinstance(value, Const)


def _as_number(value: Expr) -> Expr:
    if value.type.name == "interval":
        return call("extract", Const("epoch", TEXT), value)
    if isinstance(value, Cast) and value.type.family == "float" and value.arg.type.family in ("integer", "numeric"):
        return uncast(value.arg)
    return uncast(value)


def _product(a: Expr, b: Expr) -> Expr:
    return call("*", cast_to(a, NUMERIC), cast_to(b, NUMERIC))
