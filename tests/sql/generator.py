"""Random statements over the shop that the proxy should answer, with public keys and no operation that can raise."""

import random
from dataclasses import dataclass, field

_COLUMNS = {
    "customers": {
        "number": ["{}.age", "{}.income", "{}.score", "length({}.city)"],
        "label": ["{}.tier::text", "{}.region"],
        "test": ["{}.active", "{}.code = 'a'", "{}.city LIKE '%r%'", "{}.joined < '2023-09-01'"],
    },
    "orders": {
        "number": ["{}.total", "{}.id % 7", "{0}.shipped::date - {0}.placed", "extract(dow FROM {}.placed)"],
        "label": ["{}.status", "to_char({}.placed, 'YYYY-Q')", "extract(month FROM {}.placed)::text"],
        "test": ["{}.channel IN ('web', 'app')", "{}.shipped IS NULL", "{}.placed >= '2024-07-01'"],
    },
    "order_lines": {"number": ["{}.quantity", "{}.line"], "label": ["({}.product_id % 3)::text"], "test": []},
    "products": {"number": ["{}.price"], "label": ["{}.category"], "test": []},
    "regions": {"number": [], "label": ["upper({}.name)"], "test": ["{}.coast"]},
}
# For each table: the tables that join to it, with their column and its own.
_LINKS = {
    "customers": [("orders", "customer_id", "id"), ("regions", "name", "region"), ("customers", "id", "id")],
    "orders": [("customers", "id", "customer_id"), ("order_lines", "order_id", "id")],
    "order_lines": [("orders", "id", "order_id"), ("products", "id", "product_id")],
}
_PERSON = {"customers": "id", "orders": "customer_id"}


@dataclass
class Source:
    """A FROM clause, and the expressions of each kind that can be written over it."""

    sql: str
    person: str | None
    terms: dict[str, list[str]]
    tables: list[tuple[str, str]] = field(default_factory=list)


class Generator:
    def __init__(self, seed):
        self.random, self.aliases = random.Random(seed), 0

    def statement(self):
        source = self.source(depth=2)
        keys = list(dict.fromkeys(self.key(source) for _ in range(self.pick(0, 1, 1, 2))))
        measures = [self.aggregate(source) for _ in range(self.pick(1, 2, 3))]
        items = [f"{key} AS k{i}" for i, key in enumerate(keys)] + [f"{m} AS m{i}" for i, m in enumerate(measures)]
        grouping = self.pick("{}", "{}", "{}", "ROLLUP ({})").format(", ".join(keys))
        sql = f"SELECT {', '.join(items)}, count(*) AS n FROM {source.sql}{self.where(source)}"
        sql += f" GROUP BY {grouping}" if keys else ""
        return self.pick(
            sql,
            sql,
            f"WITH r AS ({sql}) SELECT *, n / nullif(sum(n) OVER (), 0), rank() OVER (ORDER BY n) FROM r",
            f"SELECT max(n), sum(m0), count(*) FROM ({sql}) r WHERE n > 20",
        )

    def pick(self, *options):
        return self.random.choice(options)

    def alias(self):
        self.aliases += 1
        return f"t{self.aliases}"

    def table(self, name):
        alias = self.alias()
        terms = {kind: [each.format(alias) for each in found] for kind, found in _COLUMNS[name].items()}
        return Source(f"{name} {alias}", name in _PERSON and f"{alias}.{_PERSON[name]}", terms, [(name, alias)])

    def source(self, depth):
        source = self.table(self.pick("customers", "orders", "orders", "order_lines"))
        for _ in range(self.pick(0, 1, 1, 2)):
            source = self.joined(source, depth)
        if depth and source.person and self.random.random() < 0.5:
            return self.pick(self.per_person, self.windowed, self.united, self.latest)(source, depth - 1)
        return source

    def joined(self, source, depth):
        kind = self.pick("JOIN", "JOIN", "LEFT JOIN")
        if depth and source.person and self.random.random() < 0.3:
            other = self.per_person(self.table("orders"), 0)
            on, person = f"{other.person} = {source.person}", source.person
        else:
            name, alias = self.pick(*(each for each in source.tables if each[0] in _LINKS))
            target, theirs, mine = self.pick(*_LINKS[name])
            other = self.table(target)
            on = f"{other.tables[0][1]}.{theirs} = {alias}.{mine}"
            person = source.person or (kind == "JOIN" and other.person)
        on += f" AND {self.test(other, 0)}" if other.terms["number"] and self.random.random() < 0.4 else ""
        terms = {each: source.terms[each] + other.terms[each] for each in source.terms}
        return Source(f"{source.sql} {kind} {other.sql} ON {on}", person, terms, source.tables + other.tables)

    def derived(self, query):
        """Of a query with the columns p, x, y and s."""
        alias = self.alias()
        terms = {"number": [f"{alias}.x", f"{alias}.y"], "label": [f"{alias}.s"], "test": []}
        return Source(f"({query}) {alias}(p, x, y, s)", f"{alias}.p", terms)

    def per_person(self, source, _):
        x, y = (f"{self.pick('sum', 'min', 'max', 'count')}({self.number(source, 1)})" for _ in range(2))
        label = self.label(source)
        label, by = self.pick((label, "1, 4"), (f"max({label})", "1"))
        having = self.pick("", "", " HAVING count(*) > 1")
        rows = f"FROM {source.sql}{self.where(source)}"
        return self.derived(f"SELECT {source.person}, {x}, {y}, {label} {rows} GROUP BY {by}{having}")

    def windowed(self, source, _):
        x, label = self.number(source, 1), self.label(source)
        function = self.pick("row_number()", "rank()", f"lag({x})", f"sum({x})", "count(*)", f"first_value({x})")
        frame = self.pick("", "", " ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING")
        window = f"{function} OVER (PARTITION BY {source.person} ORDER BY {x}{self.pick('', ' DESC')}, {label}{frame})"
        return self.derived(f"SELECT {source.person}, {x}, {window}, {label} FROM {source.sql}{self.where(source)}")

    def latest(self, source, _):
        items = f"{source.person}, {self.number(source, 1)}, {self.number(source, 0)}, {self.label(source)}"
        return self.derived(f"SELECT DISTINCT ON (1) {items} FROM {source.sql} ORDER BY 1, 2 DESC, 3, 4")

    def united(self, source, _):
        branches = (
            f"SELECT {each.person}, {self.number(each, 1)}, {self.number(each, 0)}, {self.label(each)} FROM {each.sql}"
            for each in (source, self.table(self.pick(*_PERSON)))
        )
        return self.derived(f" {self.pick('UNION ALL', 'UNION ALL', 'UNION', 'EXCEPT')} ".join(branches))

    def where(self, source):
        return self.pick("", f" WHERE {self.test(source, 2)}")

    def number(self, source, depth):
        if depth == 0:
            return f"({self.pick(*source.terms['number'])})"
        a, b = self.number(source, depth - 1), self.number(source, depth - 1)
        return self.pick(
            *(a, a, f"({a} + {b})", f"({a} - 3 * {b})", f"({a} / 4)", f"abs({a})", f"coalesce({a}, 5)"),
            *(f"least({a}, {b})", f"floor({a})", f"{a}::int", f"CASE WHEN {self.test(source, 0)} THEN {a} END"),
        )

    def label(self, source):
        a, b = (self.pick(*source.terms["label"]) for _ in range(2))
        return self.pick(a, a, a, f"coalesce({a}, 'none')", f"left({a}, 1)", f"nullif({a}, {b})")

    def key(self, source):
        return self.pick(
            self.label(source),
            self.label(source),
            self.test(source, 1),
            f"CASE WHEN {self.test(source, 0)} THEN {self.label(source)} ELSE 'other' END",
            f"width_bucket({self.number(source, 0)}, 0, 100, 4)",
        )

    def test(self, source, depth):
        if depth and (choice := self.random.random()) < 0.7:
            if choice < 0.25 and source.person:
                return self.subquery(source)
            a, b = self.test(source, depth - 1), self.test(source, depth - 1)
            return self.pick(f"({a} AND {b})", f"({a} OR {b})", f"(NOT {a})", f"({a} IS NOT TRUE)")
        x = self.number(source, 0)
        compared = f"{x} {self.pick('<', '>=', '<>')} {self.pick(1, 2, 3, 40)}"
        return f"({self.pick(*source.terms['test'], compared, compared, f'{x} IS NOT NULL', f'{x} IN (1, 2, 4)')})"

    def subquery(self, source):
        other = self.table(self.pick(*_PERSON))
        rows = f"FROM {other.sql} WHERE {self.test(other, 0)}"
        mine, x = f"{rows} AND {other.person} = {source.person}", self.number(source, 0)
        return self.pick(
            f"EXISTS (SELECT {mine})",
            f"(NOT EXISTS (SELECT {mine}))",
            f"({source.person} IN (SELECT {other.person} {rows}))",
            f"({x} > (SELECT min({self.number(other, 0)}) {mine}))",
            f"({x} > (SELECT count(*) / 100.0 {rows}))",
        )

    def aggregate(self, source):
        x = self.number(source, 2)
        # A private sum of no values is 0 where SQL's is NULL.
        call, around = self.pick(
            (f"sum({x})", "coalesce({}, 0)"),
            (f"sum({x})", "coalesce({}, 0)"),
            (f"avg({x})", "{}"),
            (f"count({x})", "{}"),
            (f"count(DISTINCT {source.person or self.label(source)})", "{}"),
            (f"count(DISTINCT {self.label(source)})", "{}"),
        )
        return around.format(call + self.pick("", "", f" FILTER (WHERE {self.test(source, 1)})"))
