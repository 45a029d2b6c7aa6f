"""Candidates for quantiles that do not depend on the data: coarse cells, each divided into fine steps."""

import math
from dataclasses import dataclass
from fractions import Fraction

from dpproxy.ir.moments import DAY
from dpproxy.ir.ranges import End, Range
from dpproxy.ir.types import Type

LARGEST_POWER = 300
CELLS_PER_DECADE = 900
_STEPS_PER_CELL = 1000
_FIRST_DAY, _LAST_DAY = -25567, 47482  # 1900 and 2100, for moments with no declared range
_MICROSECOND_DIGITS, _LONGEST_INTERVAL = 6, Fraction(10**11)


@dataclass(frozen=True)
class Ladder:
    """Positions are whole numbers from `low` to `high`. A coarse cell is a position divided by `steps`, rounded."""

    low: int
    high: int
    steps: int

    def value(self, position: int) -> Fraction:
        raise NotImplementedError

    @property
    def cells(self) -> range:
        """Halves go to the even cell, as they do in SQL."""
        return range(round(self.low / self.steps), round(self.high / self.steps) + 1)


@dataclass(frozen=True)
class MomentLadder(Ladder):
    """Cells are days. Positions are days or seconds."""

    step_seconds: int

    def value(self, position: int) -> Fraction:
        return Fraction(position * self.step_seconds)


@dataclass(frozen=True)
class NumberLadder(Ladder):
    """Cells have three significant digits and positions six. Position 0 is zero, and cell 1 is 10^smallest_power."""

    smallest_power: int

    def value(self, position: int) -> Fraction:
        if abs(position) < self.steps:
            return Fraction(0)
        decade, within = divmod(Fraction(abs(position), self.steps) - 1, CELLS_PER_DECADE)
        return (100 + within) * Fraction(10) ** (decade + self.smallest_power - 2) * (1 if position > 0 else -1)


def ladder_for(kind: Type, span: Range) -> Ladder:
    """Moments, times and intervals are placed by their seconds."""
    if kind.family == "moment":
        return _moment_ladder(span.low, span.high, whole_days=kind.name == "date")
    if kind.name == "time":
        return number_ladder(Range(Fraction(0), Fraction(DAY), _MICROSECOND_DIGITS))
    if kind.name == "interval":
        longest = Range(-_LONGEST_INTERVAL, _LONGEST_INTERVAL)
        return number_ladder(Range(max(span.low, longest.low), min(span.high, longest.high), _MICROSECOND_DIGITS))
    return number_ladder(span)


def number_ladder(span: Range) -> NumberLadder:
    """It reaches every size that the range and its scale allow, from 1e-300 to 1e300."""
    # One decade more, so that the rounding of a float cannot turn the smallest value into zero.
    smallest = -LARGEST_POWER if span.scale is None else max(-span.scale - 1, -LARGEST_POWER)

    def position(value: End) -> int:
        size = float(min(max(value, -value), 10**LARGEST_POWER))
        if size < 10.0**smallest:
            return 0
        power = math.floor(math.log10(size))
        cell = (power - smallest) * CELLS_PER_DECADE + size / 10.0 ** (power - 2) - 99
        return round(cell * _STEPS_PER_CELL) * (1 if value > 0 else -1)

    low = position(span.low)
    return NumberLadder(low, max(low, position(span.high)), _STEPS_PER_CELL, smallest)


def _moment_ladder(low: End, high: End, whole_days: bool) -> MomentLadder:
    step = DAY if whole_days else 1
    first = min(_FIRST_DAY * DAY, high) if low == -math.inf else low
    last = max(_LAST_DAY * DAY, first) if high == math.inf else max(high, first)
    return MomentLadder(math.floor(first / step), math.floor(last / step), DAY // step, step)
