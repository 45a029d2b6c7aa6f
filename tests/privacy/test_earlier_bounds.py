"""Bounds that one statement finds and the next ones take."""

import statistics

import psycopg
import pytest

from tests.support.noise import NoNoise, seeded
from tests.support.proxy import Proxy, spent, value

DATA = """
SELECT setseed(0.5);
CREATE TABLE sales AS
SELECT person, person % 40 AS shop, (20 + 60 * random())::numeric(8, 2) AS total
FROM generate_series(1, 8000) person, generate_series(1, 1 + person / 40 % 5);
INSERT INTO sales SELECT 0, 99, 50 FROM generate_series(1, 1000)"""
SALES = "SELECT sum(total) FROM sales WHERE shop {}"


@pytest.fixture(scope="module")
def proxy(postgres, tmp_path_factory):
    policy = '[tables.sales]\nperson = "person"'
    with Proxy(postgres, postgres.create_database(DATA), tmp_path_factory.mktemp("sales"), policy) as running:
        yield running


@pytest.mark.parametrize(("accounting", "price"), [("sum", "0.08"), ("zcdp", "0.04")])
def test_a_narrow_filter_is_answered_with_the_bound_of_a_wide_one(proxy, accounting, price):
    def error(**settings):
        proxy.new_noise, role = seeded(accounting), proxy.role(query_epsilon=price, accounting=accounting)
        with proxy.connect(role, **settings) as session, proxy.plain() as plain:
            session.execute(SALES.format("< 40"))
            narrow = (SALES.format(f"= {shop}") for shop in range(15))
            return statistics.median(abs(value(session, sql) / value(plain, sql) - 1) for sql in narrow)

    assert error() < 0.25
    assert error(fresh="on") > 0.9


def test_a_reused_bound_clips(proxy):
    proxy.new_noise = NoNoise
    with proxy.connect(proxy.role(query_epsilon="0.1")) as session:
        session.execute("SELECT count(*) FROM sales WHERE shop < 40")
        assert 1 <= value(session, "SELECT count(*) FROM sales WHERE shop = 99") <= 10


def test_a_repeat_is_free_although_the_bound_has_moved_on(proxy):
    proxy.new_noise = seeded(1)
    with proxy.connect(proxy.role(query_epsilon="0.125")) as session:
        first, again = ([value(session, SALES.format(f"< {shop}")) for shop in (30, 20, 10)] for _ in range(2))
        assert (again, spent(session)) == (first, 0.375)


def test_another_role_is_not_shown_what_rests_on_a_bound_that_it_has_not_paid_for(proxy):
    proxy.new_noise = seeded(2)
    wide, narrow = SALES.format("< 33"), SALES.format("= 3")
    first, follower, stranger = (proxy.connect(proxy.role(query_epsilon="0.25")) for _ in range(3))
    with first, follower, stranger:
        answers = [value(first, sql) for sql in (wide, narrow)]
        assert [value(follower, sql) for sql in (wide, narrow)] == answers
        assert value(stranger, narrow) != answers[1]
        assert [spent(each) for each in (first, follower, stranger)] == [0.5, 0.5, 0.25]


def test_whether_a_search_found_a_bound_does_not_change_what_other_roles_are_shown(proxy):
    proxy.new_noise = seeded(3)
    for price, earlier in (("0.11", "< 0"), ("0.12", "< 40")):
        with proxy.connect(proxy.role(query_epsilon=price)) as first:
            first.execute(SALES.format(earlier))
            first.execute(SALES.format("= 5"))
        with proxy.connect(proxy.role(query_epsilon=price)) as other:
            assert not value(other, "EXPLAIN (FORMAT JSON) " + SALES.format("= 5"))["releases"][0]["stored"]


def test_the_bounds_of_pilots_and_of_helpers_are_not_kept(proxy):
    role = proxy.role(query_epsilon="0.3")
    with proxy.connect(role) as session, psycopg.connect(proxy.ledger_url) as ledger:
        session.execute("SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY total) FROM sales")
        session.execute("SET dp.max_error = '20%'; SELECT sum(total) FROM sales")
        assert value(ledger, "SELECT count(*) FROM dpproxy.bounds WHERE role = %s", role) == 0


@pytest.mark.parametrize("with_many_keys", [20, 21])
def test_the_vote_of_a_ranking_does_not_change_what_other_roles_are_shown(postgres, tmp_path, with_many_keys):
    data = f"""CREATE TABLE tags AS SELECT person, 'a' AS tag FROM generate_series(1, 20) person;
               INSERT INTO tags SELECT -i, j FROM generate_series(1, {with_many_keys}) i, generate_series(1, 8) j"""
    with Proxy(postgres, postgres.create_database(data), tmp_path, '[tables.tags]\nperson = "person"') as proxy:
        proxy.new_noise, count = NoNoise, "SELECT count(*) FROM tags"
        with proxy.connect(delta="1e-7") as first, proxy.connect(delta="1e-7", epsilon="0.1") as other:
            first.execute("SELECT tag, count(*) FROM tags GROUP BY 1 ORDER BY 2 DESC LIMIT 3")
            first.execute(f"SET dp.epsilon = 0.1; {count}")
            assert value(other, f"EXPLAIN (FORMAT JSON) {count}")["releases"][0]["stored"]
