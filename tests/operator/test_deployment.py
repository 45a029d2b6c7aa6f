"""The set-ups of the deployment page: the least privilege, a replica, and shards."""

import re
import subprocess
from pathlib import Path

import psycopg
import pytest

from tests.operator.pages import example
from tests.support.commands import Operator
from tests.support.noise import NoNoise
from tests.support.postgres import DATA, PROGRAMS, Postgres, eventually
from tests.support.proxy import SHOP_POLICY, Proxy, spent, value

HIDDEN = ("tier", "income", "score", "city", "code", "active", "joined", "profile", "surname", "email")
NARROW_POLICY = """
[tables.products]
public = true
[tables.orders]
person = "customer_id"
[tables.order_lines]
via = { column = "order_id", table = "orders", key = "id" }
[tables.customers]
person = "id"
""" + "".join(f"columns.{name} = {{ hidden = true }}\n" for name in HIDDEN)
SHARDED_POLICY = '[tables.orders]\nperson = "customer_id"\ncolumns.status = { values = ["open", "paid", "returned"] }'


class Replica(Postgres):
    def __init__(self, primary):
        self.primary = primary
        super().__init__()

    def filling_command(self):
        return [PROGRAMS / "pg_basebackup", "-R", "-c", "fast", "-d", self.primary.url(database="postgres")]


@pytest.fixture(scope="module")
def primary():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def database(primary):
    return primary.create_database((DATA / "shop.sql").read_text())


def assert_exact(session, plain, sql):
    """Without noise and at a huge epsilon, an answer is the plain one."""
    answer, truth = ({key: float(number) for key, number in each.execute(sql)} for each in (session, plain))
    assert answer == pytest.approx(truth, rel=0.01)


def test_the_least_privileged_role_is_enough(primary, database, tmp_path):
    psql = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", primary.url(database=database)]
    subprocess.run(psql, input=example("deployment", "sql", "CREATE ROLE"), text=True, check=True)
    proxy = Proxy(primary, database, tmp_path, NARROW_POLICY, primary.url(database="ledger", user="dpproxy"))
    text = proxy.config.read_text().replace("//postgres@", "//dpproxy@")
    operator = Operator(proxy.config)

    proxy.config.write_text(text.replace("columns.email = { hidden = true }", ""))
    assert "SELECT on customers (id, region, age, email)" in operator.fails("check")
    proxy.config.write_text(re.sub("ledger = .*", "", text))
    assert "must own the schema dpproxy" in operator.fails("check")

    proxy.config.write_text(text)
    proxy.new_noise = NoNoise
    with proxy, proxy.connect(epsilon=10**5) as session, proxy.plain() as plain:
        joined = "customers c JOIN orders o ON customer_id = c.id JOIN order_lines ON order_id = o.id"
        assert_exact(session, plain, f"SELECT region, sum(quantity) FROM {joined} GROUP BY 1")
        assert_exact(session, plain, "SELECT 1, count(*) FROM (SELECT * FROM customers) everyone")
    with psycopg.connect(primary.url(database=database, user="dpproxy")) as upstream:
        assert not value(upstream, "SELECT has_table_privilege('orders', 'INSERT, UPDATE, DELETE')")


def test_a_streaming_replica_serves_with_the_ledger_elsewhere(primary, database, tmp_path):
    with Replica(primary) as replica:
        proxy = Proxy(replica, database, tmp_path, SHOP_POLICY, primary.url(database=primary.create_database()))
        proxy.new_noise = NoNoise
        with proxy, proxy.connect(epsilon=10**5, fresh="on") as session, proxy.plain() as plain:
            assert value(plain, "SELECT pg_is_in_recovery()")
            assert_exact(session, plain, "SELECT channel, avg(total) FROM orders GROUP BY 1")
            with primary.connect(database) as writer:
                writer.execute("INSERT INTO customers (id, tier) SELECT i, 'gold' FROM generate_series(5001, 5500) i")
            eventually(lambda: value(plain, "SELECT count(*) FROM customers") == 2500)
            assert value(session, "SELECT count(*) FROM customers") == 2500
            assert spent(session) == 2 * 10**5
        proxy.config.write_text(re.sub("ledger = .*", "", proxy.config.read_text()))
        assert "which is read-only" in Operator(proxy.config).fails("check")


@pytest.fixture(scope="module")
def sharded(primary, tmp_path_factory):
    """A proxy over a coordinator that logs the plan of each statement that it runs."""
    setup = example("deployment", "sql", "postgres_fdw").replace("'reader'", "'postgres'")
    shards = [
        primary.create_database("CREATE TABLE orders (customer_id int, status text, total numeric)") for _ in range(2)
    ]
    for number, shard in enumerate(shards):
        here = f"host '127.0.0.1', port '{primary.settings['port']}', dbname '{shard}'"
        setup = setup.replace(f"host 'shard{number}.example', port '5432', dbname 'shop'", here)
        assert here in setup
    coordinator = primary.create_database(setup)
    with primary.connect(coordinator) as admin:
        admin.execute("""INSERT INTO orders SELECT i % 300, (ARRAY['open', 'paid', 'returned'])[1 + i % 7 % 3], i % 90
                         FROM generate_series(1, 9000) i""")
        for shard in shards:
            with primary.connect(shard) as connection:
                connection.execute("ANALYZE")
        admin.execute("ANALYZE orders")
        for setting in (
            "session_preload_libraries = auto_explain",
            "auto_explain.log_min_duration = 0",
            "auto_explain.log_verbose = on",
        ):
            admin.execute(f"ALTER DATABASE {coordinator} SET {setting}")
    with Proxy(primary, coordinator, tmp_path_factory.mktemp("shards"), SHARDED_POLICY) as proxy:
        proxy.new_noise = NoNoise
        yield proxy


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1, count(*) FROM orders",
        "SELECT 1, count(DISTINCT customer_id) FROM orders WHERE total > 50",
        "SELECT 1, sum(total) FROM orders",
        "SELECT 1, avg(total) FROM orders WHERE status = 'paid'",
        "SELECT status, count(*) FROM orders GROUP BY 1",
        "SELECT status, sum(total) FROM orders GROUP BY 1",
        "SELECT total > 50, sum(total * 2) FROM orders GROUP BY 1",
    ],
)
@pytest.mark.slow
def test_shards_group_by_person(primary, sharded, sql):
    log = Path(primary.base_dir, f"{primary.name}.log")
    with sharded.connect(epsilon=10**5) as session, sharded.plain() as plain:
        plain.execute("SET auto_explain.log_min_duration = -1")
        start = log.stat().st_size
        assert_exact(session, plain, sql)
    plans = log.read_bytes()[start:].decode().split("Query Text: ")
    reads = [plan for plan in plans if "SET LOCAL lock_timeout" not in plan]  # taking the locks reads no row
    remote = re.findall(r"Remote SQL: (.*)", "\n".join(reads))
    assert len(remote) >= 2
    assert [each for each in remote if not re.match(r"SELECT .*customer_id.* GROUP BY ", each)] == []
