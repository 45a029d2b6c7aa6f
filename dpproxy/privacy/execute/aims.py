"""The rank that a choice aims at in each group, and how its loss is divided. It reads released counts alone.

All of it affects accuracy alone. With too little weight beyond a rank, the empty candidates out there would together be
likelier than the right one, and so a choice aims no further out than it can reach.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from statistics import median

from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.ladders import Ladder
from dpproxy.privacy.planning.statistics import Choice, ChoiceKind

FINE_SHARE, ODDS_OF_ROUND = Fraction(1, 5), 20
_FAILURE, _FEWEST_PEOPLE = 1e-3, 1.5
_GOOD_ENDS = 300  # about how many candidates would serve as an end that is hard to reach
_RANKS_OF_THE_CLIPPED = 0.22  # how far a median's rank among the clipped rows may be from that among the rest
_ANCHORED_EVIDENCE = 8  # the log odds that outweigh the empty candidates, once an anchor has made them unlikely
_MOST_ANCHOR_SHARE = Fraction(1, 3)


@dataclass(frozen=True)
class Aims:
    bound: int
    """The most weight that one person has."""
    fractions: dict[int, float]
    """For the groups that get a value."""
    margins: dict[int, float]
    """The 95% margin of each rank, as a part of its group's weight."""
    coarse_loss: Fraction
    fine_loss: Fraction = Fraction(0)
    anchor_loss: Fraction = Fraction(0)
    anchored: frozenset[int] = frozenset()
    """The groups whose median is found first, as an anchor."""


def take_aim(
    choice: Choice, candidates: Ladder | Sequence[str], size: NoisySums, groups: Sequence[int], loss: Fraction
) -> Aims:
    """`size` is the released count of what is ranked. Guarantees: the three losses add up to `loss`."""
    count = len(candidates.cells if isinstance(candidates, Ladder) else candidates)
    weights = {group: float(size.values[group]) for group in groups if count and size.values[group] > 0}
    aimer = _Aimer(choice, size, count, weights, math.ceil(size.bound))
    if choice.side or not weights:
        return aimer.at_ends(loss)
    if not isinstance(candidates, Ladder):
        return aimer.at_ranks(loss)

    # The fine step needs enough people to move it off the round number, even if all were in one cell.
    people, epsilon = max(weights.values()) / aimer.bound, size.mechanism.choice_epsilon(loss * FINE_SHARE)
    has_fine = candidates.steps > 1 and people * epsilon / 2 > math.log(ODDS_OF_ROUND * candidates.steps)
    for_fine = loss * FINE_SHARE * has_fine
    plain = replace(aimer.at_ranks(loss - for_fine), fine_loss=for_fine)
    if choice.kind is not ChoiceKind.QUANTILE or aimer.shortfall(plain) == 0:
        return plain
    if plain.fractions.get(max(weights, key=weights.__getitem__)) != float(choice.fraction):
        for_fine = Fraction(0)  # more digits of another quantile are of no use
    return min(plain, replace(aimer.for_few_people(loss - for_fine), fine_loss=for_fine), key=aimer.shortfall)


@dataclass(frozen=True)
class _Aimer:
    choice: Choice
    size: NoisySums
    candidates: int
    weights: dict[int, float]
    bound: int

    def shortfall(self, aims: Aims) -> float:
        """How far the aims are from the wanted rank, in all. A group with none counts for a half."""
        wanted = float(self.choice.fraction)
        return sum(abs(aims.fractions[group] - wanted) if group in aims.fractions else 0.5 for group in self.weights)

    def at_ranks(self, loss: Fraction, anchored: frozenset[int] = frozenset()) -> Aims:
        """The nearest fractions with enough weight on both sides. A group with too little in all gets none."""
        wanted, fractions = float(self.choice.fraction), {}
        plain, with_anchor = (self._needed(each, loss) for each in (self._full_evidence, _ANCHORED_EVIDENCE))
        # Nearer the median less is needed, as a person moves the scores less. The largest group's aim decides that.
        largest = max(self.weights.values())
        moves = min(max(wanted, 1 - wanted), largest / (largest + (with_anchor if anchored else plain)))
        for group, weight in self.weights.items():
            if weight >= max(plain, 0.5):
                beyond = max(moves * (with_anchor if group in anchored else plain), _FEWEST_PEOPLE * (wanted in (0, 1)))
                edge = min(beyond / weight, 0.5)
                fractions[group] = min(max(wanted, edge), 1 - edge)
        margins = {group: self._margin(group, fraction, loss) for group, fraction in fractions.items()}
        return Aims(self.bound, fractions, margins, loss, anchored=anchored.intersection(fractions))

    def for_few_people(self, loss: Fraction) -> Aims:
        """With anchors for the groups that can afford one, and perhaps a lower bound."""
        least = self._needed(self._full_evidence, loss * _MOST_ANCHOR_SHARE)
        anchored = frozenset(group for group, weight in self.weights.items() if weight >= least)
        if not anchored or self.choice.fraction == Fraction(1, 2):
            return self._with_lower_bound(loss, self._full_evidence).at_ranks(loss)
        epsilon = 2 * self.bound * self._full_evidence / min(self.weights[group] for group in anchored)
        share = Fraction(math.ceil(100 * self.size.mechanism.choice_loss(epsilon) / float(loss)), 100)
        left = loss * (1 - share)
        aims = self._with_lower_bound(left, _ANCHORED_EVIDENCE).at_ranks(left, anchored)
        return replace(aims, anchor_loss=loss * share)

    def at_ends(self, loss: Fraction) -> Aims:
        """An end of an interval that strays towards the nearer extreme only widens it, so less weight will do there."""
        wanted, fractions = float(self.choice.fraction), {}
        for_clipping = _RANKS_OF_THE_CLIPPED * 4 * wanted * (1 - wanted) * _share_clipped(self.size)
        for group, weight in self.weights.items():
            end = wanted + self.choice.side * math.hypot(self._margin(group, wanted, loss), for_clipping)
            near, far = sorted((end, 1 - end))
            for_each = 2 * far * self.bound / self._epsilon(loss)
            needed_near = max(for_each * math.log(max(self.candidates / _GOOD_ENDS, 2)), _FEWEST_PEOPLE)
            if near * weight >= needed_near and far * weight >= for_each * math.log(self.candidates):
                fractions[group] = end
        return Aims(self.bound, fractions, {}, loss)

    @property
    def _full_evidence(self) -> float:
        return math.log(self.candidates / _FAILURE)

    def _needed(self, evidence: float, loss: Fraction) -> float:
        """The weight that gives such log odds, where a person moves the scores by all of theirs."""
        return 2 * self.bound * evidence / self._epsilon(loss)

    def _epsilon(self, loss: Fraction) -> float:
        return float(self.size.mechanism.choice_epsilon(loss))

    def _margin(self, group: int, fraction: float, loss: Fraction) -> float:
        """If the values there are evenly spread."""
        moved = 2 * max(fraction, 1 - fraction) * self.bound / self._epsilon(loss)
        return min(moved * math.log(20) / self.weights[group], 1)

    def _with_lower_bound(self, loss: Fraction, evidence_beyond: float) -> "_Aimer":
        """One that is low enough for a typical group to reach the quantile.

        Weighing the largest people less biases a quantile far less than aiming at another one. At a bound of 1 the
        weight is the number of people, and from there to the count's own bound it is above the straight line.
        """
        far = float(max(self.choice.fraction, 1 - self.choice.fraction))
        beyond, needed = (1 - far) * median(self.weights.values()), 2 * far * evidence_beyond / self._epsilon(loss)
        kept_at_one = self.size.fewest_people / max(float(sum(self.size.values)), 1)
        if beyond >= needed * self.bound or not 1 / self.bound < kept_at_one < 1:
            return self
        growth = (1 - kept_at_one) / (self.bound - 1)
        bound = max(math.floor(beyond * (kept_at_one - growth) / (needed - beyond * growth)), 1)
        kept = kept_at_one + growth * (bound - 1)
        return replace(self, bound=bound, weights={group: kept * weight for group, weight in self.weights.items()})


def _share_clipped(size: NoisySums) -> float:
    clipped = size.clipped
    lost = clipped.unit * clipped.tail.rough_excess if clipped and clipped.tail else 0
    return lost / (lost + clipped.kept) if clipped and lost else 0
