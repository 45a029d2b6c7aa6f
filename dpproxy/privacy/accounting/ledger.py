"""Opening the ledger, and bringing its tables up to this version's format."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib.resources import files

import psycopg

from dpproxy.errors import SqlError, State, UsageError
from dpproxy.logs import log_database_error
from dpproxy.pool import Connection, Pool, describe_failure, require_own_sessions

# A debit must be on disk before its answer leaves, and must see the debits that it waited for. A proxy that hangs
# during one must not hold up the others. Plans are made once, and must suit tables that have grown since.
SETUP = """
SET search_path = pg_catalog; SET DateStyle = ISO; SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
SET idle_in_transaction_session_timeout = '30s';
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"""
TAKE_TURN = "LOCK dpproxy.budgets IN SHARE ROW EXCLUSIVE MODE"
"""Held until the transaction ends. It keeps out other debits and changes of a limit, but no reader."""

NO_WAIT_FOR_DISK = "(SELECT set_config('synchronous_commit', 'off', true)) AS quickly"
"""For writes whose loss in a crash would cost no privacy. It lasts for the one statement."""
MAX_QUERY_CHARACTERS = 20_000
_MIGRATION_LOCK = 0x64_70_70_72_6F_78_79
_ADVICE = "Set server.ledger or DPPROXY_LEDGER to a writable UTF8 database; without either, the upstream is used."
_PRIVILEGE_ADVICE = "Its role must own the schema dpproxy, or be allowed to create it."


@asynccontextmanager
async def open_ledger(conninfo: str) -> AsyncIterator[Connection]:
    """A connection for an operator's command, with the tables created or migrated."""
    pool = Pool(conninfo, 1, SETUP)
    try:
        await require_own_sessions(conninfo, "The ledger")
        async with pool.connection() as connection:
            await _require_usable(connection)
            await migrate(connection, migrations())
            yield connection
    except psycopg.Error as error:
        cause = describe_failure(error)
        denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
        raise UsageError(f"The ledger failed: {cause}\n{f'{_PRIVILEGE_ADVICE} ' if denied else ''}{_ADVICE}") from None
    finally:
        await pool.close()


@contextmanager
def ledger_failures() -> Iterator[None]:
    """For an analyst's statement: a database error in the block is the ledger's, and only the log has its cause."""
    try:
        yield
    except psycopg.Error as error:
        log_database_error("ledger failed", error)
        hint = "Try again; the operator's log has the cause."
        raise SqlError(State.FAILED, "the privacy ledger is not available", hint) from None


def migrations() -> list[bytes]:
    """Script n takes a ledger from format n - 1 to format n. Once released, a script never changes."""
    scripts = sorted((files("dpproxy.privacy.accounting") / "migrations").iterdir(), key=lambda script: script.name)
    return [script.read_bytes() for script in scripts if script.name.endswith(".sql")]


async def migrate(connection: Connection, scripts: Sequence[bytes]) -> None:
    """Run the scripts that the ledger has not had, all or none. Of programs that start together, one does it."""
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        # to_regclass would answer from a cache that may be older than the lock.
        found = await connection.execute(
            "SELECT c.oid FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = 'format'"
            " WHERE nspname = 'dpproxy'"
        )
        schema = await found.fetchone()
        if schema is None:
            await connection.execute("CREATE SCHEMA dpproxy")
        if schema is None or schema[0] is None:
            await connection.execute("CREATE TABLE dpproxy.format AS SELECT 0 AS version")
        match await (await connection.execute("SELECT version FROM dpproxy.format")).fetchall():
            case [(int(version),)] if version <= len(scripts):
                for script in scripts[version:]:
                    await connection.execute(script)
                    await connection.execute("UPDATE dpproxy.format SET version = version + 1")
            case [(version,)]:
                known = f"this dpproxy knows up to {len(scripts)}"
                raise UsageError(f"The ledger has format {version}, and {known}. Upgrade dpproxy.")
            case _:
                raise UsageError("The ledger is damaged: dpproxy.format must have one row. Restore it from a backup.")


async def _require_usable(connection: Connection) -> None:
    asked = "SELECT current_database(), current_setting('transaction_read_only'), current_setting('server_encoding')"
    [(database, read_only, encoding)] = await (await connection.execute(asked)).fetchall()
    if read_only == "on" or encoding != "UTF8":
        problem = "is read-only" if read_only == "on" else f"has the encoding {encoding}"
        raise UsageError(f"The ledger cannot be kept in the database {database}, which {problem}.\n{_ADVICE}")
