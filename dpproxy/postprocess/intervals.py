"""One aggregate's value in one group, and how far noise, clipping and sampling may have moved it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from dpproxy.ir.aggregates import SPREADS
from dpproxy.postprocess.cut_off import cut_off
from dpproxy.privacy.execute.influences import influence_unit
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.planning.formulas import Number, Values, aggregate_value, aggregates_in, slopes
from dpproxy.privacy.planning.statistics import Influence

_FEW_ROWS, _FEW_PEOPLE = Fraction(1, 20), Fraction(1, 10)
_LARGEST = Fraction(10**250)
# The part of all that was cut off which may pull one way: against a total of clear sign, and in one that is near zero.
_AGAINST_THE_SIGN, _EITHER_WAY = 0.1, 0.6


@dataclass(frozen=True)
class Cut:
    """What clipping took from one group's value of a measure, with its sign."""

    likely: float = 0
    low: float = 0
    high: float = 0

    @property
    def cautious(self) -> float:
        return math.sqrt(self.low * self.likely) if self.low > 0 else 0


class Estimated:
    """A count, a sum, or a function of several of those. Its errors are worked out when they are asked for."""

    def __init__(self, function: str, parts: Sequence[str], sums: Mapping[str, NoisySums], group: int) -> None:
        self._function, self._parts, self._group = function, parts, group
        self._sums = {name: sums[name] for name in parts}
        self._released = {name: each.values[group] for name, each in self._sums.items()}

    @cached_property
    def value(self) -> Number | None:
        """None where too few people contribute to tell."""
        if len(self._parts) > 1 and _has_too_few([self._sums[name] for name in self._parts], self._group):
            return None
        return self._at(self._used)

    @cached_property
    def margin(self) -> float | None:
        """Half the width of the 95% interval of its noise. None for a total that has no bound.

        That of a formula follows from its slope in each statistic. Adding those in squares is exact for Gaussian noise
        and for one Laplace draw, and slightly too wide for several.
        """
        if len(self._parts) == 1:
            [sums] = self._sums.values()
            return None if sums.lacks_bound else sums.margin_in(self._group)
        return math.hypot(*(self._slope(name) * sums.margin_in(self._group) for name, sums in self._sums.items()))

    @cached_property
    def clipping(self) -> float:
        """About how far clipping has moved it."""
        if len(self._parts) == 1:
            return abs(self._cuts[self._parts[0]].likely)
        restored = self._at(self._restored)
        return 0 if self.value is None or restored is None else abs(float(restored - self.value))

    @cached_property
    def interval(self) -> tuple[Number | None, Number | None]:
        """A 95% interval for the exact value. An end that nothing tells is None.

        Each measure is moved to the ends of its own interval in turn, and the changes are added in squares.
        """
        if self.value is None or (middle := self._at(self._restored)) is None:
            return None, None
        if any(sums.lacks_bound or sums.is_lower_bound for sums in self._sums.values()):
            if self._function != "count":
                return None, None
            return self.value - Fraction(self._sums[self._parts[0]].margin_in(self._group)), None
        falls, rises = [], []
        for name in self._sums:
            moved = [self._at({**self._restored, name: end}) for end in self._ends(name)]
            if None in moved:
                return None, None
            changes = [float(each - middle) for each in moved if each is not None]
            falls.append(min(0, *changes))
            rises.append(max(0, *changes))
        low, high = middle - Fraction(math.hypot(*falls)), middle + Fraction(math.hypot(*rises))
        return min(low, self.value), max(high, self.value)

    @property
    def reach(self) -> float | None:
        """How far the further end of its interval is from it. None if an end is not known."""
        low, high = self.interval
        if self.value is None or low is None or high is None:
            return None
        return float(max(self.value - low, high - self.value))

    def _at(self, values: Values) -> Number | None:
        return aggregate_value(self._function, self._parts, self._sums, values)

    @cached_property
    def _cuts(self) -> dict[str, Cut]:
        return {name: cut_in(sums, self._group) for name, sums in self._sums.items()}

    @cached_property
    def _restored(self) -> Values:
        return {name: value + Fraction(self._cuts[name].likely) for name, value in self._released.items()}

    @cached_property
    def _used(self) -> Values:
        """A spread is made mostly of the people who are clipped, so a cautious guess at their loss is put back."""
        if self._function not in SPREADS:
            return self._released
        return {name: value + Fraction(self._cuts[name].cautious) for name, value in self._released.items()}

    def _ends(self, name: str) -> tuple[Fraction, Fraction]:
        """Clipping may well have taken next to nothing, so the end on that side has the whole margin."""
        cut, margin = self._cuts[name], self._sums[name].margin_in(self._group)
        low = min(cut.likely - math.hypot(cut.likely - cut.low, margin), max(cut.low, 0) - margin)
        high = max(cut.likely + math.hypot(cut.high - cut.likely, margin), min(cut.high, 0) + margin)
        return self._released[name] + Fraction(low), self._released[name] + Fraction(high)

    def _slope(self, name: str) -> float:
        sums, value = self._sums[name], self.value
        step = Fraction(sums.noise_in(self._group)) or sums.noise
        moved = (self._at({**self._used, name: self._used[name] + each}) for each in (step, -step))
        changes = (abs(float(each - value)) for each in moved if each is not None and value is not None)
        return sum(changes) / 2 / float(step)


def cut_in(sums: NoisySums, group: int) -> Cut:
    """A group is taken to lose in proportion to its total. Where totals are near zero all groups lose alike."""
    clipped, value = sums.clipped, float(sums.values[group])
    if clipped is None or not sums.cells_in(group):
        return Cut()
    likely, least, most_in_all = cut_off(clipped, sums.mechanism)
    share = abs(value) / clipped.kept if clipped.kept else 0
    # Few people are clipped, so one group can have a whole one more than its share.
    most = min(most_in_all * share + float(sums.bound), most_in_all * max(share, 1))
    if clipped.one_signed:
        return Cut(likely * share, least * share, most)
    if sums.shift or abs(value) < sums.margin_in(group):
        either = _EITHER_WAY * max(most, most_in_all * sums.cells_in(group) / clipped.groups)
        return Cut(0, -either, either)
    against = _AGAINST_THE_SIGN * most
    return Cut(likely * share, -against, most) if value > 0 else Cut(-likely * share, -most, against)


def standard_error(influence: Influence, sums: Mapping[str, NoisySums], group: int) -> float | None:
    """Of sampling and noise together. None where the formula has no value, or too few people tell how it varies."""
    terms = (Estimated(function, parts, sums, group) for function, parts in aggregates_in(influence.formula))
    squares = sums[influence.name]
    if squares.lacks_bound or any(term.value is None or term.margin is None for term in terms):
        return None
    if not (by_measure := slopes(influence.formula, sums, group)):
        return None
    # Squares that are lost in their noise are not known to be less than it.
    in_units = max(float(squares.values[group]) + cut_in(squares, group).likely, squares.noise_in(group))
    noises = (slope * sums[name].noise_in(group) * squares.mechanism.deviation for name, slope in by_measure.items())
    error = math.hypot(math.sqrt(in_units) * float(min(influence_unit(by_measure, sums), _LARGEST)), *noises)
    return error if error < _LARGEST else None


def _has_too_few(statistics: Sequence[NoisySums], group: int) -> bool:
    """Whether the count that a formula starts with is lost in noise, or one of its sums lacks a bound that it needs.

    With no bound, a sum says only how many people contribute. The formula holds if that is next to none, beside the
    rows and beside the fewest people that could have them.
    """
    count = statistics[0]
    rows = count.values[group]
    contributors = [abs(each.values[group]) + each.margin_in(group) for each in statistics if each.lacks_bound]
    if contributors and max(contributors) > min(rows * _FEW_ROWS, count.people_in(group) * _FEW_PEOPLE):
        return True
    return rows < max(count.margin_in(group), 0.5)
