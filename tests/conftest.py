import gc

import pytest
from hypothesis import settings

from tests.support.memory import keep_temporary_files_in_memory
from tests.support.noise import seeded
from tests.support.postgres import DATA, Postgres
from tests.support.proxy import Proxy

keep_temporary_files_in_memory()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each takes over ten seconds. Started last, it would leave the other workers idle.
LONG_FILES = {
    "tests/test_demo.py",
    "tests/engine/test_centring.py",
    "tests/operator/test_overspending.py",
    "tests/operator/test_reuse.py",
    "tests/privacy/test_audits.py",
    "tests/privacy/test_days.py",
    "tests/privacy/test_faults.py",
    "tests/privacy/test_sensitivity.py",
    "tests/privacy/test_zcdp.py",
    "tests/recommender/test_factorize.py",
    "tests/server/test_changes.py",
    "tests/server/test_fuzz.py",
    "tests/server/test_limits.py",
    "tests/server/test_materialized_views.py",
    "tests/server/test_mirror.py",
    "tests/server/test_operation.py",
    "tests/sql/test_cases.py",
    "tests/sql/test_pitfalls.py",
    "tests/sql/test_totality.py",
}


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):  # under xdist
        items.sort(key=lambda item: item.nodeid.partition("::")[0] not in LONG_FILES)


def pytest_collection_finish():
    """What is loaded by now stays to the end, so the garbage collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(scope="session")
def postgres():
    with Postgres(max_connections=200) as server:
        yield server


@pytest.fixture(scope="session")
def shop_template(postgres):
    return postgres.create_database((DATA / "shop.sql").read_text())


@pytest.fixture
def own_shop(postgres, shop_template):
    """The name of a copy of the shop's database that the test may change."""
    return postgres.create_database(template=shop_template)


@pytest.fixture(scope="session")
def shared_proxy(postgres, shop_template, tmp_path_factory):
    with Proxy(postgres, postgres.create_database(template=shop_template), tmp_path_factory.mktemp("shop")) as proxy:
        yield proxy


@pytest.fixture
def shop(shared_proxy, request):
    """A running proxy over the shop, shared by all tests: leave its rows and its cap alone."""
    shared_proxy.new_noise = seeded(request.node.name)
    return shared_proxy
