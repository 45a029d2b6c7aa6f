"""With the noise taken out, an answer from a view is PostgreSQL's. What a view does not determine is a new release."""

import random

import pytest

from tests.derived.market import JOINED, assert_like_postgres, exact_session, is_derived, make_view
from tests.support.noise import NoNoise, seeded
from tests.support.proxy import failure, spent, value

MEASURES = "count(*) AS n, count(total) AS priced, sum(total) AS revenue, sum(units) AS units"
MONTHLY = f"SELECT date_trunc('month', placed) AS month, tier, channel, good, {MEASURES} {JOINED} GROUP BY 1, 2, 3, 4"
PARTLY_LISTED = (
    f"SELECT town, state, date_trunc('month', ends) AS month, member, {MEASURES} {JOINED} GROUP BY 1, 2, 3, 4"
)
FILTERED = f"""SELECT day, channel, {MEASURES}, count(*) FILTER (WHERE state = 'paid') AS paid FROM sales
               WHERE day >= '2025-03-15' AND channel IN ('web', 'app') GROUP BY 1, 2"""
CASES = {
    MONTHLY: {
        "SELECT count(*), sum(total), avg(total), sum(total) / sum(units) FROM sales": True,
        f"SELECT upper(tier), sum(CASE WHEN channel = 'web' THEN total ELSE 0 END) {JOINED} GROUP BY ROLLUP (1)": True,
        "SELECT sum(CASE channel WHEN 'web' THEN 2 WHEN 'app' THEN units END), sum(total * 1.2) FROM sales": True,
        "SELECT to_char(placed, 'YYYY \"Q\"Q'), count(*) FILTER (WHERE good > 3) FROM sales GROUP BY 1": True,
        "SELECT count(*) FROM sales WHERE placed::date BETWEEN '2025-02-01' AND '2025-04-30'": True,
        "SELECT count(*) FROM sales WHERE extract(month FROM placed) IN (2, 3) OR placed >= date '2025-11-01'": True,
        "SELECT aisle, sum(total) FROM sales JOIN goods g ON g.id = good WHERE price > 2 GROUP BY 1": True,
        "SELECT label, count(*) FROM sales JOIN labels USING (good) GROUP BY 1": True,
        "SELECT count(*) FROM sales WHERE good IN (SELECT good FROM labels)": True,
        "SELECT count(s.id) FROM (SELECT * FROM sales) s LEFT JOIN buyers b ON b.id = buyer WHERE tier <> 'gold'": True,
        "SELECT count(*) FROM sales WHERE placed BETWEEN '2025-02-01' AND '2025-04-30'": False,
        "SELECT count(*) FROM sales WHERE placed > '2025-02-01' AND placed < '2025-05-01'": False,
        "SELECT count(*) FROM sales WHERE placed >= '2025-02-01' AND placed <= '2025-05-01'": False,
        "SELECT extract(dow FROM placed), count(*) FROM sales GROUP BY 1": False,
        "SELECT date_trunc('month', placed + interval '1 hour'), count(*) FROM sales GROUP BY 1": False,
        "SELECT count(*) FROM sales JOIN goods g ON g.id = gift": False,
        "SELECT sum(price) FROM sales JOIN goods g ON g.id = good": False,
        "SELECT count(DISTINCT buyer) FROM sales": False,
        "SELECT tier, count(*) FROM buyers GROUP BY 1": False,
        "SELECT count(*) FROM buyers b LEFT JOIN sales s ON s.buyer = b.id": False,
        "SELECT count(*) FROM sales a JOIN sales b USING (buyer) WHERE a.channel = 'web'": False,
        "SELECT count(*) FROM sales s WHERE EXISTS (SELECT FROM sales t WHERE t.buyer = s.buyer AND t.good = 1)": False,
        "SELECT sum(total + units) FROM sales": False,
        "SELECT stddev(total) FROM sales": False,
    },
    PARTLY_LISTED: {
        "SELECT count(*), sum(total) FROM sales": True,
        f"SELECT member, count(*) {JOINED} WHERE town IN ('Arles', 'Cork') AND state = 'paid' GROUP BY 1": True,
        "SELECT count(*) FROM sales WHERE ends >= '2025-03-01' AND ends < '2025-07-01'": True,
        f"SELECT count(*) {JOINED} WHERE member IS NOT TRUE": True,
        "SELECT count(*) FROM sales WHERE ends >= '2025-03-01'": False,
        "SELECT count(ends) FROM sales": False,
        "SELECT count(*) FROM sales WHERE state <> 'open'": False,
        "SELECT count(*) FROM sales WHERE state = 'lost'": False,
        f"SELECT count(*) {JOINED} WHERE upper(town) = 'CORK'": False,
    },
    FILTERED: {
        "SELECT sum(total) FROM sales WHERE channel = 'web' AND day > '2025-03-14'": True,
        "SELECT to_char(day, 'Dy'), count(*) FROM sales WHERE channel = 'app' AND day > '2025-06-04' GROUP BY 1": True,
        "SELECT count(*) FROM sales WHERE channel = 'web' AND day >= '2025-04-01' AND state = 'paid'": True,
        "SELECT sum(total) FROM sales WHERE channel = 'web' AND day >= '2025-03-14'": False,
        "SELECT sum(total) FROM sales WHERE day >= '2025-04-01'": False,
        "SELECT sum(total) FROM sales WHERE channel <> 'web' AND day >= '2025-04-01'": False,
        "SELECT sum(total) FROM sales WHERE channel = 'web' AND day >= '2025-04-01' AND state = 'paid'": False,
    },
}


@pytest.mark.parametrize("accounting", ["sum", "zcdp"])
@pytest.mark.parametrize("view", CASES, ids=["monthly", "partly listed", "filtered"])
def test_what_a_view_determines(market, view, accounting):
    with exact_session(market, accounting) as session:
        make_view(session, view)
        assert {sql: is_derived(session, sql) for sql in CASES[view]} == CASES[view]
        before = spent(session)
        for sql in (sql for sql, derived in CASES[view].items() if derived):
            assert_like_postgres(market, session, sql)
        assert spent(session) == before


def test_a_view_of_one_time_zone_does_not_answer_in_another(market):
    sql = "SELECT count(*) FROM sales WHERE paid >= '2025-03-01' AND paid < '2025-11-01'"
    with exact_session(market, zone="Europe/Paris") as session:
        make_view(session, "SELECT paid::date AS day, count(*) FROM sales GROUP BY 1")
        assert is_derived(session, sql)
        assert_like_postgres(market, session, sql)
        assert not is_derived(session, sql.replace("-01'", "-01Z'"))
        session.execute("SET TimeZone = 'UTC'")
        assert not is_derived(session, sql)


def test_noisy_tiles_agree_with_each_other_and_with_the_view(market):
    market.new_noise = seeded(0)
    with market.connect(market.role(query_epsilon=2)) as session:
        name = make_view(session, MONTHLY)
        total = value(session, "SELECT sum(units) FROM sales")
        assert f"Derived from the view {name}, made just now." in session.notices[-1]
        assert total == value(session, f"SELECT sum(units) FROM {name}")
        assert value(session, f"SELECT min(n) FROM {name}") < 0
        session.execute("SET dp.empty_groups = 'keep'")
        assert total == sum(units for _, units in session.execute("SELECT channel, sum(units) FROM sales GROUP BY 1"))
        one, four = (
            value(session, f"SELECT dp.margin(sum(total)) FROM sales WHERE good IN ({goods})")
            for goods in ("1", "1, 2, 3, 4")
        )
        assert four == pytest.approx(2 * one, rel=0.01)
        session.execute("SET dp.fresh = on; SELECT sum(units) FROM sales")
        assert spent(session) == 4


def test_explain_names_the_view_or_says_why_not(market):
    with exact_session(market) as session:
        coarse = make_view(session, "SELECT channel, sum(total) FROM sales GROUP BY 1")
        make_view(session, MONTHLY)
        explained = [line for (line,) in session.execute("EXPLAIN SELECT sum(total) FROM sales")]
        assert explained == ["Cost: epsilon 0", f"Derived from the view {coarse}, made just now"]
        explained = [line for (line,) in session.execute("EXPLAIN SELECT sum(total) FROM sales WHERE units = 2")]
        assert explained[1].startswith("Not from the view") and "its keys do not determine units" in explained[1]


UNITS = ["day", "week", "month", "quarter"]
FACETS = {
    "tier": ["tier = 'gold'", "tier <> 'plus'", "tier LIKE '%s%'", "tier IN ('basic', 'silver')"],
    "town": [
        "town = 'Cork'",
        "town IS NULL",
        "town NOT IN ('Bern')",
        "lower(town) = 'cork'",
        "town IN ('Arles', 'Bern')",
    ],
    "member": ["member", "NOT member", "member IS NULL", "coalesce(member, true)"],
    "channel": ["channel = 'web'", "channel > 'b'", "channel IN ('app', 'shop')"],
    "state": ["state = 'paid'", "state IS DISTINCT FROM 'open'", "state IS NOT NULL"],
    "gift": ["gift < 3", "gift IS NULL", "gift = good"],
    "good": ["good % 2 = 0", "good BETWEEN 2 AND 4", "good NOT IN (SELECT good FROM labels)"],
}
KEYS = {
    "tier": "left(tier, 1)",
    "member": "member",
    "channel": "channel = 'web'",
    "gift": "gift > 2",
    "good": "good / 3",
}
AGGREGATES = ["count(*)", "sum(total)", "avg(total)", "sum(units)", "count(total)"]


def time_filter(rng, column):
    def edge():
        day = f"2025-{rng.randint(2, 11):02}-{rng.choice(['01'] * 4 + ['03', '30'] if rng.random() < 0.9 else ['15'])}"
        return day.replace("02-30", "02-28") + rng.choice([""] * 8 + [" 01:00", " 23:59:59.999999"])

    low, high = sorted((edge(), edge()))
    subject = rng.choice([column, column, f"{column}::date", f"date_trunc('{rng.choice(UNITS)}', {column})"])
    # The bucket of an infinite moment is NULL beside private rows, in a new release too.
    subject = column if column == "ends" and "trunc" in subject else subject
    return rng.choice([
        f"{subject} >= '{low}' AND {subject} < '{high}'",
        f"{subject} >= '{low}' AND {subject} < '{high}'",
        f"{subject} BETWEEN '{low}' AND '{high}'",
        f"NOT ({subject} {rng.choice(['<', '<='])} '{low}')",
        f"extract({rng.choice(['month', 'quarter', 'isodow'])} FROM {column}) < 3",
    ])  # fmt: skip


def generated(seed):
    """A view, and statements that it nearly or wholly determines."""
    rng = random.Random(seed)
    column, facets = rng.choice(["day", "placed", "paid", "ends"]), rng.sample(list(FACETS), 3)
    bucket = rng.choice([f"{column}::date", *(f"date_trunc('{unit}', {column})" for unit in UNITS)])
    own = rng.choice(["true", "true", rng.choice(FACETS[facets[0]]), f"{column} >= '2025-02-01'"])
    view = f"SELECT {bucket} AS at, {', '.join(facets)}, {MEASURES} {JOINED} WHERE {own} GROUP BY 1, 2, 3, 4"

    def statement():
        def condition():
            return rng.choice(FACETS[rng.choice([*facets, *facets, rng.choice(list(FACETS))])])

        filters = [own] * (rng.random() < 0.8) + [condition() for _ in range(rng.randrange(2))]
        filters += [time_filter(rng, column)] * (rng.random() < 0.6)
        by_time = [f"date_trunc('{rng.choice(UNITS[1:])}', {column})", f"to_char({column}, 'YYYY-MM')"] * (
            column != "ends"
        )
        keys = rng.sample([*by_time, *(KEYS[facet] for facet in facets if facet in KEYS), "1 + 1"], rng.randrange(2))
        aggregates = ["count(*)", rng.choice(AGGREGATES), f"count(*) FILTER (WHERE {condition()})"][: rng.randint(1, 3)]
        grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
        return f"SELECT {', '.join(keys + aggregates)} {JOINED} WHERE {' AND '.join(filters) or 'true'}{grouping}"

    return rng.choice(["UTC", "Europe/Paris", "America/Santiago"]), view, [statement() for _ in range(25)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 60))])
def test_generated_views_and_statements(market, seed):
    zone, view, statements = generated(seed)
    market.new_noise = NoNoise
    with exact_session(market, ("sum", "zcdp")[seed % 2], zone) as session, market.plain() as plain:
        make_view(session, view)
        derived = [sql for sql in statements if is_derived(session, sql)]
        plain.execute(f"SET TimeZone = '{zone}'")
        for sql in derived:
            if all(None not in row[-3:] for row in plain.execute(sql)):
                assert_like_postgres(market, session, sql)
    assert derived or seed >= 3


def test_a_share_that_is_not_left_is_refused_with_the_share_that_is(market):
    create = "CREATE MATERIALIZED VIEW {} WITH (share = {}) AS SELECT channel, count(*) FROM sales GROUP BY 1"
    with market.connect(market.role(epsilon=2, accounting="zcdp")) as session:
        session.execute(create.format("most_of_it", 0.825))
        error = failure(session, create.format("the_rest", 0.5))
        assert error.sqlstate == "53400" and "share = 0.175" in error.diag.message_hint
        session.execute(create.format("the_rest", 0.175))
