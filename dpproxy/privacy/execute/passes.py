"""The two ways to read a release's measures, with the queries of `sql/one_pass.py` and `sql/two_passes.py`.

Each gives what `mechanisms/clipping.py` requires: first every bucket's total mass, then the sums with each person
weighted as their bucket is. Both results are exact, and must go to a mechanism and nowhere else.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from dpproxy.privacy.execute.upstream import Reader, integers
from dpproxy.privacy.mechanisms.clipping import WEIGHT_UNIT, Clipping
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import Measure
from dpproxy.privacy.sql.one_pass import one_pass_sql
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows
from dpproxy.privacy.sql.two_passes import masses_sql, takes_two_passes, weighted_sums_sql
from dpproxy.threads import off_the_loop

_USUAL_BUCKETS = 10
WeightedSums = dict[str, list[int]]


async def read_masses(
    spec: ReleaseSpec, rows: PrivateRows, groups: Sequence[Row], reader: Reader
) -> "OnePass | TwoPasses":
    if takes_two_passes(spec):
        return TwoPasses(spec, rows, groups, reader, await reader.rows(masses_sql(spec, rows)))
    found = await reader.rows(one_pass_sql(spec, rows, groups))
    return await off_the_loop(_numbers(spec, groups), lambda: OnePass(spec, groups, found))


def _numbers(spec: ReleaseSpec, groups: Sequence[Row]) -> int:
    return len(groups) * len(spec.plan.measures) * _USUAL_BUCKETS


class OnePass:
    def __init__(self, spec: ReleaseSpec, groups: Sequence[Row], found: Sequence[Row]) -> None:
        self._spec, self._plan, self._groups = spec, spec.plan, groups
        measures = spec.plan.measures
        self._totals: dict[str, list[tuple[int, list[int], list[int]]]] = {measure.name: [] for measure in measures}
        """By measure: a group, its buckets and their totals."""
        self.masses: dict[str, Counter[int]] = {measure.name: Counter() for measure in measures}
        for group, index, text in found:
            name, numbers = measures[int(index or 0)].name, integers(text)
            buckets, totals, masses = numbers[::3], numbers[1::3], numbers[2::3]
            self._totals[name].append((int(group or 0), buckets, totals))
            for bucket, mass in zip(buckets, masses, strict=True):
                self.masses[name][bucket] += mass

    async def weighted_sums(self, clippings: Mapping[str, Clipping]) -> WeightedSums:
        wanted = [measure for measure in self._plan.measures if measure.name in clippings]
        return await off_the_loop(
            _numbers(self._spec, self._groups),
            lambda: {each.name: self._weighted(each, clippings[each.name]) for each in wanted},
        )

    def _weighted(self, measure: Measure, clipping: Clipping) -> list[int]:
        # Where a person has one group, the SQL has already held them to a proved bound. Any other bound must clip.
        is_within = measure.bound is not None and self._plan.one_group
        weights = {
            bucket: WEIGHT_UNIT if is_within else clipping.weight(bucket) for bucket in self.masses[measure.name]
        }
        sums = [0] * len(self._groups)
        for group, buckets, totals in self._totals[measure.name]:
            sums[group] += sum(weights[bucket] * total for bucket, total in zip(buckets, totals, strict=True))
        return sums


class TwoPasses:
    def __init__(
        self, spec: ReleaseSpec, rows: PrivateRows, groups: Sequence[Row], reader: Reader, found: Sequence[Row]
    ) -> None:
        self._spec, self._rows, self._groups, self._reader = spec, rows, groups, reader
        self._remembered = bool(found) and all(row[3] == "t" for row in found)
        measures = spec.plan.measures
        self.masses: dict[str, Counter[int]] = {measure.name: Counter() for measure in measures}
        for index, bucket, mass, _ in found:
            self.masses[measures[int(index or 0)].name][int(bucket or 0)] = int(mass or 0)

    async def weighted_sums(self, clippings: Mapping[str, Clipping]) -> WeightedSums:
        sums = {each.name: [0] * len(self._groups) for each in self._spec.plan.measures if each.name in clippings}
        sql = weighted_sums_sql(self._spec, self._rows, self._groups, clippings, self._remembered)
        for group, *values in await self._reader.rows(sql):
            for by_group, value in zip(sums.values(), values, strict=True):
                by_group[int(group or 0)] += int(value or 0)
        return sums
