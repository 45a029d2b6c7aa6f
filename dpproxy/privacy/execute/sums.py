"""Releasing a release's measures: their centres, their clipping bounds and their noisy sums."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from dpproxy.ir.nodes import Call, Const, Expr
from dpproxy.ir.walk import walk
from dpproxy.privacy.execute.influences import release_influence
from dpproxy.privacy.execute.passes import read_masses
from dpproxy.privacy.execute.ranks import find_centre
from dpproxy.privacy.execute.upstream import Reader
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.bounds import Search, borrow_bound, bound_between, find_bound
from dpproxy.privacy.mechanisms.clipping import Clipping, NoisySums, People, count_in_bounds, sum_clipped, with_tail
from dpproxy.privacy.mechanisms.earlier_bounds import BoundEstimate
from dpproxy.privacy.mechanisms.gauge import with_gauge
from dpproxy.privacy.mechanisms.likeness import values_are_alike
from dpproxy.privacy.planning.formulas import measures_in
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import Centre, Influence, Measure, MeasureKind, Purpose
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows
from dpproxy.threads import off_the_loop

# Clipping a person biases a quantile far less than a count, so a bound for ranks alone may clip more people.
_RANK_TOLERANCE, _RANK_TOLERANCE_OF_ENDS = 20, 5
_PROBE_SHARE, _CENTRE_SHARE = Fraction(2, 100), Fraction(1, 4)
_GROUPS_PER_SHOWN = 3  # the largest groups take only their part of what is clipped
_NOTICEABLE, _QUICK_ROWS = 1 / 500, 100_000
_ITEMS_PER_SEARCH = 150
_LIKENESS_SHARE = Fraction(1, 20)
# People times epsilon.
_LEAST_CENTRE_EVIDENCE, _CENTRE_EVIDENCE, _FAR_EVIDENCE, _LIKENESS_EVIDENCE = 35, 100, 400, 70


class MeasureRelease:
    """Guarantees: each measure and centre is private for its own loss in the spec, from which every step is taken."""

    def __init__(
        self,
        spec: ReleaseSpec,
        groups: Sequence[Row],
        reader: Reader,
        accountant: Accountant,
        earlier: Mapping[str, BoundEstimate | None],
        shown: int | None,
    ) -> None:
        self.spec, self.groups, self.reader, self.accountant = spec, groups, reader, accountant
        self.shown = shown
        self.estimates = dict(earlier)
        """By measure, for those that share their bounds: the earlier estimate, and then the refined one."""
        self._left = dict(spec.losses)
        self._summed: dict[str, Measure] = {}
        """The measures as they were read, around their centres."""
        self._far_from_zero: set[str] = set()

    async def release(self, rows: PrivateRows) -> dict[str, NoisySums]:
        """The sum for a noisy mean is put off to a second round, and taken around a centre."""
        plan = self.spec.plan
        if not plan.measures:
            return {}
        centres = [(centre, self._take(centre.name)) for centre in plan.centres]
        sums = await self._round(await self._centred(rows, plan.measures, centres) if centres else rows)
        put_off = [
            replace(measure, factors=((measure.value, measure.name),))
            for measure in plan.measures
            if measure.name not in sums and measure.value
        ]
        if put_off:
            centres = [
                (
                    Centre(each.name, "centre", each.value, each.conditions, each.weight),
                    self._take(each.name, self._centre_share(each, sums)),
                )
                for each in put_off
            ]
            sums |= await self._round(await self._centred(rows, put_off, centres), share_bounds=False)
        for influence in (each for each in plan.statistics if isinstance(each, Influence)):
            terms = tuple(self._summed[name] for name in measures_in(influence.formula))
            of_terms = PrivateRows(replace(plan, statistics=terms), rows.released)
            sums[influence.name] = await release_influence(
                self.spec, influence, of_terms, self.groups, sums, self.reader, self.accountant
            )
        return sums

    def _centre_share(self, measure: Measure, sums: Mapping[str, NoisySums]) -> Fraction:
        """Among many people a little finds the centre."""
        count = sums[measure.divisor or ""]
        people = max(float(sum(count.values) / count.bound), count.fewest_people)
        is_far = measure.name in self._far_from_zero or _is_epoch(measure.value)
        return self._share_for(measure, _FAR_EVIDENCE if is_far else _CENTRE_EVIDENCE, people, _CENTRE_SHARE)

    def _share_for(self, measure: Measure, evidence: float, people: float, most: Fraction) -> Fraction:
        """The share of the measure's loss that gives a choice among so many people this evidence."""
        needed = self.accountant.mechanism.choice_loss(evidence / max(people, 1)) / float(self._left[measure.name])
        return min(Fraction(math.ceil(200 * needed), 200), most)

    def _take(self, name: str, share: Fraction = Fraction(1)) -> Fraction:
        taken = self._left[name] * share
        self._left[name] -= taken
        return taken

    async def _centred(
        self, rows: PrivateRows, measures: Sequence[Measure], centres: Sequence[tuple[Centre, Fraction]]
    ) -> PrivateRows:
        ungrouped = PrivateRows(replace(rows.release, keys=(), key_names=(), domains=()), rows.released)
        found = {}
        for each, loss in centres:
            is_far = each.name in self._far_from_zero or _is_epoch(each.value)
            found[each.name] = await find_centre(each, ungrouped, self.reader, self.accountant, loss, is_far)
        statistics = (*(measure.around(found) for measure in measures), *rows.release.choices)
        return PrivateRows(replace(rows.release, statistics=statistics), rows.released)

    async def _round(self, rows: PrivateRows, share_bounds: bool = True) -> dict[str, NoisySums]:
        """The sums of the measures that are not put off."""
        spec = replace(self.spec, plan=rows.release)
        measures = {measure.name: measure for measure in spec.plan.measures}
        read = await read_masses(spec, rows, self.groups, self.reader)
        people = {name: spec.buckets(measure).people(read.masses[name]) for name, measure in measures.items()}
        items = len(measures) * (_ITEMS_PER_SEARCH + len(self.groups))
        clippings = await off_the_loop(items, lambda: self._clippings(spec, people, share_bounds))
        self._summed |= measures
        weighted = await read.weighted_sums(clippings)

        def add_noise() -> dict[str, NoisySums]:
            return {name: self._noisy(measures[name], weighted[name], clippings[name]) for name in clippings}

        return await off_the_loop(items, add_noise)

    def _clippings(self, spec: ReleaseSpec, people: Mapping[str, People], share_bounds: bool) -> dict[str, Clipping]:
        found: dict[str, Clipping] = {}
        for measure in sorted(spec.plan.measures, key=_waits_for_others):
            if not (measure.divisor and self._needs_centre(measure, people, found[measure.divisor])):
                found[measure.name] = self._clipping(spec, measure, people[measure.name], share_bounds, found)
        return found

    def _needs_centre(self, measure: Measure, people: Mapping[str, People], count: Clipping) -> bool:
        """A count and a sum clip different people, so the count's error carries over to a mean unless it is centred.

        That takes two more reads, so it is done only where the count is noisy, less readily where rows are many, or
        where the values are far from zero.
        """
        if _is_epoch(measure.value):
            return True
        counted = people[measure.divisor or ""]
        mechanism = self.accountant.mechanism
        epsilon = float(mechanism.choice_epsilon(self._left[measure.name] * _CENTRE_SHARE))
        if count.crowd is not None and count.crowd * epsilon < _LEAST_CENTRE_EVIDENCE:
            return False
        # A centred sum cannot take the earlier bound, so there must be enough people to find both anew.
        if self.estimates.get(measure.name) and count.fewest_people * epsilon < _CENTRE_EVIDENCE:
            return False
        in_bounds = count_in_bounds(self.accountant, counted, count, self._take(measure.name, _PROBE_SHARE))
        rows = in_bounds * float(count.bound)
        noise = len(self.groups) * float(count.bound * mechanism.unit_scale(count.loss))
        # Sums of many rows are alike even where the rows are not.
        if rows < _QUICK_ROWS or count.bound == 1:
            loss = self._take(measure.name, self._share_for(measure, _LIKENESS_EVIDENCE, in_bounds, _LIKENESS_SHARE))
            if values_are_alike(self.accountant, people[measure.name], counted, loss):
                self._far_from_zero.add(measure.name)
                return True
        return noise > _NOTICEABLE * rows * math.sqrt(max(rows / _QUICK_ROWS, 1))

    def _clipping(
        self, spec: ReleaseSpec, measure: Measure, people: People, share_bounds: bool, found: Mapping[str, Clipping]
    ) -> Clipping:
        buckets, loss, groups = spec.buckets(measure), self._take(measure.name), max(len(self.groups), 1)
        if measure.bound is not None:
            return Clipping(buckets, Fraction(int(measure.bound * 10**measure.scale)), loss)
        shares = share_bounds and measure.name in self.estimates
        search = Search(
            buckets,
            is_count=measure.kind is not MeasureKind.SUM,
            groups=min(groups, _GROUPS_PER_SHOWN * self.shown) if self.shown else groups,
            tolerance=self._tolerance(measure),
            earlier=self.estimates[measure.name] if shares else None,
            is_square=measure.is_square,
        )
        mechanism, others = self.accountant.mechanism, [found[name] for name in measure.bound_between]
        if measure.bound_from and measure.bound_from in found:
            return borrow_bound(mechanism, found[measure.bound_from], search, loss)
        if others and (between := bound_between(mechanism, others[0], others[1], buckets, loss, bool(measure.shift))):
            return between
        clipping, estimate = find_bound(self.accountant, people, search, loss)
        if shares:
            self.estimates[measure.name] = estimate
        if measure.kind is MeasureKind.PEOPLE and clipping.bound >= buckets.norm_of(groups):
            # Nobody is counted in more groups than there are.
            return replace(clipping, bound=buckets.norm_of(groups), tail=None)
        if clipping.tail and (measure.gauged or self.spec.target):
            return with_gauge(self.accountant, people, search, clipping)
        return clipping

    def _tolerance(self, measure: Measure) -> int:
        """A quantile's interval must allow for what is clipped, so it is narrower if less is."""
        if measure.purpose is not Purpose.RANKS:
            return 1
        has_ends = any(choice.side and choice.size == measure.name for choice in self.spec.plan.choices)
        return _RANK_TOLERANCE_OF_ENDS if has_ends else _RANK_TOLERANCE

    def _noisy(self, measure: Measure, weighted: Sequence[int], clipping: Clipping) -> NoisySums:
        sums = replace(sum_clipped(self.accountant, weighted, clipping), shift=measure.shift)
        is_positive = measure.span.low >= 0 and not measure.shift
        one_signed = measure.kind is not MeasureKind.SUM or measure.is_square or is_positive
        return with_tail(sums, clipping, one_signed, measure.is_square)


def _waits_for_others(measure: Measure) -> bool:
    return bool(measure.divisor or measure.bound_from or measure.bound_between)


def _is_epoch(value: Expr | None) -> bool:
    """Whether it is made of the seconds since 1970, which are far from zero however many rows there are."""
    calls = (node for node in walk(value) if isinstance(node, Call)) if value else ()
    return any(
        each.name in ("extract", "date_part")
        and each.args[0] == Const("epoch", each.args[0].type)
        and each.args[1].type.family == "moment"
        for each in calls
    )
