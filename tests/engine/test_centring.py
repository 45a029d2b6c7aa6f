"""Means and spreads of values that lie far from zero, with no declared range."""

import statistics
from dataclasses import replace
from fractions import Fraction

import pytest

from dpproxy.privacy.execute import sums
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
        (f"SELECT avg({FAR}) FROM orders", 0.001),
    ],
)
def test_distance_from_zero_costs_little(shop, sql, most):
    assert median_error(shop, sql) < most


@pytest.mark.parametrize(
    "aggregate", [f"avg({FAR})", f"var_samp({FAR})", f"corr({FAR}, id)", f"regr_intercept({FAR}, id)"]
)
def test_the_centre_is_added_back(shop, aggregate, monkeypatch):
    monkeypatch.setattr(sums.MeasureRelease, "_needs_centre", lambda *_: True)
    shop.new_noise, sql = NoNoise, f"SELECT {aggregate}::float8 FROM orders GROUP BY status ORDER BY status"
    with shop.connect(fresh="on", epsilon=10**6) as session, shop.plain() as plain:
        found, truth = ([row[0] for row in each.execute(sql)] for each in (session, plain))
    assert found == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("shared", [0, 250])
def test_a_value_that_everyone_shares_is_its_own_mean(shop, shared):
    shop.new_noise = seeded(0)
    with shop.connect(fresh="on") as session:
        means = [float(value(session, f"SELECT avg(total * 0 + {shared}) FROM orders")) for _ in range(5)]
    assert means == pytest.approx([shared] * 5, abs=0.01)
    assert "Few people or none differ" in "".join(session.notices)
    assert "few people or none contribute" not in "".join(session.notices)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("rows", ["customers", "customers, generate_series(1, 100)"])
def test_a_mean_is_null_if_many_people_differ_and_no_bound_is_found(shop, rows, centred, monkeypatch):
    find_bound = sums.find_bound

    def gives_up_on_sums(accountant, people, search, loss):
        found, _ = find_bound(accountant, people, search, loss)
        stand_in = Fraction(10**search.buckets.scale)
        return found if search.is_count else replace(found, bound=stand_in, lacks_bound=True), None

    monkeypatch.setattr(sums, "find_bound", gives_up_on_sums)
    monkeypatch.setattr(sums.MeasureRelease, "_needs_centre", lambda *_: centred)
    with shop.connect(fresh="on") as session:
        assert (
            value(session, f"SELECT avg(CASE WHEN id % 5 = 0 THEN 1000 + id ELSE 100 + 0 * id END) FROM {rows}") is None
        )


def test_a_small_group_is_not_taken_to_have_the_people_of_a_large_one(shop):
    sql = """SELECT id <= 60, avg(CASE WHEN id <= 12 THEN 1000 + id ELSE 0 * id END)
             FROM customers, generate_series(1, 100) GROUP BY 1"""
    with shop.connect(fresh="on") as session:
        means = [dict(session.execute(sql))[True] for _ in range(5)]
    assert not [mean for mean in means if mean is not None and abs(mean) < 1]


@pytest.mark.parametrize("near", ["score * 1000", "extract(epoch FROM joined) - 1690000000"])
def test_a_mean_is_as_good_far_from_zero_as_near_it(shop, near):
    def error(value_sql):
        sql = f"SELECT avg({value_sql})::float8 FROM customers"
        with shop.plain() as plain:
            return median_error(shop, sql) * abs(value(plain, sql))

    assert error(f"{near} + 1690000000") < 4 * error(near)


def test_a_spread_among_few_people_has_a_value(shop):
    assert median_error(shop, "SELECT stddev(score) FROM customers, generate_series(1, 3) WHERE id <= 500") < 0.2
