"""Releasing values by their rank or frequency: a centre, or a quantile, an extreme or a mode for each group."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

from dpproxy.ir.literals import write_value
from dpproxy.ir.ranges import Range
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.upstream import Reader, integers
from dpproxy.privacy.mechanisms import ranks
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.ladders import Ladder, number_ladder
from dpproxy.privacy.planning.statistics import Centre, Choice, ChoiceKind
from dpproxy.privacy.planning.summands import grid_scale, span_of
from dpproxy.privacy.sql.bounded import RANK_UNIT, histogram_sql
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows

_FINE_SHARE = Fraction(1, 5)
_ODDS_OF_ROUND, _ODDS_OF_NO_CENTRE = 20, 1000
# How far a quantile's rank among the rows that are clipped may be from that among the rest.
_RANKS_OF_THE_CLIPPED = 0.22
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
    for_fine, step = loss * _FINE_SHARE * is_far, 0
    [cell] = await asyncio.to_thread(
        ranks.choose_ranked, accountant, histograms, [0.5], ladder.cells, RANK_UNIT, loss - for_fine, _ODDS_OF_NO_CENTRE
    )
    if for_fine and cell:
        histograms = await _read_histograms(reader, histogram_sql(rows, centre, [()], 1, ladder, [cell]), 1)
        [step] = ranks.choose_ranked(accountant, histograms, [0.5], _steps(ladder), RANK_UNIT, for_fine, _ODDS_OF_ROUND)
    return round(ladder.value(cell * ladder.steps + step), scale)


def _steps(ladder: Ladder) -> range:
    """From the middle of a cell."""
    return range(-(ladder.steps // 2), ladder.steps // 2 + 1)


def _share_clipped(size: NoisySums) -> float:
    clipped = size.clipped
    lost = clipped.unit * clipped.tail.rough_excess if clipped and clipped.tail else 0
    return lost / (lost + clipped.kept) if clipped and lost else 0


async def _read_histograms(reader: Reader, sql: str, groups: int) -> list[ranks.Histogram]:
    histograms: list[ranks.Histogram] = [{}] * groups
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

    async def release(self, release: NoisyRelease, loss: Fraction) -> list[str | None]:
        """First a coarse cell, then a fine step within it. It also notes the margin of rank in the release.

        An end of an interval is the outer edge of its cell.
        Guarantees: private for the loss. Which groups get a value, and the rank aimed at, follow from released counts.
        """
        candidates, size = self.candidates, release.sums[self.choice.size]
        bound = math.ceil(size.bound)
        cells = candidates.cells if isinstance(candidates, Ladder) else range(len(candidates))
        half_cell, side = candidates.steps // 2 if isinstance(candidates, Ladder) else 0, self.choice.side
        sizes = {group: float(size.values[group]) for group in (release.occupied if cells else ())}
        has_fine = half_cell and not side and self._can_refine(max(sizes.values(), default=0) / bound, loss)
        for_fine = loss * _FINE_SHARE if has_fine else Fraction(0)
        epsilon = self.accountant.mechanism.choice_epsilon(loss - for_fine)

        fractions = {
            group: fraction
            for group, weight in sizes.items()
            if (fraction := self._aim(size, weight, len(cells), epsilon)) is not None
        }
        if not fractions:
            return [None] * len(release.groups)
        if self.choice.kind is not ChoiceKind.MODE and not side:
            release.rank_margins[self.choice.name] = median(
                abs(fraction - float(self.choice.fraction)) + ranks.rank_margin(sizes[group], bound, fraction, epsilon)
                for group, fraction in fractions.items()
            )

        groups, wanted = [release.groups[group] for group in fractions], list(fractions.values())
        chosen = await self._coarse(groups, wanted, cells, bound, loss - for_fine)
        steps = (
            await self._fine(groups, wanted, chosen, bound, for_fine) if for_fine else [side * half_cell] * len(groups)
        )
        texts = dict(zip(fractions, map(self._text, chosen, steps), strict=True))
        return [texts.get(group) for group in range(len(release.groups))]

    def _can_refine(self, people: float, loss: Fraction) -> bool:
        """Whether so many people could move the fine step off the round number, even if all were in one cell."""
        assert isinstance(self.candidates, Ladder)
        epsilon = self.accountant.mechanism.choice_epsilon(loss * _FINE_SHARE)
        return people * epsilon / 2 > math.log(_ODDS_OF_ROUND * self.candidates.steps)

    def _aim(self, size: NoisySums, weight: float, cells: int, epsilon: Fraction) -> float | None:
        """The rank to aim at in a group of this weight. None if there is none, or an interval's end is out of reach."""
        wanted, bound = self.choice.fraction, math.ceil(size.bound)
        if not self.choice.side or weight <= 0:
            return ranks.reachable_fraction(wanted, weight, bound, cells, epsilon)
        for_noise = ranks.rank_margin(weight, bound, float(wanted), epsilon)
        end = float(wanted) + self.choice.side * math.hypot(for_noise, _RANKS_OF_THE_CLIPPED * _share_clipped(size))
        return end if ranks.is_reachable_end(end, weight, bound, cells, epsilon) else None

    async def _coarse(
        self, groups: Sequence[Row], fractions: Sequence[float], cells: range, bound: int, loss: Fraction
    ) -> list[int]:
        sql = histogram_sql(self.rows, self.choice, groups, bound, self.candidates)
        histograms, sensitivity = await _read_histograms(self.reader, sql, len(groups)), bound * RANK_UNIT
        if self.choice.kind is ChoiceKind.MODE:
            return await asyncio.to_thread(
                ranks.choose_commonest, self.accountant, histograms, len(cells), sensitivity, loss
            )
        return await asyncio.to_thread(
            ranks.choose_ranked, self.accountant, histograms, fractions, cells, sensitivity, loss
        )

    async def _fine(
        self, groups: Sequence[Row], fractions: Sequence[float], centres: Sequence[int], bound: int, loss: Fraction
    ) -> list[int]:
        """The middle of a cell is the round number, which is kept unless there is evidence for another."""
        assert isinstance(self.candidates, Ladder)
        sql = histogram_sql(self.rows, self.choice, groups, bound, self.candidates, centres)
        histograms = await _read_histograms(self.reader, sql, len(groups))
        steps, sensitivity = _steps(self.candidates), bound * RANK_UNIT
        return await asyncio.to_thread(
            ranks.choose_ranked, self.accountant, histograms, fractions, steps, sensitivity, loss, _ODDS_OF_ROUND
        )

    def _text(self, cell: int, step: int) -> str:
        ladder = self.candidates
        if not isinstance(ladder, Ladder):
            return ladder[cell]
        assert self.choice.value and isinstance(self.choice.candidates, Range)
        position = min(max(cell * ladder.steps + step, ladder.low), ladder.high)
        return write_value(ladder.value(position), self.choice.value.type, self.choice.candidates.scale)
