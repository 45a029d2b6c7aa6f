"""A stored release answers only its own question, and only for those who have paid for it."""

from fractions import Fraction

import pytest

from tests.privacy.analyst import see
from tests.support.noise import NoNoise
from tests.support.proxy import spent

PAIRS = {
    "operator": ("SELECT count(*) FROM customers WHERE age {} 41", "<", ">"),
    "constant": ("SELECT count(*) FROM customers WHERE age > {}", "42", "43"),
    "filter": ("SELECT count(*) FILTER (WHERE age > {}) FROM customers", "44", "45"),
    "column": ("SELECT sum({}) FROM customers WHERE age > 46", "age", "id"),
    "operands": ("SELECT sum({}) FROM customers WHERE age > 47", "age - id", "id - age"),
    "distinct": ("SELECT count({}) FROM orders WHERE total > 48", "channel", "DISTINCT channel"),
    "key": ("SELECT count(*) FROM customers WHERE age > 49 GROUP BY {}", "tier", "active"),
    "fraction": ("SELECT percentile_disc({}) WITHIN GROUP (ORDER BY age) FROM customers WHERE age > 50", "0.3", "0.7"),
    "join": ("SELECT count(*) FROM customers c {} JOIN orders ON customer_id = c.id WHERE age > 51", "INNER", "LEFT"),
    "side": ("SELECT sum({}.id) FROM orders a JOIN orders b USING (customer_id) WHERE a.id < b.id", "a", "b"),
    "day": ("SELECT count(*) FROM visits WHERE at::date = '2026-03-0{}'", "2", "3"),
}


@pytest.mark.parametrize(("template", "first", "second"), PAIRS.values(), ids=PAIRS)
def test_a_different_question_is_paid_for_and_a_repeat_is_not(shop, template, first, second):
    shop.new_noise = NoNoise
    with shop.connect(shop.role(daily_epsilon=1000), epsilon=100) as session:
        answers = [see(session, template.format(part)) for part in (first, second, first)]
    assert ["cost epsilon 100" in seen.notices[0] for seen in answers] == [True, True, False]
    assert answers[0].rows == answers[2].rows != answers[1].rows


@pytest.mark.parametrize("change", ["dp.epsilon = 2", "dp.delta = 1e-5", "TimeZone = 'Asia/Tokyo'"])
def test_so_is_the_same_question_under_other_settings(shop, change):
    sql = f"SELECT city, count(*) FROM customers WHERE extract(hour FROM joined) < {len(change)} GROUP BY 1"
    with shop.connect() as session:
        session.execute(sql)
        session.execute(f"SET {change}")
        session.execute(sql)
        assert spent(session) >= 2


def test_a_release_is_made_again_when_the_one_that_feeds_it_is(shop):
    inner = "SELECT avg(age) FROM customers WHERE id > 52"
    sql = f"SELECT count(*) FROM customers WHERE age > ({inner})"
    with shop.connect() as session:
        session.execute(sql)
        session.execute(f"SET dp.fresh = on; SET dp.epsilon = 0.5; {inner}; RESET dp.fresh; SET dp.epsilon = 1")
        session.execute(sql)
        assert spent(session) == 2


def test_another_role_pays_once_for_a_stored_release(shop):
    sql = "SELECT sum(income) FROM customers WHERE age > 53"
    with shop.connect() as first, shop.connect() as second, shop.connect(shop.role(epsilon=0.5)) as poor:
        assert see(first, sql).rows == see(second, sql).rows == see(second, sql).rows
        assert spent(second) == 1
        assert see(poor, sql).error[0] == "53400"


def test_what_max_error_cost_another_role_is_not_told_for_free(shop):
    """That cost is worked out from a noisy answer, and so gives the answer away."""
    sql, settings = "SELECT count(*) FROM customers WHERE age > 54", {"epsilon": 5, "max_error": "1%"}
    with shop.connect(**settings) as payer, shop.connect(shop.role(epsilon=0.001), **settings) as poor:
        before = see(poor, f"EXPLAIN {sql}").rows[0], see(poor, sql).error
        payer.execute(sql)
        assert Fraction(1, 10) < spent(payer) < 5
        assert (see(poor, f"EXPLAIN {sql}").rows[0], see(poor, sql).error) == before
