"""Releasing a release's measures: the queries of `rewrite/totals.py`, and the mechanisms that take their results."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from dpproxy.engine.upstream import Reader, integers
from dpproxy.mechanisms.bounds import Clipping, NoisySums, find_bound, sum_clipped, sum_within
from dpproxy.mechanisms.noise import Noise
from dpproxy.plan.statistics import Measure
from dpproxy.rewrite.printer import Row
from dpproxy.rewrite.rows import PrivateRows
from dpproxy.rewrite.totals import norms_sql, one_pass_sql, takes_two_passes, weighted_sums_sql

# Clipping a person biases a quantile far less than a count, so a bound for ranks alone may clip more people.
_RANK_TOLERANCE = 20


@dataclass
class Summer:
    """Guarantees: each measure is DP for its own epsilon in `shares`."""

    rows: PrivateRows
    groups: Sequence[Row]
    shares: Mapping[str, Fraction]
    reader: Reader
    noise: Noise

    async def release(self) -> dict[str, NoisySums]:
        measures = self.rows.release.measures
        if not measures:
            return {}
        if takes_two_passes(self.rows.release):
            sums = await self._two_passes(measures)
        else:
            found = await self.reader.rows(one_pass_sql(self.rows, self.groups))
            sums = await asyncio.to_thread(lambda: [self._one_pass(each, i, found) for i, each in enumerate(measures)])
        return {measure.name: each for measure, each in zip(measures, sums, strict=True)}

    def _one_pass(self, measure: Measure, index: int, found: Sequence[Row]) -> NoisySums:
        cells = [(int(group or 0), integers(text)) for group, m, text in found if m == str(index)]
        totals, epsilon = [0] * len(self.groups), self.shares[measure.name]
        if measure.bound is not None and self.rows.release.is_fixed(*self.rows.release.keys):
            for group, numbers in cells:
                totals[group] += sum(numbers[1::3])
            return sum_within(self.noise, totals, measure.scale, measure.bound, epsilon)
        norms: Counter[int] = Counter()
        for _, numbers in cells:
            for bucket, size in zip(numbers[::3], numbers[2::3], strict=True):
                norms[bucket] += size
        clipping = self._clipping(measure, norms)
        weights = {bucket: clipping.weight(bucket) for bucket in norms}
        for group, numbers in cells:
            totals[group] += sum(weights[b] * total for b, total in zip(numbers[::3], numbers[1::3], strict=True))
        return sum_clipped(self.noise, totals, clipping)

    async def _two_passes(self, measures: Sequence[Measure]) -> list[NoisySums]:
        norms: list[dict[int, int]] = [{} for _ in measures]
        buckets = await self.reader.rows(norms_sql(self.rows))
        for m, bucket, total, _ in buckets:
            norms[int(m or 0)][int(bucket or 0)] = int(total or 0)
        clippings = [self._clipping(measure, each) for measure, each in zip(measures, norms, strict=True)]
        remembered = bool(buckets) and all(row[3] == "t" for row in buckets)
        totals = [[0] * len(self.groups) for _ in measures]
        for group, *values in await self.reader.rows(weighted_sums_sql(self.rows, self.groups, clippings, remembered)):
            for each, value in zip(totals, values, strict=True):
                each[int(group or 0)] += int(value or 0)
        return await asyncio.to_thread(
            lambda: [sum_clipped(self.noise, *pair) for pair in zip(totals, clippings, strict=True)]
        )

    def _clipping(self, measure: Measure, norms: Mapping[int, int]) -> Clipping:
        epsilon = self.shares[measure.name]
        if measure.bound is not None:
            return Clipping(int(measure.bound * 10**measure.scale), measure.scale, epsilon)
        groups = max(len(self.groups), 1) * (_RANK_TOLERANCE if measure.only_ranks else 1)
        found = find_bound(self.noise, norms, measure.scale, measure.kind != "sum", groups, epsilon)
        # Nobody is counted in more groups than there are.
        return replace(found, bound=min(found.bound, len(self.groups) or 1)) if measure.kind == "people" else found
