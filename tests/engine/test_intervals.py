"""dp.low, dp.high and dp.stderr, and the warning about clipping."""

import math
import statistics

import psycopg
import pytest

from tests.support.noise import NoNoise, seeded
from tests.support.proxy import spent, value

MEDIAN = "percentile_cont(0.5) WITHIN GROUP (ORDER BY total)"
GROWTH = "sum(total) / lag(sum(total)) OVER (ORDER BY channel) - 1"
BY_CHANNEL = "FROM orders GROUP BY channel ORDER BY channel"


def with_interval(formula, rest):
    return f"SELECT ({formula})::float8, dp.low({formula})::float8, dp.high({formula})::float8 {rest}"


@pytest.mark.parametrize("accounting", ["sum", "zcdp"])
@pytest.mark.parametrize(
    ("formula", "runs"),
    [
        ("sum(total)", 8),
        (GROWTH, 8),
        *(
            pytest.param(formula, 60, marks=pytest.mark.slow)
            for formula in ("count(*)", "avg(total)", "stddev(total)", MEDIAN)
        ),
    ],
)
def test_intervals_hold_the_truth_on_a_heavy_tail(shop, accounting, formula, runs):
    shop.new_noise, covered, widths, errors = seeded(formula), [], [], []
    with shop.connect(shop.role(accounting=accounting), fresh="on", epsilon=1) as session, shop.plain() as plain:
        truth = [row[0] for row in plain.execute(f"SELECT ({formula})::float8 {BY_CHANNEL}")]
        for _ in range(runs):
            for true, (got, low, high) in zip(truth, session.execute(with_interval(formula, BY_CHANNEL)), strict=True):
                if true is not None and None in (got, low, high):
                    covered.append(False)
                elif true is not None:
                    assert low <= got <= high
                    covered.append(low <= true <= high)
                    widths.append(high - low)
                    errors.append(abs(got - true))
    assert statistics.mean(covered) >= 0.87
    assert statistics.median(widths) < 25 * statistics.median(errors)


@pytest.mark.parametrize(
    "formula",
    [
        "count(*)",
        "corr(total, id)",
        "round(100.0 * count(*) FILTER (WHERE status = 'paid') / nullif(count(*), 0), 1)",
        "sum(sum(total)) OVER (ORDER BY channel)",
        "sum(total) / sum(sum(total)) OVER ()",
        "regr_sxx(total, id)",
        MEDIAN,
    ],
)
def test_without_noise_an_interval_closes_on_the_truth(shop, formula):
    shop.new_noise = NoNoise
    with shop.connect(fresh="on", epsilon=10**6) as session, shop.plain() as plain:
        truth = [row[0] for row in plain.execute(f"SELECT ({formula})::float8 {BY_CHANNEL}")]
        for true, found in zip(truth, session.execute(with_interval(formula, BY_CHANNEL)), strict=True):
            assert found == pytest.approx((true, true, true), rel=0.005)


def test_the_margin_of_a_formula_adds_its_terms_in_squares(shop):
    shop.new_noise, active = seeded(0), "count(*) FILTER (WHERE active)"
    with shop.connect(fresh="on", epsilon="0.1") as session:
        part, whole, part_margin, whole_margin, margin = session.execute(
            f"""SELECT {active}, count(*), dp.margin({active}), dp.margin(count(*)),
                       dp.margin({active}::float8 / count(*)) FROM customers"""
        ).fetchone()
        running = "dp.margin(sum(count(*)) OVER (ORDER BY tier))"
        rows = session.execute(f"SELECT dp.margin(count(*)), {running} FROM customers GROUP BY tier ORDER BY tier")
        assert [total / each for each, total in rows] == pytest.approx([1, 2**0.5, 3**0.5])
    assert margin == pytest.approx(part / whole * math.hypot(part_margin / part, whole_margin / whole), rel=0.01)


def test_an_end_that_nothing_tells_is_null(shop):
    shop.new_noise = seeded(1)
    with shop.connect(fresh="on") as session:
        top, low, high = session.execute(with_interval("max(income)", "FROM customers")).fetchone()
        assert (low, high) == (top, None)
        by_nearly_zero = "count(*) / (count(*) FILTER (WHERE id = 0) - 0.5)"
        assert session.execute(with_interval(by_nearly_zero, "FROM customers")).fetchone()[1:] == (None, None)
        far_out = "percentile_disc(0.999) WITHIN GROUP (ORDER BY income)"
        assert value(session, f"SELECT dp.high({far_out}) FROM customers") is None


def test_the_ends_of_a_quantile_have_its_type(shop):
    shop.new_noise, median = seeded(2), "percentile_disc(0.5) WITHIN GROUP (ORDER BY joined)"
    with shop.connect(fresh="on") as session, shop.plain() as plain:
        low, high = session.execute(f"SELECT dp.low({median}), dp.high({median}) FROM customers").fetchone()
        assert low < value(plain, f"SELECT {median} FROM customers") < high and (high - low).days < 20
        ten_points_off = MEDIAN.replace("0.5", "ARRAY[0.4, 0.6]")
        below, above = value(plain, f"SELECT {ten_points_off} FROM orders")
        assert 0 < value(session, f"SELECT dp.margin({MEDIAN}) FROM orders") < (above - below) / 2


def test_an_interval_for_a_stored_answer_is_free(shop):
    with shop.connect() as session:
        total = value(session, "SELECT sum(total)::float8 FROM orders WHERE id <> 77")
        again, low, high = session.execute(with_interval("sum(total)", "FROM orders WHERE id <> 77")).fetchone()
        assert low < again == total < high and spent(session) == 1


def test_public_rows_have_no_error(shop):
    with shop.connect() as session:
        sql = "SELECT dp.low(sum(price) / count(*)), dp.high(max(price)), dp.stderr(avg(price)) FROM products"
        assert session.execute(sql).fetchone() == (24.5, 41, 0)


@pytest.mark.parametrize(("rows", "warns"), [("orders", True), ("customers, generate_series(1, 3) total", False)])
def test_the_notice_warns_of_clipping_on_a_heavy_tail_alone(shop, rows, warns):
    shop.new_noise = seeded(3)
    with shop.connect(fresh="on", epsilon="0.4") as session:
        for _ in range(9):
            session.execute(f"SELECT sum(total) FROM {rows}")
        assert statistics.median("Clipping" in notice for notice in session.notices) == warns


@pytest.mark.parametrize(
    ("formula", "influence"),
    [
        ("sum(total)", "t"),
        ("count(DISTINCT customer_id)", "1"),
        ("avg(total)", "(t - n * sum(t) OVER w / sum(n) OVER w) / sum(n) OVER w"),
        ("100 * sum(total) / nullif(count(DISTINCT customer_id), 0)", "100 * (t - avg(t) OVER w) / count(*) OVER w"),
    ],
)
def test_a_standard_error_takes_people_as_the_sample(shop, formula, influence):
    shop.new_noise = NoNoise
    exact = f"""SELECT sqrt(sum(part * part))::float8 FROM (
                    SELECT channel, {influence} AS part
                    FROM (SELECT channel, sum(total) t, count(*) n FROM orders GROUP BY channel, customer_id) people
                    WINDOW w AS (PARTITION BY channel)
                ) parts GROUP BY channel ORDER BY channel"""
    with shop.connect(fresh="on", epsilon=10**6) as session, shop.plain() as plain:
        found = [row[0] for row in session.execute(f"SELECT dp.stderr({formula}) {BY_CHANNEL}")]
        assert found == pytest.approx([row[0] for row in plain.execute(exact)], rel=0.005)


def test_a_standard_error_includes_the_noise(shop):
    shop.new_noise = seeded(4)
    with shop.connect(fresh="on", epsilon="0.25") as session:
        sql = "SELECT dp.stderr(avg(score)), dp.margin(avg(score)) FROM customers"
        error, margin = session.execute(sql).fetchone()
    noise, sampling = margin / math.log(20) * math.sqrt(2), math.sqrt(12 / 2000)
    assert noise > sampling / 2 and error == pytest.approx(math.hypot(noise, sampling), rel=0.1)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("count(*), dp.low(1)", "no aggregate"),
        ("dp.high(sum(total) / (SELECT count(*) FROM customers))", "subquery"),
        ("dp.low(dp.margin(count(*)))", "of a margin"),
        ("dp.low(mode() WITHIN GROUP (ORDER BY channel))", "of mode"),
        (f"dp.stderr({MEDIAN})", "of percentile_cont"),
        ("dp.stderr(count(DISTINCT channel))", "distinct values"),
        ("dp.stderr(sum(count(*)) OVER ())", "window"),
        ("dp.stderr(greatest(count(*), 5))", "this formula"),
        ("dp.margin(max(placed))", "date"),
    ],
)
def test_what_has_no_such_error_is_refused(shop, asked, cause):
    with shop.connect() as session, pytest.raises(psycopg.errors.FeatureNotSupported, match=cause):
        session.execute(f"SELECT {asked} FROM orders")


def test_a_standard_error_of_a_difference_counts_the_people_on_both_sides_once(shop):
    shop.new_noise = NoNoise
    with shop.connect(fresh="on", epsilon=10**6) as session, shop.plain() as plain:
        late = "placed >= '2024-07-01'"
        change = f"sum(total) FILTER (WHERE {late}) - sum(total) FILTER (WHERE NOT {late})"
        each = f"SELECT sum(CASE WHEN {late} THEN total ELSE -total END) AS change FROM orders GROUP BY customer_id"
        exact = value(plain, f"SELECT sqrt(sum(change * change))::float8 FROM ({each}) people")
        assert value(session, f"SELECT dp.stderr({change}) FROM orders") == pytest.approx(exact, rel=0.005)


def test_the_notice_judges_the_groups_that_a_limit_leaves(shop):
    shop.new_noise = seeded(5)
    sql = "SELECT CASE WHEN id > 400 THEN id % 2 ELSE 2 + id % 40 END, count(*) FROM customers GROUP BY 1 ORDER BY 2"
    with shop.connect(epsilon="0.4") as session:
        for ending in ("DESC LIMIT 2", "DESC", "LIMIT 2"):
            session.execute(f"{sql} {ending}")
        assert ["swamps" in notice for notice in session.notices] == [False, True, True]
