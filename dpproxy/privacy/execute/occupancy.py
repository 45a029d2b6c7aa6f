"""Which of a public list of groups have rows, as far as their noisy values tell. This is post-processing."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import median

from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN

# How many empty groups may be expected to pass: for each group that does, in all, and by the strict bar.
_FALSE_SHARE, _MOST_FALSE, _STRICT_LEVEL = 0.02, 0.3, 1e-4
_KEY_LEVEL = 0.01


def occupied_groups(measures: Sequence[NoisySums], groups: Sequence[Sequence[Hashable]]) -> list[int]:
    """The groups that noise can tell from empty ones, judged by the measure that stands out most in each.

    A group passes if pure noise would hardly ever reach it anywhere in the release. Where the groups that plainly
    have rows are themselves near the noise, the bar drops towards Benjamini and Hochberg's, which keeps more of
    them at the price of less than one empty one, on average.
    """
    count = len(groups)
    if not measures or not count:
        return list(range(count))
    mechanism = measures[0].mechanism

    strict = mechanism.exceeded_with(_STRICT_LEVEL / (2 * count * len(measures)))
    by_measure = [_strengths(sums, strict) for sums in measures]
    doubtful = sum(map(_doubtful, measures, by_measure))

    def reached_by_noise(expected: float) -> float:
        return mechanism.exceeded_with(expected / (2 * doubtful))

    strengths = list(map(max, zip(*by_measure, strict=True)))
    ranked = sorted(strengths, reverse=True)
    passing = (k for k in range(count, 0, -1) if ranked[k - 1] >= reached_by_noise(min(k * _FALSE_SHARE, _MOST_FALSE)))
    if not (found := next(passing, 0)):
        return []
    bar = min(max(median(ranked[:found]) / 4, ranked[found - 1]), strict)
    shown = [group for group, strength in enumerate(strengths) if strength >= bar]
    if len(groups[0]) == 1 or ranked[len(shown) - 1] >= strict:
        return shown

    # A list of several keys can hold values that never occur, such as a month before a cohort's first.
    known = {key for group in shown if strengths[group] >= strict for key in enumerate(groups[group])}
    for each in by_measure:
        known |= _keys_with_rows(each, groups, mechanism.deviation)
    return [group for group in shown if known.issuperset(enumerate(groups[group]))]


def _strengths(sums: NoisySums, strict: float) -> list[float]:
    """In scales of the noise. A value below zero counts as below zero, unless some value plainly is."""
    sizes = [sums.strength_in(group) for group in range(len(sums.values))]
    signed = [-size if value < 0 else size for size, value in zip(sizes, sums.values, strict=True)]
    return sizes if min(signed) <= -strict else signed


def _doubtful(sums: NoisySums, strengths: Sequence[float]) -> int:
    """About how many empty groups have a strength above zero (after Storey 2002).

    Noise takes as many of them below zero as above. Where sizes count whatever their sign, it may be all groups.
    """
    below = [strength for value, strength in zip(sums.values, strengths, strict=True) if value < 0]
    return len(strengths) if max(below, default=0) > 0 else len(below) + 1


def _keys_with_rows(
    strengths: Sequence[float], groups: Sequence[Sequence[Hashable]], deviation: float
) -> set[tuple[int, Hashable]]:
    """The values, each with its key's position, whose groups together stand out, even without the strongest."""
    by_key = defaultdict(list)
    for keys, strength in zip(groups, strengths, strict=True):
        for key in enumerate(keys):
            by_key[key].append(strength)
    bar = GAUSSIAN.exceeded_with(_KEY_LEVEL) * deviation
    return {key for key, found in by_key.items() if sum(found) - max(found) >= bar * math.sqrt(len(found) - 1)}
