"""dpproxy audit and dp.history."""

import csv
import io
import subprocess

import pytest

from tests.support.proxy import ENVIRONMENT, PROGRAM, failure

COUNT = "SELECT count(*) FROM customers"
DAYS = "SELECT count(*) FROM visits WHERE at >= '2026-03-01' AND at < '2026-03-03'"
BY_CITY = "SELECT city, count(*) FROM customers GROUP BY 1"
ASKED = [
    (COUNT, "answered", None, 1, 0),
    (COUNT, "reused", None, 0, 0),
    ("SELECT * FROM customers", "refused", "42501", 0, 0),
    ("SELECT * FROM regions", "public", None, 0, 0),
    (DAYS, "answered", None, 1, 0),
    (BY_CITY, "answered", None, 1, 1e-7),
    ("SELECT count(*) FROM orders", "refused", "53400", 0, 0),
]


@pytest.fixture
def role(proxy):
    role = proxy.role(epsilon=2, daily_epsilon=1)
    with proxy.connect(role, delta="1e-7") as session:
        for sql, *_ in ASKED:
            failure(session, sql)
    return role


def note(ledger, text, at="now", role="ana"):
    ledger.execute(
        "INSERT INTO dpproxy.statements (at, role, query, outcome) VALUES (%s, %s, %s, 'public')", [at, role, text]
    )


def test_each_format_gives_outcome_and_cost(operator, role):
    entries = operator.json("audit")
    assert [tuple(e[key] for key in ("query", "outcome", "sqlstate", "epsilon", "delta")) for e in entries] == ASKED
    assert entries[4]["days"] == ["2026-03-01", "2026-03-02"]
    rows = list(csv.DictReader(io.StringIO(operator.run("audit", "--csv").out)))
    assert [
        (r["query"], r["outcome"], r["sqlstate"] or None, float(r["epsilon"]), float(r["delta"])) for r in rows
    ] == ASKED
    assert (rows[4]["days"], rows[5]["delta"], rows[0]["role"]) == ("2026-03-01 2026-03-02", "0.0000001", role)
    lines = [" ".join(line.split()[2:]) for line in operator.run("audit").out.splitlines()[1:]]
    assert lines[2] == f"{role} refused 42501 0 0 SELECT * FROM customers"
    assert lines[4] == f"{role} answered 1 0 [2 days, 2026-03-01 to 2026-03-02] {DAYS}"


def test_history_shows_a_role_its_own_statements_alone(proxy, role):
    query = "SELECT query, outcome, epsilon::float8, delta::float8 FROM dp.history ORDER BY at"
    with proxy.connect(role) as session, proxy.connect() as other:
        assert session.execute(query).fetchall() == [(sql, outcome, *cost) for sql, outcome, _, *cost in ASKED]
        assert other.execute(query).fetchall() == []


def test_an_analysts_text_stays_text(proxy, operator):
    sql = f'{COUNT} /* \x1b[2J \x9b \u202e \b {{at}} [red] ;=1+1 ;"@A1 */ -- all\r\n   WHERE age > 30'
    with proxy.connect() as session:
        session.execute(sql)
    assert operator.json("audit")[0]["query"] == sql
    assert operator.run("audit", "--json").out.isascii()
    shown = COUNT + r' /* \x1b[2J \x9b \u202e \x08 {at} [red] ;=1+1 ;"@A1 */ -- all \n WHERE age > 30'
    assert operator.run("audit").out.splitlines()[1].endswith(shown)
    [row] = csv.DictReader(io.StringIO(operator.run("audit", "--csv").out))
    assert row["query"] == shown.replace(";", ";'")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-- note", "@A1", "\t=1+1", "\r\n =1+1"])
def test_no_cell_starts_as_a_formula(operator, ledger, text):
    note(ledger, text, role="=A1")
    [row] = csv.DictReader(io.StringIO(operator.run("audit", "--csv").out))
    assert (row["query"], row["role"]) == (f"'{text.strip()}", "'=A1")


@pytest.mark.parametrize(
    ("options", "found"),
    [
        (["--role", "bo"], ["new"]),
        (["--since", "1h"], ["new"]),
        (["--since", "2020-03-01"], ["noon", "new"]),
        (["--since", "2020-03-01 12:01"], ["new"]),
        (["--since", "2020-03-01T13:00+01:00", "--role", "ana"], ["noon"]),
        (["--since", "9000-01-01"], []),
    ],
)
def test_filters(operator, ledger, options, found):
    note(ledger, "old", "2020-01-01Z")
    note(ledger, "noon", "2020-03-01 12:00Z")
    note(ledger, "new", role="bo")
    assert [entry["query"] for entry in operator.json("audit", *options)] == found


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "01/02/2024"], "neither a time"),
        (["--since", "999999999d"], "neither a time"),
        (["--role", "nobody"], "There is no role"),
        (["--role", "caf\udce9"], "There is no role"),
        (["--json", "--csv"], "Choose one"),
    ],
)
def test_bad_options_are_explained(operator, options, words):
    assert words in operator.fails("audit", *options)


def test_a_reader_that_stops_early_causes_no_traceback(proxy, ledger):
    ledger.execute(
        "INSERT INTO dpproxy.statements (role, query, outcome)"
        " SELECT 'ana', repeat('x', 200), 'public' FROM generate_series(1, 3000)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, "audit", "--config", proxy.config], env=ENVIRONMENT, **pipes) as process:
        assert process.stdout.readline().startswith(b"at ")
        process.stdout.close()
        assert process.stderr.read() == b""
