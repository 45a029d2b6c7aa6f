"""Sums over people, with a bound on each person that is found privately."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from dpproxy.mechanisms.noise import Noise, Options, laplace_scale

BUCKETS_PER_DOUBLING = 8
_WEIGHT_UNIT = 2**20
_PERSON_UNIT = 2**12
_KERNEL_UNIT = 2**18
_LARGEST_COUNT, _LARGEST_SUM = 32, 130  # as powers of two

_CENSUS_SHARE = Fraction(3, 100)
_LEAST_SHARE, _MOST_SHARE = Fraction(8, 100), Fraction(45, 100)
_EVIDENCE = 400  # people times the bound's epsilon, below which the bound is given a larger share
_TAIL = 3.0  # a bound x times too large is about x^-_TAIL times as likely
_STEEPEST = 0.2

Cell = tuple[int, int, int]
"""A bucket, the sum of its people's values in one group, and the sum of the sizes of those values."""


@dataclass(frozen=True)
class NoisySums:
    values: list[Fraction]
    noise: Fraction
    """The Laplace scale of each value."""
    bound: Fraction
    vague: bool = False
    """Too few people to find a bound, so the values may be far too small."""


@cache
def edge(bucket: int, scale: int) -> int:
    """The largest norm in the bucket, in steps of 10^-scale. The slack covers the rounding of SQL's logarithm."""
    return math.floor(Fraction(2 ** (bucket / BUCKETS_PER_DOUBLING) * (1 + 1e-9)) * 10**scale)


def sum_within(
    noise: Noise, groups: Sequence[Sequence[Cell]], scale: int, bound: Fraction, epsilon: Fraction
) -> NoisySums:
    """Requires: each person's norm is at most `bound`. Guarantees: epsilon-DP."""
    totals = [sum(total for _, total, _ in cells) for cells in groups]
    return _noisy(noise, totals, math.ceil(bound * 10**scale), 10**scale, epsilon)


def sum_clipped(noise: Noise, groups: Sequence[Sequence[Cell]], scale: int, bound: int, epsilon: Fraction) -> NoisySums:
    """Scale each person down to a norm of `bound` steps of the grid, and add noise.

    Requires: each person is in one bucket, whose edge is at least their norm.
    Guarantees: epsilon-DP. A bucket's weight is a public whole number with weight * edge <= bound * _WEIGHT_UNIT, so
    that is the most that one person moves the totals, and nothing is rounded before the noise is in.
    """
    buckets = {bucket for cells in groups for bucket, _, _ in cells}
    weights = {bucket: _WEIGHT_UNIT * bound // max(edge(bucket, scale), bound) for bucket in buckets}
    totals = [sum(weights[bucket] * total for bucket, total, _ in cells) for cells in groups]
    return _noisy(noise, totals, bound * _WEIGHT_UNIT, 10**scale * _WEIGHT_UNIT, epsilon)


def sum_unbounded(
    noise: Noise, groups: Sequence[Sequence[Cell]], scale: int, is_count: bool, epsilon: Fraction
) -> NoisySums:
    """Count the people, choose a bound, and release the clipped sums.

    Requires: as `sum_clipped`.
    Guarantees: epsilon-DP. The three steps' epsilons add up to `epsilon` whatever the first one returns.
    """
    sizes: Counter[int] = Counter()
    for cells in groups:
        for bucket, _, size in cells:
            sizes[bucket] += size
    # A person's norm over their bucket's edge is at most 1, so each person adds at most _PERSON_UNIT to one bucket.
    people = {bucket: size * _PERSON_UNIT // max(edge(bucket, scale), 1) for bucket, size in sizes.items()}
    for_census = epsilon * _CENSUS_SHARE
    [census] = noise.add([sum(people.values())], _PERSON_UNIT, for_census)
    crowd = max(census / _PERSON_UNIT, 1 / float(for_census))
    share = min(max(Fraction(round(100 * _EVIDENCE / (crowd * epsilon)), 100), _LEAST_SHARE), _MOST_SHARE)
    for_bound = epsilon * share
    for_sums = epsilon - for_census - for_bound
    # The best bound leaves about groups / epsilon people above it; the choice itself needs a few more to go by.
    slope = min((len(groups) / for_sums + _TAIL / for_bound) / crowd, _STEEPEST)
    largest = _LARGEST_COUNT if is_count else _LARGEST_SUM
    bucket = _choose_bucket(noise, people, _candidates(scale, largest), slope, for_bound)
    bound = 10**scale if bucket is None else edge(bucket, scale)
    result = sum_clipped(noise, groups, scale, bound, for_sums)
    return NoisySums(result.values, result.noise, result.bound, vague=bucket is None)


@cache
def _candidates(scale: int, largest: int) -> tuple[int, ...]:
    """The last bucket of each distinct edge, from one step of the grid up to 2^largest."""
    first = math.floor(-scale * math.log2(10) * BUCKETS_PER_DOUBLING)
    by_edge = {edge(bucket, scale): bucket for bucket in range(first, (largest * BUCKETS_PER_DOUBLING) + 1)}
    return tuple(bucket for size, bucket in by_edge.items() if size)


def _choose_bucket(
    noise: Noise, people: dict[int, int], candidates: Sequence[int], slope: float, epsilon: Fraction
) -> int | None:
    """The bucket whose edge should be the bound, or None if no bucket has evidence behind it.

    A person scores 1 for a candidate at their own bucket, less by `slope` for each factor of e that it is higher, and 0
    for one that would clip them. So the bound rises while each factor of e frees more than slope * crowd people, and
    candidates far from everyone score nothing.
    Guarantees: epsilon-DP. Adding a person raises each score by between 0 and one unit; the rest is public.
    """
    ladder = np.array(candidates)
    rise = ladder[:, None] - np.array(list(people), dtype=np.int64)[None, :]
    fall = np.clip(1 - slope * math.log(2) / BUCKETS_PER_DOUBLING * rise, 0, 1)
    kernel = np.where(rise >= 0, fall * _KERNEL_UNIT, 0).astype(np.int64)
    unit = _PERSON_UNIT * _KERNEL_UNIT
    scores = kernel @ np.array(list(people.values()), dtype=np.int64)
    # Everyday magnitudes are likelier. Giving up is likelier still, and is worth a fraction of a person besides.
    prior = np.gradient(np.append(ladder, ladder[-1] + 1.0))[:-1] / (
        1 + ((ladder / BUCKETS_PER_DOUBLING - 6) / 10) ** 4
    )
    options = Options(np.append(scores, unit // 3), np.append(np.maximum(prior / prior.sum(), 2.0**-40), 10.0))
    [chosen] = noise.choose([options], unit, epsilon, monotone=True)
    return candidates[chosen] if chosen < len(candidates) else None


def _noisy(noise: Noise, totals: Sequence[int], sensitivity: int, unit: int, epsilon: Fraction) -> NoisySums:
    values = [Fraction(value, unit) for value in noise.add(totals, sensitivity, epsilon)]
    return NoisySums(values, laplace_scale(sensitivity, epsilon) / unit, Fraction(sensitivity, unit))
