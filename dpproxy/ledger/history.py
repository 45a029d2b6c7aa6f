"""The record of who asked what, and what came of it."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from dpproxy.ledger.debits import MAX_QUERY_CHARACTERS
from dpproxy.ledger.releases import NO_WAIT_FOR_DISK
from dpproxy.pool import Connection

AUDIT_COLUMNS = ("at", "role", "outcome", "sqlstate", "epsilon", "delta", "days", "query")
HISTORY_ROWS, HISTORY_CHARACTERS = 10_000, 2_000
_COST = """LATERAL (SELECT trim_scale(COALESCE(sum(epsilon), 0)) AS epsilon, trim_scale(COALESCE(sum(delta), 0)) AS delta
                    FROM dpproxy.debits WHERE statement = id) cost"""


async def record(
    connection: Connection, role: str, entry: int | str, outcome: str, sqlstate: str | None = None
) -> None:
    """Add a statement that cost nothing by its text, or close one that was debited by its id."""
    if isinstance(entry, str):
        query = f"INSERT INTO dpproxy.statements (outcome, sqlstate, query, role) SELECT %s, %s, %s, %s FROM {NO_WAIT_FOR_DISK}"
        entry = entry[:MAX_QUERY_CHARACTERS]
    else:
        query = f"UPDATE dpproxy.statements SET outcome = %s, sqlstate = %s FROM {NO_WAIT_FOR_DISK} WHERE id = %s AND role = %s"
    await connection.execute(query.encode(), [outcome, sqlstate, entry, role])


async def history_json(connection: Connection, role: str) -> str:
    cursor = await connection.execute(
        f"""SELECT COALESCE(json_agg(recent ORDER BY id), '[]')::text FROM (
                SELECT id, at, left(query, {HISTORY_CHARACTERS}) AS query, outcome, epsilon, delta
                FROM dpproxy.statements, {_COST} WHERE role = %s ORDER BY id DESC LIMIT {HISTORY_ROWS}) recent""".encode(),
        [role],
    )
    [(text,)] = await cursor.fetchall()
    return str(text)


async def audit(connection: Connection, role: str | None, since: datetime | None) -> AsyncIterator[dict[str, Any]]:
    query = f"""SELECT at, role, outcome, sqlstate, epsilon, delta,
                       ARRAY(SELECT DISTINCT unnest(days) FROM dpproxy.debits WHERE statement = id ORDER BY 1), query
                FROM dpproxy.statements, {_COST}
                WHERE role = COALESCE(%s, role) AND at >= COALESCE(%s::timestamptz, '-infinity') ORDER BY id"""
    async for row in connection.cursor().stream(query.encode(), [role, since]):
        yield dict(zip(AUDIT_COLUMNS, row, strict=True))
