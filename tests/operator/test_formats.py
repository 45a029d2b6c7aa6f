"""Ledgers and a policy of the released formats, which every later version must open whole."""

from decimal import Decimal
from fractions import Fraction

import psycopg
import pytest

from dpproxy.ir.catalog import Reference
from dpproxy.policy.check import build_catalog
from dpproxy.policy.file import load_policy
from dpproxy.privacy.accounting.conversion import largest_rho
from tests.operator.ledgers import age_releases
from tests.operator.pages import ROOT
from tests.support.commands import Operator
from tests.support.proxy import Proxy, failure, spent, value

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="module")
def released_shop(postgres, shop_template):
    """A stored release holds for one database of one cluster, so this copy of the shop passes for the dumps' own."""
    identity = """
        ALTER FUNCTION pg_control_system RENAME TO real_control_system;
        CREATE FUNCTION pg_catalog.pg_control_system(OUT system_identifier int8) RETURN 6"""
    copy = postgres.create_database(identity, template=shop_template)
    with postgres.connect() as admin:
        admin.execute(f"ALTER DATABASE {copy} RENAME TO released_shop")
    return "released_shop"


@pytest.fixture
def restore(postgres, released_shop, tmp_path):
    """Gives a proxy, not started, on a ledger that was restored from a dump."""

    def proxy_on(dump):
        url = postgres.url(database=postgres.create_database((FIXTURES / dump).read_text()))
        return Proxy(postgres, released_shop, tmp_path, ledger_url=url)

    return proxy_on


@pytest.fixture
def restored(restore):
    return restore("ledger_v1.sql")


@pytest.fixture
def sixth(restore):
    """As if the dump had been made just now, so that nothing in it has expired."""
    proxy = restore("ledger_v6.sql")
    with psycopg.connect(proxy.ledger_url) as ledger:
        age = value(ledger, "SELECT now() - max(at) FROM dpproxy.statements")
        age_releases(ledger, -age)
        ledger.execute("UPDATE dpproxy.bounds SET at = at + %s", [age])
    return proxy


def test_the_first_ledger_keeps_its_roles_limits_and_history(restored):
    operator = Operator(restored.config)
    assert operator.run("role", "list").out == "ana\nbo  dp.row_queries=empty\n"
    ana, bo, cap = operator.balance("ana"), operator.balance("bo"), operator.cap()
    limits = {"epsilon_limit": 1, "delta_limit": 1e-6, "query_epsilon": 0.3, "max_query_epsilon": 0.5}
    assert ana.items() >= {**limits, "daily_epsilon": 0.6, "epsilon_spent": 0.6, "delta_spent": 2e-7}.items()
    assert (bo["renew"], bo["epsilon_lifetime"]) == ("month", 0.3)
    assert (cap["epsilon_limit"], cap["epsilon_spent"], cap["daily_epsilon"]) == (4, 1.1, 1)
    for account in (ana, cap):
        assert {day["day"]: day["epsilon_spent"] for day in account["days"]} == {"2026-03-01": 0.3, "2026-03-02": 0.6}
    assert [(entry["role"], entry["outcome"], entry["epsilon"]) for entry in operator.json("audit")] == [
        ("ana", "answered", 0.3),
        ("ana", "reused", 0),
        ("ana", "answered", 0.3),
        ("ana", "refused", 0),
        ("ana", "answered", 0.3),
        ("ana", "answered", 0.3),
        ("bo", "reused", 0.3),
        ("gone", "answered", 0.5),
    ]
    operator.run("role", "add", "gone", "--password-stdin", stdin=b"secret")
    assert operator.balance("gone")["epsilon_spent"] == 0.5


def test_the_first_ledger_goes_on_from_its_spending(restored):
    count, day = "SELECT count(*) FROM customers", "SELECT count(*) FROM visits WHERE at::date = '2026-03-0{}'"
    with restored, restored.connect("ana", fresh="on") as session:
        errors = [failure(session, sql) for sql in (count, count, day.format(1), day.format(2))]
        assert [error and error.sqlstate for error in errors] == [None, "53400", None, "53400"]
        assert spent(session) == Fraction("0.9")


def test_the_first_ledger_switches_to_zcdp_with_its_spending_taken_off(restored):
    operator, history = Operator(restored.config), Operator(restored.config).json("audit")
    zcdp = ("--delta", "1e-6", "--daily-delta", "1e-6", "--accounting", "zcdp")
    assert "budget cap --accounting zcdp" in operator.fails("budget", "set", "ana", *zcdp)
    operator.run("budget", "cap", *zcdp)
    operator.run("budget", "set", "ana", *zcdp, "--query-epsilon", "0.04")
    assert operator.balance("ana").items() >= {"epsilon_spent": 0.6, "delta_spent": 2e-7}.items()

    def fitting(epsilon_left, delta_left):
        return largest_rho(Fraction(epsilon_left), Fraction(delta_left) / 2) // (Fraction("0.04") ** 2 / 2)

    def answers(sql):
        return sum(failure(session, sql) is None for _ in range(7))

    day = "SELECT count(*) FROM visits WHERE at::date = '2026-03-0{}'"
    with restored, restored.connect("ana", fresh="on") as session:
        assert answers("SELECT count(*) FROM customers") == fitting("0.4", "8e-7") == 5
        assert answers(day.format(1)) == fitting("0.3", "1e-6") == 2
        assert answers(day.format(2)) == 0
        assert Fraction("0.95") < spent(session) <= 1
    assert operator.json("audit")[: len(history)] == history


def test_the_sixth_ledger_keeps_its_spending_history_and_views(sixth):
    operator = Operator(sixth.config)
    ana, zoe, cap = operator.balance("ana"), operator.balance("zoe"), operator.cap()
    assert ana.items() >= {"accounting": "sum", "epsilon_limit": 2, "epsilon_spent": 1.6, "daily_epsilon": 0.6}.items()
    assert zoe.items() >= {"accounting": "zcdp", "epsilon_limit": 3, "rho_spent": 0.125, "daily_epsilon": 2}.items()
    assert cap.items() >= {"accounting": "zcdp", "epsilon_limit": 30, "rho_spent": 0.365}.items()
    assert [(day["day"], day["epsilon_spent"]) for day in ana["days"]] == [("2026-03-02", 0.4)]
    assert [day["rho_spent"] for day in zoe["days"] + cap["days"]] == [0.045, 0.125]
    history = operator.json("audit")
    assert len(history) == 13
    paid = [(entry["role"], entry["epsilon"]) for entry in history if entry["epsilon"]]
    assert paid == [("ana", 0.4)] * 5 + [("zoe", 0.4), ("zoe", 0.3), ("zoe", 0.3)]
    assert [
        (view["name"], view["kind"], view["owner"], view["grantees"]) for view in operator.json("view", "list")
    ] == [
        ("adults", "view", "ana", []),
        ("tiers", "materialized view", "ana", ["zoe"]),
    ]


def test_the_sixth_ledger_answers_for_free_and_goes_on_from_its_spending(sixth):
    day, tiers = "SELECT count(*) FROM visits WHERE at::date = '2026-03-02'", "SELECT tier, n FROM tiers ORDER BY 1"
    in_view = [("basic", 1178), ("plus", 477), ("gold", 344)]
    paid_for = {
        ("ana", "SELECT count(*) FROM customers WHERE active"): [(1595,)],
        ("ana", "SELECT sum(total) FROM orders"): [(Decimal("324373.82"),)],
        ("ana", day): [(3048,)],
        ("ana", "SELECT count(*) FROM adults"): [(1803,)],
        ("ana", tiers): in_view,
        ("ana", "SELECT count(*) FROM customers WHERE tier = 'plus'"): [(477,)],
        ("zoe", tiers): in_view,
        ("zoe", "SELECT count(*) FROM orders GROUP BY status ORDER BY status"): [(882,), (1692,), (992,)],
        ("zoe", day): [(3117,)],
    }
    operator = Operator(sixth.config)
    balances = operator.json("budget", "show")
    with sixth, sixth.connect("ana") as ana, sixth.connect("zoe") as zoe:
        sessions = {"ana": ana, "zoe": zoe}
        assert {(role, sql): sessions[role].execute(sql).fetchall() for role, sql in paid_for} == paid_for
        assert operator.json("budget", "show") == balances
        assert failure(zoe, "SELECT count(*) FROM adults").sqlstate == "42501"

        # Each has enough left for one statement, and too little on that day.
        new = ("SELECT sum(total) FROM orders WHERE id > 9", "SELECT avg(age) FROM customers", f"{day} AND ms > 50")
        for session in (ana, zoe):
            errors = [failure(session, sql) for sql in new]
            assert [error and error.sqlstate for error in errors] == [None, "53400", "53400"]
    with psycopg.connect(sixth.ledger_url) as ledger:
        kept_bound = value(ledger, "SELECT release FROM dpproxy.debits WHERE statement = 2")  # of ana's first sum
        assert value(ledger, "SELECT count(*) FROM dpproxy.releases WHERE %s = ANY (bounds_from)", kept_bound) == 1


@pytest.mark.parametrize("dump", sorted(path.name for path in FIXTURES.glob("ledger_v*.sql")))
def test_a_released_ledger_is_migrated_to_the_tables_of_a_new_one(postgres, restore, tmp_path, dump):
    restored = restore(dump)
    new = Proxy(postgres, restored.database, tmp_path)
    definitions = """
        SELECT concat_ws(' ', table_name, ordinal_position, column_name, udt_name, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = 'dpproxy'
        UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'dpproxy'
        UNION SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal"""

    def tables(proxy):
        Operator(proxy.config).run("check")
        with psycopg.connect(proxy.ledger_url) as connection:
            return set(connection.execute(definitions))

    assert tables(restored) == tables(new)


def test_the_first_policy_means_what_it_meant(postgres, own_shop, monkeypatch):
    path = FIXTURES / "policy_v1.toml"
    monkeypatch.setenv("DPPROXY_UPSTREAM", postgres.url(database=own_shop))
    policy = load_policy(path)
    assert (policy.server.tls.require, policy.server.metrics.port) == (True, 9187)
    assert (policy.privacy.reuse_for, policy.privacy.min_response_time) == (7 * 86400, 0.25)
    assert (policy.limits.days, policy.limits.upstream_time, policy.limits.drain_time) == (368, 120, 1.5)
    catalog = build_catalog(policy, path)
    regions, customers, orders, lines, visits = catalog.tables.values()
    assert (regions.is_private, customers.person, orders.person) == (False, "id", "customer_id")
    assert lines.via == Reference(("order_id",), orders.name, ("id",))
    assert (visits.day, visits.column("at").grain, catalog.time_zone) == ("at", "hour", "Europe/Paris")
    assert (customers.column("email").hidden, customers.column("age").high) == (True, "90")
    assert customers.column("city").values_from == (regions.name, "name")
    assert (orders.column("status").values, orders.column("placed").low) == (("open", "paid"), "2024-01-01")
