"""Collations, grouping sets, inlined subqueries and equal values that look different, against plain PostgreSQL."""
# ruff: noqa: RUF001

import psycopg
import pytest

from tests.sql.schemas.club_generator import FENCE, Generator
from tests.support.answers import assert_same_rows, columns
from tests.support.proxy import failure, spent, value

SCHEMA = "club"
_NO_COLLATION, _TWO_COLLATIONS, _PAST_LIMIT = "42P22", "42P21", "54000"
_BPCHAR = psycopg.postgres.types["bpchar"].oid


def rows(cursor):
    """As the reference says, a key of type char with no length loses its padding."""
    unpadded = [column.type_code == _BPCHAR and column.display_size is None for column in cursor.description]
    return [[v.rstrip() if v and strip else v for v, strip in zip(row, unpadded, strict=True)] for row in cursor]


def assert_same_answer(session, plain, sql):
    truth, answer = plain.execute(sql.replace(FENCE, "OFFSET 0")), session.execute(sql)
    assert columns(answer) == columns(truth)
    assert_same_rows(rows(truth), rows(answer), ordered=sql.endswith("LIMIT 9"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM members WHERE nick || 'x' < 'c'",
        "SELECT count(*) FROM members WHERE concat(1, nick)::varchar < '1c'",
        "SELECT count(*) FILTER (WHERE town ILIKE 'ısparta'), count(*) FILTER (WHERE nick ~* '^É') FROM members",
        "SELECT count(*) FROM members WHERE greatest(motto, nick) < ANY (ARRAY['b', 'f'])",
        "SELECT count(*) FROM members WHERE motto > ALL (SELECT name FROM teams WHERE name < 'c')",
        "SELECT count(*) FROM members WHERE nick || town < 'c' COLLATE \"C\"",
        "SELECT count(*) FROM members WHERE nick < (SELECT 'c' COLLATE \"default\")",
        "SELECT count(*) FROM members WHERE lower(town) = lower('ISPARTA' COLLATE \"tr-x-icu\")",
        "SELECT count(*) FROM (SELECT motto FROM members UNION ALL SELECT nick FROM members) t WHERE motto < 'c'",
        "SELECT count(*) FROM (SELECT nick < town AS unused FROM members) t",
        "SELECT lower(town), count(*) FROM members GROUP BY 1 ORDER BY 1 LIMIT 9",
        "SELECT upper(m.nick), count(*) FROM members m JOIN teams t ON m.nick = t.motto GROUP BY 1",
        "SELECT upper(motto) FROM teams FULL JOIN (SELECT town motto FROM teams) b USING (motto)",
        "SELECT string_agg(name, ',' ORDER BY name || ''), string_agg(DISTINCT town, ',') FROM teams",
        "SELECT array_agg(DISTINCT x ORDER BY x DESC) FROM (SELECT (SELECT t.town) x FROM teams t) s",
        "SELECT min(nick || ''), max(nick || ''), max(nick COLLATE \"C\") FROM members",
        "SELECT a, count(*) FROM (SELECT string_agg(DISTINCT nick, ',') < 'c' a FROM members GROUP BY id) t GROUP BY a",
        "SELECT coalesce(k, 'all'), count(*) FROM (SELECT 'club'::text k FROM members) t GROUP BY ROLLUP (k)",
        "SELECT k, 1, count(k) FROM (SELECT 1 k FROM members) t GROUP BY ROLLUP (k)",
        f"SELECT a, b, count(*) FROM (SELECT nick a, nick b FROM members {FENCE}) t GROUP BY GROUPING SETS (a, b)",
        f"SELECT a + 1, b, count(*) FROM (SELECT level a, level + 1 b FROM members {FENCE}) t GROUP BY CUBE (a, b)",
        "SELECT name, town, count(*) FROM teams GROUP BY id, ROLLUP (town)",
        "SELECT (SELECT t.level), count(*) FROM members t WHERE (SELECT t.level) > 0 GROUP BY ROLLUP (level)",
        'SELECT motto COLLATE "C" < nick, count(*) FROM members GROUP BY ROLLUP (motto COLLATE "C", nick)',
        "SELECT count(*) FROM (SELECT DISTINCT round(score) FROM members) t",
        "SELECT count(DISTINCT (score, fee)), count(DISTINCT score) FROM members",
        "SELECT score::text, count(*) FROM members WHERE score = 0 GROUP BY 1",
        "SELECT fee::text, count(*) FROM members WHERE fee = 1.5 GROUP BY 1",
        "SELECT fee, count(*) FROM members WHERE fee = 1.5 AND fee::text = '1.50' GROUP BY 1",
        "SELECT extract(month FROM waited), count(*) FROM members WHERE waited = '30 days' GROUP BY 1",
    ],
)
def test_it_has_postgresqls_answer(session, plain, sql):
    assert_same_answer(session, plain, sql)


def test_questions_that_differ_in_a_collation_alone_share_no_release(session, plain):
    clauses = ["", *(f'COLLATE "{name}"' for name in ("default", "sv-x-icu"))]
    questions = [f"SELECT count(*) FROM members WHERE nick < 'f' {clause}" for clause in clauses]
    truths = [value(plain, sql) for sql in questions]
    assert len(set(truths)) == len(questions)
    assert [value(session, sql) for sql in questions] == truths


@pytest.mark.parametrize("person", [1, -1])
@pytest.mark.parametrize(
    "use",
    [
        *("count(nick < town)", "count(lower(nick || town))", "count(greatest(nick, town))", "count(nick ILIKE town)"),
        *("count(nick < ANY (SELECT name FROM teams))", "min(nick || town)", "count(concat(nick, town) ~ 'a')"),
        "count((SELECT 1 FROM teams ORDER BY name || nick LIMIT 1))",
    ],
)
def test_a_conflict_of_collations_is_refused_whoever_is_there(session, plain, use, person):
    assert failure(plain, f"SELECT {use} FROM members").sqlstate in (_NO_COLLATION, _TWO_COLLATIONS)
    before = spent(session)
    error = failure(session, f"SELECT {use} FROM members WHERE id = {person}")
    assert error.sqlstate == _NO_COLLATION and "COLLATE" in error.diag.message_hint
    assert spent(session) == before


@pytest.mark.parametrize(
    "rows",
    [
        "members WHERE login::text = 'APPLE'",
        "members WHERE login || 'x' = 'APPLEX'",
        "(SELECT login FROM members UNION ALL SELECT login FROM members) t WHERE login::text = 'APPLE'",
    ],
)
def test_a_nondeterministic_collation_is_not_dropped_in_silence(session, plain, rows):
    error = failure(session, f"SELECT count(*) FROM {rows}")
    assert error.sqlstate == "0A000" and "COLLATE" in error.diag.message_hint
    sql = """SELECT count(*) FROM members WHERE login::text COLLATE "default" = 'apple'"""
    assert value(session, sql) == value(plain, sql) > 0


def test_what_needs_no_collation_does_not_raise(session, plain):
    sql = "SELECT count(*) FROM members WHERE nick <> town"
    assert failure(plain, sql) is not None
    assert value(session, sql) == value(plain, sql.replace(" WHERE ", " WHERE '' COLLATE \"default\" || "))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT count(*) FROM members WHERE nick < 'c' COLLATE \"de-x-icu\"", "de-x-icu"),
        ("SELECT count(*) FROM members WHERE motto < 'c'::name::text", "cast"),
        ("SELECT count(DISTINCT (level, ARRAY[score])) FROM members", "float8[]"),
        ("SELECT (SELECT sum(t.k) FROM teams LIMIT 1) FROM (SELECT 1 k FROM teams) t", "outer query"),
    ],
)
def test_it_is_refused_where_postgresqls_answer_cannot_be_given(session, sql, cause):
    error = failure(session, sql)
    assert error.sqlstate == "0A000" and cause in error.diag.message_primary


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 100))])
def test_generated_statements_have_postgresqls_answers(session, plain, seed):
    generator, wrong, compared, refused = Generator(seed), [], 0, 0
    while compared < 25:
        sql = generator.statement()
        if error := failure(plain, sql):
            # Where PostgreSQL has no answer, the proxy must still not leave the upstream to raise.
            own = failure(session, sql) if error.sqlstate in (_NO_COLLATION, _TWO_COLLATIONS) else None
            if own and own.sqlstate not in (_NO_COLLATION, _TWO_COLLATIONS, _PAST_LIMIT):
                wrong.append(f"{sql}\n  {own}")
            continue
        compared += 1
        try:
            assert_same_answer(session, plain, sql)
        except (AssertionError, psycopg.Error) as difference:
            # PostgreSQL misses a conflict that no row reaches, or that a subquery hides.
            if getattr(difference, "sqlstate", None) in (_NO_COLLATION, _PAST_LIMIT):
                refused += 1
            else:
                wrong.append(f"{sql}\n  {difference}")
    assert not wrong, "\n".join(wrong)
    assert refused <= 5
