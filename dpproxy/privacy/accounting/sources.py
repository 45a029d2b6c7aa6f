"""The stored releases that a role has paid for. Whatever is decided or derived from them is post-processing."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime
from uuid import UUID

from dpproxy.pool import Connection

_MOST_RECENT, _MOST_LASTING = 100, 1000

_FIND = f"""
WITH paid AS (
    (SELECT release FROM dpproxy.payments
     WHERE role = %(role)s AND NOT lasts AND %(recent)s AND at > now() - make_interval(secs => %(age)s)
     ORDER BY at DESC LIMIT {10 * _MOST_RECENT})
    UNION ALL
    SELECT release FROM dpproxy.payments WHERE role = %(role)s AND lasts
), found AS (
    SELECT source.*, row_number() OVER (PARTITION BY lasts ORDER BY view IS NULL, made_at DESC) AS place
    FROM paid, LATERAL (
        SELECT id, view, made_at, lasts, made_at <= now() - make_interval(secs => %(age)s) AS is_old
        FROM dpproxy.releases
        WHERE id = release AND tables && %(tables)s::text[] AND (days = '{{}}' OR days && %(days)s::date[]) LIMIT 1
    ) source
    WHERE lasts OR NOT is_old
)
SELECT id, view, made_at, is_old FROM found
WHERE place <= CASE WHEN lasts THEN {_MOST_LASTING} ELSE {_MOST_RECENT} END ORDER BY made_at DESC""".encode()

_UNGROUPED = """
SELECT spec, payload FROM dpproxy.payments JOIN dpproxy.releases ON id = release
WHERE role = %(role)s AND NOT payments.lasts AND made_at > now() - make_interval(secs => %(age)s)
    AND tables && %(tables)s::text[]
    AND CASE WHEN octet_length(payload) < 5000 THEN payload LIKE ANY (%(patterns)s::text[]) END
ORDER BY made_at DESC LIMIT 20"""
_WITH_NO_GROUPS, _WITH_NO_KEYS = '%"groups":[],%', '%"groups":[[]],%'

_BY_KEY = """
SELECT DISTINCT ON (payments.key) payments.key, payload
FROM dpproxy.payments JOIN dpproxy.releases ON id = release
WHERE payments.key = ANY (%s) AND role = %s AND made_at > now() - make_interval(secs => %s)
ORDER BY payments.key, at DESC"""


@dataclass(frozen=True)
class PaidRelease:
    id: UUID
    view: str | None
    made_at: datetime
    is_old: bool
    """Older than releases are reused for, so that only a view, or the days that had ended, may be used."""


async def find_paid(
    connection: Connection, role: str, tables: Collection[str], days: Collection[date], max_age: float, recent: bool
) -> list[PaidRelease]:
    """Guarantees: the role has paid for each, and for all that each depends on. The newest comes first.

    Without `recent`, only those that do not expire.
    """
    asked = {"role": role, "tables": list(tables), "days": list(days), "age": max_age, "recent": recent}
    return [PaidRelease(*row) for row in await (await connection.execute(_FIND, asked)).fetchall()]


async def read_ungrouped(
    connection: Connection, role: str, tables: Collection[str], max_age: float
) -> list[tuple[str, str]]:
    """The spec and the payload of the role's latest releases that have no keys, or that found no groups."""
    asked = {"role": role, "tables": list(tables), "age": max_age, "patterns": [_WITH_NO_GROUPS, _WITH_NO_KEYS]}
    return await (await connection.execute(_UNGROUPED, asked)).fetchall()


async def read_by_key(connection: Connection, role: str, keys: Collection[str], max_age: float) -> dict[str, str]:
    """For those of the keys that have one: the payload of the release that the role paid for last."""
    return dict(await (await connection.execute(_BY_KEY, [list(keys), role, max_age])).fetchall())


async def read_specs(connection: Connection, ids: Collection[UUID]) -> dict[UUID, str]:
    cursor = await connection.execute("SELECT id, spec FROM dpproxy.releases WHERE id = ANY (%s)", [list(ids)])
    return dict(await cursor.fetchall())


async def read_payload(connection: Connection, release: UUID) -> str | None:
    row = await (await connection.execute("SELECT payload FROM dpproxy.releases WHERE id = %s", [release])).fetchone()
    return str(row[0]) if row else None
