"""Quantiles far from the median, where few people lie beyond them."""

import statistics

import pytest

from tests.support.noise import seeded

AT = "percentile_cont({}) WITHIN GROUP (ORDER BY total)"
BY_STATUS = "FROM orders GROUP BY status ORDER BY status"


@pytest.mark.parametrize("fraction", [0.1, 0.9])
def test_a_grouped_decile_does_not_slide_to_the_median(shop, fraction):
    shop.new_noise, sql = seeded(1), f"SELECT {AT.format(fraction)} {BY_STATUS}"
    with shop.connect(fresh="on") as session, shop.plain() as plain:
        truth = plain.execute(sql).fetchall()
        ratios = [got / true for _ in range(5) for (got,), (true,) in zip(session.execute(sql), truth, strict=True)]
    assert statistics.median(ratios) == pytest.approx(1, abs=0.15)


def test_quantiles_of_one_value_are_in_order(shop):
    shop.new_noise = seeded(2)
    sql = f"SELECT {AT.format(0.49)}, {AT.format(0.5)}, {AT.format(0.51)} {BY_STATUS}"
    with shop.connect(fresh="on", epsilon=3) as session:
        for row in (row for _ in range(3) for row in session.execute(sql)):
            assert list(row) == sorted(row)


@pytest.mark.parametrize(("epsilon", "warns"), [("0.3", True), ("30", False)])
def test_the_notice_says_when_another_quantile_was_aimed_at(shop, epsilon, warns):
    shop.new_noise = seeded(3)
    with shop.connect(fresh="on", epsilon=epsilon) as session:
        session.execute(f"SELECT {AT.format(0.99)} FROM orders")
        assert ("Too few people for quantile 0.99" in session.notices[-1]) == warns
