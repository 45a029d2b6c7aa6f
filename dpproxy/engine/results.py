"""A statement's own rows: PostgreSQL runs what stands above its releases, over their noisy rows and public tables."""

import asyncio

from dpproxy.engine.compiler import Compiled
from dpproxy.engine.public_queries import characters_in
from dpproxy.engine.request import Question
from dpproxy.errors import past_limit
from dpproxy.ir.nodes import Join, Released
from dpproxy.ir.walk import join, scans
from dpproxy.lowering.simplify import is_empty
from dpproxy.postprocess.estimates import rows_of_releases
from dpproxy.privacy.execute.statement import StatementReleases
from dpproxy.privacy.execute.upstream import Upstream
from dpproxy.privacy.sql.expressions import Mode
from dpproxy.privacy.sql.printer import ReleasedRows, Row, print_query

_MOST_KEPT_ROWS, _MOST_KEPT_CHARACTERS = 500, 100_000
_FEW_CELLS = 200  # more are not written on the event loop
_BYTES_PER_VALUE = 16  # so that many short values count too

# The upstream keeps count, so that no more than the limit ever reaches the proxy's memory.
_WITHIN = """\
SELECT {values}bytes <= {most_bytes} FROM (
    SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
    FROM (SELECT *, {size} + {overhead} AS size FROM ({sql} LIMIT {most_rows}) AS result) AS sized
) AS counted WHERE bytes - size <= {most_bytes}"""


async def answer_rows(
    upstream: Upstream, question: Question, releases: StatementReleases, compiled: Compiled
) -> list[Row]:
    """As `result_rows`, but a value may be in any form that reads back as its type.

    A statement over the same releases and no public table gives the same rows, so a short result is kept.
    """
    kept, ids = compiled.last_rows, tuple(releases.ids.values())
    if ids in kept:
        return kept[ids]
    released = rows_of_releases(releases.plan, releases.made, question.keep_empty)
    cells = sum(len(release.groups) for release in releases.made.values()) * len(compiled.columns)
    rows = _as_released(compiled, released) if cells <= _FEW_CELLS else None
    if rows is None:
        rows = await result_rows(upstream, question, compiled, released)
    is_short = len(rows) <= _MOST_KEPT_ROWS and characters_in(rows) <= _MOST_KEPT_CHARACTERS
    if is_short and not scans(compiled.plan.query):
        kept.clear()
        kept[ids] = rows
    return rows


def _as_released(compiled: Compiled, released: ReleasedRows) -> list[Row] | None:
    """The rows of a statement that only picks columns of one release, if they are well within the limits."""
    query, limits = compiled.plan.query, compiled.generation.policy.limits
    match join([query.input]):
        case Join((Released() as release,), ()) if not query.order and set(query.outputs) <= set(release.columns):
            places = [release.columns.index(column) for column in query.outputs]
            rows = [tuple(row[place] for place in places) for row in released(release)]
            is_small = len(rows) <= limits.result_rows and characters_in(rows) * _BYTES_PER_VALUE < limits.result_bytes
            return rows if is_small else None
    return None


async def result_rows(upstream: Upstream, question: Question, compiled: Compiled, released: ReleasedRows) -> list[Row]:
    plan, generation = compiled.plan, compiled.generation
    if is_empty(plan.query.input):
        return []
    limits = generation.policy.limits
    sql = await asyncio.to_thread(print_query, plan.query, Mode.TOTAL if plan.releases else Mode.PLAIN, released)
    async with upstream.reader(question.reading.time_zone, public=True) as reader:
        if public := scans(plan.query):
            await reader.check_tables(generation.catalog, sorted({scan.table.oid for scan in public}))
        rows = await reader.rows(_within(sql, len(plan.query.outputs), limits.result_rows + 1, limits.result_bytes))
    if len(rows) > limits.result_rows:
        raise past_limit(f"the result has more than {limits.result_rows:,} rows", "Add a LIMIT or a filter.")
    if rows and rows[-1][-1] == "f":
        raise past_limit(f"the result is larger than {limits.result_bytes:,} bytes", "Add a LIMIT, or select less.")
    return [row[:-1] for row in rows]


def _within(sql: str, columns: int, most_rows: int, most_bytes: int) -> str:
    """With a last column that says whether the row fits. The first that does not is emptied, and is the last."""
    names = [f"o{position}" for position in range(columns)]
    return _WITHIN.format(
        values="".join(f"CASE WHEN bytes <= {most_bytes} THEN {name} END, " for name in names),
        size=" + ".join(["0::int8", *(f"octet_length(concat({name}))" for name in names)]),
        overhead=_BYTES_PER_VALUE * max(columns, 1),
        sql=sql,
        most_rows=most_rows,
        most_bytes=most_bytes,
    )
