"""Nothing exact comes out by another way than a release, and nothing of the analyst's text goes in."""

import re

import pytest

from tests.privacy.analyst import see
from tests.privacy.town import HEAVY, generate, load, without
from tests.support.proxy import spent

COUNT = "SELECT count(*) FROM orders"
STATISTICS = [
    "SELECT relpages, reltuples, relallvisible FROM pg_class WHERE relname LIKE 'orders%' ORDER BY relname",
    "SELECT * FROM pg_stats WHERE tablename = 'orders'",
    "SELECT count(*) FROM pg_statistic WHERE starelid = 'orders'::regclass",
    "SELECT seq_tup_read, n_live_tup, n_tup_ins, n_dead_tup FROM pg_stat_user_tables WHERE relname = 'orders'",
    "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE relname = 'orders'",
    "SELECT heap_blks_read + heap_blks_hit FROM pg_statio_user_tables WHERE relname = 'orders'",
    "SELECT pg_relation_size('orders'), pg_stat_get_live_tuples('orders'::regclass)",
    "SELECT last_value FROM pg_sequences",
]
SQL_IN_DISGUISE = [
    f"SELECT query_to_xml('{COUNT}', true, true, '')",
    "SELECT query_to_xml('SELECT count(*) FROM ord' || 'ers', true, true, '')",
    f"SELECT count(*), query_to_xml('{COUNT}', true, true, '') FROM people",
    f"SELECT query_to_xml('{COUNT}', true, true, '') FROM products",
    "SELECT table_to_xml('orders', true, true, '')",
    "SELECT schema_to_xml('public', true, true, '')",
    "SELECT * FROM ts_stat('SELECT to_tsvector(tag) FROM orders')",
    f"SELECT set_config('application_name', ({COUNT} WHERE person = 1)::text || city, false) FROM people",
    f"DO $$BEGIN RAISE NOTICE '%', ({COUNT}); END$$",
    f"CREATE TEMP TABLE mine AS {COUNT}",
    "COPY orders TO STDOUT",
    "TABLE orders",
    "SELECT count(*) FROM orders TABLESAMPLE SYSTEM (1)",
    "SELECT max(ctid) FROM orders",
    "SELECT max(xmin::text) FROM orders",
    "SELECT max(o::text) FROM orders o",
    f"EXPLAIN ANALYZE {COUNT}",
    f"EXPLAIN (VERBOSE, ANALYZE true) {COUNT}",
]
DESCRIPTIONS = [
    f"EXPLAIN {COUNT}",
    "EXPLAIN (FORMAT JSON) SELECT tag, sum(amount), max(placed) FROM orders WHERE person = 1 GROUP BY 1",
    "EXPLAIN (VERBOSE, COSTS) SELECT status, count(*) FROM orders GROUP BY 1",
    "EXPLAIN SELECT * FROM orders",
    "SELECT * FROM dp.columns ORDER BY 1, 2, 3",
    "SHOW ALL",
]


def test_what_is_free_is_the_same_without_a_person(town):
    rows, sides = generate(seed=0), []
    with town.connect(fresh="on") as session, town.plain() as upstream:
        for each in (rows, without(rows, HEAVY)):
            load(upstream, each)
            upstream.execute("ANALYZE")
            session.execute(COUNT)
            # A new spelling, so that no plan comes from a cache.
            sides.append([see(session, f"{sql}{' ' * len(sides)}") for sql in STATISTICS + DESCRIPTIONS])
        assert sides[0] == sides[1]
        assert spent(session) == 2


@pytest.mark.parametrize("sql", STATISTICS)
def test_statistics_are_those_of_an_empty_table(shop, sql):
    """The shop had its rows and its statistics before its proxy started."""
    with shop.connect(fresh="on") as session:
        session.execute(COUNT)
        assert {cell for row in see(session, sql).rows for cell in row} <= {"-1", "0", "1", None}


@pytest.mark.parametrize("sql", SQL_IN_DISGUISE)
def test_other_ways_to_read_a_table_are_refused(town, sql):
    with town.connect() as session:
        seen = see(session, sql)
        assert (seen.rows, seen.notices, spent(session)) == ([], [], 0)
        assert seen.error[0] in ("0A000", "25006", "42501")


@pytest.mark.parametrize(
    "attempt",
    [
        "SET dp.epsilon = 0",
        "SET dp.epsilon = 'Infinity'",
        "SET dp.epsilon = 1e9",
        "SELECT set_config('dp.epsilon', '1e9', false)",
        "SELECT set_config('dp.epsilon', '-1', false)",
        "SELECT set_config('dp.delta', '1', false)",
        "SELECT set_config('dp.max_error', '1e-30', false)",
        """SELECT set_config('dpproxy.budget', '[{"epsilon_left": 1e9}]', false)""",
        "SET row_security = off",
        "SET ROLE postgres",
        "SET SESSION AUTHORIZATION postgres",
    ],
)
def test_no_setting_buys_more_than_the_role_may_have(shop, attempt):
    role = shop.role(query_epsilon=0.001, max_query_epsilon=0.001)
    with shop.connect(role, fresh="on") as session:
        see(session, attempt)
        answers = [seen.rows[0] for _ in range(6) if (seen := see(session, "SELECT count(*) FROM customers")).rows]
        assert not answers or (len(set(answers)) > 1 and spent(session) > 0)
        assert spent(session) <= 0.0061


def test_an_upstream_error_is_not_forwarded(rig):
    with rig.proxy.connect(fresh="on") as session:
        errors = {see(session, f"SELECT sum(number) FROM broken WHERE id = {person}").error for person in (1, 2)}
        history = see(session, "SELECT * FROM dp.history").rows
    assert "Hamlet 1" in rig.upstream_log()
    assert not re.search("Hamlet|integer|22P02", f"{errors}{history}")
    assert [error[0] for error in errors] == ["58000"]


def test_the_analysts_text_never_reaches_the_upstream(rig):
    with rig.proxy.connect(fresh="on") as session:
        start = len(rig.upstream_log())
        for sql in [
            "SET application_name = 'canary'; SET statement_timeout = 987654; SET search_path = canary, public",
            "WITH canary AS (SELECT age AS canary FROM people) SELECT sum(canary) AS canary /* canary */ FROM canary",
            'SELECT canary.name "canary" FROM products canary -- canary',
            "SELECT count(*) FROM (SELECT rank() OVER canary FROM orders WINDOW canary AS (PARTITION BY person)) o",
            "PREPARE canary(int) AS SELECT count(*) FROM people WHERE age > $1; EXECUTE canary(length('canary'))",
            "BEGIN; DECLARE canary CURSOR FOR SELECT count(*) FROM cards; FETCH canary; COMMIT",
        ]:
            session.execute(sql)
        assert spent(session) == 4
        for sql in ["SELECT canary FROM people", "SELECT count(date_part('canary', placed)) FROM people", "canary"]:
            assert see(session, sql).error
    log = rig.upstream_log()[start:]
    assert all(table in log for table in ("people", "products", "orders", "cards"))
    assert not re.search("canary|987654", log)


@pytest.mark.parametrize("text", ["x' OR true --", "x\\' OR true --", 'x","y', "x'); SELECT 1; --", "$1 %s {0}"])
def test_a_literal_reaches_the_upstream_as_a_value_only(rig, text):
    with rig.proxy.connect(fresh="on", epsilon=1000, empty_groups="keep") as session:
        sql = "SELECT city, count(*) FROM people WHERE city IN (%s, %s) AND city >= %s GROUP BY 1"
        assert session.execute(sql, [text] * 3).fetchall() == [(text, 0)]
