"""Making one release: each of its queries on the upstream, and the mechanism that takes the result.

Guarantees: the result is private for the accountant's debit. What a query returns goes to a mechanism and nowhere else,
and every other input (groups, centres, bounds, candidates) is public or was released by an earlier step.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import asdict, replace
from fractions import Fraction

from dpproxy.ir.ranges import Range
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.groups import PublicInputs, list_groups, list_rows
from dpproxy.privacy.execute.ranking import Ranker
from dpproxy.privacy.execute.ranks import ChoiceRelease, put_in_order
from dpproxy.privacy.execute.selection import Selected, Selector, counts_by_weights, selection_loss
from dpproxy.privacy.execute.sums import MeasureRelease
from dpproxy.privacy.execute.upstream import Reader
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.distinct import count_distinct
from dpproxy.privacy.mechanisms.keys import PERSON_WEIGHT
from dpproxy.privacy.mechanisms.ladders import Ladder, ladder_for
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.families import bound_families
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import Choice, DistinctCount
from dpproxy.privacy.sql.bounded import first_holders_sql
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows


async def make_release(spec: ReleaseSpec, accountant: Accountant, reader: Reader, inputs: PublicInputs) -> NoisyRelease:
    if not spec.plan.ranking:
        return await _Release(spec, accountant, reader, inputs).of_all_groups()
    ranker = Ranker(spec, PrivateRows(spec.plan, inputs.released), accountant, reader, inputs)
    if not await ranker.is_better():
        release = await _Release(ranker.full_release(), accountant, reader, inputs, ranker.length).of_all_groups()
        # Neither branch keeps its bounds. Other roles can tell whether later releases rest on them, and so on the vote.
        return replace(release, bound_estimates={})
    ranked = await ranker.rank()
    release = await _Release(_within_groups(spec), accountant, reader, inputs).of_groups(ranked.keys, families={})
    return replace(release, has_public_keys=not spec.plan.selected, people_per_key=ranked.people)


def _within_groups(spec: ReleaseSpec) -> ReleaseSpec:
    """A ranking as if its keys were selected, so that rows of other groups use up nobody's bound.

    Its bounds are then for those few groups, and of no use to other releases.
    """
    plan = replace(spec.plan, domains=(Domain(tuple(range(len(spec.plan.keys))), None),))
    # If that makes one more selection, the others must keep their part of delta.
    delta = spec.cost.delta * plan.selections / max(spec.plan.selections, 1)
    return replace(spec, plan=plan, cost=replace(spec.cost, delta=delta))


class _Release:
    def __init__(
        self, spec: ReleaseSpec, accountant: Accountant, reader: Reader, inputs: PublicInputs, shown: int | None = None
    ) -> None:
        """With `shown`, the bounds are to suit only so many of the largest groups."""
        self.shown = shown
        self.spec, self.plan, self.accountant, self.reader, self.inputs = spec, spec.plan, accountant, reader, inputs
        self.rows = PrivateRows(spec.plan, inputs.released)
        self.selector = Selector(spec, self.rows, accountant, reader, inputs)

    async def of_all_groups(self) -> NoisyRelease:
        if not self.plan.selected:
            groups = await list_groups(self.spec, [], self.reader, self.inputs)
            return await self.of_groups(groups, bound_families(self.spec))
        selected = await self.selector.select(self.plan.selected_keys, (), selection_loss(self.spec))
        groups = await list_groups(self.spec, selected.keys, self.reader, self.inputs)
        if counts_by_weights(self.spec):
            release = self._of_weights(groups, selected)
        else:
            release = await self.of_groups(groups, bound_families(self.spec))
        return replace(release, people_per_key=selected.rule.people)

    def _of_weights(self, groups: list[Row], selected: Selected) -> NoisyRelease:
        mechanism, [count] = self.accountant.mechanism, self.plan.measures
        values = [Fraction(selected.weights[group], PERSON_WEIGHT) for group in groups]
        noise = mechanism.scale(selected.rule.total, selected.rule.loss) / PERSON_WEIGHT
        sums = NoisySums(values, mechanism, noise, bound=Fraction(1))
        return NoisyRelease(list(self.plan.key_names), groups, {count.name: sums})

    async def of_groups(self, groups: list[Row], families: Mapping[str, str]) -> NoisyRelease:
        """`families` names the measures that share their bounds with other releases."""
        earlier = {name: self.inputs.bounds.get(family) for name, family in families.items()}
        measures = MeasureRelease(self.spec, groups, self.reader, self.accountant, earlier, self.shown)
        sums = await measures.release(self.rows)
        for each in self.plan.statistics:
            if isinstance(each, DistinctCount):
                sums[each.name] = await self._count_distinct(each, groups)

        release = NoisyRelease(
            list(self.plan.key_names),
            groups,
            sums,
            has_public_keys=self.plan.has_public_keys,
            bound_estimates={
                families[name]: asdict(found) if found else None for name, found in measures.estimates.items()
            },
        )
        return replace(release, choices=await self._choose(release))

    async def _choose(self, release: NoisyRelease) -> dict[str, list[str | None]]:
        choosers, places = {}, {}
        for choice in self.plan.choices:
            candidates, loss = await self._candidates(choice)
            choosers[choice.name] = ChoiceRelease(choice, candidates, self.rows, self.reader, self.accountant)
            places[choice.name] = await choosers[choice.name].release(release, loss)
        put_in_order(self.plan.choices, places)
        return {
            name: [None if place is None else choosers[name].text(place) for place in by_group]
            for name, by_group in places.items()
        }

    async def _count_distinct(self, statistic: DistinctCount, groups: list[Row]) -> NoisySums:
        assert statistic.value
        firsts: list[dict[int, int]] = [{} for _ in groups]
        for group, depth, count in await self.reader.rows(first_holders_sql(self.rows, statistic, groups)):
            firsts[int(group or 0)][int(depth or 0)] = int(count or 0)
        one_value = self.plan.is_fixed(statistic.value, *self.plan.keys)
        return await asyncio.to_thread(
            count_distinct, self.accountant, firsts, self.spec.losses[statistic.name], one_value
        )

    async def _candidates(self, choice: Choice) -> tuple[Ladder | list[str], Fraction]:
        """With the loss that is left for choosing among them."""
        assert choice.value
        loss = self.spec.losses[choice.name]
        candidates: Ladder | list[str]
        if isinstance(choice.candidates, Range):
            candidates = ladder_for(choice.value.type, choice.candidates)
        else:
            if choice.candidates is None:
                loss /= 2
                rows = (await self.selector.select([choice.value], choice.conditions, loss)).keys
            else:
                rows = await list_rows(choice.candidates, self.reader, self.inputs)
            candidates = [text for (text,) in rows if text is not None]
        return candidates, loss
