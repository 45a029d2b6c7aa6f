"""Materialized views: what they cost, who may see what of them, and how long they last."""

import asyncio
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from dpproxy.engine.views import editor, expansion, rules
from dpproxy.engine.views.store import ViewStore
from tests.support.commands import Operator
from tests.support.noise import NoNoise, seeded
from tests.support.postgres import eventually
from tests.support.proxy import SHOP_POLICY, Proxy, failure, spent, value

CELLS = "SELECT region, tier, active, count(*) AS n FROM customers GROUP BY 1, 2, 3"


@pytest.fixture(scope="module")
def proxy(make_proxy):
    with make_proxy() as running:
        yield running


@pytest.fixture
def name(proxy, request):
    proxy.new_noise = seeded(request.node.name)
    return f"v{uuid.uuid4().hex[:8]}"


def state(session, sql):
    return getattr(failure(session, sql), "sqlstate", None)


def in_ledger(proxy, sql):
    with proxy.postgres.connect(proxy.ledger_url.rpartition("/")[2]) as ledger:
        return value(ledger, sql)


@pytest.mark.parametrize("accounting", ["sum", "zcdp"])
def test_a_view_is_paid_for_when_it_is_made_or_refreshed(proxy, name, accounting):
    def left():
        return float(value(session, "SELECT share_left FROM dp.budget"))

    with proxy.connect(proxy.role(epsilon=1, delta="1e-6", query_epsilon="0.1", accounting=accounting)) as session:
        made = session.execute(f"CREATE MATERIALIZED VIEW {name} WITH (share = 0.4) AS {CELLS}")
        first = session.execute(f"TABLE {name}").fetchall()
        assert made.statusmessage == f"SELECT {len(first)}" and left() == pytest.approx(0.6)
        session.execute(f"REFRESH MATERIALIZED VIEW {name}")
        second = session.execute(f"TABLE {name}").fetchall()
        assert second != first and left() == pytest.approx(0.2)
        assert state(session, f"REFRESH MATERIALIZED VIEW {name}") == "53400"
        assert session.execute(f"TABLE {name}").fetchall() == second
        session.execute(f"DROP MATERIALIZED VIEW {name}")
        assert state(session, f"TABLE {name}") == "42P01" and left() == pytest.approx(0.2)
    assert in_ledger(proxy, f"SELECT count(*) FROM dpproxy.releases WHERE view = '{name}'") == 0


def test_it_reads_like_a_public_table(proxy, name):
    proxy.new_noise = NoNoise
    typed = """SELECT joined, tier, code, profile, score, income, '1 day'::interval AS span, NULL::date AS never
               FROM (VALUES (timestamptz '2024-01-02 03:04Z', 'gold'::tier, 'a'::char(3), '{"a": "\\\\"}'::jsonb,
                             0.1::float8, 1.50)) AS t (joined, tier, code, profile, score, income)"""
    reads = [
        "SELECT tier, sum(n), bool_or(active) FROM {0} WHERE n > 0 AND active GROUP BY 1 ORDER BY 1",
        "SELECT coast, sum(n) FROM {0} JOIN regions ON name = region WHERE n > 0 GROUP BY 1 ORDER BY 1",
        "SELECT count(*) FROM {0} WHERE n > 50",
        "SELECT count(*) FROM {0}_typed",
        "TABLE {0}_typed",
        "SELECT count(*) FROM customers c JOIN {0} v USING (region, tier, active) WHERE n > 100 AND age > 30",
        """SELECT v.region, count(*) FROM customers JOIN {0} v USING (region, tier, active) WHERE age > 30
           GROUP BY 1 ORDER BY 1""",
    ]
    with proxy.connect() as session, proxy.plain() as plain, plain.transaction(force_rollback=True):
        for each in (session, plain):
            each.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}")
            each.execute(f"CREATE MATERIALIZED VIEW {name}_typed AS {typed}")
        for sql in (each.format(name) for each in reads):
            assert session.execute(sql).fetchall() == plain.execute(sql).fetchall(), sql
        assert spent(session) == 3


def test_its_noisy_rows_are_not_given_a_margin_of_zero(proxy, name):
    with proxy.connect() as session:
        session.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}")
        assert state(session, f"SELECT dp.low(sum(n)) FROM (SELECT n FROM {name}) cells") == "0A000"
        assert value(session, "SELECT dp.margin(count(*)) FROM customers") > 0
        assert spent(session) == 1


def test_a_release_that_joins_a_view_is_not_reused_after_a_refresh(proxy, name):
    joined = f"SELECT count(*) FROM customers JOIN {name} USING (region, tier, active) WHERE n > 100 AND age > 30"
    with proxy.connect() as session:
        session.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}")
        assert value(session, joined) == value(session, joined) and spent(session) == 2
        session.execute(f"REFRESH MATERIALIZED VIEW {name}; {joined}")
        assert spent(session) == 4


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("{create} AS SELECT id, age FROM customers", "42501"),
        ("SET dp.row_queries = 'empty'; {create} AS TABLE customers", "42501"),
        ("{create} WITH (share = 0) AS {cells}", "22023"),
        ("{create} WITH (share = -0.5) AS {cells}", "22023"),
        ("{create} WITH (share = 1.01) AS {cells}", "22023"),
        ("{create} WITH (share = 'half') AS {cells}", "22023"),
        ("{create} WITH (share) AS {cells}", "22023"),
        ("{create} WITH (fillfactor = 70) AS {cells}", "22023"),
        ("{create} AS {cells} WITH NO DATA", "0A000"),
        ("{create} AS SELECT count(*), count(*) FROM customers", "42701"),
        ("{create} AS SELECT ARRAY[count(*)] FROM customers", "0A000"),
        ("CREATE MATERIALIZED VIEW orders AS {cells}", "42P07"),
        ("CREATE MATERIALIZED VIEW orders_pkey AS {cells}", "42P07"),
        ("CREATE VIEW {name} AS SELECT 1; {create} AS {cells}", "42P07"),
        ("CREATE TEMP VIEW t AS TABLE customers; {create} AS SELECT count(*) FROM t", "42P16"),
        ("{create}_a AS SELECT 1 AS n; {create} AS TABLE {name}_a", "0A000"),
        ("SET dp.rehearse = on; {create} AS {cells}", "0A000"),
        ("{create} AS {cells}; SELEC", "42601"),
    ],
)
def test_a_refusal_is_free(proxy, name, sql, expected):
    with proxy.connect() as session:
        assert state(session, sql.format(create=f"CREATE MATERIALIZED VIEW {name}", name=name, cells=CELLS)) == expected
        assert spent(session) == 0
        assert value(session, "SELECT count(*) FROM pg_matviews WHERE matviewname = %s", name) == 0


@pytest.mark.parametrize(("limit", "low"), [("MAX_MATERIALIZED", 1), ("MAX_ROLE_BYTES", rules.MAX_VIEW_BYTES)])
def test_a_passed_limit_is_free(proxy, name, monkeypatch, limit, low):
    monkeypatch.setattr(rules, limit, low)
    with proxy.connect() as session:
        session.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}")
        assert state(session, f"CREATE MATERIALIZED VIEW {name}_b AS {CELLS}") == "54000"
        session.execute(f"CREATE MATERIALIZED VIEW IF NOT EXISTS {name} AS {CELLS}")
        assert spent(session) == 1


def test_the_size_of_what_is_stored_and_read_is_limited(proxy, name, monkeypatch):
    monkeypatch.setattr(editor, "MAX_VIEW_BYTES", 2000)
    monkeypatch.setattr(expansion, "MAX_READ_BYTES", 2500)
    with proxy.connect() as session:
        assert state(session, f"CREATE MATERIALIZED VIEW {name} AS SELECT repeat('x', 3000)") == "54000"
        session.execute(f"CREATE MATERIALIZED VIEW {name} AS SELECT repeat('x', 1000)")
        assert value(session, f"SELECT count(*) FROM {name} a, {name} b") == 1
        assert state(session, f"SELECT count(*) FROM {name} a, {name} b, {name} c") == "54000"


def test_a_read_that_meets_a_refresh_gets_the_new_rows(proxy, name, monkeypatch):
    bind, role = ViewStore.bind, proxy.role()

    async def bind_then_refresh(*arguments):
        monkeypatch.undo()
        bound = await bind(*arguments)
        await asyncio.to_thread(owner.execute, f"REFRESH MATERIALIZED VIEW {name}")
        return bound

    with proxy.connect() as owner, proxy.connect(role) as guest:
        owner.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}; GRANT SELECT ON {name} TO {role}")
        monkeypatch.setattr(ViewStore, "bind", bind_then_refresh)
        assert guest.execute(f"TABLE {name}").fetchall() == owner.execute(f"TABLE {name}").fetchall()
        assert (spent(owner), spent(guest)) == (2, 1)


def test_of_roles_that_race_for_a_name_one_pays(proxy, name):
    def attempt(role):
        with proxy.connect(role) as session:
            return state(session, f"CREATE MATERIALIZED VIEW {name} AS {CELLS}") or "", spent(session)

    with ThreadPoolExecutor(3) as threads:
        assert sorted(threads.map(attempt, [proxy.role() for _ in range(3)])) == [("", 1), ("42P07", 0), ("42P07", 0)]


def test_a_grantee_pays_once_for_each_refresh(proxy, name):
    listing = f"SELECT epsilon, paid, noise IS NOT NULL, row_count FROM dp.views WHERE name = '{name}'"
    total = f"SELECT sum(n) FROM {name}"
    with proxy.connect(proxy.role(query_epsilon=2)) as owner, proxy.connect() as guest:
        rows = owner.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}").rowcount
        assert state(guest, total) == "42501" and guest.execute(listing).fetchall() == []
        owner.execute(f"GRANT SELECT ON {name} TO {guest.info.user}")
        guest.execute(f"CREATE TEMP VIEW over_it AS {total}")
        assert guest.execute(listing).fetchall() == [(2, False, False, None)] and spent(guest) == 0
        assert value(guest, "TABLE over_it") == value(guest, total) == value(owner, total)
        assert guest.execute(listing).fetchall() == [(2, True, True, rows)] and spent(guest) == 2
        owner.execute(f"REFRESH MATERIALIZED VIEW {name}")
        assert state(guest, f"SET dp.rehearse = on; {total}") == "0A000" and spent(guest) == 2
        guest.execute(f"EXPLAIN {total}")
        assert value(guest, total) == value(owner, total) and spent(guest) == 4
        owner.execute(f"REVOKE SELECT ON {name} FROM {guest.info.user}")
        assert state(guest, total) == state(guest, "TABLE over_it") == "42501"
        assert in_ledger(proxy, f"SELECT count(*) FROM dpproxy.payments WHERE role = '{guest.info.user}'") == 0


def test_a_role_that_cannot_pay_learns_nothing_of_the_rows(proxy, name):
    about = f"""SELECT reltuples, relpages, pg_total_relation_size(oid), pg_stat_get_live_tuples(oid),
                       pg_stat_get_tuples_inserted(oid) FROM pg_class WHERE relname = '{name}' AND relkind = 'm'"""
    with proxy.connect() as owner, proxy.connect(proxy.role(epsilon="0.5", query_epsilon="0.1")) as poor:
        seen = []
        for definition in (f"{CELLS} HAVING count(*) < -1e9", CELLS):
            owner.execute(f"DROP MATERIALIZED VIEW IF EXISTS {name}; CREATE MATERIALIZED VIEW {name} AS {definition}")
            owner.execute(f"GRANT SELECT ON {name} TO PUBLIC")
            seen.append(poor.execute(about).fetchall())
            for sql in (f"SELECT 1 / n FROM {name}", f"EXPLAIN TABLE {name}", f"COPY {name} TO STDOUT"):
                assert state(poor, sql) == "53400"
        assert seen[0] == seen[1] != []


def test_views_are_on_every_proxy_and_follow_its_policy(proxy, name, tmp_path):
    role = proxy.role()
    stricter = SHOP_POLICY.replace("columns.age = { min = 0, max = 120 }", "columns.age = { hidden = true }")
    stricter = stricter.replace("[tables.products]\npublic = true", '[tables.products]\nperson = "id"')
    with proxy.connect(role) as here:
        here.execute(f"CREATE MATERIALIZED VIEW {name} AS {CELLS}")
        here.execute(f"CREATE VIEW {name}_ages AS SELECT age AS years FROM customers")
        here.execute(f"CREATE VIEW {name}_outer AS TABLE {name}_ages")
        here.execute(f"CREATE VIEW {name}_goods AS TABLE products")
        here.execute(f"CREATE MATERIALIZED VIEW {name}_prices AS TABLE {name}_goods")
        second = Proxy(proxy.postgres, proxy.database, tmp_path, stricter, proxy.ledger_url)
        with second, second.connect(role) as there:
            assert there.execute(f"TABLE {name}").fetchall() == here.execute(f"TABLE {name}").fetchall()
            assert state(there, f"SELECT avg(years) FROM {name}_outer") == "55000"
            assert state(there, f"TABLE {name}_goods") == "42501"
            assert state(there, f"TABLE {name}_prices") == "55000"
            there.execute(f"REFRESH MATERIALIZED VIEW {name}; CREATE VIEW {name}_new AS SELECT 1")
            assert value(here, f"SELECT count(*) FROM pg_class WHERE relname = '{name}_new'") == 1
            assert there.execute(f"TABLE {name}").fetchall() == here.execute(f"TABLE {name}").fetchall()
        assert spent(here) == 2


def test_the_operator_lists_and_drops_views(proxy, name):
    with proxy.connect() as session:
        session.execute(f'CREATE MATERIALIZED VIEW {name} AS {CELLS}; CREATE VIEW "{name}\x1b" AS TABLE {name}')
        operator = Operator(proxy.config)
        listed = operator.run("view", "list").out
        assert f"{name}  materialized view of {session.info.user}" in listed and "\x1b" not in listed
        [entry] = (each for each in operator.json("view", "list") if each["name"] == name)
        assert (entry["epsilon"], entry["definition"]) == (1, CELLS)
        assert "--cascade" in operator.fails("view", "drop", name)
        assert operator.run("view", "drop", name, "--cascade").out.count("Dropped") == 2
        assert state(session, f"TABLE {name}") == "42P01"


@pytest.mark.slow
def test_a_crash_leaves_no_view_that_was_not_paid_for(make_proxy):
    with make_proxy(as_process=True) as proxy, proxy.plain() as gate, ThreadPoolExecutor(1) as thread:
        role, create = proxy.role(), "CREATE MATERIALIZED VIEW cut_short AS SELECT count(*) FROM held"
        with proxy.connect(role) as session:
            session.execute(f"CREATE MATERIALIZED VIEW whole AS {CELLS}")
            rows = session.execute("TABLE whole").fetchall()
            gate.execute("SELECT pg_advisory_lock(1)")
            waiting = thread.submit(failure, session, create)
            eventually(lambda: value(gate, "SELECT count(*) FROM pg_locks WHERE NOT granted") == 1)
            proxy.stop(signal.SIGKILL)
            assert waiting.result()
        gate.execute("SELECT pg_advisory_unlock(1)")
        proxy.start()
        with proxy.connect(role) as session:
            assert session.execute("TABLE whole").fetchall() == rows
            assert state(session, "TABLE cut_short") == "42P01" and spent(session) == Fraction(2)
            session.execute(create)
