"""Holding an upstream query for as long as a test likes. The view `held` comes from tests/server/conftest.py."""

from contextlib import contextmanager

from tests.support.postgres import eventually
from tests.support.proxy import value

HELD = "SELECT count(*) FROM held"
_WAITING = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"""


@contextmanager
def closed_gate(proxy):
    """Reads of `held` wait until the block ends. Gives a function that waits until so many are waiting."""
    with proxy.plain() as upstream:
        upstream.execute("SELECT pg_advisory_lock(1)")
        yield lambda count: eventually(lambda: value(upstream, _WAITING) == count)
