"""What the engine makes of noisy statistics: bounds, empty groups, notices and the ways of summing."""

import re
import statistics
from decimal import Decimal

import pytest

from dpproxy.privacy.sql import two_passes
from tests.support.noise import NoNoise, seeded
from tests.support.proxy import value

BY_MONTH = "SELECT date_trunc('month', placed), count(*), sum(total) FROM orders GROUP BY 1 ORDER BY 1"


def explained(session, sql):
    [release] = value(session, f"EXPLAIN (FORMAT JSON) {sql}")["releases"]
    return release


def test_sum_count_and_mean_share_two_measures(shop):
    with shop.connect() as session:
        release = explained(session, "SELECT sum(total), count(total), avg(total) FROM orders")
    assert [each["epsilon"] for each in release["mechanisms"]] == [0.5, 0.5]


def test_a_proved_bound_costs_nothing(shop):
    with shop.connect() as session:
        [mechanism] = explained(session, "SELECT sum(age) FROM customers")["mechanisms"]
        assert "bound 120 for each person" in mechanism["method"]
        assert value(session, "SELECT dp.margin(sum(age)) FROM customers") == pytest.approx(120 * 2.996, rel=0.001)


def test_a_bound_is_found_without_being_declared(shop):
    shop.new_noise = seeded(3)
    with shop.connect(fresh="on") as session, shop.plain() as plain:
        truth = value(plain, "SELECT sum(total) FROM orders")
        errors = [abs(value(session, "SELECT sum(total) FROM orders") / truth - 1) for _ in range(15)]
    assert statistics.median(errors) < Decimal("0.04")


def test_both_ways_of_finding_clipped_people_agree(shop, monkeypatch):
    def answer():
        shop.new_noise = seeded(4)
        with shop.connect(fresh="on", empty_groups="keep") as session:
            return session.execute(BY_MONTH).fetchall()

    remembered = answer()
    monkeypatch.setattr(two_passes, "MAX_REMEMBERED_BYTES", 0)
    assert answer() == remembered


@pytest.mark.parametrize(
    "sql",
    [
        BY_MONTH,
        "SELECT status, count(DISTINCT customer_id) FROM orders GROUP BY 1 ORDER BY 1",
        "SELECT active, sum(total) FROM orders JOIN customers c ON c.id = customer_id GROUP BY 1 ORDER BY 1",
        "SELECT status, sum(total - 100) FROM orders JOIN order_lines ON order_id = id GROUP BY 1 ORDER BY 1",
    ],
    ids=["two passes", "bit mask", "one group for each person", "one pass"],
)
def test_each_way_of_summing_is_exact_without_noise(shop, sql):
    shop.new_noise = NoNoise
    with shop.connect(fresh="on", epsilon=10**6) as session, shop.plain() as plain:
        assert session.execute(sql).fetchall() == plain.execute(sql).fetchall()


def test_an_empty_public_group_is_left_out_unless_asked_for(shop):
    shop.new_noise = seeded(5)
    sql = "SELECT region, count(*) FROM customers GROUP BY 1"
    with shop.connect(fresh="on") as session:
        assert set(dict(session.execute(sql).fetchall())) == {"alps", "bay", "cape", "dale"}
        assert "Left out 1 of 5 possible groups" in session.notices[-1]
        session.execute("SET dp.empty_groups = 'keep'")
        assert 0 <= dict(session.execute(sql).fetchall())["void"] < 10


def test_too_few_people_give_a_warning_and_no_mean(shop):
    shop.new_noise = seeded(6)
    sql = "SELECT sum(total), dp.margin(sum(total)), avg(total), max(total) FROM orders WHERE customer_id < 4"
    with shop.connect(fresh="on") as session:
        total, *unknown = session.execute(sql).fetchone()
        assert total is not None and unknown == [None] * 3
        assert "few people or none contribute" in session.notices[-1]


def test_a_quantile_comes_with_its_margin_in_rank(shop):
    shop.new_noise = seeded(7)
    sql = "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY income) FROM customers"
    with shop.connect(fresh="on") as session, shop.plain() as plain:
        assert value(session, sql) == pytest.approx(value(plain, sql), rel=0.02)
        assert re.search(r"quantile 0.5 \+/-0.3\d% in rank", session.notices[-1])


def test_the_largest_value_is_never_one_persons(shop):
    shop.new_noise = seeded(8)
    with shop.connect(fresh="on", epsilon=10**5) as session, shop.plain() as plain:
        first, second = (
            row[0] for row in plain.execute("SELECT income FROM customers ORDER BY 1 DESC NULLS LAST LIMIT 2")
        )
        assert abs(value(session, "SELECT max(income) FROM customers") - second) <= 1 < first - second


def test_a_declared_range_centres_a_variance(shop):
    with shop.connect() as session:
        methods = [each["method"] for each in explained(session, "SELECT var_pop(age) FROM customers")["mechanisms"]]
    assert sorted(int(method.split()[4]) for method in methods) == [1, 60, 3600]


def test_max_error_looks_again_for_groups_that_the_pilot_missed(shop):
    shop.new_noise = seeded(9)
    sql = "SELECT id % 12 = 0, count(*) FROM customers GROUP BY 1"
    with shop.connect(max_error="10%") as session:
        assert len(session.execute(sql).fetchall()) == 2
        assert "not reached" not in session.notices[-1]


def test_a_quantile_beside_a_count_only_checks_that_its_values_are_there(shop):
    shop.new_noise, median = seeded(10), "percentile_cont(0.5) WITHIN GROUP (ORDER BY {})"
    with shop.connect(fresh="on") as session, shop.plain() as plain:
        sql = f"SELECT count(*), {median.format('total')} FROM orders"
        costs = sorted(float(each["epsilon"]) for each in explained(session, sql)["mechanisms"])
        assert costs == pytest.approx([1 / 21, 10 / 21, 10 / 21], rel=0.01)
        assert session.execute(sql).fetchone() == pytest.approx(plain.execute(sql).fetchone(), rel=0.15)
        nearly_all_null = median.format("CASE WHEN customer_id = 1 THEN total END")
        assert session.execute(f"SELECT count(*), {nearly_all_null} FROM orders").fetchone()[1] is None


@pytest.mark.parametrize(("column", "most"), [("active", 2), ("tier", 3)])
def test_a_distinct_count_keeps_within_its_type(shop, column, most):
    shop.new_noise, sql = seeded(11), f"SELECT count(DISTINCT {column}) FROM customers"
    with shop.connect(fresh="on", epsilon="0.2") as session:
        assert max(value(session, sql) for _ in range(8)) == most


def test_the_margin_of_an_interval_has_its_unit(shop):
    with shop.connect() as session:
        session.execute("SELECT avg(shipped - placed) FROM orders")
        assert re.search(r"avg \+/-[\d,.]+ seconds", session.notices[-1])


def test_noise_swamps_a_small_rate_too(shop):
    shop.new_noise = seeded(12)
    with shop.connect(epsilon="0.1") as session:
        session.execute("SELECT avg(CASE WHEN id % 200 = 0 THEN 1 ELSE 0 END) FROM customers")
        assert "swamps" in session.notices[-1]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT tier, code, active, count(*), avg(score), sum(income) FROM customers GROUP BY 1, 2, 3",
        "SELECT date_trunc('year', joined), min(joined), max(joined::time), min(income) FROM customers GROUP BY 1",
        "SELECT city, sum(score::float4), mode() WITHIN GROUP (ORDER BY code) FROM customers GROUP BY 1",
        "SELECT age / 20 * 1.50, age / 20 * interval '-25 hours', count(*) FROM customers GROUP BY 1, 2",
        "SELECT avg(placed - shipped), max(placed), min(shipped) FROM orders",
    ],
)
def test_rows_are_the_same_whether_or_not_the_upstream_sorts_them(shop, sql):
    def printed(query):
        result = session.execute(query).pgresult
        return {tuple(result.get_value(row, at) for at in range(result.nfields)) for row in range(result.ntuples)}

    with shop.connect(epsilon=20) as session:
        session.execute("SET DateStyle = 'German, DMY'; SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Kabul'")
        assert printed(sql) == printed(f"{sql} ORDER BY 1") != set()
