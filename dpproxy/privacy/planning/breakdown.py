"""Breaking a release's aggregates down into the statistics that mechanisms can release. Equal ones are shared."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from dpproxy.errors import revealing, unsupported
from dpproxy.ir.aggregates import COLLECTING, PAIRS, PERCENTILES, SPREADS
from dpproxy.ir.fingerprint import Fingerprinter, digest
from dpproxy.ir.functions import not_null
from dpproxy.ir.nodes import Agg, Case, Cast, Col, Const, Estimate, Expr, Formula, Select
from dpproxy.ir.ranges import Range
from dpproxy.ir.walk import conjuncts, uncast
from dpproxy.privacy.planning.domains import KeyFinder
from dpproxy.privacy.planning.formulas import with_terms
from dpproxy.privacy.planning.statistics import (
    Centre,
    Choice,
    ChoiceKind,
    DistinctCount,
    Influence,
    Measure,
    MeasureKind,
    Purpose,
    Statistic,
)
from dpproxy.privacy.planning.summands import chosen_span, grid_scale, midpoint, minus, product, span_of, summand

_MEANS = ("avg", "regr_avgx", "regr_avgy")
_MINOR_WEIGHT, _HELPER_WEIGHT = Fraction(1, 2), Fraction(1, 3)
_CHECK_WEIGHT, _END_WEIGHT, _SQUARE_WEIGHT = Fraction(1, 10), Fraction(2, 3), Fraction(5, 2)
_INTERPOLATED_DIGITS = 2
_CHOICE_KINDS = {
    **dict.fromkeys(("min", "bool_and"), ChoiceKind.MIN),
    **dict.fromkeys(("max", "bool_or"), ChoiceKind.MAX),
    **dict.fromkeys(PERCENTILES, ChoiceKind.QUANTILE),
    "mode": ChoiceKind.MODE,
}


class StatisticSet:
    def __init__(
        self, finder: KeyFinder, names: Fingerprinter, keys: dict[Expr, str], one_row: bool, one_group: bool
    ) -> None:
        self.finder, self.names, self.keys = finder, names, keys
        self.one_row, self.one_group = one_row, one_group
        self.found: dict[str, Statistic] = {}

    def estimates(self, aggregates: Sequence[Agg]) -> list[Estimate]:
        """Means come late, so that they can use the sums that others need anyway, and choices last, for the counts."""
        in_turn = sorted(aggregates, key=lambda agg: (agg.name in _CHOICE_KINDS, agg.name in _MEANS))
        found = {agg: self._estimate(agg) for agg in in_turn}
        for estimate in found.values():
            for name in estimate.parts if estimate.margin and estimate.margin.is_end else ():
                if isinstance(measure := self.found.get(name), Measure):
                    self.found[name] = replace(measure, gauged=True)
        return [self._standard_error(found[agg], list(found.values())) or found[agg] for agg in aggregates]

    def _standard_error(self, asked: Estimate, others: Sequence[Estimate]) -> Estimate | None:
        """If that is what is asked: the standard error of the formula that the aggregate is a term of."""
        if not asked.margin or asked.margin.kind != "stderr":
            return None
        terms = {
            each.margin.position: each
            for each in others
            if each.margin and replace(each.margin, position=asked.margin.position) == asked.margin
        }
        if not all(isinstance(self.found[name], Measure) for term in terms.values() for name in term.parts):
            raise unsupported("dp.stderr of a count of distinct values that people share", "Count people or rows.")
        leaves: list[Formula] = [("aggregate", terms[i].function, *terms[i].parts) for i in range(len(terms))]
        influence = Influence("", "sampling error", None, (), _MINOR_WEIGHT, with_terms(asked.margin.formula, leaves))
        return Estimate("stderr", (self._add(influence),), asked.type, asked.margin)

    def _ranked(self, agg: Agg, conditions: tuple[Expr, ...]) -> Estimate:
        kind, asked = _CHOICE_KINDS[agg.name], agg.margin
        if asked and (not asked.is_end or kind is ChoiceKind.MODE):
            hint = "Count the rows of each value." if kind is ChoiceKind.MODE else "Use dp.low and dp.high."
            raise unsupported(f"dp.{asked.kind} of {agg.name}", hint)
        if uncast(agg.args[0]) in self.keys and not conditions:
            return Estimate("key", (self.keys[uncast(agg.args[0])],), agg.type)
        choice = self._choice(agg, conditions)
        side = 0 if not asked else 1 if asked.kind == "high" else -1
        if side and asked and kind is ChoiceKind.QUANTILE:
            choice = replace(choice, label=f"{asked.kind} end of {choice.label}", weight=choice.weight * _END_WEIGHT)
            choice = replace(choice, side=side)
        # An extreme is chosen from within the values, so it is one end of its own interval. Nothing tells the other.
        is_open = (kind, side) in ((ChoiceKind.MIN, -1), (ChoiceKind.MAX, 1))
        return Estimate("unknown" if is_open else "choice", (self._add(choice),), agg.type)

    def _estimate(self, agg: Agg) -> Estimate:
        conditions = conjuncts(agg.filter) if agg.filter else ()
        if agg.name in COLLECTING:
            raise revealing(f"{agg.name} would list the values of individuals", "Use GROUP BY with count(*) instead.")
        if agg.name in _CHOICE_KINDS:
            return self._ranked(agg, conditions)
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
            "",
            "presence of each group",
            None,
            (),
            weight,
            MeasureKind.PEOPLE,
            bound=Fraction(1),
            purpose=Purpose.PRESENCE,
        )
        # Beside sums, a count of rows keeps the release quick to compute.
        by_rows = not self.one_group and any(each.kind is MeasureKind.SUM for each in measures)
        self._add(replace(presence, kind=MeasureKind.ROWS, bound=None) if by_rows else presence)

    def _moments(self, agg: Agg, conditions: tuple[Expr, ...]) -> tuple[str, tuple[str, ...]]:
        present = (*conditions, *self._not_null(*agg.args))
        if agg.name == "count people":
            return "count", (self._count(MeasureKind.PEOPLE, present),)
        if agg.name == "count owned":
            return "count", (
                self._add(Measure("", "distinct values", agg.args[0], conditions, Fraction(1), MeasureKind.DISTINCT)),
            )
        if agg.name == "count" and agg.distinct:
            return "count", (self._add(DistinctCount("", "distinct values", agg.args[0], present, Fraction(1))),)
        if agg.name in ("count", "regr_count"):
            return "count", (self._count(MeasureKind.ROWS, present),)
        values = list(map(summand, agg.args))
        if agg.name == "sum":
            if isinstance(values[0], Const) and values[0].value == "1":
                return "count", (self._count(MeasureKind.ROWS, conditions),)
            return "sum", (self._add(self._sum(values[0], conditions)),)
        conditions = present if agg.name in PAIRS else conditions
        x, y = values[-1], values[0]
        rows = self._count(MeasureKind.ROWS, present, _MINOR_WEIGHT if self.one_row else Fraction(1))
        if agg.name in SPREADS:
            return agg.name, self._for_spread(x, conditions, rows)
        if agg.name in _MEANS:
            total = self._sum_for_mean(y if agg.name == "regr_avgy" else x, conditions, rows)
            # Around a midpoint, the count's noise can matter as much as the sum's.
            return "avg", (self._count(MeasureKind.ROWS, present) if total.shift else rows, self._add(total))
        needed = 3 if agg.name.startswith("covar") else 5 if agg.name in ("corr", "regr_r2") else 4
        terms = [(x,), (y,), (x, y), (x, x), (y, y)][:needed]
        weights = {1: Fraction(1) if agg.name == "regr_intercept" else _MINOR_WEIGHT, 2: Fraction(1)}
        sums = (replace(self._centred(each, values, conditions), weight=weights[len(each)]) for each in terms)
        return agg.name, (rows, *map(self._add, sums))

    def _for_spread(self, x: Expr, conditions: tuple[Expr, ...], rows: str) -> tuple[str, ...]:
        """Nearly all of the error is in the squares. Around its centre the sum of values is near zero."""
        total = replace(self._centred([x], [x], conditions), weight=_MINOR_WEIGHT)
        squares = self._add(replace(self._centred([x, x], [x], conditions), weight=_SQUARE_WEIGHT))
        if total.bound is None:
            total = replace(total, bound_between=(rows, squares))
        return rows, self._add(total), squares

    def _not_null(self, *values: Expr) -> tuple[Expr, ...]:
        """The tests that the values are not NULL, but for those that every row is known to pass."""
        unsure = (v for v in map(uncast, values) if not (isinstance(v, Const) and v.value is not None))
        tests = (not_null(value) for value in unsure if value not in self.finder.never_null)
        return tuple(test for test in tests if test not in self.finder.conditions)

    def _count(self, kind: MeasureKind, conditions: tuple[Expr, ...], weight: Fraction = Fraction(1)) -> str:
        return self._add(replace(self._counting(kind, conditions), weight=weight))

    def _counting(self, kind: MeasureKind, conditions: tuple[Expr, ...]) -> Measure:
        kind = MeasureKind.ROWS if self.one_row else kind
        bound = Fraction(1) if self.one_row or (kind is MeasureKind.PEOPLE and self.one_group) else None
        return Measure("", f"count of {kind}", None, conditions, Fraction(1), kind, bound=bound)

    def _sum(self, value: Expr, conditions: tuple[Expr, ...]) -> Measure:
        proved = chosen_span(value) if self.one_row else None
        bound = Fraction(proved.size) if proved else None
        return Measure(
            "", "sum", value, conditions, Fraction(1), MeasureKind.SUM, grid_scale(value), bound, span_of(value)
        )

    def _centred(self, factors: Sequence[Expr], arguments: Sequence[Expr], conditions: tuple[Expr, ...]) -> Measure:
        """The sum of a value or a product, with each factor moved to around zero.

        The middles of declared ranges serve where they prove a bound. Otherwise the centres are found privately.
        """
        plain = self._sum(product(*factors), conditions)
        if self.one_row and all(midpoint(each) is not None for each in arguments):
            middles = [midpoint(factor) or Fraction(0) for factor in factors]
            moved = self._sum(product(*map(minus, factors, middles)), conditions)
            return replace(moved, span=plain.span, shift=middles[0]) if len(factors) == 1 else moved
        centres = [self._add(Centre("", "centre", factor, conditions, _MINOR_WEIGHT)) for factor in factors]
        return replace(plain, bound=None, factors=tuple(zip(factors, centres, strict=True)))

    def _sum_for_mean(self, value: Expr, conditions: tuple[Expr, ...], rows: str) -> Measure:
        """One that another aggregate has already, if there is one."""
        plain = self._sum(value, conditions)
        centre = self._name(Centre("", "centre", value, conditions, _MINOR_WEIGHT))
        for measure in (replace(plain, bound=None, factors=((value, centre),)), plain):
            if isinstance(known := self.found.get(self._name(measure)), Measure):
                return replace(known, weight=plain.weight, bound_between=())
        if plain.bound is None:
            return replace(plain, divisor=rows)
        return plain if midpoint(value) is None else self._centred([value], [value], conditions)

    def _choice(self, agg: Agg, conditions: tuple[Expr, ...]) -> Choice:
        value, present = agg.args[0], (*conditions, *self._not_null(agg.args[0]))
        kind = _CHOICE_KINDS[agg.name]
        fraction = Fraction(agg.fraction or int(kind is ChoiceKind.MAX))
        if kind is ChoiceKind.QUANTILE and agg.order[0].descending:
            fraction = 1 - fraction
        ordered = value.type.is_number or value.type.family in ("moment", "interval", "time")
        listed = isinstance(value, Col) and value.source and value.source.values
        few = listed or (isinstance(value, Case) and all(isinstance(result, Const) for result in value.results))
        candidates: Select | Range | None
        if kind is not ChoiceKind.MODE and ordered and (agg.name == "percentile_cont" or not few):
            candidates = self.finder.range_of(value)
            exact = value.arg if isinstance(value, Cast) and value.arg.type.family in ("integer", "numeric") else value
            if candidates.scale is None and (scale := self.finder.range_of(exact).scale) is not None:
                # A cast to float adds no tiny values, and each candidate makes the right one harder to find.
                candidates = replace(candidates, scale=scale + _INTERPOLATED_DIGITS)
        else:
            candidates = self.finder.domains([value])[0].query
        ranked = MeasureKind.PEOPLE if kind in (ChoiceKind.MIN, ChoiceKind.MAX) else MeasureKind.ROWS
        size = self._size(ranked, conditions, present)
        label = f"quantile {float(fraction):g}" if kind is ChoiceKind.QUANTILE else kind.value
        weight = Fraction(2 if candidates is None else 1)
        return Choice("", label, value, present, weight, kind, fraction, size, candidates)

    def _size(self, kind: MeasureKind, conditions: tuple[Expr, ...], present: tuple[Expr, ...]) -> str:
        """The count of what is ranked. Beside a count of all the rows it need only tell whether most have no value."""
        all_rows = self.found.get(self._name(self._counting(kind, conditions)))
        helper = replace(self._counting(kind, present), weight=_HELPER_WEIGHT, purpose=Purpose.RANKS)
        if isinstance(all_rows, Measure) and all_rows.purpose is Purpose.ANSWER:
            helper = replace(helper, weight=_CHECK_WEIGHT, bound_from=all_rows.name if helper.bound is None else None)
        return self._add(helper)

    def _name(self, statistic: Statistic) -> str:
        """Statistics of one name are released once. A count that sizes a quantile shares its name with the answer's."""
        details: list[object] = []
        if isinstance(statistic, Measure):
            centres = [centre for _, centre in statistic.factors]
            is_presence = statistic.purpose is Purpose.PRESENCE
            details = [statistic.kind.value, is_presence, statistic.shift, statistic.divisor, centres]
        elif isinstance(statistic, Choice):
            details = [statistic.kind.value, statistic.fraction, type(statistic.candidates).__name__, statistic.side]
        elif isinstance(statistic, Influence):
            details = [statistic.formula]
        conditions = sorted({self.names.of(condition) for condition in statistic.conditions})
        return digest(type(statistic).__name__, self.names.of(statistic.value), conditions, *details)[:24]

    def _add(self, statistic: Statistic) -> str:
        """Of two of one name the weightier is kept, so a count that an aggregate needs is never clipped as a helper."""
        name = self._name(statistic)
        if name not in self.found or statistic.weight >= self.found[name].weight:
            self.found[name] = replace(statistic, name=name)
        return name
