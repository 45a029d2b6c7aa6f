"""Releasing how much a formula of measures would vary from one sample of people to the next.

Near its released value a formula is a weighted sum of its measures, and so a sum over people. The variance of that is
the sum of the squares of their parts, which is released like any other sum.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from dpproxy.ir.nodes import Formula
from dpproxy.privacy.execute.passes import OnePass
from dpproxy.privacy.execute.upstream import Reader
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.bounds import Search, find_bound
from dpproxy.privacy.mechanisms.clipping import Buckets, NoisySums, sum_clipped, with_tail
from dpproxy.privacy.planning.formulas import measures_in, slopes
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import Influence
from dpproxy.privacy.sql.influences import SQUARES, squares_sql
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows

_AT_THE_BOUND = 32  # the influence of a person at a measure's bound, which makes the squares of everyday size


async def release_influence(
    spec: ReleaseSpec,
    influence: Influence,
    rows: PrivateRows,
    groups: Sequence[Row],
    sums: Mapping[str, NoisySums],
    reader: Reader,
    accountant: Accountant,
) -> NoisySums:
    """In squares of each group's `influence_unit`. Requires: `rows` has the formula's measures, as they were summed.

    Guarantees: private for the statistic's loss. The weights follow from released sums, and the rest is a clipped sum.
    """
    by_group = await asyncio.to_thread(lambda: [_weights(influence.formula, sums, g) for g in range(len(groups))])
    weights = {name: [each.get(name, 0.0) for each in by_group] for name in measures_in(influence.formula)}
    found = await reader.rows(squares_sql(rows, groups, weights))
    read = OnePass(replace(spec, plan=replace(spec.plan, statistics=(SQUARES,))), groups, found)

    search = Search(Buckets(SQUARES.scale, norm=1), is_count=False, groups=max(len(groups), 1), is_square=True)
    people = search.buckets.people(read.masses[SQUARES.name])
    clipping, _ = await asyncio.to_thread(find_bound, accountant, people, search, spec.losses[influence.name])
    weighted = await read.weighted_sums({SQUARES.name: clipping})
    squares = await asyncio.to_thread(sum_clipped, accountant, weighted[SQUARES.name], clipping)
    return with_tail(squares, clipping, one_signed=True, is_square=True)


def influence_unit(by_measure: Mapping[str, float], sums: Mapping[str, NoisySums]) -> Fraction:
    """For a group in which the formula has these slopes. Small groups and large then have influences of like size."""
    return max(abs(Fraction(slope)) * sums[name].bound for name, slope in by_measure.items()) / _AT_THE_BOUND


def _weights(formula: Formula, sums: Mapping[str, NoisySums], group: int) -> dict[str, float]:
    found = slopes(formula, sums, group)
    if not found or not (unit := influence_unit(found, sums)):
        return {}
    return {name: float(Fraction(slope) / unit) for name, slope in found.items()}
