"""Picking a value for each group by its rank or its frequency, with the exponential mechanism.

Requires, throughout: a histogram gives each cell a whole weight, one person's weights over all the groups add up to at
most `sensitivity`, and everything else that is passed in is public or already released.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.noise import Options

Histogram = Mapping[int, int]
_FRACTION_UNIT = 2**30
_ANCHOR_REACH, _HALVINGS = 300, 30


@dataclass(frozen=True)
class Prior:
    """How likely each cell is before any row is looked at. The next level starts at each cut."""

    cuts: tuple[int, ...] = ()
    levels: tuple[float, ...] = (1,)

    @staticmethod
    def favouring_zero(odds: float, cells: range) -> "Prior":
        """Cell 0 is so many times as likely as all the others together."""
        return Prior((0, 1), (1, odds * len(cells), 1))

    @staticmethod
    def fading(anchor: int, upwards: bool) -> "Prior":
        """On one side of the anchor it falls with the cube of the distance, in halvings."""
        distances = [round(_ANCHOR_REACH * (2 ** (halvings / 3) - 1)) for halvings in range(1, _HALVINGS + 1)]
        levels = tuple(2.0**-halvings for halvings in range(_HALVINGS + 1))
        if upwards:
            return Prior(tuple(anchor + distance for distance in distances), levels)
        return Prior(tuple(anchor - distance for distance in reversed(distances)), levels[::-1])


def choose_ranked(
    accountant: Accountant,
    histograms: Sequence[Histogram],
    fractions: Sequence[float],
    cells: range,
    sensitivity: int,
    loss: Fraction,
    priors: Sequence[Prior],
) -> list[int]:
    """For each group, a cell near the given fraction of its weight. Weight outside `cells` counts but is not chosen.

    Guarantees: private for the loss. A cell scores minus the distance from its ranks to fraction * total, which a
    person of weight w moves by at most w * max(fraction, 1 - fraction), and by under one more through rounding. A run
    of empty cells within one level of the prior are all equally likely, so it enters as one candidate weighted by its
    length and is then drawn from evenly.
    """
    whole = [round(fraction * _FRACTION_UNIT) for fraction in fractions]
    reach = max((max(each, _FRACTION_UNIT - each) for each in whole), default=_FRACTION_UNIT)
    runs = [_runs(*group, cells) for group in zip(histograms, whole, priors, strict=True)]
    moved = -(-sensitivity * reach // _FRACTION_UNIT) + len(runs)
    chosen = accountant.choose([options for _, _, options in runs], moved, loss)
    return [
        int(starts[i]) + accountant.uniform(int(lengths[i]))
        for (starts, lengths, _), i in zip(runs, chosen, strict=True)
    ]


def choose_commonest(
    accountant: Accountant, histograms: Sequence[Histogram], count: int, sensitivity: int, loss: Fraction
) -> list[int]:
    """Guarantees: private for the loss. A cell's score is its weight, which adding a person can only raise."""
    lists = []
    for histogram in histograms:
        scores = np.zeros(count, dtype=np.int64)
        scores[list(histogram)] = list(histogram.values())
        lists.append(Options(scores, np.ones(count)))
    return accountant.choose(lists, sensitivity, loss, monotone=True)


def _runs(
    histogram: Histogram, fraction: int, prior: Prior, cells: range
) -> tuple[NDArray[np.int64], NDArray[np.int64], Options]:
    """Cut the cells into runs of equal score and prior: each filled cell, and the stretches between them."""
    filled = np.array(sorted(histogram), dtype=np.int64)
    below = np.concatenate([[0], np.cumsum(np.array([histogram[cell] for cell in filled.tolist()], dtype=np.int64))])
    edges = np.concatenate([filled, filled + 1, [*prior.cuts, cells.start, cells.stop]])
    cuts = np.unique(np.clip(edges, cells.start, cells.stop))
    starts, lengths = cuts[:-1], np.diff(cuts)
    target = int(below[-1]) * fraction // _FRACTION_UNIT
    before, through = (below[np.searchsorted(filled, starts, side)] for side in ("left", "right"))
    distances = np.maximum(np.maximum(before - target, target - through), 0)
    weights = lengths * np.array(prior.levels, dtype=np.float64)[np.searchsorted(prior.cuts, starts, "right")]
    return starts, lengths, Options(-distances, weights)
