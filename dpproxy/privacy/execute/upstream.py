"""Running printed SQL on the upstream. None of its error text goes to an analyst, because errors quote cells."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import psycopg

from dpproxy.errors import SqlError, State
from dpproxy.ir.catalog import Catalog
from dpproxy.ir.signatures import SIGNATURES
from dpproxy.logs import log_database_error
from dpproxy.pool import Connection, NoAnswerError, Pool
from dpproxy.privacy.sql.printer import Row

_BATCH_ROWS = 10_000
_GRACE_SECONDS = 1  # for the server's own timeout to be heard first
_PINNED = {
    "search_path": "pg_catalog",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "transform_null_equals": "off",
    "extra_float_digits": "3",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "default_transaction_read_only": "on",
    "jit": "off",
    "enable_partitionwise_aggregate": "on",
    "enable_partitionwise_join": "on",
    "parallel_tuple_cost": "0.02",  # at the default, the sums for each person are seldom made in parallel
    "join_collapse_limit": "11",
    "from_collapse_limit": "11",
}


def timed_out() -> SqlError:
    return SqlError(State.CANCELLED, "the statement was cancelled or ran past the time limit", "Ask about fewer rows.")


def failed() -> SqlError:
    return SqlError(State.FAILED, "the upstream database failed", "Try again; the operator's log has the cause.")


def definition_changed(tables: str) -> SqlError:
    hint = "Try again: the proxy is catching up with the change."
    return SqlError(State.FAILED, f"the definition of {tables} has changed upstream", hint)


def integers(text: str | None) -> list[int]:
    return list(map(int, (text or "").split()))


class Reader:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def rows(self, sql: str) -> list[Row]:
        """Each value as PostgreSQL prints it. No driver conversion runs, so no value can make one fail."""
        result = (await self.connection.execute(sql.encode(), prepare=False)).pgresult
        assert result is not None
        rows, get = range(result.ntuples), result.get_value
        columns = [
            [None if (value := get(row, column)) is None else value.decode() for row in rows]
            for column in range(result.nfields)
        ]
        return list(zip(*columns, strict=True)) if columns else [()] * len(rows)

    async def batches(self, sql: str) -> AsyncIterator[list[Row]]:
        """For text columns, when the number of rows depends on private data."""
        batch: list[Row] = []
        async for row in self.connection.cursor().stream(sql.encode()):
            batch.append(row)
            if len(batch) == _BATCH_ROWS:
                yield batch
                batch = []
        yield batch

    async def check_tables(self, catalog: Catalog, oids: Sequence[int]) -> None:
        """Fail closed if a table is no longer defined as it was when its policy was checked."""
        cursor = await psycopg.AsyncRawCursor(self.connection).execute(SIGNATURES, [list(oids)], prepare=True)
        changed = {oid for oid, signature in await cursor.fetchall() if signature != catalog.signatures[oid]}
        if names := [".".join(table.name) for table in catalog.tables.values() if table.oid in changed]:
            raise definition_changed(", ".join(names))


class Upstream:
    def __init__(self, conninfo: str, connections: int, time_limit: float) -> None:
        settings = {**_PINNED, "statement_timeout": round(time_limit * 1000)}
        setup = ", ".join(f"set_config('{name}', '{value}', false)" for name, value in settings.items())
        self.pool = Pool(conninfo, connections, f"SELECT {setup}", time_limit + _GRACE_SECONDS)

    @asynccontextmanager
    async def reader(self, time_zone: str, public: bool = False) -> AsyncIterator[Reader]:
        """With `public`, no private row is read, so the kind of a data error may be told."""
        try:
            async with self.pool.connection() as connection:
                if connection.info.parameter_status("TimeZone") != time_zone:
                    await connection.execute("SELECT set_config('TimeZone', %s, false)", [time_zone])
                yield Reader(connection)
        except (psycopg.errors.QueryCanceled, NoAnswerError):
            raise timed_out() from None
        except psycopg.Error as error:
            if public and error.sqlstate and error.sqlstate.startswith(("21", "22", "0A")):
                kind = "".join(f" {c.lower()}" if c.isupper() else c for c in type(error).__name__).strip()
                raise SqlError(error.sqlstate, kind, "PostgreSQL raised this on public data or constants.") from None
            log_database_error("upstream failed", error)
            raise failed() from None
