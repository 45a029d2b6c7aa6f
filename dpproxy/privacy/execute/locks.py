"""Taking a read's locks and checking its rights before the debit, so that a table that cannot be read costs nothing."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import psycopg

from dpproxy.errors import SqlError, State
from dpproxy.ir.nodes import Col, Scan
from dpproxy.ir.walk import scans, walk
from dpproxy.logs import log
from dpproxy.privacy.execute.upstream import Reader, definition_changed
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.quoting import identifier

_MANY_TABLES = 8


@asynccontextmanager
async def locked_snapshot(reader: Reader, plans: Sequence[ReleasePlan], lock_time: float) -> AsyncIterator[None]:
    """Guarantees: every query in the block sees the same rows. Entering it reads none, as LIMIT 0 fetches nothing."""
    columns = _columns_read(plans)
    probes = [
        f"SELECT {', '.join(map(identifier, sorted(names)))} FROM {table} LIMIT 0" for table, names in columns.items()
    ]
    take_locks = "; ".join(
        [f"SET LOCAL lock_timeout = {round(lock_time * 1000)}", *probes, "SET LOCAL lock_timeout = 0"]
    )
    # The wait comes first. To a snapshot from before it, a table that was rewritten meanwhile would look empty.
    wait, begin = f"BEGIN; {take_locks}; COMMIT", f"BEGIN ISOLATION LEVEL REPEATABLE READ; {take_locks}"
    try:
        await _probe(reader, "; ".join([wait, begin, *_planner_settings(plans)]), list(columns))
        yield
    finally:
        with suppress(psycopg.Error):  # the pool closes a connection that is left in a transaction
            await reader.connection.commit()


def _planner_settings(plans: Sequence[ReleasePlan]) -> list[str]:
    """Tables that are all matched on the person can be joined in any order, and trying each order takes seconds."""
    most = max((sum(scan.table.is_private for scan in scans(plan.input)) for plan in plans), default=0)
    if most < _MANY_TABLES:
        return []
    return [f"SET LOCAL geqo_threshold = {_MANY_TABLES}", "SET LOCAL geqo_effort = 1"]


def _columns_read(plans: Sequence[ReleasePlan]) -> dict[str, set[str]]:
    nodes = [node for plan in plans for node in walk(*plan.roots, *plan.unit, *plan.lists)]
    used = {node for node in nodes if isinstance(node, Col)}
    columns: dict[str, set[str]] = {}
    for scan in (node for node in nodes if isinstance(node, Scan)):
        names = (col.source.name for col in scan.columns if col in used and col.source)
        columns.setdefault(scan.table.sql, set()).update(names)
    return dict(sorted(columns.items()))


async def _probe(reader: Reader, sql: str, tables: list[str]) -> None:
    named = " or ".join(table.replace('"', "") for table in tables)
    try:
        await reader.connection.execute(sql.encode(), prepare=False)
    except psycopg.errors.LockNotAvailable:
        hint = "Nothing was debited. Try again once the work on that table is done."
        raise SqlError(State.LOCKED, f"{named} is locked in the upstream database", hint) from None
    except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
        raise definition_changed(named) from None
    except psycopg.errors.InsufficientPrivilege as error:
        log("the upstream refuses the proxy's role a table", logging.ERROR, cause=error.diag.message_primary)
        hint = "Nothing was debited. Ask the operator to grant the proxy's role SELECT on it."
        raise SqlError(State.FAILED, f"the upstream database does not let the proxy read {named}", hint) from None
