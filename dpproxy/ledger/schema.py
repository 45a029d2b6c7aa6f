"""Opening the ledger, and bringing its tables up to this version's format."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

import psycopg

from dpproxy.errors import UsageError
from dpproxy.pool import Connection, Pool

# A debit must be on disk before its answer leaves, and must see the debits that it waited for.
SETUP = """
SET search_path = pg_catalog; SET DateStyle = ISO; SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'"""
_MIGRATION_LOCK = 0x64_70_70_72_6F_78_79


@asynccontextmanager
async def open_ledger(conninfo: str) -> AsyncIterator[Connection]:
    """A connection for an operator's command, with the tables created or migrated."""
    pool = Pool(conninfo, 1, SETUP)
    try:
        async with pool.connection() as connection:
            await _migrate(connection)
            yield connection
    except psycopg.Error as error:
        advice = "server.ledger must name a writable database in which its role may create the schema dpproxy."
        raise UsageError(f"The ledger failed: {str(error).strip()}\n{advice}") from None
    finally:
        await pool.close()


async def _migrate(connection: Connection) -> None:
    scripts = sorted((files("dpproxy.ledger") / "migrations").iterdir(), key=lambda script: script.name)
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        exists = await connection.execute("SELECT to_regnamespace('dpproxy'), to_regclass('dpproxy.format')")
        [(schema, table)] = await exists.fetchall()
        if schema is None:
            await connection.execute("CREATE SCHEMA dpproxy")
        if table is None:
            await connection.execute("CREATE TABLE dpproxy.format AS SELECT 0 AS version")
        [(version,)] = await (await connection.execute("SELECT version FROM dpproxy.format")).fetchall()
        if version > len(scripts):
            raise UsageError(
                f"The ledger has format {version}, and this dpproxy knows up to {len(scripts)}. Upgrade dpproxy."
            )
        for script in scripts[version:]:
            await connection.execute(script.read_bytes())
            await connection.execute("UPDATE dpproxy.format SET version = version + 1")
