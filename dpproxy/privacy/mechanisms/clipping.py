"""Sums over people, each of whom is scaled down to a clipping bound.

A person's norm is the L1 or the L2 norm of their totals by group, in steps of a grid. The SQL sorts people into
geometric buckets by that norm, so that one read serves both to find a bound and to apply it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache

from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, Mechanism
from dpproxy.privacy.mechanisms.tails import Clipped, Tail

BUCKETS_PER_DOUBLING = 8
WEIGHT_UNIT, PERSON_UNIT = 2**20, 2**12
_ROOT_UNIT = 2**20

People = Mapping[int, int]
"""For each bucket, about how many people it has, in PERSON_UNITs. One person adds 0 to 1 of those to one bucket."""


@dataclass(frozen=True)
class Buckets:
    scale: int
    """A step of the grid is 10^-scale."""
    norm: int

    def largest_mass(self, bucket: int) -> int:
        """A person's mass is their norm to the power `norm`, which is a whole number of steps or of squared steps."""
        return _largest_mass(bucket, self.scale, self.norm)

    def edge(self, bucket: int) -> Fraction:
        """Guarantees: no norm in the bucket is larger."""
        return self.norm_of(self.largest_mass(bucket))

    def norm_of(self, mass: int) -> Fraction:
        """A root is rounded up."""
        if self.norm == 1 or not mass:
            return Fraction(mass)
        return Fraction(math.isqrt(mass * _ROOT_UNIT**2 - 1) + 1, _ROOT_UNIT)

    def people(self, masses: Mapping[int, int]) -> People:
        """From each bucket's total mass. A person's own mass is at most the largest, so they count for at most 1."""
        return {bucket: mass * PERSON_UNIT // max(self.largest_mass(bucket), 1) for bucket, mass in masses.items()}


@lru_cache(maxsize=2**16)
def _largest_mass(bucket: int, scale: int, norm: int) -> int:
    """The slack covers the rounding of SQL's logarithm."""
    edge = Fraction(2 ** (bucket / BUCKETS_PER_DOUBLING) * (1 + 1e-9)) * Fraction(10) ** scale
    return math.floor(edge**norm)


@dataclass(frozen=True)
class Clipping:
    buckets: Buckets
    bound: Fraction
    """In steps of the grid."""
    loss: Fraction
    """What is left for the sums."""
    lacks_bound: bool = False
    """Too few people to find a bound, so this one stands in, and the sums may be far too small."""
    fewest_people: int = 0
    """The low end of a noisy count of the people in all groups, if one was taken."""
    tail: Tail | None = None
    """What is known of the people above the bound, if there was a search."""
    crowd: float | None = None
    """That noisy count of the people itself."""

    def weight(self, bucket: int) -> int:
        """What a person of this bucket is multiplied by. Guarantees: weight * edge <= bound * WEIGHT_UNIT."""
        return WEIGHT_UNIT * self.bound // max(self.buckets.edge(bucket), self.bound)

    @property
    def partly_weighted(self) -> range:
        """Below these buckets the weight is whole, and above them it is zero."""
        first = math.floor(math.log2(self.bound / 10**self.buckets.scale) * BUCKETS_PER_DOUBLING) - 1
        while self.weight(first) == WEIGHT_UNIT:
            first += 1
        return range(first, first + WEIGHT_UNIT.bit_length() * BUCKETS_PER_DOUBLING)


@dataclass(frozen=True)
class NoisySums:
    """One measure's released values, one for each group."""

    values: list[Fraction]
    mechanism: Mechanism
    noise: Fraction
    """The scale of the noise in one released cell."""
    bound: Fraction
    lacks_bound: bool = False
    shift: Fraction = Fraction(0)
    """What was subtracted from each row's value."""
    fewest_people: int = 0
    clipped: Clipped | None = None
    """None where the bound is proved, or none was found."""
    cells: list[int] | None = None
    """If the values were derived from a release: how many of its cells each one adds up. With none it is exactly 0."""
    is_lower_bound: bool = False
    """Whether the true values may be larger by any amount."""

    def cells_in(self, group: int) -> int:
        return 1 if self.cells is None else self.cells[group]

    def noise_in(self, group: int) -> float:
        """The scale of one draw that varies as much as the group's noise."""
        return float(self.noise) * math.sqrt(self.cells_in(group))

    def margin_in(self, group: int) -> float:
        """Half the width of the 95% interval of the group's noise. A sum of several draws is nearly normal."""
        normal = GAUSSIAN.margin * self.mechanism.deviation
        return (normal + (self.mechanism.margin - normal) / max(self.cells_in(group), 1)) * self.noise_in(group)

    def strength_in(self, group: int) -> float:
        """The size of the group's value in scales of its noise."""
        return float(abs(self.values[group])) / self.noise_in(group) if self.cells_in(group) else 0

    def people_in(self, group: int) -> Fraction:
        """For a count of rows: about the fewest people that the group can have."""
        return self.values[group] / self._most_rows_each

    @cached_property
    def _most_rows_each(self) -> Fraction:
        rows = sum(self.values, Fraction(0))
        return min(self.bound, rows / self.fewest_people) if rows > 0 and self.fewest_people else self.bound


def noisy_sums(accountant: Accountant, totals: Sequence[int], sensitivity: int, unit: int, loss: Fraction) -> NoisySums:
    """Requires: one person moves the totals by at most `sensitivity`. Both are in steps of 1 / unit."""
    mechanism = accountant.mechanism
    values = [Fraction(value, unit) for value in accountant.add_noise(totals, sensitivity, loss)]
    return NoisySums(values, mechanism, mechanism.scale(sensitivity, loss) / unit, Fraction(sensitivity, unit))


def sum_clipped(accountant: Accountant, weighted: Sequence[int], clipping: Clipping) -> NoisySums:
    """Requires: each person's totals were multiplied by the weight of a bucket whose edge is at least their norm.

    Guarantees: private for clipping.loss. A person moves the totals by at most weight * edge in the buckets' norm,
    which is at least the mechanism's, and nothing is rounded before the noise is in.
    """
    assert clipping.buckets.norm <= accountant.mechanism.norm, "an L1 bound is an L2 bound, but not the reverse"
    sensitivity, unit = math.ceil(clipping.bound * WEIGHT_UNIT), 10**clipping.buckets.scale * WEIGHT_UNIT
    return noisy_sums(accountant, weighted, sensitivity, unit, clipping.loss)


def with_tail(sums: NoisySums, clipping: Clipping, one_signed: bool, is_square: bool) -> NoisySums:
    """The sums with what is known of their bound. It reads released values only."""
    sums = replace(sums, lacks_bound=clipping.lacks_bound, fewest_people=clipping.fewest_people)
    if clipping.tail is None:
        return sums
    groups = max(len(sums.values), 1)
    # Who is clipped in L2 has rows in several groups, and loses more in them all than their norm does.
    unit = float(sums.bound) * (math.pow(groups, 0.25) if clipping.buckets.norm == 2 else 1)
    kept = sum(abs(float(value)) for value in sums.values)
    return replace(sums, clipped=Clipped(kept, groups, one_signed, is_square, unit, clipping.tail))


def count_in_bounds(accountant: Accountant, people: People, clipping: Clipping, loss: Fraction) -> float:
    """A noisy total of people's clipped norms, in units of the bound.

    Guarantees: private for the loss. A person adds at most one PERSON_UNIT to a bucket, which counts by a public factor
    of at most 1.
    """
    total = 0
    for bucket, count in people.items():
        total += count * math.floor(min(clipping.buckets.edge(bucket) / clipping.bound, Fraction(1)) * WEIGHT_UNIT)
    [noisy] = accountant.add_noise([total], PERSON_UNIT * WEIGHT_UNIT, loss)
    return noisy / (PERSON_UNIT * WEIGHT_UNIT)
