"""A pool of PostgreSQL connections that connects on demand.

psycopg's own pool reconnects in the background with a growing delay. Here a dead server must fail a statement at
once, and a restarted one must serve the very next statement.
"""

import asyncio
import select
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from dpproxy.errors import SqlError

Connection = psycopg.AsyncConnection[tuple[Any, ...]]
# A server that has vanished from the network is given up after about a minute.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "fallback_application_name": "dpproxy",
}


def with_defaults(conninfo: str) -> str:
    return make_conninfo("", **{**_DEFAULTS, **conninfo_to_dict(conninfo), "client_encoding": "UTF8"})


def describe_failure(error: psycopg.Error) -> str:
    """For whoever runs a command, and never for an analyst's session or the log."""
    if error.pgconn and error.pgconn.needs_password:
        return "the server asks for a password. Put it in ~/.pgpass, PGPASSWORD or the connection string."
    return error.diag.message_primary or str(error).strip().removeprefix("connection failed: ")


class Pool:
    def __init__(self, conninfo: str, size: int, setup: str) -> None:
        self.conninfo, self.setup = conninfo, setup
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        async with self._slots:
            connection = await self._take()
            reusable = False
            try:
                yield connection
                reusable = True
            except SqlError:
                reusable = True
                raise
            finally:
                if reusable and connection.info.transaction_status == TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    await connection.close()

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def _take(self) -> Connection:
        while self._idle:
            connection = self._idle.pop()
            # A server says nothing to an idle connection unless it is closing it.
            poller = select.poll()
            poller.register(connection.fileno(), select.POLLIN)
            if not poller.poll(0):
                return connection
            await connection.close()
        connection = await psycopg.AsyncConnection.connect(with_defaults(self.conninfo), autocommit=True)
        try:
            await connection.execute(self.setup.encode())
        except BaseException:
            await connection.close()
            raise
        return connection
