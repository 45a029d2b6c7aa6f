import pytest

from tests.privacy.neighbours import open_bench
from tests.privacy.rig import Rig
from tests.privacy.town import POLICY, SCHEMA, generate, load
from tests.support.noise import seeded
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy, ProxyProcess


@pytest.fixture(scope="session")
def shared_town(postgres, tmp_path_factory):
    with Proxy(postgres, postgres.create_database(SCHEMA), tmp_path_factory.mktemp("town"), POLICY) as proxy:
        yield proxy


@pytest.fixture
def town(shared_town, request):
    """A running proxy over the town's tables, which each test loads with rows of its own."""
    shared_town.new_noise = seeded(request.node.name)
    return shared_town


@pytest.fixture
def bench(town):
    with open_bench(town) as opened:
        yield opened


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory):
    """Left to its defaults, this ledger would lose its last ten seconds of commits in a crash."""
    with (
        Postgres(log_statement="all") as upstream,
        Postgres(synchronous_commit="off", wal_writer_delay="10s") as ledger,
    ):
        database = upstream.create_database(SCHEMA)
        with upstream.connect(database) as connection:
            load(connection, generate(seed=0))
        folder = tmp_path_factory.mktemp("rig")
        with ProxyProcess(upstream, database, folder, POLICY, ledger.url(database="postgres")) as proxy:
            yield Rig(proxy, ledger)


@pytest.fixture
def rig(shared_rig):
    yield shared_rig
    shared_rig.revive()
