"""A key that only one person holds is shown with a chance of at most delta, however many keys they have."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from dpproxy.privacy.mechanisms.keys import PERSON_WEIGHT, KeySelection, key_rule
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, LAPLACE
from dpproxy.privacy.mechanisms.noise import Noise
from testbed.accountant import accountant_for
from tests.privacy.analyst import see
from tests.privacy.tape import exceeds, gaussian_exceeds
from tests.privacy.town import Row, load
from tests.support.noise import seeded

TAILS = {LAPLACE: exceeds, GAUSSIAN: gaussian_exceeds}
each_mechanism = pytest.mark.parametrize("mechanism", TAILS, ids=str)


def share(rule, keys):
    return min(PERSON_WEIGHT, rule.total // keys if rule.norm == 1 else math.isqrt(rule.total**2 // keys))


def passing(mechanism, rule, weights, seed):
    paid = {mechanism.loss_name: rule.loss, "delta": rule.delta}
    return KeySelection(accountant_for(Noise(random.Random(seed).randbytes), **paid), rule).passing(weights)


@each_mechanism
@pytest.mark.parametrize("one_key", [False, True])
@pytest.mark.parametrize("delta", ["1e-30", "1e-9", "1e-3", "0.4", "0.9"])
@pytest.mark.parametrize("loss", ["0.000001", "0.1", "1", "10", "100", "100000"])
def test_the_threshold_keeps_to_delta_for_any_number_of_keys(loss, delta, one_key, mechanism):
    rule = key_rule(mechanism, Fraction(loss), Fraction(delta), one_key)
    scale, keys = float(mechanism.scale(rule.total, rule.loss)), np.arange(1, rule.most + 1)
    # At worst, other people have brought each of the person's keys just up to the floor.
    distances = np.array([rule.threshold - rule.floor - share(rule, count) for count in keys.tolist()])
    assert scale > 300 or mechanism is LAPLACE, "so wide that the integral stands for the sum"
    chances = (
        stats.norm.sf(distances / scale) if mechanism is GAUSSIAN else [exceeds(d, scale) for d in distances.tolist()]
    )
    assert max(keys * chances) <= float(delta)


@each_mechanism
@pytest.mark.parametrize("keys", [1, 20, 1024])
def test_keys_pass_as_often_as_that_calculation_says(keys, mechanism):
    rule = key_rule(mechanism, Fraction(2), Fraction(1, 2), keys == 1)
    people, weight = 100, rule.floor + share(rule, keys)
    shown = len(passing(mechanism, rule, [(key, weight) for key in range(people * keys)], keys))
    chance = TAILS[mechanism](rule.threshold - weight, mechanism.scale(rule.total, rule.loss))
    assert stats.binomtest(shown, people * keys, chance).pvalue > 1e-6


def test_a_key_at_the_floor_never_passes_and_a_common_one_does():
    rule = key_rule(LAPLACE, Fraction(1, 100), Fraction(2, 5), one_key=True)
    weights = [("rare", rule.floor)] * 1000 + [("common", 3000 * PERSON_WEIGHT)]
    assert rule.floor > 0
    assert list(passing(LAPLACE, rule, weights, seed=0)) == ["common"]


@pytest.mark.parametrize("accounting", ["sum", "zcdp"])
@pytest.mark.parametrize(("keys", "people"), [(1, 2000), (30, 300), (1000, 30), (1500, 10)])
def test_through_sql_few_people_have_a_key_of_their_own_shown(town, keys, people, accounting):
    """Everyone here has keys that nobody shares, so each is one trial of the promise."""
    tags = [(person, f"{person} {key}") for person in range(people) for key in range(keys)]
    tags += [(people + person, "common") for person in range(60)]
    with town.plain() as upstream:
        load(upstream, [Row("orders", p, {"id": i, "person": p, "tag": tag}) for i, (p, tag) in enumerate(tags)])
    town.new_noise = seeded(keys)
    with town.connect(town.role(accounting=accounting), fresh="on", epsilon=2, delta=0.05) as session:
        shown = {tag for (tag,) in see(session, "SELECT DISTINCT tag FROM orders").rows}
    exposed = {tag.split()[0] for tag in shown - {"common"}}
    assert "common" in shown
    assert stats.binomtest(len(exposed), people, 0.05, alternative="greater").pvalue > 1e-4, (
        f"{len(exposed)} of {people} people were exposed"
    )
