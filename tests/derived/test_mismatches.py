"""Stored cells that look like what a statement needs, and are not."""

import pytest

from tests.derived.market import JOINED, assert_like_postgres, exact_session, is_derived, make_view
from tests.support.noise import NoNoise
from tests.support.proxy import Proxy, value

SPREAD_OUT = "(total + CASE WHEN tier = 'gold' THEN 500 WHEN tier = 'plus' THEN 100 ELSE 0 END)"
PERKS = "(VALUES ('gold', 'lounge'), ('gold', 'parking'), ('plus', 'lounge')) AS perks(tier, perk)"


@pytest.mark.parametrize("aggregate", ["sum(total * total)", "avg(total * total)"])
def test_squares_around_a_centre_are_not_the_squares(market, aggregate):
    with exact_session(market) as session:
        make_view(session, "SELECT channel, stddev(total) FROM sales GROUP BY 1")
        assert_like_postgres(market, session, f"SELECT channel, {aggregate} FROM sales GROUP BY 1")


@pytest.mark.parametrize("tier", ["basic", "plus", "gold"])
def test_the_sums_of_a_spread_share_one_centre(market, tier):
    spreads = f"stddev({SPREAD_OUT}) AS of_all, stddev({SPREAD_OUT}) FILTER (WHERE tier = '{tier}') AS of_tier"
    asked = f"SELECT stddev({SPREAD_OUT}) {JOINED} WHERE tier = '{tier}'"
    market.new_noise = NoNoise
    with exact_session(market) as session, market.plain() as plain:
        make_view(session, f"SELECT tier, {spreads} {JOINED} GROUP BY 1")
        assert is_derived(session, asked)
        assert float(value(session, asked)) == pytest.approx(float(value(plain, asked)), rel=1e-4)


@pytest.mark.parametrize(("key", "derived"), [("perk", True), ("perk <> ''", False)])
def test_a_list_that_repeats_a_cell_counts_its_people_once(market, key, derived):
    asked = f"SELECT {key}, count(DISTINCT buyer) {JOINED} JOIN {PERKS} ON perks.tier = b.tier GROUP BY 1"
    with exact_session(market) as session:
        make_view(session, f"SELECT tier, count(DISTINCT buyer) {JOINED} GROUP BY 1")
        assert is_derived(session, asked) == derived
        assert_like_postgres(market, session, asked)


def test_a_key_that_one_day_did_not_select_is_not_taken_as_empty_there(postgres, tmp_path):
    database = postgres.create_database("""
        CREATE TABLE visits (person int NOT NULL, day date NOT NULL, page text NOT NULL);
        INSERT INTO visits SELECT i, date '2026-03-01' + i % 2, 'home' FROM generate_series(1001, 1600) i;
        INSERT INTO visits SELECT i, '2026-03-01', 'sale' FROM generate_series(401, 500) i;
        INSERT INTO visits SELECT i, '2026-03-02', 'sale' FROM generate_series(401, 445) i""")
    with Proxy(postgres, database, tmp_path, '[tables.visits]\nperson = "person"\nday = "day"\n') as proxy:
        proxy.new_noise = NoNoise
        with proxy.connect(proxy.role(daily_epsilon=100, daily_delta="0.001"), delta="1e-7") as session:
            by_day = "SELECT day, page, count(*) FROM visits WHERE day = '2026-03-0{}' GROUP BY 1, 2"
            assert [len(session.execute(by_day.format(day)).fetchall()) for day in (1, 2)] == [2, 1]
            both = "SELECT page, count(*) FROM visits WHERE day BETWEEN '2026-03-01' AND '2026-03-02' GROUP BY 1"
            assert dict(session.execute(both).fetchall()) == {"home": 600, "sale": 145}
