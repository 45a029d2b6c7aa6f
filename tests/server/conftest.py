import pytest

from tests.support.proxy import SHOP_POLICY, Proxy, ProxyProcess

HELD_VIEW = """
CREATE FUNCTION pass_gate() RETURNS boolean VOLATILE LANGUAGE sql
    AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
CREATE VIEW held AS SELECT id FROM customers WHERE (SELECT pass_gate())"""


@pytest.fixture(scope="session")
def make_proxy(postgres, shop_template, tmp_path_factory):
    """A proxy of the test's own, with more of [server] and other sections. It also exposes the view `held`."""

    def make(extra="", as_process=False):
        database = postgres.create_database(HELD_VIEW, template=shop_template)
        policy = f'{extra}\n{SHOP_POLICY}\n[tables.held]\nperson = "id"\n'
        return (ProxyProcess if as_process else Proxy)(postgres, database, tmp_path_factory.mktemp("proxy"), policy)

    return make
