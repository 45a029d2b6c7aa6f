import pytest

from tests.support.noise import NoNoise


@pytest.fixture
def role(shop):
    """Pays 1 for every answer. The noise is removed, so that a count of customers is exact."""
    shop.new_noise = NoNoise
    return shop.role(settings={"dp.fresh": "on"})


@pytest.fixture
def truth(shop):
    """The upstream's own rows for a statement."""
    with shop.plain() as upstream:
        yield lambda sql: upstream.execute(sql).fetchall()


@pytest.fixture
def bill(shop, role):
    """The epsilon that the role has spent so far."""
    with shop.connect(role) as session:
        yield lambda: session.execute("SELECT epsilon_spent FROM dp.budget").fetchone()[0]
