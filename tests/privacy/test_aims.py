"""Whatever counts were released, a choice gets an aim that it can pay for."""

import random
from fractions import Fraction

import pytest

from dpproxy.ir.ranges import Range
from dpproxy.privacy.execute.aims import take_aim
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.ladders import number_ladder
from dpproxy.privacy.mechanisms.mechanism import GAUSSIAN, LAPLACE
from dpproxy.privacy.planning.statistics import Choice, ChoiceKind

CANDIDATES = [number_ladder(Range()), number_ladder(Range(Fraction(7), Fraction(7), 0)), [], ["a"], ["a", "b"]]


@pytest.mark.parametrize("mechanism", [LAPLACE, GAUSSIAN], ids=str)
def test_the_losses_add_up_and_no_aim_passes_the_wanted_rank(mechanism):
    draw, anchored = random.Random(0), 0
    for _ in range(3000):
        wanted, loss = Fraction(draw.choice([0, 1, 10, 50, 75, 99, 100]), 100), Fraction(10) ** draw.randint(-6, 3)
        counts = [Fraction(draw.uniform(-0.2, 1) * 10 ** draw.uniform(-1, 6)) for _ in range(draw.randint(0, 4))]
        bound, people = Fraction(draw.choice([1, 2, 30, 5000])), int(10 ** draw.uniform(-1, 5))
        size = NoisySums(counts, mechanism, Fraction(1), bound, fewest_people=people)
        choice = Choice("", "", None, (), Fraction(1), ChoiceKind.QUANTILE, wanted, "", None)
        aims = take_aim(choice, draw.choice(CANDIDATES), size, range(len(counts)), loss)

        assert aims.coarse_loss + aims.fine_loss + aims.anchor_loss == loss
        assert aims.coarse_loss > 0 and 1 <= aims.bound <= bound
        assert aims.anchor_loss > 0 or not aims.anchored
        assert all(min(float(wanted), 0.5) <= each <= max(float(wanted), 0.5) for each in aims.fractions.values())
        anchored += bool(aims.anchored)
    assert anchored > 30
