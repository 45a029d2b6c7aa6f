import pytest

from tests.support.answers import HUGE_EPSILON
from tests.support.noise import NoNoise


@pytest.fixture(scope="session")
def _rich_session(shared_proxy):
    role = shared_proxy.role(epsilon=10**12, query_epsilon=HUGE_EPSILON, daily_epsilon=10**12, daily_delta=0.9)
    with shared_proxy.connect(role, fresh="on", delta="1e-9") as session:
        yield session


@pytest.fixture
def noiseless(shop, _rich_session):
    """A session on the shop whose answers have no noise and clip nobody."""
    shop.new_noise = NoNoise
    return _rich_session


@pytest.fixture(scope="session")
def plain(shared_proxy):
    with shared_proxy.plain() as connection:
        yield connection
