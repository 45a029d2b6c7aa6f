"""The random draws. Only an `Accountant` calls them. Tests pass in a subclass to seed them or to take them out."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from dpproxy.privacy.mechanisms.mechanism import Mechanism
from dpproxy.privacy.mechanisms.sampling import RandomBytes, uniform_integer

_MAX_EXPONENT = 200
_WHOLE_BITS = 32  # of the largest weight, so that 2^31 candidates add up within 64 bits
PICK_ROUNDING = Fraction(1, 2**36)
"""More epsilon than the floats of one `Noise.pick` can leak."""


@dataclass(frozen=True)
class Options:
    """Candidates with integer scores, and public weights from 2^-100 to 2^40."""

    scores: NDArray[np.int64]
    weights: NDArray[np.float64]


class Noise:
    def __init__(self, source: RandomBytes = os.urandom) -> None:
        self.source = source

    def perturb(self, values: Sequence[int], scale: Fraction, mechanism: Mechanism) -> list[int]:
        drawn = mechanism.sample(self.source, scale, len(values))
        return [value + noise for value, noise in zip(values, drawn, strict=True)]

    def pick(self, options: Options, rate: float) -> int:
        """Each candidate with probability proportional to weight * exp(rate * score).

        Scores are raised to within a fixed distance of the best, which keeps their sensitivity and lets no weight
        underflow. The floats are then within a factor of 1 + 2^-40 of their true values, and are drawn from exactly: a
        candidate is proposed by its weight rounded up to a whole number, and kept with the ratio of the two.
        """
        exponents = np.minimum((options.scores.max() - options.scores) * rate, _MAX_EXPONENT)
        weights = options.weights * np.exp(-exponents)
        weights = np.ldexp(weights, _WHOLE_BITS - math.frexp(weights.max())[1])
        cumulative = np.ceil(weights).astype(np.int64).cumsum()
        while True:
            proposed = int(cumulative.searchsorted(uniform_integer(self.source, int(cumulative[-1])), "right"))
            chance = Fraction(float(weights[proposed])) / math.ceil(weights[proposed])
            if uniform_integer(self.source, chance.denominator) < chance.numerator:
                return proposed

    def uniform(self, count: int) -> int:
        return uniform_integer(self.source, count)
