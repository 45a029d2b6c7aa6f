"""Top-k selection: picking the keys with the largest totals, at a cost that no person's number of keys can raise.

A person adds 0 to 1 to the score of each of their keys: their total there, over a cap. Keys are then picked one by one
with the exponential mechanism. Where no public list has them, this is the limited-domain mechanism of Durfee and
Rogers, "Practical Differentially Private Top-k Selection with Pay-what-you-get Composition" (2019).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.mechanism import Mechanism
from dpproxy.privacy.mechanisms.noise import PICK_ROUNDING, Options

Key = tuple[str | None, ...]

SCORE_UNIT = 2**20
SHORTLIST = 1000
_STOP_SLACK = Fraction(1, 100)
_KEPT_BEFORE_PRUNING = 50_000
# These affect accuracy alone. The last two are in units of the score that chance can reach.
_LEAST_CAP_SHARE = Fraction(1, 10)
_WANTED_HEIGHT, _FEW_CAPPED = 3.0, 0.7


class Scores:
    """The score of each key under each of some caps, which double from one to the next. They are exact and private.

    Guarantees: adding a person raises each score, and each entry of `capped`, by 0 to SCORE_UNIT.
    """

    def __init__(self, caps: int, shortlisted: bool) -> None:
        """With `shortlisted`, keys are forgotten once they are too low for the shortlist under every cap."""
        self.keys: list[Key] = []
        self.by_cap: NDArray[np.int64] = np.zeros((caps, 0), dtype=np.int64)
        self.capped: NDArray[np.int64] = np.zeros(caps, dtype=np.int64)
        """For each cap: the most people whose totals in one key are above it."""
        self._shortlisted = shortlisted

    def add(self, keys: Sequence[Key], cells: Sequence[Sequence[int]]) -> None:
        """Requires: each key comes once. Its cells are triples of a cap, a number of people and a sum of their parts.

        A person is in at most one of a key's cells, with a part of 0 to SCORE_UNIT: their total over that cap.
        """
        caps = len(self.capped)
        cap, people, parts = np.array([number for each in cells for number in each], dtype=np.int64).reshape(-1, 3).T
        column = np.repeat(np.arange(len(keys)), np.array([len(each) // 3 for each in cells], dtype=np.int64))
        whole, scores = np.zeros((2, caps, len(keys)), dtype=np.int64)
        whole[cap, column], scores[cap, column] = people * SCORE_UNIT, parts
        for each in range(1, caps):
            scores[each] += scores[each - 1] // 2
        above = whole.sum(axis=0) - whole.cumsum(axis=0)
        self.keys += keys
        self.by_cap = np.concatenate([self.by_cap, scores + above], axis=1)
        self.capped = np.maximum(self.capped, above.max(axis=1, initial=0))
        if self._shortlisted and len(self.keys) > _KEPT_BEFORE_PRUNING:
            kept = np.unique([np.argpartition(-each, SHORTLIST)[: SHORTLIST + 1] for each in self.by_cap])
            self.keys, self.by_cap = [self.keys[each] for each in kept], self.by_cap[:, kept]

    def largest(self, cap: int, count: int) -> NDArray[np.int64]:
        """In falling order. Keys that nobody has score 0."""
        padded = np.concatenate([self.by_cap[cap], np.zeros(count, dtype=np.int64)])
        return np.sort(np.partition(padded, -count)[-count:])[::-1]


@dataclass(frozen=True)
class Ranked:
    keys: list[Key]
    people: int
    """Roughly how many people a key needed."""


def prefers_ranking(accountant: Accountant, with_few_keys: int, with_many_keys: int, loss: Fraction) -> bool:
    """Requires: a person is in at most one of the counts. Guarantees: private for the loss."""
    options = Options(np.array([with_few_keys, with_many_keys]), np.ones(2))
    return accountant.choose([options], 1, loss, monotone=True) == [1]


def rank_listed(accountant: Accountant, scores: Scores, listed: Sequence[Key], length: int, loss: Fraction) -> Ranked:
    """So many of the listed keys, in the list's order.

    Requires: the list is public, and has every key of the scores.
    Guarantees: private for the loss, which the cap and the picks share. No person lowers a score or raises one by more
    than SCORE_UNIT.
    """
    for_cap = _loss_for_cap(scores, length, loss)
    for_pick = (loss - for_cap) / length
    by_chance = math.log(len(listed) + 2) / float(accountant.mechanism.choice_epsilon(for_pick))
    cap = _choose_cap(accountant, scores, length, by_chance, for_cap)

    places = {key: place for place, key in enumerate(listed)}
    in_order = np.zeros(len(listed), dtype=np.int64)
    in_order[[places[key] for key in scores.keys]] = scores.by_cap[cap]
    left, picked = np.arange(len(listed)), []
    for _ in range(min(length, len(listed))):
        [chosen] = accountant.choose([Options(in_order[left], np.ones(len(left)))], SCORE_UNIT, for_pick, monotone=True)
        picked.append(int(left[chosen]))
        left = np.delete(left, chosen)
    return Ranked([listed[place] for place in sorted(picked)], math.ceil(by_chance))


def rank_unlisted(accountant: Accountant, scores: Scores, length: int, loss: Fraction, delta: Fraction) -> Ranked:
    """At most so many keys. Guarantees: private for the loss, but for events of probability delta.

    The shortlist is the keys that score more than the highest one outside the first SHORTLIST. That bar rises by 0 to 1
    person, as every score does. So a key that is on the shortlist of only one of two neighbours is at most one person
    above the bar there, or two if the person was replaced, which is what `pick_until_stop` requires.

    Only the picks that are made cost anything. After an early stop, what is left buys fewer picks of twice the
    sharpness, which bring the stop lower. Those rounds follow from the picks alone, and their deltas halve.
    """
    for_cap = _loss_for_cap(scores, length, loss)
    mechanism, left = accountant.mechanism, loss - for_cap
    rule = stop_rule(mechanism, length, left, delta / 2)
    cap = _choose_cap(accountant, scores, length, rule.margin / SCORE_UNIT, for_cap)
    bar = int(scores.largest(cap, SHORTLIST + 1)[-1])
    shortlist = {key: score for key, score in zip(scores.keys, scores.by_cap[cap].tolist(), strict=True) if score > bar}
    picked: list[Key] = []
    while True:
        found = pick_until_stop(accountant, {key: shortlist[key] for key in shortlist if key not in picked}, bar, rule)
        picked += found
        left -= rule.loss * (len(found) + 1)
        picks = left // (rule.loss * 2**mechanism.norm)
        if picks < 1:
            return Ranked(picked, rule.margin // SCORE_UNIT + 1)
        rule = stop_rule(mechanism, picks, left, rule.delta / 2)


@dataclass(frozen=True)
class StopRule:
    length: int
    loss: Fraction
    """For each pick."""
    delta: Fraction
    sensitivity: int
    margin: int
    """How far the stop is above the bar."""


def stop_rule(mechanism: Mechanism, length: int, loss: Fraction, delta: Fraction) -> StopRule:
    """Guarantees: SHORTLIST keys at two people above the bar together weigh at most a part of the stop's weight.

    That part is half of delta, or half of the slack in a pick's epsilon if that is less. The other halves cover the
    floats, and the floor that `Noise.pick` puts under a weight.
    """
    sensitivity = math.ceil(SCORE_UNIT * (1 + _STOP_SLACK))
    epsilon = max(mechanism.choice_epsilon(loss / length) - PICK_ROUNDING, PICK_ROUNDING)
    rate = epsilon / sensitivity
    part = min(delta, rate * (sensitivity - SCORE_UNIT)) / 2
    margin = 2 * SCORE_UNIT + math.ceil(max(math.log(SHORTLIST / part), 0) / rate)
    return StopRule(length, loss / length, delta, sensitivity, margin)


def pick_until_stop(accountant: Accountant, shortlist: Mapping[Key, int], bar: int, rule: StopRule) -> list[Key]:
    """Pick keys until the stop, a candidate at the rule's margin above the bar, is picked.

    Requires: a person raises the bar, and the scores of the keys that both neighbours have, by 0 to SCORE_UNIT. A key
    that only one of them has, a stray, is at most two units above the bar. There are at most SHORTLIST keys.
    Guarantees: private for the rule's loss for each pick made, the stop's included, but for events of
    probability delta.

    The picks are in the order of the scores plus Gumbel noise, so a stray comes before the stop with a chance below
    delta. Given that none does, the picks are those from the shared keys and a stop that has the strays' weight added
    to its own. That adds less to the stop's exponent than the slack in the sensitivity allows for.
    """
    accountant.spend_delta(rule.delta)
    left, picked = list(shortlist), list[Key]()
    # With next to no epsilon the picks would be blind, and no margin would do.
    while len(picked) < rule.length and rule.margin < 2**55:
        scores = np.array([*(shortlist[key] for key in left), bar + rule.margin], dtype=np.int64)
        [chosen] = accountant.choose(
            [Options(scores, np.ones(len(scores)))], rule.sensitivity, rule.loss, monotone=True
        )
        if chosen == len(left):
            break
        picked.append(left.pop(chosen))
    return picked


def _loss_for_cap(scores: Scores, length: int, loss: Fraction) -> Fraction:
    return loss * max(Fraction(1, length + 1), _LEAST_CAP_SHARE) if len(scores.capped) > 1 else Fraction(0)


def _choose_cap(accountant: Accountant, scores: Scores, length: int, by_chance: float, loss: Fraction) -> int:
    """A low cap ranks keys by their people, and a high one sinks the scores into the noise.

    So the cap rises until the leading scores are only just clear of chance, or hardly anyone is capped.
    Guarantees: private for the loss. A person moves the largest scores by at most a unit each, and so their means, and
    so the least of two such numbers, each less a public one.
    """
    if not loss:
        return 0
    wanted, few = (min(round(each * by_chance * SCORE_UNIT), 2**61) for each in (_WANTED_HEIGHT, _FEW_CAPPED))
    misses = []
    for cap, capped in enumerate(scores.capped.tolist()):
        leading = scores.largest(cap, length).tolist()
        height = (sum(leading) + 3 * length * leading[-1]) // (4 * length)
        misses.append(abs(min(height - wanted, capped - few)))
    [chosen] = accountant.choose([Options(-np.array(misses), np.ones(len(misses)))], SCORE_UNIT, loss)
    return chosen
