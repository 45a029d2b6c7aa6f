"""What all statements share: connections to the upstream and the ledger, and the queues for them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from dpproxy.engine.deriving import Deriver
from dpproxy.engine.public_queries import PublicQueries
from dpproxy.engine.queue import FairQueue
from dpproxy.policy.file import Policy
from dpproxy.pool import Connection, Pool
from dpproxy.privacy.accounting.ledger import SETUP, ledger_failures
from dpproxy.privacy.accounting.watermark import Watermark
from dpproxy.privacy.execute.upstream import Upstream
from dpproxy.privacy.mechanisms.noise import Noise

_FOR_LOGINS = 4


class Services:
    def __init__(self, policy: Policy, new_noise: Callable[[], Noise]) -> None:
        limits, self.new_noise = policy.limits, new_noise
        shared = limits.upstream_connections
        self.upstream = Upstream(policy.server.upstream, shared, limits.upstream_time)
        self.public_queries = PublicQueries(self.upstream)
        self.deriver, self.watermark = Deriver(self.public_queries), Watermark()
        # Reads of private rows leave a quarter of the upstream's connections to all that is quick.
        self.private_reads = FairQueue(shared - max(shared // 4, 1), shared // 2)
        self.quick_work = FairQueue(shared // 2, shared // 4)
        self.compiling = FairQueue(shared // 2, shared // 4)
        self.large_results = FairQueue(1, 1)
        # A read keeps its ledger connection while it runs, so all other visits have their own.
        self._long_visits = Pool(policy.server.ledger, self.private_reads.slots, SETUP, limits.ledger_time)
        self._short_visits = Pool(policy.server.ledger, self.quick_work.slots + _FOR_LOGINS, SETUP, limits.ledger_time)

    @asynccontextmanager
    async def ledger(self, long_visit: bool = False) -> AsyncIterator[Connection]:
        with ledger_failures():
            async with (self._long_visits if long_visit else self._short_visits).connection() as connection:
                yield connection

    async def close(self) -> None:
        for pool in (self._long_visits, self._short_visits, self.upstream.pool):
            await pool.close()
