"""The kinds of statistic that mechanisms can release."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction

from dpproxy.ir.nodes import Call, Expr, Formula, Select
from dpproxy.ir.ranges import Range
from dpproxy.privacy.planning.summands import grid_scale, minus, product


class MeasureKind(StrEnum):
    ROWS = "rows"
    PEOPLE = "people"
    DISTINCT = "distinct"
    """Different values, where no two people share one."""
    SUM = "sum"


class Purpose(StrEnum):
    ANSWER = "answer"
    """An aggregate of the statement is made of it."""
    RANKS = "ranks"
    """It only sizes and bounds a quantile. It is clipped loosely, and must never be shown as a count."""
    PRESENCE = "presence"
    """It only tells the groups that have rows from those that have none."""


class ChoiceKind(StrEnum):
    QUANTILE = "quantile"
    MIN = "min"
    MAX = "max"
    MODE = "mode"


@dataclass(frozen=True)
class Statistic:
    name: str
    label: str
    value: Expr | None
    conditions: tuple[Expr, ...]
    weight: Fraction
    """Its share of the release's loss, against 1 for a statistic that an aggregate is made of."""


@dataclass(frozen=True)
class Measure(Statistic):
    """A number for each person and group, summed over people."""

    kind: MeasureKind
    scale: int = 0
    """Values are whole multiples of 10^-scale."""
    bound: Fraction | None = None
    """A limit on one person's total that the plan proves. Without one, a clipping bound is found privately."""
    span: Range = Range()  # noqa: RUF009 - immutable
    """The range of one row's value, before any shift."""
    shift: Fraction = Fraction(0)
    """What has been subtracted from each value, and must be added back to a mean."""
    factors: tuple[tuple[Expr, str], ...] = ()
    """If the value is to be centred: its one or two factors, each with the name of its Centre."""
    divisor: str | None = None
    """If only a mean needs this sum: the count that it is divided by. It may then be centred if that count is noisy."""
    purpose: Purpose = Purpose.ANSWER
    gauged: bool = False
    """Whether an interval is asked for, so that a part of its loss goes to seeing how much is clipped."""
    bound_from: str | None = None
    """If it only sizes a quantile: a count of the same rows and more, whose bound saves it a search."""
    bound_between: tuple[str, ...] = ()
    """If only a spread needs this sum: its count and its sum of squares, whose bounds may save it a search."""

    @property
    def is_square(self) -> bool:
        value = self.value
        return isinstance(value, Call) and value.name == "*" and value.args[0] == value.args[1]

    def around(self, centres: Mapping[str, Fraction]) -> "Measure":
        """With released centres subtracted from its factors."""
        if not self.factors:
            return self
        value = product(*(minus(factor, centres[name]) for factor, name in self.factors))
        shift = centres[self.factors[0][1]] if len(self.factors) == 1 else Fraction(0)
        return replace(self, value=value, scale=grid_scale(value), shift=shift, factors=(), divisor=None)

    def possible(self, value: Fraction, is_mean: bool) -> Fraction:
        """The nearest value that a sum or a mean of this measure can have."""
        low, high = self.span.low, self.span.high
        if not is_mean:
            low, high = 0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf
        return Fraction(min(max(value, low), high))


@dataclass(frozen=True)
class DistinctCount(Statistic):
    """The number of different values, which people may share."""


@dataclass(frozen=True)
class Choice(Statistic):
    """One value for each group, picked by its rank or frequency from candidates that do not depend on the data."""

    kind: ChoiceKind
    fraction: Fraction
    size: str
    """The measure that counts what is ranked, and whose bound limits a person's weight."""
    candidates: Select | Range | None
    """A public list, or a range of numbers or moments. None means that candidates are selected, like keys."""
    side: int = 0
    """-1 or 1 for an end of a quantile's interval, which aims that way by the margin of its own rank."""


@dataclass(frozen=True)
class Influence(Statistic):
    """The sum over people of the square of how far each moves a formula of measures: its variance from sampling."""

    formula: Formula


@dataclass(frozen=True)
class Centre(Statistic):
    """A number near the median of all rows, which is released first and subtracted from the values to be summed.

    A spread is a small difference between large sums, and a mean inherits the error of its count. Around the centre the
    sums are small, and so are both errors.
    """
