"""How much a bound has cut off, as far as released values tell.

What lies above a bound has no limit, so nothing private can measure it. Many tails are made up that thin out like a
power and agree with what the search and the gauge saw, and the interval is that of what they would lose. A few people
far above all others are seen by neither. docs/accuracy.md says how the constants were chosen.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dpproxy.privacy.mechanisms.mechanism import Mechanism
from dpproxy.privacy.mechanisms.tails import Clipped, Gauge, Tail

Floats = NDArray[np.float64]

_TAILS, _QUANTILES = 600, (0.5, 0.025, 0.97)
_LIGHTEST, _HEAVIEST, _HEAVIER_IN_SQUARES = 0.03, 0.78, 1.2
_CHANCE_OF_AN_END = 0.2
# Ranges: of a weight against the one that the search saw, of one against the gauge's, and of doublings.
_BY_SEARCH, _BY_GAUGE, _STEEPENS_FOR = (0.25, 1.25), (1, 1.4), (2, 8)
_FITTED_DOUBLINGS, _CLEAR_DEVIATIONS, _MISFIT = 4, 2, 0.05
_MOST_DOUBT = 5  # the search makes no tail that fits the gauge more than e^5 times less likely than another
# People are made up in steps above the bound. These are natural logarithms, and are closest at the start.
_EDGES = np.linspace(0, 3, 21) ** 2
_MIDDLES = (2 * _EDGES[:-1] + _EDGES[1:]) / 3


@lru_cache(maxsize=1024)
def cut_off(clipped: Clipped, mechanism: Mechanism) -> tuple[float, float, float]:
    """The likeliest total that was lost, and the ends of its interval. The same release gives the same three."""
    if clipped.tail is None:
        assert clipped.sizes
        return clipped.sizes
    losses, log_odds = _MadeUpTails(clipped.tail, mechanism, clipped.is_square).losses_and_log_odds()
    order = np.argsort(losses)
    odds = np.cumsum(np.exp(log_odds - log_odds.max())[order])
    likely, least, most = (clipped.unit * losses[order][np.searchsorted(odds / odds[-1], _QUANTILES)]).tolist()
    return likely, least, most


class _MadeUpTails:
    """Each has a weight and a number of people above the bound, and a row in every array. Sizes are in bounds."""

    def __init__(self, tail: Tail, mechanism: Mechanism, is_square: bool) -> None:
        self.tail, self.mechanism = tail, mechanism
        self.heaviest = _HEAVIEST * (_HEAVIER_IN_SQUARES if is_square else 1)
        self.random = np.random.default_rng(0)

    def losses_and_log_odds(self) -> tuple[Floats, Floats]:
        gauge = self.tail.gauge
        last = self._last_clear(gauge) if gauge else -1
        if gauge and last >= _FITTED_DOUBLINGS - 1:
            weights, above = self._by_gauge(gauge, last)
            log_odds = self._log_odds_of_search(weights, above)
        else:
            (weights, above), log_odds = self._by_search(), np.zeros(_TAILS)
        expected = -np.diff(np.minimum(above, 1e12) * np.exp(-_EDGES / weights))
        ends = np.where(self._between(0, 1) < _CHANCE_OF_AN_END, self.random.exponential(size=(_TAILS, 1)), np.inf)
        people, excesses = self.random.poisson(expected * (ends > _MIDDLES)), np.expm1(_MIDDLES)
        if gauge and last < len(gauge.people) - 1:
            misses = np.abs(people @ np.minimum(excesses, 1) - gauge.people[-1]) / gauge.scale
            log_odds -= misses**self.mechanism.norm / self.mechanism.norm
        return excesses @ people.T, log_odds

    def _by_search(self) -> tuple[Floats, Floats]:
        """Under a power law, the number of people above the exponential mechanism's choice has a gamma distribution."""
        tail = self.tail
        weights = np.clip(min(tail.weight, self.heaviest) * self._between(*_BY_SEARCH), _LIGHTEST, self.heaviest)
        at_choice = self.random.gamma(tail.evidence * weights) * tail.density / tail.evidence
        return weights, at_choice * np.exp(-tail.rise / weights)

    def _log_odds_of_search(self, weights: Floats, above: Floats) -> Floats:
        """By that same distribution."""
        tail = self.tail
        shapes = tail.evidence * weights
        logs = np.log(np.maximum(above * tail.evidence / tail.density, 1e-300)) + tail.rise / weights
        log_odds = (shapes * logs - np.exp(np.minimum(logs, 50)) - np.vectorize(math.lgamma)(shapes)).ravel()
        robust: Floats = np.maximum(log_odds, log_odds.max() - _MOST_DOUBT)
        return robust

    def _last_clear(self, gauge: Gauge) -> int:
        """The place of the highest doubling that has clearly more people than noise, or -1."""
        least = _CLEAR_DEVIATIONS * gauge.scale * self.mechanism.deviation
        return max((place for place, people in enumerate(gauge.people) if people > least), default=-1)

    def _by_gauge(self, gauge: Gauge, last: int) -> tuple[Floats, Floats]:
        """A parabola through the logarithms of the people from each doubling up shows how the tail steepens."""
        deviations = np.sqrt((gauge.scale * self.mechanism.deviation) ** 2 + np.maximum(gauge.people, 0))
        counts = self.random.normal(gauge.people, deviations, (_TAILS, len(gauge.people)))[:, : last + 2]
        places = np.arange(1 - _FITTED_DOUBLINGS, 1)
        from_there_up = counts[:, ::-1].cumsum(axis=1)[:, ::-1][:, last + places]
        logs = np.log2(np.maximum(from_there_up, gauge.scale))
        bend, slope, level = np.polyfit(places, logs.T, 2, w=1 / np.hypot(logs.std(axis=0), _MISFIT))[:, :, None]

        indexes = -slope + np.maximum(-2 * bend, 0) * self._between(*_STEEPENS_FOR)
        weights = np.clip(self._between(*_BY_GAUGE) / np.maximum(indexes, 0.5), _LIGHTEST, self.heaviest)
        # As people are shared between doublings, the level is the mean of those above each size from half of it up.
        sizes = np.linspace(0.5, 1, 20) * 2.0 ** (last - len(gauge.people) + 2)
        return weights, np.exp2(level) / (sizes ** (-1 / weights)).mean(axis=1, keepdims=True)

    def _between(self, low: float, high: float) -> Floats:
        return self.random.uniform(low, high, (_TAILS, 1))
