"""Windows across people, one person's baskets, and columns of arrays, json and citext, against plain PostgreSQL."""

import pytest

from dpproxy.policy.draft import draft_policy
from tests.support.answers import assert_same_rows, columns
from tests.support.proxy import failure, spent

SCHEMA = "market"
SAME = [
    # one_person
    "SELECT avg(v) FROM (SELECT sum(paid) v FROM purchases GROUP BY basket_id) t",
    "SELECT count(DISTINCT basket_id) FROM purchases a JOIN purchases b USING (basket_id) WHERE a.ware < b.ware",
    "SELECT sum(paid) FROM purchases p WHERE NOT EXISTS (SELECT FROM refunds r WHERE r.basket_id = p.basket_id)",
    "SELECT sum(paid) FROM purchases WHERE basket_id IN (SELECT refunded_basket FROM refunds)",
    "SELECT avg(v) FROM (SELECT sum(paid) v FROM purchases GROUP BY buyer, receipt_no) t",
    # set operations and EXISTS
    """SELECT count(*) FROM (SELECT age FROM buyers UNION SELECT id FROM buyers WHERE id > 1990
       UNION SELECT ware FROM purchases UNION SELECT basket_id::int8 FROM refunds) t""",
    "SELECT age - 20 FROM buyers INTERSECT SELECT ware + 2 FROM purchases INTERSECT SELECT stall FROM buyers",
    "SELECT id FROM stalls INTERSECT SELECT ware - 5 FROM purchases",
    "SELECT EXISTS (SELECT FROM buyers WHERE age > 22), EXISTS (SELECT FROM buyers WHERE age > 99)",
    # aggregates as windows
    "SELECT count(*) FROM (SELECT height, avg(height) OVER (PARTITION BY age) a FROM buyers) t WHERE height > a + 3",
    "SELECT sum(share) FROM (SELECT paid / sum(paid) OVER () share FROM purchases) t",
    "SELECT avg(n) FROM (SELECT count(*) OVER (PARTITION BY stall, age > 22) n FROM buyers) t",
    # arrays
    "SELECT count(*) FILTER (WHERE 'cod' = ANY (likes)), count(likes && '{rye}' OR NULL), sum(sizes[2]) FROM buyers",
    "SELECT ware, count(*) FROM buyers, unnest(likes) ware GROUP BY 1",
    "SELECT array_to_string(likes, '+'), count(*) FROM buyers WHERE likes <> '{}' GROUP BY 1",
    "SELECT count(*) FILTER (WHERE words[1] < 'b'), count(*) FILTER (WHERE 'c' = ANY (words)) FROM buyers",
    "SELECT count(*) FROM buyers, unnest(words) word WHERE word < 'b'",
    "SELECT wares, wares[1], sign, sign -> 'open' FROM stalls",
    # json
    "SELECT form ->> 'diet', sum((form -> 'kids' ->> 0)::int), count(form #> '{kids,1}') FROM buyers GROUP BY 1",
    "SELECT d, count(*) FROM (SELECT form ->> 'diet' d FROM buyers GROUP BY id) t GROUP BY 1",
    # citext
    "SELECT count(*) FILTER (WHERE town = 'oSLO'), count(*) FILTER (WHERE town::text = 'Oslo') FROM buyers",
    "SELECT count(*) FILTER (WHERE town IN ('OSLO', 'ghent')), count(*) FILTER (WHERE town NOT LIKE 'o%') FROM buyers",
    "SELECT count(*) FILTER (WHERE town < 'H'), count(DISTINCT town), count(town ~ '^g' OR NULL) FROM buyers",
    "SELECT lower(town), count(*) FROM buyers GROUP BY town HAVING town <> 'GHENT'",
    "SELECT upper(town) FROM (SELECT DISTINCT town FROM buyers) t WHERE town LIKE 'O%'",
    "SELECT name::text FROM stalls WHERE name = 'Bread'",
    "SELECT count(*) FROM stalls WHERE name IN (SELECT name FROM stalls WHERE id = 2)",
    # a zone from a row
    "SELECT avg(extract(hour FROM seen AT TIME ZONE zone)) FROM buyers JOIN stalls s ON s.id = stall",
    # recursion
    """WITH RECURSIVE n(i) AS (SELECT 20 UNION ALL SELECT i + 2 FROM n WHERE i < 25)
       SELECT i, count(id) FROM n LEFT JOIN buyers ON age = i GROUP BY 1""",
    *(
        f"""WITH RECURSIVE one AS (SELECT id FROM stalls WHERE id = 1), t(x) AS (SELECT {first} UNION SELECT {step}
            FROM t WHERE {condition}) SELECT x FROM t, one"""
        for first, step, condition in [
            ("date '2024-01-31'", "(x + interval '1 month')::date", "x < '2024-06-01'"),
            ("date '2024-01-01'", "x - 7", "x - 7 >= date '2023-12-04'"),
            ("timestamptz '2024-01-01'", "x - interval '90 minutes'", "'2023-12-31 18:00' < x"),
            ("9", "x + 1", "x < 3"),
            ("0.5", "0.25 + x", "x <= (SELECT max(id) FROM stalls)"),
        ]
    ),
]
TILES = [
    "ntile(4) OVER (ORDER BY age)",
    "ntile(3) OVER (ORDER BY age DESC, id)",
    "ntile(3) OVER (ORDER BY age DESC NULLS LAST)",
    "ntile(5) OVER (ORDER BY born)",
    "ntile(4) OVER (ORDER BY seen DESC)",
    "ntile(2) OVER (PARTITION BY stall ORDER BY height)",
]
REFUSED = {
    "SELECT avg(v) FROM (SELECT sum(paid) v FROM purchases GROUP BY receipt_no) t": "one_person = true on receipt_no",
    "SELECT count(*) FROM purchases a JOIN purchases b USING (receipt_no)": "one_person = true",
    "SELECT count(*) FROM purchases JOIN buyers ON id = basket_id": "different people",
    "SELECT basket_id, sum(paid) FROM purchases GROUP BY 1": "individual people",
    "SELECT count(*) FROM (SELECT 1 FROM refunds GROUP BY basket_id) t": "IS NOT NULL",
    "SELECT ntile(4) OVER (ORDER BY age) FROM buyers": "individual people",
    "SELECT sum(q) FROM (SELECT ntile(4) OVER (ORDER BY age, height) q FROM buyers) t": "one number",
    "SELECT sum(a) FROM (SELECT avg(age) OVER (ORDER BY born) a FROM buyers) t": "PARTITION BY",
    "SELECT count(*) FROM (SELECT count(*) OVER (PARTITION BY height) n FROM buyers) t WHERE n = 1": "PARTITION BY",
    "SELECT age FROM buyers EXCEPT SELECT ware FROM purchases": "different people",
    "SELECT EXISTS (SELECT FROM buyers WHERE height = 171.5)": "not tied",
    "SELECT likes, count(*) FROM buyers GROUP BY 1": "Use unnest",
    "SELECT count(form::jsonb) FROM buyers": "->>",
    "SELECT count(ARRAY[form]) FROM buyers": "array of json",
    "SELECT count(replace(town, 'o', 'x')) FROM buyers": "replace(citext",
    "SELECT max(town) FROM buyers": "Cast it to text",
    "WITH RECURSIVE t(x) AS (SELECT 1 UNION SELECT x * 2 FROM t WHERE x < 9) SELECT x FROM t, stalls": "by a constant",
    "WITH RECURSIVE t(x) AS (SELECT 1 UNION SELECT x + 1 FROM t WHERE x > 0) SELECT x FROM t, stalls": "up to a limit",
}


@pytest.mark.parametrize("sql", SAME, ids=range(len(SAME)))
def test_the_answer_is_that_of_postgres(session, plain, sql):
    answer, truth = session.execute(sql), plain.execute(sql)
    assert columns(answer) == columns(truth)
    assert_same_rows(truth.fetchall(), answer.fetchall())


@pytest.mark.parametrize("window", TILES)
def test_tiles_have_equal_sizes_and_split_ties(session, plain, window):
    value = window.partition("ORDER BY ")[2].strip(")").split()[0]
    number = value if value in ("age", "height") else f"extract(doy FROM {value})"
    sql = f"SELECT q, count(*), avg(coalesce({number}, 30)) FROM (SELECT *, {window} q FROM buyers) t GROUP BY 1"
    assert_same_rows(plain.execute(sql).fetchall(), session.execute(sql).fetchall(), 0.02)


def test_tiles_are_null_where_too_few_people_give_the_cuts(proxy):
    sql = "SELECT q, count(*) FROM (SELECT ntile(4) OVER (ORDER BY age) q FROM buyers) t GROUP BY 1"
    with proxy.connect(epsilon="0.01", empty_groups="keep") as session:
        assert [tile for tile, count in session.execute(sql) if count] == [None]


def test_tiles_side_by_side_feed_one_release(session, plain):
    sql = """SELECT r, m, count(*) FROM (
                 SELECT ntile(2) OVER (ORDER BY max(basket_id)) r, ntile(2) OVER (ORDER BY sum(paid)) m
                 FROM purchases GROUP BY buyer) t GROUP BY 1, 2"""
    assert_same_rows(plain.execute(sql).fetchall(), session.execute(sql).fetchall(), 0.02)


@pytest.mark.parametrize("sql", REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_is_free_and_names_the_cure(session, sql):
    before = spent(session)
    error = failure(session, sql)
    assert error.sqlstate in ("42501", "0A000")
    said = f"{error.diag.message_primary} {error.diag.message_hint}"
    assert REFUSED[sql] in said and "opaque" not in said
    assert spent(session) == before


def test_a_citext_key_is_shown_in_lower_case(session):
    assert session.execute("SELECT town FROM buyers GROUP BY 1 ORDER BY town = 'OSLO' DESC LIMIT 1").fetchall() == [
        ("oslo",)
    ]


def test_init_proposes_one_person_and_leaves_it_to_the_operator(plain):
    plain.execute("ALTER TABLE purchases ADD FOREIGN KEY (buyer) REFERENCES buyers NOT VALID")
    draft = draft_policy(plain.info.dsn, "buyers")
    assert "\n# columns.receipt_no = { one_person = true }" in draft and "columns.ware" not in draft
