"""The gauge of the people around a bound, and what is inferred from it, on made-up people."""

import json
import random
from fractions import Fraction

import numpy as np
import pytest

from dpproxy.postprocess.cut_off import cut_off
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.mechanisms.bounds import Search, find_bound
from dpproxy.privacy.mechanisms.clipping import PERSON_UNIT, Buckets, NoisySums, with_tail
from dpproxy.privacy.mechanisms.gauge import with_gauge
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, LAPLACE
from dpproxy.privacy.mechanisms.noise import Noise
from testbed.accountant import accountant_for
from tests.privacy.tape import Choices, Tape, taping
from tests.privacy.test_bound_search import people_with

SEARCH = Search(Buckets(0, 1), is_count=False, groups=1)
HUMPS = np.concatenate([np.linspace(50, 100, 3000), np.linspace(2000, 2500, 45)])


def gauged(noise, people, mechanism=LAPLACE, loss=Fraction(1)):
    accountant = accountant_for(noise, **{mechanism.loss_name: loss})
    found, _ = find_bound(accountant, people, SEARCH, loss)
    return found, with_gauge(accountant, people, SEARCH, found)


def released(clipping):
    sums = NoisySums([Fraction(1000)], LAPLACE, clipping.bound / clipping.loss, clipping.bound)
    return with_tail(sums, clipping, one_signed=True, is_square=False)


@pytest.mark.parametrize(("shape", "most_in_bounds"), [("gamma", 10), ("lognormal", 40), ("pareto", 200)])
def test_what_is_cut_off_is_within_an_interval_that_suits_the_tail(shape, most_in_bounds):
    draw, noise, covered, ends = np.random.default_rng(0), Noise(random.Random(0).randbytes), [], []
    for _ in range(50):
        sizes = {
            "gamma": draw.gamma(4, 1, 3000),
            "lognormal": draw.lognormal(0, 1, 3000),
            "pareto": 1 + draw.pareto(1.5, 3000),
        }[shape] * 1000
        _, clipping = gauged(noise, people_with(sizes))
        _, _, most = cut_off(released(clipping).clipped, LAPLACE)
        covered.append(np.maximum(sizes - float(clipping.bound), 0).sum() <= most)
        ends.append(most / clipping.bound)
    assert np.mean(covered) >= 0.86
    assert np.median(ends) < most_in_bounds


def test_a_second_hump_that_the_search_missed_gets_a_search_of_its_own():
    noise = Noise(random.Random(1).randbytes)
    runs = [gauged(noise, people_with(HUMPS)) for _ in range(20)]
    assert np.mean([found.bound < 2000 for found, _ in runs]) > 0.8
    assert np.mean([clipping.bound > 2000 for _, clipping in runs]) > 0.6


@pytest.mark.parametrize(("mechanism", "loss"), [(LAPLACE, Fraction(1)), (GAUSSIAN, Fraction(1, 40))], ids=str)
def test_one_person_of_any_size_moves_the_gauge_and_that_search_only_as_far_as_is_paid_for(mechanism, loss):
    people = people_with(HUMPS)
    with taping():
        for first in (Tape(seed=seed) for seed in range(10)):
            _, clipping = gauged(first.new_noise(), people, mechanism, loss)
            if isinstance(first.steps[-1], Choices):
                break
        assert isinstance(first.steps[-1], Choices) and clipping.bound > 1000
        assert sum(step.loss for step in first.steps) + clipping.loss <= loss
        for bucket in (*range(0, 120, 7), 4000):
            second = Tape(first)
            gauged(second.new_noise(), people | {bucket: people.get(bucket, 0) + PERSON_UNIT}, mechanism, loss)
            for a, b in zip(first.steps, second.steps, strict=True):
                assert a.setup == b.setup and a.moved(b) <= a.sensitivity


def test_a_stored_release_gives_the_same_interval():
    _, clipping = gauged(Noise(random.Random(2).randbytes), people_with(HUMPS[:3000]))
    release = NoisyRelease([], [()], {"total": released(clipping)})
    assert release.sums["total"].clipped.tail.gauge
    assert NoisyRelease.from_json(release.to_json()).sums == release.sums

    without_tail = json.loads(release.to_json())
    sizes = {"likely": 5.0, "least": 1.0, "most": 30.0}
    without_tail["sums"]["total"]["clipped"] = sizes | {"kept": 1000.0, "groups": 1, "one_signed": True}
    assert cut_off(NoisyRelease.from_json(json.dumps(without_tail)).sums["total"].clipped, LAPLACE) == (5, 1, 30)
