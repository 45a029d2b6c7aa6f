import os
import re
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from testbed.proxy import write_config
from tests.operator.ledgers import forget_everything
from tests.operator.pages import ROOT
from tests.support.commands import Operator
from tests.support.noise import seeded
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy


@pytest.fixture(autouse=True)
def _no_overrides(monkeypatch):
    for name in ("CONFIG", "UPSTREAM", "LEDGER", "LISTEN", "METRICS"):
        monkeypatch.delenv(f"DPPROXY_{name}", raising=False)


@pytest.fixture(scope="session")
def operated_proxy(postgres, shop_template, tmp_path_factory):
    database = postgres.create_database(template=shop_template)
    with Proxy(postgres, database, tmp_path_factory.mktemp("operated")) as proxy:
        yield proxy


@pytest.fixture
def ledger(operated_proxy):
    """A connection to the ledger of `proxy`, which starts with no role, cap, spending or stored release."""
    with psycopg.connect(operated_proxy.ledger_url, autocommit=True) as connection:
        forget_everything(connection)
        yield connection


@pytest.fixture
def proxy(operated_proxy, ledger):
    operated_proxy.new_noise = seeded(5)
    yield operated_proxy


@pytest.fixture
def operator(proxy):
    return Operator(proxy.config)


@pytest.fixture(scope="session")
def clinic(postgres):
    """The name of a database that is nothing like the shop."""
    return postgres.create_database((Path(__file__).parent / "clinic.sql").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def spare_ledger(postgres):
    """For tests that need a ledger and put nothing in it."""
    return postgres.url(database=postgres.create_database())


@pytest.fixture
def clinic_policy(postgres, clinic, spare_ledger, tmp_path):
    """Writes a policy for the clinic, and gives its operator."""

    def write(text, database=clinic):
        return Operator(write_config(tmp_path / "clinic.toml", postgres.url(database=database), spare_ledger, text))

    return write


@contextmanager
def compose_server(edit=str):
    """A server set up as the compose file sets up its own: the demo's data in "shop", and the role dpproxy."""
    scripts = re.findall(r"- (\S+):/docker-entrypoint-initdb\.d/", (ROOT / "docker/compose.yaml").read_text())
    with Postgres(work_mem="64MB") as server:
        with server.connect() as admin:
            admin.execute("CREATE DATABASE shop")
        for script in scripts:
            subprocess.run(
                ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", server.url(database="shop")],
                input=edit((ROOT / "docker" / script).read_text(encoding="utf-8")).encode(),
                env={**os.environ, "PROXY_DB_PASSWORD": "it's secret"},
                check=True,
                capture_output=True,
            )
        yield server


@pytest.fixture(scope="session")
def demo_server():
    with compose_server() as server:
        yield server


@pytest.fixture(scope="module")
def small_demo_server():
    """The same tables with twenty people, for tests that read only their definitions."""
    with compose_server(lambda sql: re.sub(r"(generate_series\(\d), \d{5}\)", r"\1, 20)", sql)) as server:
        yield server


@pytest.fixture
def shell_environment(_no_overrides):
    """For scripts that call dpproxy by name."""
    return {**os.environ, "PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
