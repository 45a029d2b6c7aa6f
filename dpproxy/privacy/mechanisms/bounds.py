"""Finding a clipping bound privately. The best one leaves about as many people above it as the noise is large.

Every constant here affects accuracy alone. docs/accuracy.md says how they were chosen.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.clipping import BUCKETS_PER_DOUBLING, PERSON_UNIT, Buckets, Clipping, People
from dpproxy.privacy.mechanisms.earlier_bounds import BoundEstimate, reachable_share
from dpproxy.privacy.mechanisms.mechanism import Mechanism
from dpproxy.privacy.mechanisms.noise import Options
from dpproxy.privacy.mechanisms.tails import USUAL_WEIGHT, Tail

_KERNEL_UNIT, _LEAST_PRIOR = 2**18, 1e-11
_LARGEST_COUNT, _LARGEST_SUM = 32, 340  # as powers of two
_BUCKETS_PER_E = BUCKETS_PER_DOUBLING / math.log(2)

_CENSUS_SHARE = Fraction(2, 100)
_LEAST_SHARE, _MOST_SHARE = Fraction(12, 100), Fraction(33, 100)
_EVIDENCE = 320  # the search gets the epsilon that makes people * epsilon reach this
_TAIL = 6  # a bound x times too large is about x^-_TAIL times as likely
_COUNT_PRIOR = 1.5  # of that power, what a count's prior gives
_STEEPEST, _STEEPEST_FOR_RANKS = 0.14, 0.35
# Odds of giving up against all bounds together. Only what passes the strict ones is kept for other statements.
_USUAL_ODDS, _STRICT_ODDS, _WEAK_SEARCH = 10.0, 1e4, 0.05

# A tail's growth is the number of buckets that it rises for each factor of e fewer people.
_PROBE_SHARE, _DEEPEST_PROBE, _STEEPEST_PROBE, _PROBE_REACH = Fraction(1, 14), 80, 0.6, 36
_PROBE_EVIDENCE = 7  # at which the probe counts for half
_CHANCE_GROWTH, _INNER_GROWTH = 2.2, 4.0
_SUM_STRETCH = 0.7  # a count stops at 1, but small sums make a tail seem to grow faster than it does
_BLIND_WEIGHT = 0.7  # what a tail is taken to weigh as far as the probe is not trusted

_HUMP_EVIDENCE, _MOST_HUMP_SHARE, _ODDS_OF_NO_HUMP = 30, Fraction(1, 3), 5
_HUMP_REACH = 6 * BUCKETS_PER_DOUBLING
_WEAK_EVIDENCE = 200  # of a measure's whole loss; below it a search gives up now and then

_NEAR = 2 * BUCKETS_PER_DOUBLING
_SETTLED_EVIDENCE, _USEFUL_EVIDENCE, _SETTLED_SHARE = 100, 10, Fraction(10, 100)


@dataclass(frozen=True)
class Search:
    """The public facts that a bound is chosen for."""

    buckets: Buckets
    is_count: bool
    groups: int
    tolerance: int = 1
    """How many times more people than usual may be clipped."""
    earlier: BoundEstimate | None = None
    is_square: bool = False
    """Squares have heavier tails than values."""

    def people_to_clip(self, mechanism: Mechanism, loss: Fraction) -> float:
        """How many people the best bound leaves above it, if the sums get this loss.

        In L2 a clipped person loses in several groups. Many groups are mostly read added up, where noise cancels and
        clipping does not.
        """
        groups = min(self.groups**0.75, 3 * math.sqrt(self.groups)) if self.buckets.norm == 2 else self.groups
        return float(self.tolerance * groups * mechanism.unit_scale(loss))


def find_bound(
    accountant: Accountant, people: People, search: Search, loss: Fraction
) -> tuple[Clipping, BoundEstimate | None]:
    """A bound, with the part of the loss that is left for the sums, and the earlier estimate refined by this search.

    Guarantees: private for the loss less the part that is left. People reach only the census and the exponential
    mechanism. How the loss is divided depends on released values only, and the parts add up whatever those are.
    """
    finder = _Finder(accountant, people, search, loss)
    return finder.refine(search.earlier) if search.earlier else finder.search_anew()


def search_above(accountant: Accountant, people: People, search: Search, found: Clipping, above: float) -> Clipping:
    """A higher bound, for the people far above the one that was found. `above` is a noisy count of them.

    Guarantees: private for the part of the loss that it takes. Whether a person takes part depends on their own bucket.
    """
    mechanism, buckets = accountant.mechanism, search.buckets
    needed = mechanism.choice_loss(_HUMP_EVIDENCE / above) / float(found.loss)
    loss = found.loss * min(Fraction(math.ceil(100 * needed), 100), _MOST_HUMP_SHARE)
    epsilon, left = float(mechanism.choice_epsilon(loss)), found.loss - loss
    slope = min((search.people_to_clip(mechanism, left) + _TAIL / epsilon) / above, _STEEPEST_PROBE)
    start = math.log2(found.bound / 10**buckets.scale) * BUCKETS_PER_DOUBLING
    reach = _HUMP_REACH * (2 if search.is_square else 1)
    rises = np.arange(reach)
    larger = {bucket: count for bucket, count in people.items() if bucket > start + BUCKETS_PER_DOUBLING / 2}
    prior = (1 - rises / reach) / (reach / 2)
    chosen = _choose_bucket(accountant, larger, math.ceil(start) + rises, prior, slope, loss, _ODDS_OF_NO_HUMP)
    if chosen is None:
        return replace(found, loss=left)
    tail = Tail(slope * above, slope * above * epsilon, _BLIND_WEIGHT)
    return replace(found, bound=max(buckets.edge(chosen), found.bound), loss=left, tail=tail)


def expected_clipping(mechanism: Mechanism, search: Search, earlier: BoundEstimate, loss: Fraction) -> Clipping:
    """About what `find_bound` would give among as many people as the earlier searches had. It reads nothing."""
    left = loss * (1 - _CENSUS_SHARE - _SETTLED_SHARE)
    bucket = earlier.bucket_for(search.people_to_clip(mechanism, left) / earlier.crowd)
    return Clipping(search.buckets, max(search.buckets.edge(round(bucket)), Fraction(1)), left)


def borrow_bound(mechanism: Mechanism, found: Clipping, search: Search, loss: Fraction) -> Clipping:
    """The bound of a like count, lowered along its tail to suit this search. It reads nothing, and costs nothing."""
    if found.tail is None:
        return replace(found, buckets=search.buckets, loss=loss)
    tail, weight = found.tail, min(found.tail.weight, USUAL_WEIGHT)
    density = max(min(search.people_to_clip(mechanism, loss), _STEEPEST * found.fewest_people), tail.density)
    bound = math.ceil(found.bound * math.exp(-tail.rise) * math.pow(tail.density / density, weight))
    lowered = Tail(density, tail.evidence, tail.weight)
    return replace(found, buckets=search.buckets, bound=Fraction(bound), loss=loss, tail=lowered)


def bound_between(
    mechanism: Mechanism, count: Clipping, squares: Clipping, buckets: Buckets, loss: Fraction, is_centred: bool
) -> Clipping | None:
    """For the values of a spread, if they are too few for a search of their own. It reads nothing, and costs nothing.

    By Cauchy and Schwarz, whoever is within the bounds of the count and of the squares is within the root of their
    product. Around a centre a person's values cancel, and a part of that will do.
    """
    if (squares.crowd or 0) * mechanism.choice_epsilon(loss) >= _WEAK_EVIDENCE:
        return None
    product = count.bound * squares.bound * Fraction(10) ** (2 * buckets.scale - squares.buckets.scale)
    bound = Fraction(max(math.isqrt(math.floor(product)) // (4 if is_centred else 1), 1))
    return Clipping(buckets, bound, loss, count.lacks_bound or squares.lacks_bound, tail=squares.tail)


class _Finder:
    def __init__(self, accountant: Accountant, people: People, search: Search, loss: Fraction) -> None:
        self.accountant, self.mechanism = accountant, accountant.mechanism
        self.people, self.search = people, search
        self.loss = self.left = loss
        for_census = self._take(_CENSUS_SHARE)
        [census] = accountant.add_noise([sum(people.values())], PERSON_UNIT, for_census)
        self.census, self.census_scale = census / PERSON_UNIT, float(self.mechanism.unit_scale(for_census))
        self.fewest_people = max(int(self.census - self.mechanism.margin * self.census_scale), 0)
        self.steepest = _STEEPEST if search.tolerance == 1 else _STEEPEST_FOR_RANKS
        self.candidates, self.prior = _candidates(search.buckets, search.is_count)

    def search_anew(self) -> tuple[Clipping, BoundEstimate | None]:
        crowd = max(self.census, self.census_scale)
        for_search = self._take(self._share_for(crowd))
        epsilon = self._epsilon(for_search)
        # Too high a census would flatten the search, and now and then let it end far too high.
        fewer = crowd - self.census_scale if self.search.tolerance == 1 else self.fewest_people
        slope = self._slope(max(fewer, 1), epsilon)
        is_strict = self.fewest_people > 0 or epsilon < _WEAK_SEARCH
        bucket = self._choose(slope, for_search, self.prior, _STRICT_ODDS if is_strict else _USUAL_ODDS)
        if bucket is None:
            stand_in = Fraction(10**self.search.buckets.scale)
            return Clipping(self.search.buckets, stand_in, self.left, lacks_bound=True), None
        estimate = BoundEstimate.of(bucket, slope, crowd, epsilon) if is_strict else None
        return self._carried_on(bucket, slope, crowd, for_search), estimate

    def refine(self, earlier: BoundEstimate) -> tuple[Clipping, BoundEstimate]:
        """Search near the earlier bound, if these people are enough to tell anything, and else take it as it is."""
        crowd = earlier.likely_crowd(self.census, self.mechanism.deviation * self.census_scale)
        share = _SETTLED_SHARE if earlier.evidence >= _SETTLED_EVIDENCE else self._share_for(crowd)
        epsilon = self._epsilon(self.loss * share)
        if crowd * epsilon < _USEFUL_EVIDENCE:
            return self._estimated(earlier, crowd), earlier
        for_search = self._take(share)
        slope = self._slope(crowd, epsilon)
        bucket = self._choose(slope, for_search, earlier.prior(self.candidates, self.prior, slope), 0)
        assert bucket is not None
        pooled = earlier.pooled_with(BoundEstimate.of(bucket, slope, crowd, epsilon))
        if slope < self.steepest:
            return self._carried_on(bucket, slope, crowd, for_search), pooled
        # A weak search that ended near the pool says less than the pool does.
        is_near = abs(bucket - earlier.bucket_for(slope)) < _NEAR
        return self._estimated(pooled if is_near else BoundEstimate.of(bucket, slope, crowd, epsilon), crowd), pooled

    def _take(self, share: Fraction) -> Fraction:
        self.left -= self.loss * share
        return self.loss * share

    def _epsilon(self, loss: Fraction) -> float:
        return float(self.mechanism.choice_epsilon(loss))

    def _share_for(self, crowd: float) -> Fraction:
        needed = self.mechanism.choice_loss(_EVIDENCE / crowd) / float(self.loss)
        return min(max(Fraction(round(100 * needed), 100), _LEAST_SHARE), _MOST_SHARE)

    def _wanted(self) -> float:
        return self.search.people_to_clip(self.mechanism, self.left)

    def _slope(self, crowd: float, epsilon: float) -> float:
        """The share of the people that the search aims to leave above the bound: the wanted and the unseen."""
        tail = _TAIL - _COUNT_PRIOR if self.search.is_count else _TAIL
        return min((self._wanted() + tail / epsilon) / crowd, self.steepest)

    def _carried_on(self, bucket: int, slope: float, crowd: float, for_search: Fraction) -> Clipping:
        """Noise hides the last few people, so the bound is carried on into the tail as far as that seems to grow."""
        if (share := reachable_share(self._wanted() / crowd)) > slope == self.steepest:
            # A search cannot aim to clip so many, and the bound is lowered instead.
            return self._clipping(bucket - _INNER_GROWTH * math.log(share / slope), Tail(share * crowd, _TAIL))
        hidden = math.log(max(slope * crowd / max(self._wanted(), 1), 1)) if self.search.tolerance == 1 else 0
        seen, trust = self._probe(bucket, slope, crowd, self._take(for_search / self.loss * _PROBE_SHARE))
        # Chance alone explains a little growth. More than any tail with a mean has shows a search that ended too high.
        growth = max(min(seen, _BUCKETS_PER_E) - _CHANCE_GROWTH, 0) * (1 if self.search.is_count else _SUM_STRETCH)
        stretch = round(trust * growth * hidden)
        weight = trust * seen / _BUCKETS_PER_E + (1 - trust) * _BLIND_WEIGHT * (2 if self.search.is_square else 1)
        evidence = slope * crowd * self._epsilon(for_search) + _COUNT_PRIOR * self.search.is_count
        tail = Tail(slope * crowd, evidence, weight, stretch / _BUCKETS_PER_E)
        return self._clipping(bucket + stretch, tail)

    def _probe(self, bucket: int, slope: float, crowd: float, loss: Fraction) -> tuple[float, float]:
        """The growth from a second, lower bound up to the first, and how far to trust it, from 0 to 1."""
        steeper = min(slope * _DEEPEST_PROBE, _STEEPEST_PROBE)
        below = np.maximum(bucket - self.candidates, 0)
        prior = np.gradient(self.candidates) * np.exp(-below / _PROBE_REACH) * (self.candidates <= bucket)
        lower = self._choose(steeper, loss, np.maximum(prior, _LEAST_PRIOR), 0)
        assert lower is not None
        evidence = self._epsilon(loss) * crowd * steeper
        return (bucket - lower) / math.log(steeper / slope), evidence / (evidence + _PROBE_EVIDENCE)

    def _estimated(self, estimate: BoundEstimate, crowd: float) -> Clipping:
        share = reachable_share(self._wanted() / crowd)
        return self._clipping(estimate.bucket_for(share), Tail(share * crowd, _TAIL))

    def _clipping(self, bucket: float, tail: Tail) -> Clipping:
        buckets = self.search.buckets
        bound = max(buckets.edge(round(bucket)), Fraction(1))
        return Clipping(buckets, bound, self.left, fewest_people=self.fewest_people, tail=tail, crowd=self.census)

    def _choose(self, slope: float, loss: Fraction, prior: NDArray[np.float64], odds_of_none: float) -> int | None:
        return _choose_bucket(self.accountant, self.people, self.candidates, prior, slope, loss, odds_of_none)


def _choose_bucket(
    accountant: Accountant,
    people: People,
    candidates: NDArray[np.int64],
    prior: NDArray[np.float64],
    slope: float,
    loss: Fraction,
    odds_of_none: float = 0,
) -> int | None:
    """The bucket whose edge should be the bound, or None if no bucket has evidence behind it.

    A person scores 1 for a candidate at their own bucket, less by `slope` for each factor of e that it is higher, and 0
    for one that would clip them. So the bound rises while each factor of e frees more than that share of the people,
    and candidates far from everyone score nothing.
    Guarantees: private for the loss. Adding a person raises each score by 0 to 1 units; the rest is public.
    """
    first, rises = int(candidates[0]), np.arange(candidates[-1] - candidates[0] + 1)
    kernel = (np.clip(1 - slope / _BUCKETS_PER_E * rises, 0, 1) * _KERNEL_UNIT).astype(np.int64)
    scores = np.zeros(len(rises), dtype=np.int64)
    for bucket, count in people.items():
        reached = scores[max(bucket - first, 0) :]
        reached += count * kernel[: len(reached)]
    options, unit = Options(scores[candidates - first], prior), PERSON_UNIT * _KERNEL_UNIT
    if odds_of_none:
        # Giving up is the last option, and is worth a third of a person.
        options = Options(np.append(options.scores, unit // 3), np.append(prior, odds_of_none))
    [chosen] = accountant.choose([options], unit, loss, monotone=True)
    return int(candidates[chosen]) if chosen < len(candidates) else None


@cache
def _candidates(buckets: Buckets, is_count: bool) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The last bucket of each distinct edge, and a prior that favours everyday magnitudes.

    Most people have few rows. A prior that says so keeps a search among nobody from ending at a huge bound.
    """
    largest = _LARGEST_COUNT if is_count else _LARGEST_SUM
    first = math.floor(-buckets.scale * math.log2(10) * BUCKETS_PER_DOUBLING)
    by_mass = {buckets.largest_mass(bucket): bucket for bucket in range(first, largest * BUCKETS_PER_DOUBLING + 1)}
    candidates = np.array([bucket for mass, bucket in by_mass.items() if mass])
    doublings = candidates / BUCKETS_PER_DOUBLING
    prior = np.gradient(candidates) * (
        np.exp2(-_COUNT_PRIOR * doublings) if is_count else 1 / (1 + ((doublings - 6) / 10) ** 4)
    )
    return candidates, np.maximum(prior / prior.sum(), _LEAST_PRIOR if is_count else 0)
