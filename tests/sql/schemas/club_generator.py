"""Random statements over the club that mix collations, grouping sets and subqueries that the proxy inlines."""
# ruff: noqa: RUF001

import random
from dataclasses import dataclass

FENCE = "/* fence */"
"""Ends each subquery. PostgreSQL before 18 can confuse the columns of one that it inlines under grouping sets."""

_WORDS = ["'apple'", "'b'", "'Éclair'", "'é'", "'I'", "'ı'", "'Z'", "'ä'", "'isparta'"]
_COLLATIONS = ['"C"', '"default"', '"en-x-icu"', '"tr-x-icu"', '"sv-x-icu"']
# In these, T is a text, B a condition, N a number, W a word and K a collation.
_TEXTS = [
    *("({T} || {T})", "({T} || {N})", "concat({T}, {T})", "concat_ws('-', {T}, {W})", "format('%s.', {T})"),
    *("lower({T})", "upper({T})", "initcap({T})", "greatest({T}, {T})", "least({T}, {W})", "coalesce({T}, {T})"),
    *("nullif({T}, {T})", "{T}::varchar", "{T}::varchar(3)", "{T}::text", "left({T}, 2)", "btrim({T}, {W})"),
    *("trim(leading {W} from {T})", "substring({T} from 2)", "substring({T} from '\\w+')", "replace({T}, {W}, 'I')"),
    *("regexp_replace({T}, '[[:upper:]]', '_')", "(regexp_match({T}, '[[:lower:]]+'))[1]", "{N}::text"),
    *("CASE WHEN {B} THEN {T} ELSE {T} END", "CASE {T} WHEN {W} THEN {W} ELSE {T} END", "(ARRAY[{T}, {T}])[2]"),
    *("array_to_string(string_to_array({T}, ' '), 'I')", "overlay({T} placing {W} from 2)", "(SELECT {T})"),
    *("({T} COLLATE {K})", "({W} COLLATE {K})", "upper({W} COLLATE {K})", "(SELECT min(name) FROM teams)"),
    "(SELECT max(town COLLATE {K}) FROM teams)",
]
_CONDITIONS = [
    *("{T} < {T}", "{T} >= {W}", "{T} < {W}", "{T} = {T}", "{T} BETWEEN {W} AND {T}", "{T} IN ({W}, {W})"),
    *("{T} ILIKE 'i%'", "{T} NOT ILIKE '%É%'", "{T} ILIKE {T}", "{T} LIKE '%a%'", "{T} ~* 'é|ı'", "{T} ~ '^\\w+$'"),
    *("{T} !~* ('İ' COLLATE {K})", "{T} < ANY (ARRAY[{W}, {W}])", "{T} >= ALL (ARRAY[{T}, {W}])"),
    *(
        "{T} ILIKE ANY (ARRAY['é%', 'ı%'])",
        "{T} > ALL (SELECT name FROM teams WHERE id < 3)",
        "({T}, {T}) < ({W}, {T})",
    ),
    *("{T} < ANY (SELECT motto FROM teams WHERE id < 3)", "{T} IN (SELECT lower(town) FROM teams)"),
    *("ARRAY[{T}::text] < ARRAY[{W}]", "{N} > 1", "({B} OR {B})"),
]
_NUMBERS = ["({N} + 1)", "length({T})", "coalesce({N}, 0)", "({B})::int"]
_GROUPINGS = [
    *("{0}, {1}, {2}", "ROLLUP ({0}, {1}, {2})", "CUBE ({0}, {1}), {2}", "GROUPING SETS (({0}), ({1}), ({2}))"),
    *(
        "GROUPING SETS (({0}, {1}), ({1}, {2}), ())",
        "{0}, ROLLUP (({1}, {2}))",
        "DISTINCT ROLLUP ({0}, {1}), ROLLUP ({2})",
    ),
]


@dataclass
class Source:
    sql: str
    texts: list[str]
    numbers: list[str]
    is_private: bool


class Generator:
    def __init__(self, seed):
        self.random, self.aliases = random.Random(seed), 0

    def statement(self):
        source = self.source(depth=2)
        shapes = [self.counts, self.groups, self.grouping_sets, self.grouping_sets]
        if not source.is_private:
            shapes += [self.sorted_values, self.ranks]
        return self.random.choice(shapes)(source)

    def counts(self, source):
        counts = [self.fill("count(*) FILTER (WHERE {B})", source), self.fill("count(DISTINCT {T})", source)]
        return f"SELECT {', '.join(counts)} FROM {source.sql}"

    def groups(self, source):
        return self.fill("SELECT {T}, count(*) FROM ", source) + source.sql + self.fill(" WHERE {B} GROUP BY 1", source)

    def grouping_sets(self, source):
        columns = source.texts + source.numbers
        keys = [self.random.choice([*columns, f"({self.random.choice(columns)} || 'x')"]) for _ in range(3)]
        a, b, c = self.random.sample(keys, 3)
        derived = [
            *(f"coalesce({a}::text, {b}::text, 'all')", f"({a} || 'x')", f"{a} IS NULL", f"grouping({a}, {b})"),
            *(f"(SELECT {c}::text)" if c in columns else c, f"count({a})", f"count(*) OVER (PARTITION BY {b})"),
            *("'apple'::text", f"lower({a}::text)"),
        ]
        items = ", ".join([*keys, *self.random.sample(derived, 2), "count(*)"])
        having = self.random.choice(["", "", f" HAVING {a} IS NOT NULL OR {b} IS NULL"])
        grouping = self.random.choice(_GROUPINGS).format(*keys)
        return f"SELECT {items} FROM {source.sql} GROUP BY {grouping}{having}"

    def sorted_values(self, source):
        x = self.fill("{T}", source) + "::text"
        calls = [
            *(f"string_agg({x}, ',' ORDER BY {x})", f"string_agg(DISTINCT {x}, ',')", f"min({x})", f"upper(max({x}))"),
            *(f"array_agg(DISTINCT {x} ORDER BY {x} DESC)", f"lower(percentile_disc(0.4) WITHIN GROUP (ORDER BY {x}))"),
            *(f"upper((array_agg({x} ORDER BY {x}))[2])", f"lower(string_agg({x}, '' ORDER BY {x} COLLATE \"C\"))"),
        ]
        return f"SELECT {', '.join(self.random.sample(calls, 2))} FROM {source.sql}"

    def ranks(self, source):
        x = self.fill("{T}", source) + "::text"
        windows = [f"rank() OVER (ORDER BY {x})", f"upper(lag({x}) OVER (ORDER BY {x}))", f"max({x}) OVER () < 'é'"]
        return f"SELECT {x}, {self.random.choice(windows)} FROM {source.sql} ORDER BY 1, 2 LIMIT 9"

    def source(self, depth):
        shapes = [self.members, self.members, self.teams, self.joined]
        if depth:
            shapes += [self.subquery] * 4 + [self.union, self.release, self.release, self.listed]
        return self.random.choice(shapes)(depth - 1)

    def members(self, _):
        m = self.alias()
        return Source(
            f"members {m}", [f"{m}.{name}" for name in ("nick", "town", "code", "motto")], [f"{m}.level"], True
        )

    def teams(self, _):
        t = self.alias()
        return Source(f"teams {t}", [f"{t}.name", f"{t}.town", f"{t}.motto"], [f"({t}.id % 3)"], False)

    def joined(self, _):
        m, t = self.alias(), self.alias()
        on = self.random.choice([f"{m}.team = {t}.id", f"{m}.nick = {t}.motto", f"{m}.motto = {t}.name"])
        sql = f"members {m} {self.random.choice(['JOIN', 'LEFT JOIN'])} teams {t} ON {on}"
        return Source(sql, [f"{m}.nick", f"{m}.motto", f"{t}.name", f"{t}.motto"], [f"{m}.level"], True)

    def subquery(self, depth):
        """Its columns are often constants, or repeat each other."""
        inner = self.source(depth)
        text, number = self.fill("{T}", inner), self.fill("{N}", inner)
        others = [text, text, f"({text} || 'x')", "'apple'::text", "NULL::text", self.fill("{T}", inner)]
        items = [text, *self.random.sample(others, 2), number, self.random.choice([number, "1"])]
        return self.wrapped(f"SELECT {', '.join(items)} FROM {inner.sql}", 3, 2, inner.is_private)

    def union(self, depth):
        inner = self.source(depth)
        left, right = (self.fill("SELECT {T}, {T}, {N} FROM ", inner) + inner.sql for _ in range(2))
        operator = "UNION ALL" if inner.is_private else self.random.choice(["UNION ALL", "UNION", "EXCEPT"])
        return self.wrapped(f"{left} {operator} {right}", 2, 1, inner.is_private)

    def release(self, depth):
        inner = self.source(depth)
        # A key of type char may lose its padding, which concat and patterns above it would see.
        sql = self.fill("SELECT {T}::text, {T}::text, count(*)::int FROM ", inner) + f"{inner.sql} GROUP BY 1, 2"
        return self.wrapped(sql, 2, 1, False)

    def listed(self, _):
        """A public table beside VALUES or a function that gives rows."""
        teams, alias = self.teams(0), self.alias()
        rows = [
            *("LATERAL (VALUES ({T}), ({T}))", "(VALUES ({W} COLLATE {K}), ({W}), ({W}))", "unnest(ARRAY[{T}, {T}])"),
            *("regexp_split_to_table({T}, '[[:upper:]]')", "unnest(string_to_array({T}, ' '))"),
        ]
        sql = f"{teams.sql}, {self.fill(self.random.choice(rows), teams)} {alias}(word)"
        return Source(sql, [f"{alias}.word"], teams.numbers, False)

    def wrapped(self, query, texts, numbers, is_private):
        alias = self.alias()
        names = [f"t{i}" for i in range(texts)] + [f"n{i}" for i in range(numbers)]
        columns = [f"{alias}.{name}" for name in names]
        return Source(f"({query} {FENCE}) {alias}({', '.join(names)})", columns[:texts], columns[texts:], is_private)

    def fill(self, template, source, depth=2):
        head, brace, rest = template.partition("{")
        if not brace:
            return head
        return head + self.term(rest[0], source, depth) + self.fill(rest[2:], source, depth)

    def term(self, kind, source, depth):
        leaves = {"T": source.texts, "N": source.numbers, "W": _WORDS, "K": _COLLATIONS}.get(kind)
        forms = {"T": _TEXTS, "B": _CONDITIONS, "N": _NUMBERS}.get(kind)
        if leaves and (not forms or depth <= 0 or self.random.random() < 0.35):
            return self.random.choice(leaves)
        return self.fill(self.random.choice(forms), source, depth - 1)

    def alias(self):
        self.aliases += 1
        return f"s{self.aliases}"
