"""Adding roles cheaply. The tests add about a thousand."""

import asyncio
import threading

from psycopg.types.json import Jsonb

from dpproxy.admin.roles import change_budget
from dpproxy.pool import Pool
from dpproxy.privacy.accounting.ledger import SETUP, migrate, migrations

PASSWORD = "only-for-tests"
# Of that password. Deriving one is slow by design.
_VERIFIER = (
    "SCRAM-SHA-256$4096:J0BT0UePXgsElOhp2UMmjQ=="
    "$cb+K0OmMtiZfzhGT1bY3++nWpZ4qct+eJ0eIv7C7HUk=:Ufm+THdWoU8wvKIrywm2E1lyI9sOSjb5vS06NCSyQgk="
)


class Roles:
    """Does what `dpproxy role add` and `dpproxy budget set` do, on a connection that it keeps. Any thread may call."""

    def __init__(self, ledger_url):
        self._pool, self._turn, self._is_migrated = Pool(ledger_url, 1, SETUP), threading.Lock(), False

    def add(self, name, budget, settings):
        with self._turn:
            asyncio.run(self._add(name, budget, settings))

    def close(self):
        """The next role opens another connection."""
        with self._turn:
            asyncio.run(self._pool.close())

    async def _add(self, name, budget, settings):
        async with self._pool.connection() as ledger:
            if not self._is_migrated:
                await migrate(ledger, migrations())
                self._is_migrated = True
            await ledger.execute("INSERT INTO dpproxy.roles VALUES (%s, %s, %s)", [name, _VERIFIER, Jsonb(settings)])
            await change_budget(ledger, name, budget)
