"""Quantiles far from the median, where few people lie beyond them."""

import statistics

import pytest

from tests.support.noise import seeded

AT = "percentile_cont({}) WITHIN GROUP (ORDER BY total)"
BY_STATUS = "FROM orders GROUP BY status ORDER BY status"


@pytest.mark.parametrize("fraction", [0.1, 0.9])
def test_a_grouped_decile_does_not_slide_to_the_median(shop, fraction):
    shop.new_noise, sql = seeded(1), f"SELECT {AT.format(fraction)} {BY_STATUS}"
    with shop.connect(fresh="on", epsilon=2) as session, shop.plain() as plain:
        truth = plain.execute(sql).fetchall()
        ratios = [got / true for _ in range(5) for (got,), (true,) in zip(session.execute(sql), truth, strict=True)]
    assert statistics.median(ratios) == pytest.approx(1, abs=0.1)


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


def test_a_maximum_that_falls_short_leaves_a_quantile_alone(shop):
    shop.new_noise = seeded(4)
    sql = "SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY id), max(id) FROM customers WHERE id <= 600"
    with shop.connect(fresh="on", epsilon="0.8") as session:
        deciles, largest = zip(*(session.execute(sql).fetchone() for _ in range(7)), strict=True)
    assert statistics.median(deciles) == pytest.approx(540, abs=15)
    assert all(high >= decile for decile, high in zip(deciles, largest, strict=True))


def test_a_small_group_far_below_the_others_keeps_to_its_own_values(shop):
    shop.new_noise = seeded(5)
    sql = """SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY CASE WHEN id > 400 THEN id ELSE 1 + id % 3 END)
             FROM customers GROUP BY id > 400 ORDER BY id > 400"""
    with shop.connect(fresh="on", epsilon="0.5") as session:
        found = [session.execute(sql).fetchone()[0] for _ in range(12)]
    assert statistics.mean(each in (2, 3) for each in found) > 0.8


def test_a_small_group_takes_no_digits_from_a_large_one(shop):
    shop.new_noise = seeded(6)
    sql = """SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY 2024 + id % 2)
             FROM customers GROUP BY id > 100 ORDER BY id > 100 DESC"""
    with shop.connect(fresh="on", epsilon=2) as session:
        assert session.execute(sql).fetchone() == (2025,)


@pytest.mark.parametrize(("fraction", "end"), [(0.1, 2015), (0.9, 2025)])
def test_a_quantile_may_be_the_end_of_its_range(shop, fraction, end):
    sql = f"""SELECT percentile_disc({fraction}) WITHIN GROUP (ORDER BY greatest(least(id * 3, 2025), 2015))
              FROM customers"""
    with shop.connect(epsilon=10) as session:
        assert session.execute(sql).fetchone() == (end,)
