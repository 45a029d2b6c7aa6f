"""Means and spreads of values that lie far from zero, with no declared range."""

import statistics

import pytest

from tests.support.noise import NoNoise, seeded
from tests.support.proxy import value

FAR = "(total + 5000)"


def median_error(shop, sql, runs=9):
    shop.new_noise = seeded(sql)
    with shop.connect(fresh="on") as session, shop.plain() as plain:
        truth = value(plain, sql)
        return statistics.median(abs(float(value(session, sql) / truth) - 1) for _ in range(runs))


@pytest.mark.parametrize(
    ("sql", "most"),
    [
        ("SELECT stddev(score + 170) FROM customers", 0.02),
        ("SELECT regr_slope(2 * score + id % 3 + 900, score + 170) FROM customers", 0.05),
        (f"SELECT avg({FAR}) FROM orders", 0.003),
    ],
)
def test_distance_from_zero_costs_little(shop, sql, most):
    assert median_error(shop, sql) < most


@pytest.mark.parametrize(
    "aggregate", [f"avg({FAR})", f"var_samp({FAR})", f"corr({FAR}, id)", f"regr_intercept({FAR}, id)"]
)
def test_the_centre_is_added_back(shop, aggregate, monkeypatch):
    monkeypatch.setattr("dpproxy.engine.summing.is_noisy", lambda *_: True)
    shop.new_noise, sql = NoNoise, f"SELECT {aggregate}::float8 FROM orders GROUP BY status ORDER BY status"
    with shop.connect(fresh="on", epsilon=10**6) as session, shop.plain() as plain:
        found, truth = ([row[0] for row in each.execute(sql)] for each in (session, plain))
    assert found == pytest.approx(truth, rel=1e-6)


def test_a_value_that_everyone_shares_is_its_own_mean(shop):
    with shop.connect(fresh="on", epsilon=5) as session:
        assert float(value(session, "SELECT avg(total * 0 + 250) FROM orders")) == pytest.approx(250, abs=0.01)
