"""The samplers against their exact distributions. Each test also rejects a scale that is 30% off."""

import math
import os
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, LAPLACE
from dpproxy.privacy.mechanisms.noise import Noise, Options
from dpproxy.privacy.mechanisms.ranks import Prior, choose_ranked
from dpproxy.privacy.mechanisms.sampling import (
    bernoulli_exp,
    discrete_gaussian,
    discrete_laplace,
    uniform_integer,
    uniform_integers,
)
from testbed.accountant import accountant_for
from tests.privacy.tape import exceeds, gaussian_exceeds

LEVEL = 1e-6
OFF = (Fraction(7, 10), Fraction(13, 10))
SIZES = [4000, pytest.param(200_000, marks=pytest.mark.slow)]
SCALES = {
    "below one": Fraction(2, 5),
    "one": Fraction(1),
    "a ratio": Fraction(7, 3),
    "large": Fraction(10**12, 7),
    "just within 63 bits": Fraction(2**63 - 1, 2**61),
    "small, in big integers": Fraction(3 * 2**70 + 1, 2**70),
    "huge": Fraction(10**45 + 1, 3),
}


def source(seed=0):
    return random.Random(seed).randbytes


def fits(counts, weights):
    expected = np.array(weights, dtype=float) / sum(weights) * sum(counts)
    return stats.chisquare(counts, expected).pvalue > LEVEL


def is_gaussian(draws, sigma):
    return is_laplace(draws, sigma, gaussian_exceeds, reach=4)


def is_laplace(draws, scale, exceeds=exceeds, reach=6):
    cuts = sorted({math.floor(scale * Fraction(step, 2)) for step in range(-reach, reach)})
    bins = Counter(sum(draw > cut for cut in cuts) for draw in draws)
    tails = [1, *(exceeds(cut, scale) for cut in cuts), 0]
    return fits([bins[i] for i in range(len(cuts) + 1)], -np.diff(tails))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scale", SCALES.values(), ids=SCALES)
def test_discrete_laplace(scale, size):
    draws = discrete_laplace(source(), scale, size)
    assert is_laplace(draws, scale)
    assert not any(is_laplace(draws, scale * factor) for factor in OFF)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("sigma", SCALES.values(), ids=SCALES)
def test_discrete_gaussian(sigma, size):
    draws = discrete_gaussian(source(), sigma, size)
    assert is_gaussian(draws, sigma)
    assert not any(is_gaussian(draws, sigma * factor) for factor in OFF)


def test_the_gaussian_tail_is_no_heavier_than_it_should_be():
    """Beyond 2.4 sigma the rejection step has an exponent above 1."""
    draws = np.abs(discrete_gaussian(source(), Fraction(10), 100_000))
    edges = [24, 30, 36]
    tails = [1, *(2 * gaussian_exceeds(edge, 10) for edge in edges), 0]
    assert fits(np.bincount(np.searchsorted(edges, draws), minlength=4), -np.diff(tails))


@pytest.mark.parametrize("sigma", [Fraction(3, 10), Fraction(1), Fraction(17, 2)])
@pytest.mark.parametrize("chance", [0.4, 1e-3, 1e-12, 1e-40])
def test_the_tail_bounds_hold_for_the_discrete_noises(sigma, chance):
    assert gaussian_exceeds(math.ceil(GAUSSIAN.exceeded_with(chance) * sigma), sigma) <= chance
    assert exceeds(math.ceil(LAPLACE.exceeded_with(chance) * sigma), sigma) <= chance


def test_draws_made_one_at_a_time_have_the_same_distribution():
    bytes_ = source()
    draws = [discrete_laplace(bytes_, Fraction(5, 2), 1)[0] for _ in range(2500)]
    assert is_laplace(draws, Fraction(5, 2))
    assert not any(is_laplace(draws, Fraction(5, 2) * factor) for factor in OFF)


def test_neighbouring_draws_are_independent():
    pairs = np.clip(discrete_laplace(source(), Fraction(2), 40_000), -3, 3).reshape(2, -1, order="F")
    assert stats.chi2_contingency(stats.contingency.crosstab(*pairs).count).pvalue > LEVEL


@pytest.mark.parametrize("scale", [Fraction(2**60), Fraction(10**40)])
def test_the_low_bits_of_large_noise_hide_those_of_the_value(scale):
    residues = Counter(draw % 16 for draw in discrete_laplace(source(), scale, 3000))
    assert fits([residues[i] for i in range(16)], [1] * 16)


@pytest.mark.parametrize("bound", [3, 3 * 2**61, 3 * 2**62, 3 * 10**30])
def test_uniform_integers_favour_no_third_of_their_range(bound):
    bytes_ = source()
    for draws in (
        uniform_integers(bytes_, bound, 6000).tolist(),
        [uniform_integer(bytes_, bound) for _ in range(6000)],
    ):
        thirds = Counter(3 * draw // bound for draw in draws)
        assert sorted(thirds) == [0, 1, 2]
        assert fits(list(thirds.values()), [1, 1, 1])


@pytest.mark.parametrize("numerator", [1, 5, 8, 13, 24])
def test_bernoulli_exp(numerator):
    hits = int(bernoulli_exp(source(), np.full(50_000, numerator, dtype=np.uint64), 8).sum())
    chances = (math.exp(-numerator / 8 * factor) for factor in (1, *OFF))
    assert [fits([hits, 50_000 - hits], [chance, 1 - chance]) for chance in chances] == [True, False, False]


@pytest.mark.parametrize(("sensitivity", "epsilon"), [(1, "1"), (3, "0.1"), (2**20, "2.5"), (10**30, "0.000001")])
def test_added_noise_has_the_scale_that_sensitivity_and_epsilon_ask_for(sensitivity, epsilon):
    accountant, exact = accountant_for(Noise(source()), epsilon), sensitivity / Fraction(epsilon)
    draws = [value - 10**20 for value in accountant.add_noise([10**20] * 4000, sensitivity, Fraction(epsilon))]
    assert is_laplace(draws, exact)
    assert not any(is_laplace(draws, exact * factor) for factor in OFF)


@pytest.mark.parametrize(
    ("sensitivity", "rho", "sigma"), [(3, "0.5", 3), (2**20, "2", 2**19), (10**30, "5e-5", 10**32)]
)
def test_gaussian_noise_has_the_scale_that_sensitivity_and_rho_ask_for(sensitivity, rho, sigma):
    draws = accountant_for(Noise(source()), rho=rho).add_noise([0] * 4000, sensitivity, Fraction(rho))
    assert is_gaussian(draws, Fraction(sigma))
    assert not any(is_gaussian(draws, sigma * factor) for factor in OFF)


@pytest.mark.parametrize("paid", [{"epsilon": 1}, {"rho": 1}])
def test_an_accountant_draws_nothing_past_its_debit(paid):
    accountant, options = accountant_for(Noise(source()), **paid), Options(np.array([0]), np.array([1.0]))
    accountant.add_noise([0], 1, Fraction(1, 2))
    accountant.choose([options], 1, Fraction(1, 4))
    for draw in (
        lambda: accountant.add_noise([0], 1, Fraction(1, 3)),
        lambda: accountant.choose([options], 1, Fraction(1, 3)),
        lambda: accountant.add_noise([0], 1, Fraction(-1)),
        lambda: accountant.add_noise_in_batches(1, Fraction(1, 8), Fraction(1, 10**9)),
    ):
        with pytest.raises(AssertionError, match="more than was debited"):
            draw()
    accountant.add_noise([0], 1, Fraction(1, 4))


def test_a_scale_is_rounded_up_and_only_slightly():
    rng = random.Random(0)
    for _ in range(2000):
        sensitivity, epsilon = rng.randrange(1, 10 ** rng.randint(1, 60)), Fraction(rng.randrange(1, 10**12), 10**6 + 3)
        assert 1 <= LAPLACE.scale(sensitivity, epsilon) * epsilon / sensitivity < 1 + Fraction(1, 10**6)
        assert 1 <= GAUSSIAN.scale(sensitivity, epsilon) ** 2 * 2 * epsilon / sensitivity**2 < 1 + Fraction(2, 10**6)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize(("name", "loss"), [("epsilon", Fraction(1)), ("rho", Fraction(1, 8))], ids=["sum", "zcdp"])
def test_the_exponential_mechanism(name, loss, monotone, size):
    scores, weights = np.array([0, 10, 25, 25, 40]), np.array([8, 1, 0.5, 2, 0.25])
    options = Options(scores + 10**15, weights)
    picks = Counter(accountant_for(Noise(source()), **{name: loss}).choose([options] * size, 10, loss, monotone))
    rate = 1 / 10 if monotone else 1 / 20
    laws = (weights * np.exp(scores * rate / float(factor)) for factor in (1, *OFF))
    assert [fits([picks[i] for i in range(5)], law) for law in laws] == [True, False, False]


def test_rounding_the_weights_up_changes_no_chance(monkeypatch):
    monkeypatch.setattr("dpproxy.privacy.mechanisms.noise._WHOLE_BITS", 1)
    weights, noise = np.array([1.3, 0.2, 0.9, 0.05]), Noise(source())
    picks = Counter(noise.pick(Options(np.zeros(4, dtype=np.int64), weights), 1) for _ in range(4000))
    assert [fits([picks[i] for i in range(4)], law) for law in (weights, np.ceil(weights))] == [True, False]


def test_the_worst_candidate_is_never_impossible():
    """A weight that underflowed to zero on one database and not on its neighbour would be an infinite loss."""
    options = Options(np.array([-(2**62), 0]), np.array([2.0**-100, 2.0**40]))
    assert accountant_for(Noise(bytes), 1000).choose([options], 1, Fraction(1000)) == [0]


@pytest.mark.parametrize("prior", [Prior(), Prior((4, 8, 10), (1, 3, 0.5, 0.25))])
def test_a_quantile_draws_from_empty_cells_as_if_each_were_listed(prior):
    histogram, cells, size = {2: 3000, 7: 2000, 8: 1000}, range(12), 5000
    accountant = accountant_for(Noise(source()), 150)
    histograms, fractions, priors = ([each] * size for each in (histogram, 0.75, prior))
    picks = Counter(choose_ranked(accountant, histograms, fractions, cells, 100_000, Fraction(150), priors))
    below = [sum(weight for at, weight in histogram.items() if at < cell) for cell in range(13)]
    losses = np.array([max(below[cell] - 4500, 4500 - below[cell + 1], 0) for cell in cells])
    levels = np.array([prior.levels[sum(cut <= cell for cut in prior.cuts)] for cell in cells])
    # Each group adds one to the sensitivity, for rounding.
    rate = 150 / (2 * (75_000 + size))
    laws = (levels * np.exp(-losses * rate / float(factor)) for factor in (1, *OFF))
    assert [fits([picks[cell] for cell in cells], law) for law in laws] == [True, False, False]


def test_noise_comes_from_the_operating_system():
    assert Noise().source is os.urandom
