"""Which groups of a public list are shown."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from dpproxy.privacy.execute.occupancy import occupied_groups
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, LAPLACE

each_mechanism = pytest.mark.parametrize("mechanism", [LAPLACE, GAUSSIAN], ids=str)


def noisy(mechanism, truth, rng):
    draws = rng.laplace(size=len(truth)) if mechanism is LAPLACE else rng.normal(size=len(truth))
    return NoisySums((truth + draws).tolist(), mechanism, Fraction(1), Fraction(1))


@each_mechanism
def test_a_cohort_table_has_no_negative_rows_and_none_for_offsets_that_never_occur(mechanism):
    rng, groups = np.random.default_rng(0), list(product(range(24), range(-23, 24)))
    truth = np.array([60 / (1 + offset) + 3 if 0 <= offset < 24 - cohort else 0 for cohort, offset in groups])
    impossible, false, true = 0, 0, 0
    for _ in range(30):
        sums = noisy(mechanism, truth, rng)
        shown = occupied_groups([sums], groups)
        assert all(sums.values[group] > 0 for group in shown)
        impossible += sum(groups[group][1] < 0 for group in shown)
        false, true = false + sum(truth[shown] == 0), true + sum(truth[shown] > 0)
    assert impossible == 0
    assert false <= 10
    assert true >= 30 * sum(truth > 9)


@each_mechanism
def test_false_rows_do_not_grow_with_the_true_ones(mechanism):
    rng, truth = np.random.default_rng(1), np.repeat([0, 12 if mechanism is LAPLACE else 5], [20_000, 2000])
    shown = occupied_groups([noisy(mechanism, truth, rng)], [(group,) for group in range(len(truth))])
    assert sum(truth[shown] == 0) <= 2
    assert sum(truth[shown] > 0) >= 1400


def test_sums_that_are_plainly_negative_have_rows():
    sums = NoisySums([-50, 0, 40, -12], LAPLACE, Fraction(1), Fraction(1))
    assert occupied_groups([sums], [(0,), (1,), (2,), (3,)]) == [0, 2, 3]


def test_a_short_list_with_no_sign_of_empty_groups_keeps_weaker_ones():
    values, groups = [20, 9, 6, 4.5, 3.5, 3], [(group,) for group in range(60)]
    assert len(occupied_groups([NoisySums(values, LAPLACE, Fraction(1), Fraction(1))], groups[:6])) == 6
    among_empty = NoisySums(values + [-1, 1] * 27, LAPLACE, Fraction(1), Fraction(1))
    assert occupied_groups([among_empty], groups) == [0, 1]
