"""Statements over the town: chosen ones by family, and generated ones."""

import random

FAMILIES = {
    "sums": [
        "SELECT count(*), sum(amount), avg(units) FROM orders",
        "SELECT status, count(*), count(slot), sum(amount) FROM orders GROUP BY 1",
        "SELECT status, count(DISTINCT person), sum(units) FILTER (WHERE slot = 1) FROM orders GROUP BY 1",
        "SELECT status, slot > 0, stddev(amount) FROM orders GROUP BY 1, 2",
        "SELECT corr(amount, units), dp.margin(sum(amount)) FROM orders",
        "SELECT DISTINCT status FROM orders",
    ],
    "many_groups": [
        "SELECT date_trunc('week', placed), status, count(*), sum(amount) FROM orders GROUP BY 1, 2",
        "SELECT placed, count(DISTINCT person) FROM orders GROUP BY 1",
        "SELECT age, count(*) FROM people GROUP BY 1",
    ],
    "extreme_values": [
        "SELECT status, sum(exact), sum(ratio), sum(wait) FROM orders GROUP BY 1",
        "SELECT sum(amount * units), sum(amount / 3), sum(units::float8 / slot) FROM orders",
        "SELECT sum(tag::int), sum(exact::int), sum(ratio::numeric(8, 2)) FROM orders",
        "SELECT status, sum(amount * 0.001), sum(round(ratio::numeric, 1)) FROM orders GROUP BY 1",
    ],
    "cents_beyond_a_float": [
        "SELECT sum(amount) FROM orders, generate_series(1, 20)",
        "SELECT status, sum(amount) FROM orders, generate_series(1, 20) GROUP BY 1",
        "SELECT status, sum(amount) FROM people p JOIN orders ON person = p.id, generate_series(1, 20) GROUP BY 1",
        "SELECT status, sum(amount) FROM (SELECT DISTINCT ON (person) * FROM orders) o GROUP BY 1",
    ],
    "people_in_few_groups": [
        "SELECT status, count(DISTINCT person) FROM orders GROUP BY 1",
        "SELECT tag, count(DISTINCT person) FROM orders GROUP BY 1",
        "SELECT n, count(DISTINCT person) FROM orders JOIN generate_series(1, 62) n ON n > id % 62 GROUP BY 1",
        "SELECT n, count(DISTINCT person) FROM orders JOIN generate_series(1, 65) n ON n > id % 65 GROUP BY 1",
    ],
    "one_row": [
        "SELECT count(*), sum(age), sum(fee), sum(rate) FROM people",
        "SELECT tier, sum(age * 2 - fee), sum(CASE WHEN rate > 1 THEN 7 ELSE -2 END) FROM people GROUP BY 1",
        "SELECT level, count(*), sum(level) FROM people p LEFT JOIN cards c ON c.person = p.id GROUP BY 1",
        "SELECT count(*), avg(n) FROM (SELECT person, count(*) AS n FROM orders GROUP BY 1) o",
        "SELECT count(*) FROM (SELECT person, slot FROM orders WHERE slot = 1 GROUP BY 1, 2) o",
        "SELECT tier, count(DISTINCT p.id), sum(amount) FROM people p JOIN orders o ON o.person = p.id GROUP BY 1",
        "SELECT city, rate > 2, sum(units) FROM people p JOIN orders o ON o.person = p.id GROUP BY 1, 2",
    ],
    "nearly_one_row": [
        "SELECT count(*), sum(age) FROM people, products",
        "SELECT count(*) FROM people JOIN products ON weight = 2",
        "SELECT count(*) FROM people p LEFT JOIN products ON name = 'ale' OR p.age > 0",
        "SELECT count(*) FROM (SELECT id FROM people UNION ALL SELECT person FROM cards) u",
        "SELECT count(*) FROM (SELECT rank() OVER (PARTITION BY person ORDER BY slot) r FROM orders) o WHERE r = 1",
        "SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY person, slot) r FROM orders) o WHERE r = 1",
    ],
    "equal_values": [
        "SELECT exact, count(*) FROM orders GROUP BY 1",
        "SELECT wait, ratio * 0, count(*) FROM orders GROUP BY 1, 2",
        "SELECT exact::text, count(*) FROM orders WHERE exact = 1 GROUP BY 1",
        "SELECT CASE WHEN id > 0 THEN interval '2000 years' ELSE '3000 years' END, count(*) FROM people GROUP BY 1",
        "SELECT CASE WHEN id > 0 THEN 1.0 ELSE 1.00 END, count(*) FROM people GROUP BY 1",
        """SELECT count(*) FROM (
               SELECT id, s FROM people, (VALUES (interval '1 day'), ('2000 years -719999 days')) v(s)
               WHERE s = '1 day' GROUP BY 1, 2) g""",
    ],
    "joins": [
        "SELECT product, count(*), sum(quantity) FROM lines GROUP BY 1",
        "SELECT count(*), sum(grams) FROM parts",
        "SELECT weight, sum(grams) FROM parts, lines, products WHERE id = line_id AND name = product GROUP BY 1",
        "SELECT a.status, count(*) FROM orders a JOIN orders b USING (person, slot) GROUP BY 1",
        "SELECT count(*) FROM people p WHERE NOT EXISTS (SELECT FROM orders WHERE person = p.id AND units = 19)",
        "SELECT sum((SELECT max(units) FROM orders WHERE person = p.id)) FROM people p",
        "SELECT count(*) FROM (SELECT person, slot FROM orders EXCEPT SELECT person, level FROM cards) u",
    ],
    "outer_joins": [
        "SELECT status, count(*), count(o.id) FROM people p LEFT JOIN orders o ON o.person = p.id GROUP BY 1",
        "SELECT count(*), count(level), sum(units) FROM cards c FULL JOIN orders o ON o.person = c.person",
        "SELECT name, count(l.id), sum(quantity) FROM products LEFT JOIN lines l ON product = name GROUP BY 1",
        "SELECT count(*) FROM lines l RIGHT JOIN orders o ON o.id = order_id WHERE l.id IS NULL",
    ],
    "ties": [
        """SELECT status, count(*), sum(units) FROM (
               SELECT *, row_number() OVER (PARTITION BY person ORDER BY slot) r FROM orders) o
           WHERE r = 1 GROUP BY 1""",
        "SELECT sum(units) FROM (SELECT DISTINCT ON (person) units FROM orders ORDER BY person, status) o",
        "SELECT sum(abs(d)) FROM (SELECT units - lag(units) OVER (PARTITION BY person ORDER BY slot) d FROM orders) o",
        "SELECT sum(s) FROM (SELECT sum(units) OVER (PARTITION BY person ROWS 1 PRECEDING) s FROM orders) o",
        "SELECT sum(units) FROM people p, LATERAL (SELECT * FROM orders WHERE person = p.id ORDER BY slot LIMIT 2) o",
        "SELECT sum(length(m::text)) FROM (SELECT max(exact) m FROM orders WHERE exact = 1 GROUP BY person) o",
    ],
    "several_releases": [
        "SELECT status, slot = 1, count(*) FROM orders GROUP BY CUBE (1, 2)",
        "SELECT tag, status, sum(units) FROM orders GROUP BY GROUPING SETS ((1), (2), ())",
        "SELECT count(*) FROM orders WHERE amount > (SELECT avg(amount) FROM orders)",
        """SELECT status, sum(units) FROM orders
           WHERE status IN (SELECT status FROM orders GROUP BY 1 ORDER BY count(*) DESC LIMIT 2) GROUP BY 1""",
    ],
    "selected_keys": [
        "SELECT tag, count(*), sum(amount) FROM orders GROUP BY 1",
        "SELECT city, count(*) FROM people GROUP BY 1",
        "SELECT tag, status, slot, count(DISTINCT person) FROM orders GROUP BY 1, 2, 3",
        "SELECT DISTINCT units FROM orders",
    ],
    "distinct_counts": [
        "SELECT count(DISTINCT tag), count(DISTINCT id) FROM orders",
        "SELECT status, count(DISTINCT amount) FROM orders GROUP BY 1",
        "SELECT tier, count(DISTINCT city) FROM people GROUP BY 1",
    ],
    "ranks": [
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) FROM orders",
        "SELECT status, percentile_disc(0.9) WITHIN GROUP (ORDER BY placed) FROM orders GROUP BY 1",
        "SELECT min(ratio), max(units) FROM orders",
        "SELECT tier, max(age), bool_or(rate > 4) FROM people GROUP BY 1",
        "SELECT status, mode() WITHIN GROUP (ORDER BY tag) FROM orders GROUP BY 1",
    ],
}

ACROSS_PEOPLE = [
    "SELECT count(*) FROM orders a JOIN orders b ON a.slot = b.slot",
    "SELECT count(*) FROM people p JOIN orders o ON o.person = p.id + 1",
    "SELECT count(*) FROM people p JOIN (SELECT slot + 1 AS person FROM orders) o ON o.person = p.id",
    "SELECT count(*) FROM people a LEFT JOIN people b ON b.id = 1 WHERE b.id IS NULL",
    "SELECT count(*) FROM people WHERE EXISTS (SELECT FROM people WHERE id = 1)",
    "SELECT count(*) FROM people WHERE id NOT IN (SELECT person FROM people p LEFT JOIN cards ON false WHERE p.id = 1)",
    "SELECT sum(r) FROM (SELECT row_number() OVER (ORDER BY id) r FROM people) p",
    "SELECT sum(id) FROM (SELECT id FROM people ORDER BY id LIMIT 3) p",
    "SELECT count(*) FROM products WHERE NOT EXISTS (SELECT FROM people WHERE id = 1)",
    "SELECT count(*) FROM products LEFT JOIN people ON id = 1",
    "SELECT count(*) FROM (SELECT city FROM people EXCEPT SELECT city FROM people WHERE id = 3) p",
    """SELECT sum((SELECT count(*) FROM orders mine, orders theirs WHERE mine.person = p.id AND theirs.person = 1))
       FROM people p""",
]

_FIRST_THREE = "at >= '2026-03-01 00:00Z' AND at < '2026-03-04 00:00Z'"
DAY_BY_DAY = [
    f"SELECT page, count(*), sum(ms) FROM visits WHERE {_FIRST_THREE} GROUP BY 1",
    f"SELECT ms / 300, count(*), count(DISTINCT page) FROM visits WHERE {_FIRST_THREE} GROUP BY 1",
    f"SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY ms) FROM visits WHERE {_FIRST_THREE}",
    f"SELECT avg(ms + 9000), stddev(ms) FROM visits WHERE {_FIRST_THREE}",
    "SELECT count(DISTINCT person) FROM visits WHERE at >= '2026-03-02 00:00Z' AND at < '2026-03-03 00:00Z'",
    "SELECT count(*) FROM visits WHERE at BETWEEN '2026-03-02 00:00Z' AND '2026-03-03 00:00Z'",
    "SELECT at::date, count(*) FROM visits WHERE at::date IN ('2026-03-02', '2026-03-04') GROUP BY 1",
]
ACROSS_DAYS = [
    f"SELECT page, count(DISTINCT person) FROM visits WHERE {_FIRST_THREE} GROUP BY 1",
    f"SELECT n % 2, count(*) FROM (SELECT count(*) n FROM visits WHERE {_FIRST_THREE} GROUP BY person) v GROUP BY 1",
    f"""SELECT page, sum(ms) FROM (
            SELECT DISTINCT ON (person) * FROM visits WHERE {_FIRST_THREE} ORDER BY person, at) v GROUP BY 1""",
    f"SELECT tier, count(*) FROM people JOIN visits ON person = id WHERE {_FIRST_THREE} GROUP BY 1",
    f"SELECT count(*) FROM people WHERE NOT EXISTS (SELECT FROM visits WHERE person = id AND {_FIRST_THREE})",
]

_ORDERS = [
    "orders",
    "(SELECT * FROM orders UNION ALL SELECT * FROM orders WHERE slot = 1)",
    "(SELECT DISTINCT ON (person) * FROM orders ORDER BY person, slot)",
    "(SELECT DISTINCT ON (person, status) * FROM orders)",
    "(SELECT * FROM (SELECT *, ntile(2) OVER (PARTITION BY person ORDER BY status) n FROM orders) t WHERE n = 1)",
    "(SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY person) n FROM orders) t WHERE n = 1)",
]
_ORDER_COLUMNS = (
    ["o.status", "o.tag", "o.slot", "o.exact", "o.wait", "o.amount > 30", "date_trunc('month', o.placed)"],
    ["o.amount", "o.exact", "o.ratio", "o.units", "o.slot"],
)
_JOINED = {
    "people p ON p.id = o.person": (["p.tier", "p.city", "p.age / 50"], ["p.age", "p.fee", "p.rate"]),
    "cards c ON c.person = o.person": (["c.level"], ["c.level"]),
    "lines l ON l.order_id = o.id": (["l.product"], ["l.quantity"]),
    "orders b ON b.person = o.person AND b.placed = o.placed": (["b.status"], ["b.units"]),
    "products d ON d.weight = o.slot": (["d.name"], ["d.weight"]),
    "(SELECT person, count(*) n FROM orders GROUP BY 1) s ON s.person = o.person": (["s.n > 3"], ["s.n"]),
}
_NUMBERS = ["{0}", "{0}", "-{0}", "{0} * {1}", "{0} - {1}", "{0} / {1}", "coalesce({0}, 5)", "least({0}, 3)"]
_AGGREGATES = [
    "count(*)",
    "count({})",
    "count(DISTINCT o.person)",
    "count(DISTINCT {})",
    "sum({})",
    "sum({})",
    "avg({})",
    "var_pop({})",
    "min({})",
    "max({})",
    "percentile_cont(0.25) WITHIN GROUP (ORDER BY {})",
]
_CONDITIONS = [
    "{} > 0",
    "{} IS NOT NULL",
    "o.status IN ('paid', 'lost')",
    "o.slot = 1",
    "o.person <> 4",
    "EXISTS (SELECT FROM lines x WHERE x.order_id = o.id AND x.quantity > 1)",
    "o.person IN (SELECT person FROM cards WHERE level > 0)",
    "{} < (SELECT avg(age) FROM people)",
]
_GROUPINGS = ["{}", "{}", "{}", "ROLLUP ({})"]


def generated(seed):
    rng = random.Random(seed)
    source, (keys, columns) = f"{rng.choice(_ORDERS)} o", map(list, _ORDER_COLUMNS)
    for joined in rng.sample(sorted(_JOINED), rng.randrange(3)):
        source += f" {rng.choice(['JOIN', 'LEFT JOIN'])} {joined}"
        keys += _JOINED[joined][0] * 2
        columns += _JOINED[joined][1] * 2

    def fill(templates):
        return rng.choice(templates).format(rng.choice(_NUMBERS).format(*rng.choices(columns, k=2)))

    def aggregate():
        return fill(_AGGREGATES) + (f" FILTER (WHERE {fill(_CONDITIONS[:5])})" if rng.random() < 0.2 else "")

    chosen = list(dict.fromkeys(rng.choices(keys, k=rng.randrange(3))))
    sql = f"SELECT {', '.join([*chosen, *(aggregate() for _ in range(rng.randint(1, 2)))])} FROM {source}"
    if rng.random() < 0.5:
        sql += f" WHERE {fill(_CONDITIONS)}"
    return sql + (f" GROUP BY {rng.choice(_GROUPINGS).format(', '.join(chosen))}" if chosen else "")
