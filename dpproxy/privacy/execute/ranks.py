"""Releasing values by their rank or frequency: a centre, or a quantile, an extreme or a mode for each group."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

from dpproxy.ir.literals import write_value
from dpproxy.ir.ranges import Range
from dpproxy.privacy.execute.aims import FINE_SHARE, ODDS_OF_ROUND, Aims, take_aim
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.upstream import Reader, integers
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.ladders import Ladder, number_ladder
from dpproxy.privacy.mechanisms.ranks import Histogram, Prior, choose_commonest, choose_ranked
from dpproxy.privacy.planning.statistics import Centre, Choice, ChoiceKind
from dpproxy.privacy.planning.summands import grid_scale, span_of
from dpproxy.privacy.sql.bounded import RANK_UNIT, histogram_sql
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows

_ODDS_OF_NO_CENTRE = 1000
_ODDS_OF_NULL = 10  # against a value beyond all the rows, on either side
_LARGEST_CENTRE = Fraction(10**49)  # so that a product of two centred values can be summed


async def find_centre(
    centre: Centre, rows: PrivateRows, reader: Reader, accountant: Accountant, loss: Fraction, is_far: bool
) -> Fraction:
    """The median to three digits, with each person weighted equally. It is zero where too few people contribute.

    Values that are far from zero may all share those digits, so they get three more.
    Requires: `rows` has no keys. Guarantees: private for the loss.
    """
    assert centre.value
    scale = grid_scale(centre.value)
    size = min(span_of(centre.value).size, _LARGEST_CENTRE)
    ladder = number_ladder(Range(-size, size, scale))
    histograms = await _read_histograms(reader, histogram_sql(rows, centre, [()], 1, ladder), 1)
    for_fine, step = loss * FINE_SHARE * is_far, 0
    prior = Prior.favouring_zero(_ODDS_OF_NO_CENTRE, ladder.cells)
    [cell] = await asyncio.to_thread(
        choose_ranked, accountant, histograms, [0.5], ladder.cells, RANK_UNIT, loss - for_fine, [prior]
    )
    if for_fine and cell:
        histograms = await _read_histograms(reader, histogram_sql(rows, centre, [()], 1, ladder, [cell]), 1)
        [step] = _choose_steps(accountant, histograms, [0.5], ladder, RANK_UNIT, for_fine)
    return round(ladder.value(cell * ladder.steps + step), scale)


def _choose_steps(
    accountant: Accountant,
    histograms: Sequence[Histogram],
    fractions: Sequence[float],
    ladder: Ladder,
    sensitivity: int,
    loss: Fraction,
) -> list[int]:
    """From the middle of a cell. That is the round number, which is kept unless there is evidence for another."""
    steps = range(-(ladder.steps // 2), ladder.steps // 2 + 1)
    prior = Prior.favouring_zero(ODDS_OF_ROUND, steps)
    return choose_ranked(accountant, histograms, fractions, steps, sensitivity, loss, [prior] * len(histograms))


def put_in_order(choices: Sequence[Choice], places: Mapping[str, list[int | None]]) -> None:
    """Each is chosen alone, so chance can swap a value's quantiles, and its extremes can fall short of them."""
    families = defaultdict(list)
    for choice in sorted(choices, key=lambda each: each.fraction):
        if isinstance(choice.candidates, Range) and not choice.side:
            families[choice.value, frozenset(choice.conditions), choice.candidates].append(choice)
    for family in families.values():
        for group in range(len(places[family[0].name])):
            found = {each: place for each in family if (place := places[each.name][group]) is not None}
            quantiles = iter(sorted(place for each, place in found.items() if each.kind is ChoiceKind.QUANTILE))
            for each in found:
                extreme = min if each.kind is ChoiceKind.MIN else max
                is_quantile = each.kind is ChoiceKind.QUANTILE
                places[each.name][group] = next(quantiles) if is_quantile else extreme(found.values())


async def _read_histograms(reader: Reader, sql: str, groups: int) -> list[Histogram]:
    histograms: list[Histogram] = [{}] * groups
    for group, text in await reader.rows(sql):
        numbers = integers(text)
        histograms[int(group or 0)] = dict(zip(numbers[::2], numbers[1::2], strict=True))
    return histograms


@dataclass
class ChoiceRelease:
    choice: Choice
    candidates: Ladder | list[str]
    """Public or already released."""
    rows: PrivateRows
    reader: Reader
    accountant: Accountant

    async def release(self, release: NoisyRelease, loss: Fraction) -> list[int | None]:
        """Each group's place among the candidates. How far the ranks may be off is noted in the release.

        Guarantees: private for the loss. The groups, the bound and the ranks aimed at follow from released counts.
        """
        choice, candidates = self.choice, self.candidates
        aims = take_aim(choice, candidates, release.sums[choice.size], release.occupied, loss)
        if not aims.fractions:
            return [None] * len(release.groups)
        if choice.kind is not ChoiceKind.MODE and not choice.side:
            shifts = {group: abs(fraction - float(choice.fraction)) for group, fraction in aims.fractions.items()}
            release.rank_shifts[choice.name] = max(shifts.values())
            release.rank_margins[choice.name] = median(shift + aims.margins[group] for group, shift in shifts.items())

        groups = [release.groups[group] for group in aims.fractions]
        sql = histogram_sql(self.rows, choice, groups, aims.bound, candidates)
        cells = await asyncio.to_thread(self._coarse, await _read_histograms(self.reader, sql, len(groups)), aims)
        places = await self._on_ladder(candidates, groups, cells, aims) if isinstance(candidates, Ladder) else cells
        by_group = dict(zip(aims.fractions, places, strict=True))
        return [by_group.get(group) for group in range(len(release.groups))]

    def _coarse(self, histograms: Sequence[Histogram], aims: Aims) -> list[int]:
        candidates, sensitivity = self.candidates, aims.bound * RANK_UNIT
        cells = candidates.cells if isinstance(candidates, Ladder) else range(len(candidates))
        if self.choice.kind is ChoiceKind.MODE:
            return choose_commonest(self.accountant, histograms, len(cells), sensitivity, aims.coarse_loss)
        priors = self._priors(histograms, cells, aims)
        if isinstance(candidates, Ladder) and self.choice.kind is ChoiceKind.QUANTILE and not self.choice.side:
            # Cells off the ladder stand for NULL. A choice that the rows are too few for most likely ends there.
            cells = range(cells.start - _ODDS_OF_NULL * len(cells), cells.stop + _ODDS_OF_NULL * len(cells))
        fractions = list(aims.fractions.values())
        return choose_ranked(self.accountant, histograms, fractions, cells, sensitivity, aims.coarse_loss, priors)

    def _priors(self, histograms: Sequence[Histogram], cells: range, aims: Aims) -> list[Prior]:
        """Cells far beyond a group's median are made unlikely, so that fewer people can outweigh them.

        Guarantees: private for the anchors' loss. Which groups have one follows from released counts.
        """
        priors = dict.fromkeys(aims.fractions, Prior())
        by_group = dict(zip(aims.fractions, histograms, strict=True))
        if anchored := sorted(aims.anchored):
            own, halves, flat = (
                [by_group[group] for group in anchored],
                [0.5] * len(anchored),
                [Prior()] * len(anchored),
            )
            anchors = choose_ranked(self.accountant, own, halves, cells, aims.bound * RANK_UNIT, aims.anchor_loss, flat)
            for group, anchor in zip(anchored, anchors, strict=True):
                priors[group] = Prior.fading(anchor, upwards=self.choice.fraction > 0.5)
        return list(priors.values())

    async def _on_ladder(
        self, ladder: Ladder, groups: Sequence[Row], cells: Sequence[int], aims: Aims
    ) -> Sequence[int | None]:
        """A fine step within each cell, if there is a loss for it. An end of an interval is its cell's outer edge."""
        steps = [self.choice.side * (ladder.steps // 2)] * len(groups)
        if aims.fine_loss:
            sql = histogram_sql(self.rows, self.choice, groups, aims.bound, ladder, cells)
            histograms = await _read_histograms(self.reader, sql, len(groups))
            fractions, sensitivity = list(aims.fractions.values()), aims.bound * RANK_UNIT
            steps = await asyncio.to_thread(
                _choose_steps, self.accountant, histograms, fractions, ladder, sensitivity, aims.fine_loss
            )
        pairs = zip(cells, steps, strict=True)
        return [cell * ladder.steps + step if cell in ladder.cells else None for cell, step in pairs]

    def text(self, place: int) -> str:
        ladder = self.candidates
        if not isinstance(ladder, Ladder):
            return ladder[place]
        assert self.choice.value and isinstance(self.choice.candidates, Range)
        position = min(max(place, ladder.low), ladder.high)
        return write_value(ladder.value(position), self.choice.value.type, self.choice.candidates.scale)
