"""The lexer and the router, with no proxy."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpproxy.lexer import inline_parameters, statements, tokens
from dpproxy.server.router import Kind, Router
from tests.support.soup import SOUP

ROUTER = Router(["customers", "Odd Name"])
COUNT = "select count(*) from customers"


def routes(sql):
    return [ROUTER.route(sql, each) for each in statements(sql, 1000)]


@pytest.mark.parametrize(
    ("sql", "kind", "query"),
    [
        ("select 1", Kind.RELAY, ""),
        ("select 'customers', \"CUSTOMERS\", $$ customers $$ /* customers */ -- customers", Kind.RELAY, ""),
        ("select 1 as into, t.into, update from t", Kind.RELAY, ""),
        ("copy pg_class to stdout", Kind.RELAY, ""),
        ("discard plans", Kind.RELAY, ""),
        (f"/* a /* b */ */ {COUNT};", Kind.QUERY, COUNT),
        ('(TABLE "Odd Name")', Kind.QUERY, '(TABLE "Odd Name")'),
        (f'declare "for" no scroll cursor with hold for {COUNT}', Kind.QUERY, COUNT),
        (f"copy ({COUNT}) to stdout (format csv)", Kind.QUERY, COUNT),
        ("copy public.customers (a, b) to stdout", Kind.QUERY, "SELECT a, b FROM public.customers"),
        (f"explain (verbose, format json) {COUNT}", Kind.EXPLAIN, COUNT),
        (f"explain ({COUNT})", Kind.EXPLAIN, f"({COUNT})"),
        (f"prepare p (int) as {COUNT}", Kind.PREPARE, ""),
        ("execute p (1, array[2, 3])", Kind.EXECUTE, ""),
        ("deallocate prepare p", Kind.FORGET, ""),
        ("set local DP.epsilon to 1", Kind.SET, ""),
        ("with a as (insert into t values (1)) select 1", Kind.REFUSE, ""),
        ("select 1 for no key update", Kind.REFUSE, ""),
        ("copy customers to '/tmp/x'", Kind.REFUSE, ""),
    ],
)
def test_route(sql, kind, query):
    assert [(route.kind, route.query) for route in routes(sql)] == [(kind, query)]


@settings(max_examples=1500)
@given(SOUP)
def test_any_text_gets_routes_that_keep_its_words(sql):
    for route in routes(sql):
        assert route.text in sql and (route.error is not None) == (route.kind is Kind.REFUSE)
        if route.query and not route.text.lower().startswith("copy"):
            assert route.prefix + route.query + route.suffix == route.text


@given(SOUP | st.text())
def test_tokens_are_in_order_and_leave_out_only_space_and_comments(sql):
    edges = [0, *(edge for token in tokens(sql) for edge in (token.start, token.end)), len(sql)]
    assert all(start <= end for start, end in pairwise(edges))
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        assert sql[start:end].lstrip(" \t\n\r\f\v")[:2] in ("", "--", "/*")


@pytest.mark.parametrize(
    "piece", ["'", "e'\\", "e''\n", "e'' --", "/*", "$a", "$a$", '"', "1e", "--", ";", "(", "copy "]
)
def test_long_runs_are_lexed_without_backtracking(piece):
    """Quadratic work would not end in any time that a test run allows."""
    sql = piece * 100_000
    assert all(token.end <= len(sql) for token in tokens(sql))


def test_only_real_parameters_are_inlined():
    sql = "select $1, $2$1, '$1', \"$1\", a$1, $x$ $1 $x$, $3 -- $1"
    assert inline_parameters(sql, ["(A)", "($1)"]) == "select (A), ($1)(A), '$1', \"$1\", a$1, $x$ $1 $x$, $3 -- $1"


def quoted(opening, closing, *pieces):
    return st.lists(st.sampled_from([";", "--", "\n", "é", *pieces]), max_size=5).map(
        lambda p: opening + "".join(p) + closing
    )


LITERALS = st.one_of(
    quoted("'", "'", "''", "\\", '"', "$$", "/*", "'\n'"),
    quoted("E'", "'", "''", "\\'", "\\\\", "' -- '\n '"),
    quoted("$a$", "$a$", "'", "$$", "$ab$ ", "\\"),
    quoted('1 AS "a', '"', '""', "'", "\\"),
    quoted("1 /*", "*/", "'", "/* ; */", '"'),
)


@given(st.lists(LITERALS, min_size=1, max_size=4))
def test_statements_end_where_postgres_ends_them(postgres, literals):
    texts = [f"SELECT {literal}" for literal in literals]
    with postgres.connect() as session:
        cursor = session.execute(";".join(texts))
        assert len(routes(";".join(texts))) == len(list(cursor.results())) == len(texts)
