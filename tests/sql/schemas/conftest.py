"""Each file here has a database of its own: its SCHEMA names a script and a policy in tests/data."""

import pytest

from tests.support.answers import HUGE_EPSILON
from tests.support.noise import NoNoise
from tests.support.postgres import DATA
from tests.support.proxy import Proxy


@pytest.fixture(scope="module")
def proxy(request, postgres, tmp_path_factory):
    name = request.module.SCHEMA
    script, policy = ((DATA / f"{name}.{suffix}").read_text() for suffix in ("sql", "toml"))
    with Proxy(postgres, postgres.create_database(script), tmp_path_factory.mktemp(name), policy) as running:
        running.new_noise = NoNoise
        yield running


@pytest.fixture(scope="module")
def session(proxy):
    """It reuses releases, so a plan's fingerprint that missed a difference would show as a wrong answer."""
    with proxy.connect(proxy.role(epsilon=10**12, query_epsilon=HUGE_EPSILON), delta="1e-9") as connection:
        yield connection


@pytest.fixture(scope="module")
def plain(proxy):
    with proxy.plain() as connection:
        yield connection
