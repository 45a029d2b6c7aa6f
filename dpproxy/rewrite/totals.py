"""Bounded SQL for sums and counts. All results are whole steps of each measure's grid, added up exactly.

A person's norm is the total size of what they contribute to a measure, over all groups. Both ways of reading put each
person in one bucket whose edge is at least that norm, which is what `mechanisms/bounds.py` requires.
"""

import math
from collections.abc import Sequence

from dpproxy.cost import to_decimal
from dpproxy.mechanisms.bounds import BUCKETS_PER_DOUBLING, WEIGHT_UNIT, Clipping
from dpproxy.plan.nodes import Col
from dpproxy.plan.releases import ReleasePlan
from dpproxy.plan.statistics import MAX_SCALE, Measure
from dpproxy.plan.walk import scans
from dpproxy.quoting import array_literal
from dpproxy.rewrite.expressions import exact_number
from dpproxy.rewrite.printer import Row
from dpproxy.rewrite.rows import PrivateRows

MAX_REMEMBERED_PEOPLE = 2_000_000
_REMEMBERED = "dpproxy.buckets"
_MOST_JOINT_BUCKETS = 3


def takes_two_passes(release: ReleasePlan) -> bool:
    """Two scans of one table are quicker than sorting it by person and group. The choice depends on the plan alone."""
    additive = all(measure.kind in ("rows", "sum") for measure in release.measures)
    one_table = sum(scan.table.is_private for scan in scans(*release.roots)) == 1
    return additive and one_table and not release.selected and not release.is_fixed(*release.keys)


def one_pass_sql(rows: PrivateRows, groups: Sequence[Row]) -> str:
    """Rows of (group, measure, "bucket sum size bucket sum size ..."), where size is the sum of the sums' sizes.

    Under a proved bound the bucket is 0, and each person's norm is within the bound.
    """
    release, measures, keys = rows.release, rows.release.measures, rows.keys
    source = rows.table(release.keys, _columns(rows))
    if release.selected:
        # Rows of the keys that were not selected must not use up anyone's bound.
        source, keys = f"{source} {rows.in_groups(groups)}", ["g"]
    grouping = ", ".join([rows.person, *keys])
    sums = ", ".join(f"{_person_sum(measure, i, release.one_row)} AS s{i}" for i, measure in enumerate(measures))
    cells = f"SELECT {grouping}, {sums} FROM {source}" + ("" if release.one_row else f" GROUP BY {grouping}")
    across = "" if release.is_fixed(*release.keys) else f" OVER (PARTITION BY {rows.person})"
    labelled, joint = [*keys], [*keys]
    for i, measure in enumerate(measures):
        size = f"abs(s{i})" if measure.kind == "sum" else f"s{i}"
        bucket = _bucket(f"sum({size}){across}") if across else _bucket(size) if measure.bound is None else "0"
        labelled += [f"s{i}", f"{size} AS a{i}", f"{bucket} AS b{i}"]
        joint += [f"b{i}", f"sum(s{i}) AS s{i}", f"sum(a{i}) AS a{i}"]
    source = f"(SELECT {', '.join(labelled)} FROM ({cells}) AS cells) AS labelled"
    # Grouping by all the buckets at once shrinks the rows early, unless there are too many combinations.
    if sum(measure.bound is None for measure in measures) <= _MOST_JOINT_BUCKETS:
        together = ", ".join([*keys, *(f"b{i}" for i in range(len(measures)))])
        source = f"(SELECT {', '.join(joint)} FROM {source} GROUP BY {together}) AS joint"
    apart = ", ".join([*keys, "m", "b"])
    totals = f"SELECT {apart}, sum(s) AS s, sum(a) AS a FROM {source} {_stacked(measures, 'bsa')} GROUP BY {apart}"
    grid = _grid(measures)
    return (
        f"SELECT g, m, string_agg(concat_ws(' ', b, trunc(s * {grid}), trunc(a * {grid})), ' ')"
        f" FROM ({totals}) AS totals {'' if release.selected else rows.in_groups(groups)}"
        " WHERE b IS NOT NULL AND a > 0 GROUP BY g, m"
    )


def norms_sql(rows: PrivateRows) -> str:
    """The first of two passes. Rows of (measure, bucket, the total of its norms, whether its people are remembered).

    Who is in which bucket stays on the upstream, in a variable that ends with the transaction.
    """
    few = f"(SELECT count(*) <= {MAX_REMEMBERED_PEOPLE} FROM norms)"
    buckets = (
        f"SELECT m, b, sum(a) AS a, (array_agg(person) FILTER (WHERE {few}))::text AS people"
        f" FROM norms {_stacked(rows.release.measures, 'ba')} WHERE b IS NOT NULL GROUP BY m, b"
    )
    remember = f"SELECT set_config('{_REMEMBERED}', COALESCE(json_agg(buckets)::text, '[]'), true) <> '' FROM buckets"
    return (
        f"WITH norms AS ({_norms(rows)}), buckets AS ({buckets})"
        f" SELECT m, b, trunc(a * {_grid(rows.release.measures)}), ({remember}) AND people IS NOT NULL FROM buckets"
    )


def weighted_sums_sql(rows: PrivateRows, groups: Sequence[Row], clippings: Sequence[Clipping], remembered: bool) -> str:
    """The second pass. Rows of (group, each measure's sum with every person weighted as their bucket is).

    Requires: it runs in the first pass's transaction, and so on the same snapshot.
    Most people have the full weight, so it takes the plain sum and subtracts what the others lose. `remembered` only
    says where those people are looked up; the result is the same.
    """
    sums, results = [*rows.keys], ["g"]
    for i, (measure, clipping) in enumerate(zip(rows.release.measures, clippings, strict=True)):
        if remembered:
            buckets = f"json_to_recordset(current_setting('{_REMEMBERED}')::json) AS buckets(m int, b int, people text)"
            people = f"{buckets}, unnest(people::text[]) AS person WHERE m = {i} AND"
        else:
            people = f"(SELECT person, b{i} AS b FROM ({_norms(rows)}) AS norms) AS buckets WHERE"
        clipped = clipping.buckets
        losses = array_literal(str(WEIGHT_UNIT - clipping.weight(bucket)) for bucket in clipped)
        loss = f"COALESCE(({losses}::int8[])[b - ({clipped.start}) + 1], {WEIGHT_UNIT})"
        lost = f"((SELECT jsonb_object_agg(person, {loss}) FROM {people} b >= {clipped.start}) -> ({rows.person_text}))"
        whole, part = (
            (f"sum(v{i})", f"sum({lost}::numeric * v{i})") if measure.value else ("count(*)", f"sum({lost}::int8)")
        )
        sums += [f"{whole} FILTER (WHERE f{i}) AS s{i}", f"{part} FILTER (WHERE f{i}) AS lost{i}"]
        results.append(
            f"trunc((COALESCE(s{i}::numeric, 0) * {WEIGHT_UNIT} - COALESCE(lost{i}, 0)) * 1e{measure.scale})"
        )
    table = rows.table(rows.release.keys, _columns(rows, drop_nan=True))
    totals = f"SELECT {', '.join(sums)} FROM {table} GROUP BY {', '.join(rows.keys)}"
    return f"SELECT {', '.join(results)} FROM ({totals}) AS totals {rows.in_groups(groups)}"


def _norms(rows: PrivateRows) -> str:
    """Adding up the sizes of rows gives at least the total of the sizes of their sums by group."""
    measures = list(enumerate(rows.release.measures))
    sizes = ", ".join(
        f"{f'sum(abs(v{i}))' if m.value else 'count(*)'} FILTER (WHERE f{i}) AS a{i}" for i, m in measures
    )
    table = rows.table((), _columns(rows, drop_nan=True))
    labels = ", ".join(f"a{i}, {_bucket(f'a{i}')} AS b{i}" for i, _ in measures)
    people = f"SELECT {rows.person}, {sizes} FROM {table} GROUP BY {rows.person}"
    return f"SELECT {rows.person_text} AS person, {labels} FROM ({people}) AS people"


def _columns(rows: PrivateRows, drop_nan: bool = False) -> dict[str, str]:
    """For each measure: a row's value v, and whether the row takes part, f."""
    columns: dict[str, str] = {}
    for i, measure in enumerate(rows.release.measures):
        value, condition = "1", rows.condition(measure.conditions)
        if measure.value is not None:
            x = rows.operand(measure.value)
            value = exact_number(x) if measure.kind == "sum" else x.sql
            if measure.scale == MAX_SCALE:
                value = f"trunc({value}, {MAX_SCALE})"
            if drop_nan and x.type.family == "integer":
                value += "::numeric" if x.type.name == "int8" else "::int8"  # so that abs cannot overflow
            elif drop_nan and isinstance(measure.value, Col):
                condition += f" AND {value} <> 'NaN'"  # unlike NULLIF, postgres_fdw sends this to its shards
            elif drop_nan:
                value = f"NULLIF({value}, 'NaN')"
        columns |= {f"v{i}": value, f"f{i}": condition}
    return columns


def _person_sum(measure: Measure, i: int, one_row: bool) -> str:
    """What one person contributes to one group. A sum that is NaN counts as nothing."""
    if one_row:
        value = f"CASE WHEN f{i} THEN {f'v{i}' if measure.kind == 'sum' else f'(v{i} IS NOT NULL)::int4'} END"
    else:
        call = {"sum": f"sum(v{i})", "distinct": f"count(DISTINCT v{i})"}.get(measure.kind, "count(*)")
        value = f"{call} FILTER (WHERE f{i})"
    if measure.kind == "people":
        return f"({value} > 0)::int4"
    if measure.kind != "sum":
        return value
    value = f"NULLIF({value}::numeric, 'NaN')"
    if measure.bound is None:
        return value
    limit = to_decimal(measure.bound)
    return f"trunc(LEAST(GREATEST(COALESCE({value}, 0), -{limit}), {limit}), {measure.scale})"


def _stacked(measures: Sequence[Measure], columns: str) -> str:
    """A join that turns the numbered columns of each row into one row for each measure, m."""
    stacked = ", ".join(f"({i}, {', '.join(f'{column}{i}' for column in columns)})" for i in range(len(measures)))
    return f"CROSS JOIN LATERAL (VALUES {stacked}) AS stacked(m, {', '.join(columns)})"


def _grid(measures: Sequence[Measure]) -> str:
    return f"(ARRAY[{', '.join(f'1e{measure.scale}' for measure in measures)}])[m + 1]"


def _bucket(norm: str) -> str:
    """The slack keeps an exact power of two in its own bucket. `bounds.edge` allows for it and for rounding."""
    return f"ceil(ln(NULLIF(({norm})::float8, 0)) * {BUCKETS_PER_DOUBLING / math.log(2)!r}::float8 - 1e-9)::int4"
