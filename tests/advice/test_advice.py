"""dp.advice: its views serve what was rehearsed and the filters' other values, and dp.unserved explains the rest."""

from decimal import Decimal
from pathlib import Path

import pytest

from tests.sql.test_cases import is_refusal, load
from tests.support.answers import HUGE_EPSILON, assert_same_rows
from tests.support.noise import seeded
from tests.support.proxy import Proxy, failure, spent, value

HERE = Path(__file__).parent
LOANS = '"Lending"."Loan ""Book""" l'
READERS = f'{LOANS} JOIN "user" u ON u.id = l.reader'
TAKEN = """l."Taken At" >= '{0}' AND l."Taken At" < '{1}'"""

# Name: a tile, the settings of its filters that are rehearsed, and those that are not.
TILES = {
    "months": (
        f"SELECT count(*), sum(fine), avg(fine) FROM {LOANS} WHERE {TAKEN}",
        [("2025-04-01", "2025-07-01")],
        [("2025-02-01", "2025-12-01")],
    ),
    "days": (
        """SELECT to_char(joined, 'YYYY-MM'), count(*) FROM "user" WHERE joined BETWEEN '{0}' AND '{1}' GROUP BY 1""",
        [("2025-02-11", "2025-03-20")],
        [("2025-06-03", "2025-09-17")],
    ),
    "no declared range": (
        f"SELECT branch, count(*) FROM {LOANS} WHERE due >= '{{0}}' AND due < '{{1}}' GROUP BY 1",
        [("2025-05-01", "2025-06-01")],
        [("2025-01-01", "2025-12-01")],
    ),
    "filters never seen together": (
        f"SELECT date_trunc('quarter', \"Taken At\"), sum(days) FROM {READERS} WHERE {{0}} GROUP BY 1",
        [("plan = 'child'",), ("\"group\" IN ('novel', 'atlas')",)],
        [("plan <> 'adult' AND \"group\" = 'it''s \\ odd'",), ("true",)],
    ),
    "a public table and a parent": (
        f"""SELECT district, count(*) FILTER (WHERE online) FROM renewals JOIN {LOANS} ON l.id = loan
            JOIN branches ON code = branch WHERE "group" = '{{0}}' GROUP BY 1""",
        [("novel",)],
        [("atlas",)],
    ),
    "a declared range": (
        'SELECT plan, count(*), avg(age) FROM "user" WHERE age >= {0} GROUP BY 1',
        [(18,)],
        [(41,)],
    ),
    "keys with no list": ("SELECT count(*) FROM \"user\" WHERE town = '{0}'", [("Ash",)], [("O''Cedar",)]),
    "a rule that stays": (
        f"SELECT sum(fine) FROM {READERS} WHERE fine > 2.5 AND \"group\" <> 'it''s \\ odd' AND plan IN ({{0}})",
        [("'child'",), ("'adult'",), ("'child', 'adult'",)],
        [("'senior'",)],
    ),
    "a fiscal year": (
        """SELECT extract(year FROM joined + interval '9 mons'), count(*) FROM "user" WHERE plan = '{0}' GROUP BY 1""",
        [("child",)],
        [("adult",)],
    ),
    "the largest groups": (
        f"SELECT town, sum(days) FROM {READERS} WHERE branch = '{{0}}' GROUP BY 1 ORDER BY 2 DESC LIMIT 2",
        [("a",)],
        [("b",)],
    ),
    "a case": (
        f"""SELECT extract(dow FROM due) > 4, sum(CASE WHEN branch = '{{0}}' THEN days ELSE 0 END)
            FROM {LOANS} GROUP BY 1""",
        [("a",)],
        [("c",)],
    ),
}
UNSERVED = {
    f"SELECT count(DISTINCT reader) FROM {LOANS}": "distinct counts",
    f"SELECT count(*), max(fine) FROM {LOANS}": "quantiles",
    f"SELECT stddev(fine) FROM {LOANS}": "spreads",
    f'SELECT count(*) FROM "user" u LEFT JOIN {LOANS} ON reader = u.id': "outer join",
    f'SELECT count(*) FROM "user" u WHERE EXISTS (SELECT FROM {LOANS} WHERE reader = u.id)': "subquery",
    f"SELECT avg(n) FROM (SELECT count(*) n FROM {LOANS} GROUP BY reader) t": "grouped subquery",
    f"SELECT count(*) FROM {LOANS} WHERE fine > (SELECT avg(fine) FROM {LOANS})": "another aggregate",
    f"SELECT count(*) FROM {LOANS} WHERE \"Taken At\" <= '2025-03-31 23:59:59'": "whole buckets",
    f"SELECT count(*) FROM {LOANS} WHERE \"Taken At\" < '2025-03-31 10:17'": "more cells",
    f"SELECT count(*) FROM {LOANS} -- {'.' * 20_000}\nWHERE days = 3": "20,000 characters",
}


@pytest.fixture(scope="module")
def library(postgres, tmp_path_factory):
    database = postgres.create_database((HERE / "library.sql").read_text())
    with Proxy(postgres, database, tmp_path_factory.mktemp("library"), (HERE / "library.toml").read_text()) as proxy:
        yield proxy


def rehearsed(proxy, statements, time_zone="UTC", **budget):
    """A session of a new role that has rehearsed the statements."""
    proxy.new_noise = seeded(0)
    session = proxy.connect(proxy.role(**{"epsilon": HUGE_EPSILON, "accounting": "zcdp", **budget}), rehearse="on")
    session.execute(f"SET TimeZone = '{time_zone}'")
    for sql in statements:
        session.execute(sql)
    session.execute("RESET dp.rehearse")
    return session


def advice(session, column="definition", share=0.9):
    return [each for (each,) in session.execute(f"SELECT {column} FROM dp.advice({share})")]


def follow_advice(session, share=0.9):
    for definition in advice(session, share=share):
        session.execute(definition)


def assert_free_and_right(proxy, session, statements):
    before = value(session, "SELECT share_left FROM dp.budget")
    with proxy.plain() as plain:
        plain.execute(f"SET TimeZone = '{value(session, 'SHOW TimeZone')}'")
        for sql in statements:
            assert_same_rows(plain.execute(sql).fetchall(), session.execute(sql).fetchall(), 0.01)
            assert value(session, "SELECT share_left FROM dp.budget") == before, sql


def settings_of(name, which):
    return [TILES[name][0].format(*setting) for setting in TILES[name][which]]


@pytest.mark.slow
@pytest.mark.parametrize("name", TILES)
def test_the_views_serve_values_that_were_not_rehearsed(library, name):
    with rehearsed(library, settings_of(name, 1)) as session:
        follow_advice(session)
        assert_free_and_right(library, session, settings_of(name, 1) + settings_of(name, 2))


def test_a_whole_dashboard_under_summed_costs_in_another_time_zone(library):
    seen, unseen = ([sql for name in TILES for sql in settings_of(name, which)] for which in (1, 2))
    with rehearsed(library, seen, "Asia/Kathmandu", accounting="sum", epsilon=10**9) as session:
        assert not session.execute("SELECT * FROM dp.unserved").fetchall()
        assert {sql for served in advice(session, "statements") for sql in served} == set(seen)
        follow_advice(session)
        assert_free_and_right(library, session, seen + unseen)
        assert advice(session) == []


def test_what_no_view_can_serve_is_explained_apart(library):
    with rehearsed(library, [*UNSERVED, 'SELECT count(*) FROM "user"']) as session:
        assert advice(session, "statements") == [['SELECT count(*) FROM "user"']]
        assert f"dp.unserved has the {len(UNSERVED)}" in session.notices[-1]
        reasons = dict(session.execute("SELECT query, reason FROM dp.unserved"))
    assert len(reasons) == len(UNSERVED)
    for sql, words in UNSERVED.items():
        assert words in reasons[sql[:20_000]]


def test_the_choices_of_a_filter_take_little_from_the_numbers(library):
    choices, numbers = 'SELECT plan FROM "user" GROUP BY 1', f"SELECT branch, count(*) FROM {LOANS} GROUP BY 1"
    with rehearsed(library, [choices, numbers], epsilon=3) as session:
        shares = {served: share for [served], share in session.execute("SELECT statements, share FROM dp.advice(1)")}
    assert shares[choices] < shares[numbers] / 5


def test_the_value_of_a_mean_is_no_key(library):
    sql = f"SELECT branch, avg((fine > 5)::int) FROM {LOANS} GROUP BY 1"
    with rehearsed(library, [sql]) as session:
        [definition] = advice(session)
        assert definition.endswith("GROUP BY 1")
        follow_advice(session)
        assert_free_and_right(library, session, [sql])


def test_keys_with_no_list_need_a_delta(library):
    statements = ['SELECT town, count(*) FROM "user" GROUP BY 1', *settings_of("keys with no list", 1)]
    with rehearsed(library, statements, accounting="sum", delta=None) as session:
        assert "no delta" in dict(session.execute("SELECT query, reason FROM dp.unserved"))[statements[0]]
        follow_advice(session)
        assert_free_and_right(library, session, statements[1:])


@pytest.mark.parametrize(
    ("ranges", "unit"),
    [
        ([("2025-04-01", "2025-07-01")], "month"),
        ([("2025-04-01", "2025-07-01"), ("2025-01-01", "2025-10-01")], "quarter"),
        ([("2025-03-03", "2025-03-17")], "week"),
    ],
)
def test_the_grain_is_the_coarsest_that_the_filters_give_evidence_for(library, ranges, unit):
    with rehearsed(library, [TILES["months"][0].format(*each) for each in ranges]) as session:
        finest = max(zip(advice(session, "cells"), advice(session), strict=True))[1]
    assert f"date_trunc('{unit}', \"Taken At\")" in finest


def test_shares_keep_to_what_is_asked_left_and_allowed(library):
    statements = settings_of("months", 1) + settings_of("days", 1)
    with rehearsed(library, statements, accounting="sum", epsilon=10, query_epsilon=6) as session:
        assert Decimal("0.49") < sum(advice(session, "share", 0.5)) <= Decimal("0.5")
        assert spent(session) == 0
        session.execute('SELECT count(DISTINCT town) FROM "user"')
        assert Decimal("0.39") < sum(advice(session, "share", 1)) <= Decimal("0.4")
        follow_advice(session, 1)
    with rehearsed(library, statements, accounting="sum", epsilon=10, max_query_epsilon=2) as session:
        assert max(advice(session, "share")) == Decimal("0.2")
        follow_advice(session)
    with rehearsed(library, statements, accounting="sum", epsilon=10, min_query_epsilon=1) as session:
        assert advice(session, share=0.05) == []
        assert "below the least" in session.notices[-1]


@pytest.mark.parametrize(("accounting", "margin"), [("sum", "6"), ("zcdp", "13")])
def test_the_expected_noise_is_that_of_the_view(library, accounting, margin):
    sql = 'SELECT plan, count(*) FROM "user" GROUP BY 1'
    with rehearsed(library, [sql], accounting=accounting, epsilon=1, delta="1e-6") as session:
        assert advice(session, "noise", 0.5) == [f"count(*) +/-{margin}"]
        follow_advice(session, 0.5)
        assert value(session, 'SELECT dp.margin(count(*)) FROM "user" GROUP BY plan') == pytest.approx(int(margin), 0.1)


def test_a_statement_on_a_plain_view_is_advised_for_its_tables(library):
    with rehearsed(library, [f"CREATE VIEW late AS SELECT * FROM {LOANS} WHERE fine > 0"]) as session:
        session.execute("SET dp.rehearse = on; SELECT count(*) FROM late WHERE branch = 'a'; RESET dp.rehearse")
        follow_advice(session)
        before = spent(session)
        assert value(session, "SELECT count(*) FROM late WHERE branch = 'b'") > 900
        assert spent(session) == before


def test_a_name_that_is_taken_is_not_advised(library):
    with rehearsed(library, settings_of("days", 1)) as session, library.connect() as other:
        [name] = advice(session, "name")
        other.execute(f"CREATE VIEW {name} AS SELECT 1 AS one")
        assert advice(session, "name") == [f"{name}_2"]
        follow_advice(session)


def test_it_reads_no_private_table_and_no_other_role_s_history(library):
    with rehearsed(library, settings_of("a public table and a parent", 1)) as session, library.connect() as other:
        with library.plain() as plain, plain.transaction():
            plain.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            plain.execute(f'LOCK TABLE "user", renewals, {LOANS.removesuffix(" l")}')
            assert advice(session)
            plain.execute("SELECT")
        assert advice(other) == []
        assert "has asked nothing yet" in other.notices[-1]


@pytest.mark.parametrize("share", ["0", "1.5", "NULL", "'NaN'"])
def test_a_bad_share_is_refused(library, share):
    with library.connect() as session:
        assert failure(session, f"SELECT * FROM dp.advice({share})").sqlstate == "22023"


@pytest.mark.slow
@pytest.mark.parametrize("part", range(8))
def test_whatever_is_said_to_be_served_is(shop, part):
    """Over the SQL cases, which hold every kind of expression that a definition must restate."""
    cases = [case.values[0] for case in load() if not is_refusal(case)][part::8]
    for start in range(0, len(cases), 6):
        with rehearsed(shop, cases[start : start + 6], accounting="sum", epsilon=10**9) as session:
            reasons = dict(session.execute("SELECT query, reason FROM dp.unserved"))
            assert {sql: reason for sql, reason in reasons.items() if "would be refused" in reason} == {}
            served = [sql for statements in advice(session, "statements") for sql in statements]
            follow_advice(session)
            before = spent(session)
            for sql in served:
                # A value that few people have is not selected as a key, which advice cannot know.
                if "not among its keys" not in str(session.execute(f"EXPLAIN {sql}").fetchall()):
                    session.execute(sql)
                    assert spent(session) == before, sql
