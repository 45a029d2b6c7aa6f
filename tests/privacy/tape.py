"""Recording what goes into each mechanism, and replaying its outputs on a neighbouring database.

A statement is a sequence of mechanisms, each set up from the outputs of those before it. If, with the outputs held
equal, each input moves by no more than its mechanism allows and the analyst sees the same, then by composition the
statement is private for the sum of the mechanisms' losses. So no statistics are needed.
"""

import math
import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from unittest.mock import patch

import numpy as np
from scipy import stats

from dpproxy.privacy.mechanisms import cliff, ranking
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.keys import KeySelection
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN
from dpproxy.privacy.mechanisms.noise import Noise


@dataclass
class Sums:
    """Noise on numbers. The loss follows from the scale that the sampler got, not from what was claimed."""

    inputs: dict
    sensitivity: int
    scale: Fraction
    is_gaussian: bool
    output: list
    adds_up: bool = field(default=True, kw_only=True)
    """Whether each input is a sum over people."""

    @property
    def loss(self):
        ratio = self.sensitivity / self.scale
        return ratio**2 / 2 if self.is_gaussian else ratio

    @property
    def setup(self):
        return "sums", len(self.inputs), self.sensitivity, self.loss

    def moved(self, other):
        """In the mechanism's norm. A root is rounded up."""
        changes = [abs(self.inputs[name] - other.inputs[name]) for name in self.inputs.keys() & other.inputs.keys()]
        if self.is_gaussian and any(changes):
            return math.isqrt(sum(change**2 for change in changes) - 1) + 1
        return sum(changes)


@dataclass
class Keys(Sums):
    """Noise on the weights of keys, of which those above a threshold are shown."""

    threshold: int
    floor: int

    @property
    def setup(self):
        return "keys", self.sensitivity, self.loss, self.threshold, self.floor

    def delta(self, other):
        """A bound on the chance of showing a key that the other database cannot show."""
        tail = gaussian_exceeds if self.is_gaussian else exceeds
        return sum(tail(self.threshold - w, self.scale) for key, w in self.inputs.items() if key not in other.inputs)


@dataclass
class Choices:
    """The exponential mechanism. Its epsilon is its rate times the spread of the changes in the scores.

    Candidates with one score may be merged into a heavier one, differently on each database. So a list is read as a
    score at each position on a line, along which the weights are laid end to end.
    """

    lists: list
    sensitivity: int
    loss: Fraction
    output: list

    @property
    def setup(self):
        return "choices", [float(_ends(each)[-1]) for each in self.lists], self.sensitivity, self.loss

    def moved(self, other):
        total = 0
        for mine, theirs in zip(self.lists, other.lists, strict=True):
            positions = np.union1d(_starts(mine), _starts(theirs))
            changes = mine.scores[_index(mine, positions)] - theirs.scores[_index(theirs, positions)]
            total += int(np.ptp(changes))
        return total


@dataclass
class Shortlist:
    """The exponential mechanism, again and again until it picks the stop, over keys that depend on the data."""

    scores: dict
    stop: int
    rate: float
    sensitivity: int
    loss: Fraction
    output: list

    @property
    def setup(self):
        return "shortlist", self.rate, self.sensitivity, self.loss

    def moved(self, other):
        """Keys that only one side has count as part of its stop."""
        changes = [self.scores[key] - other.scores[key] for key in self.scores.keys() & other.scores.keys()]
        strays = (math.log1p(self.delta(other)) - math.log1p(other.delta(self))) / self.rate
        changes += [self.stop - other.stop + strays, 0]
        return max(changes) - min(changes)

    def delta(self, other):
        return sum(math.exp(self.rate * (s - self.stop)) for key, s in self.scores.items() if key not in other.scores)


def exceeds(distance, scale):
    """The chance that discrete Laplace noise is greater than a whole number."""
    if distance < 0:
        return 1 - exceeds(-distance - 1, scale)
    return math.exp(-(distance + 1) / scale) / (1 + math.exp(-1 / scale))


def gaussian_exceeds(distance, sigma):
    """The same for discrete Gaussian noise: summed exactly, or for a wide one integrated, which is as good."""
    if sigma > 300:
        return float(stats.norm.sf(float((distance + Fraction(1, 2)) / sigma)))
    values = np.arange(-40 * math.ceil(sigma), 40 * math.ceil(sigma) + 1)
    weights = np.exp(-((values / float(sigma)) ** 2) / 2)
    return float(weights[values > distance].sum() / weights.sum())


def _ends(options):
    return np.cumsum(options.weights)


def _starts(options):
    return np.append(0.0, _ends(options)[:-1])


def _index(options, position):
    return np.searchsorted(_ends(options), position, side="right")


class Tape:
    """One run of one statement. Given the tape of an earlier run, it repeats that run's outputs."""

    def __init__(self, earlier=None, seed=0):
        self.steps, self.earlier, self.real = [], earlier, Noise(random.Random(seed).randbytes)

    def new_noise(self):
        return _TapedNoise(self)

    def output(self, drawn):
        return self.earlier.steps[len(self.steps)].output if self.earlier else drawn


@contextmanager
def taping():
    """Within the block, accountants that are given a tape's noise write on that tape."""
    replacements = [
        (Accountant, "add_noise", _add_noise, lambda accountant: accountant._noise),
        (Accountant, "choose", _choose, lambda accountant: accountant._noise),
        (KeySelection, "passing", _passing, lambda selection: selection.accountant._noise),
        (cliff, "probe", _probe, lambda accountant: accountant._noise),
        (ranking, "pick_until_stop", _pick_until_stop, lambda accountant: accountant._noise),
    ]
    with ExitStack() as stack:
        for owner, name, taped, noise_of in replacements:
            stack.enter_context(patch.object(owner, name, _if_taped(getattr(owner, name), taped, noise_of)))
        yield


def _if_taped(real, taped, noise_of):
    def method(self, *arguments, **options):
        def call():
            return real(self, *arguments, **options)

        noise = noise_of(self)
        return taped(noise, self, call, *arguments, **options) if isinstance(noise, _TapedNoise) else call()

    return method


def _add_noise(noise, _, call, values, sensitivity, loss):
    output = noise.tape.output(call())
    noise.tape.steps.append(
        Sums(dict(enumerate(map(int, values))), sensitivity, noise.scale, noise.is_gaussian, output)
    )
    return output


def _passing(noise, selection, call, weights):
    rule, output = selection.rule, noise.tape.output(call())
    inputs = {key: weight for key, weight in weights if weight > rule.floor}
    noise.tape.steps.append(
        Keys(inputs, rule.total, noise.scale, noise.is_gaussian, output, rule.threshold, rule.floor)
    )
    return output


def _probe(noise, _, call, *arguments):
    output = call()
    noise.tape.steps[-1].adds_up = False
    return output


def _pick_until_stop(noise, accountant, call, shortlist, bar, rule):
    """Its picks go on a tape of their own. Those of the output count, with the stop if it was picked."""
    tape, noise.tape, before = noise.tape, Tape(), accountant._loss_left
    output = tape.output(call())
    first, noise.tape = noise.tape.steps[0], tape
    stop, picks = int(first.lists[0].scores[-1]), min(len(output) + 1, rule.length)
    accountant._loss_left = before - rule.loss * picks
    tape.steps.append(Shortlist(dict(shortlist), stop, noise.rate, first.sensitivity, first.loss * picks, output))
    return output


def _choose(noise, accountant, call, lists, sensitivity, loss, monotone=False):
    noise.rate = 0
    positions = noise.tape.output([_starts(options)[i] for options, i in zip(lists, call(), strict=True)])
    spread = sensitivity if monotone else 2 * sensitivity
    epsilon = spread * Fraction(noise.rate)
    loss = epsilon**2 / 8 if accountant.mechanism is GAUSSIAN else epsilon
    noise.tape.steps.append(Choices(list(lists), spread, loss, positions))
    chosen = [int(_index(options, at)) for options, at in zip(lists, positions, strict=True)]
    picks = zip(lists, positions, chosen, strict=True)
    noise.offsets = [(at - _starts(each)[i]) / each.weights[i] for each, at, i in picks]
    return chosen


class _TapedNoise(Noise):
    """A replay draws nothing, as the recorded outputs take the place of whatever it gives."""

    def __init__(self, tape):
        self.tape, self.offsets = tape, []

    def perturb(self, values, scale, mechanism):
        self.scale, self.is_gaussian = scale, mechanism is GAUSSIAN
        return list(values) if self.tape.earlier else self.tape.real.perturb(values, scale, mechanism)

    def pick(self, options, rate):
        self.rate = max(self.rate, rate)
        return 0 if self.tape.earlier else self.tape.real.pick(options, rate)

    def uniform(self, count):
        """The draw within a merged candidate lands on the position that was chosen."""
        return round(self.offsets.pop(0) * count)
