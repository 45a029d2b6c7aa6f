"""Bounded SQL that reads sums and counts twice: for each person's norm, and then for the weighted sums.

Two scans of one table are quicker than sorting it by person and group. `tests/privacy/golden/` has each shape.

Requires: both run in one transaction, and so on one snapshot.
Guarantees: as for `one_pass.py`. The total size of a person's rows is at least the L1 norm of their totals by group,
and equals it unless some are negative. Nothing like it gives an L2 norm, so L2 bounds take one pass.
"""

from collections.abc import Mapping, Sequence

from dpproxy.ir.walk import scans
from dpproxy.privacy.mechanisms.clipping import WEIGHT_UNIT, Clipping
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import MeasureKind
from dpproxy.privacy.sql.contributions import (
    Contribution,
    by_measure,
    contributions_of,
    one_row_per_measure,
    row_columns,
)
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import PrivateRows
from dpproxy.quoting import array_literal

# Quoted twice, ids grow at most twelvefold, so these fit in a text (1 GB) and in a jsonb object (256 MB).
MAX_REMEMBERED_BYTES, _BYTES_PER_PERSON = 48 * 10**6, 16
_MOST_MEASURES = 8
_SIEVE_BITS = 2**14

_PEOPLE = """\
unkeyed AS (
    {contributions}
), {person_masses}, people AS (
    SELECT {person_text} AS id, {masses_and_buckets}
    FROM person_masses
)"""

_MASSES_OF_ROWS = """\
person_masses AS (
    SELECT {person}, {sizes_of_rows}
    FROM unkeyed
    GROUP BY {person}
)"""

# Rows of both signs cancel within a group, so people who have a negative one are grouped by key. Both branches apply
# the same test to the same rows, which puts each person in just one. EXISTS only skips a branch that would be empty.
_MASSES_OF_SIGNED_ROWS = """\
row_sizes AS (
    SELECT {person}, {sizes_of_rows}, {has_negative} AS has_negative
    FROM unkeyed
    GROUP BY {person}
), keyed AS (
    {contributions}
), person_totals AS (
    SELECT {person}, {totals}, {has_negative} AS has_negative
    FROM keyed
    WHERE EXISTS (SELECT FROM row_sizes WHERE has_negative)
    GROUP BY {person}, {keys}
), person_masses AS (
    SELECT {person}, {masses} FROM row_sizes WHERE NOT has_negative
    UNION ALL
    SELECT {person}, {sizes_of_totals} FROM person_totals GROUP BY {person} HAVING bool_or(has_negative)
)"""

# Who is in which bucket stays on the upstream, in a variable that ends with the transaction.
_FIRST_PASS = """\
WITH {people}, buckets AS (
    SELECT {buckets}, {masses},
           (array_agg(id) FILTER (WHERE (SELECT sum(octet_length(id) + {overhead}) <= {room} FROM people)))::text AS ids
    FROM people
    GROUP BY {buckets}
), remembered AS (
    SELECT COALESCE(json_agg(listed)::text, '[]') AS document
    FROM (SELECT {buckets}, ids FROM buckets) AS listed
)
SELECT measure, bucket, trunc(sum(mass) * {mass_steps}),
       (SELECT set_config('dpproxy.buckets', document, true) <> '' FROM remembered) AND bool_and(ids IS NOT NULL)
FROM buckets {one_row_per_measure}
WHERE bucket IS NOT NULL
GROUP BY measure, bucket"""

# Most people have the full weight, so it takes the plain sum and subtracts what the others lose.
_SECOND_PASS = """\
WITH {lookups}, contributions AS (
    {contributions}
), totals AS (
    SELECT {keys}, {sums}
    FROM contributions{joins}
    GROUP BY {keys}
)
SELECT group_number, {weighted_sums}
FROM totals {listed}"""

# The sieve has the bit for the hash of each id in the object, and spares nearly all other rows the search.
_REMEMBERED_LOSSES = """\
{name} AS (
    SELECT jsonb_object_agg(id, {lost_weight}) AS by_id, bit_or(B'1'::bit({sieve_bits}) >> {sieve_bit}) AS sieve
    FROM json_to_recordset(current_setting('dpproxy.buckets')::json) AS buckets({bucket} int, ids text),
         unnest(ids::text[]) AS id
    WHERE {bucket} >= {first_clipped}
)"""

_COMPUTED_LOSSES = """\
{name} AS (
    SELECT id, {lost_weight} AS lost_weight
    FROM people
    WHERE {bucket} >= {first_clipped}
)"""


def takes_two_passes(spec: ReleaseSpec) -> bool:
    """The choice depends on the spec alone."""
    plan, measures = spec.plan, spec.plan.measures
    additive = all(measure.kind in (MeasureKind.ROWS, MeasureKind.SUM) for measure in measures)
    in_l1 = all(spec.buckets(measure).norm == 1 for measure in measures)
    # Both passes must meet the same rows, which a snapshot ensures for stored tables only.
    tables = [scan.table for scan in scans(*plan.roots)]
    one_table = sum(table.is_private for table in tables) == 1 and all(table.is_stored for table in tables)
    needs_sorting = not plan.selected and not plan.one_group
    # Around a centre nearly everyone has negative values, and must be grouped by key anyway.
    needs_sorting &= not any(measure.shift for measure in measures)
    return additive and in_l1 and one_table and needs_sorting and len(measures) <= _MOST_MEASURES


def masses_sql(spec: ReleaseSpec, rows: PrivateRows) -> str:
    """Rows of (measure, bucket, the total of its masses, whether its people are remembered)."""
    parts = contributions_of(spec)
    return _FIRST_PASS.format(
        people=_people(rows, parts),
        buckets=", ".join(part.column("bucket") for part in parts),
        masses=", ".join(f"sum({part.column('mass')}) AS {part.column('mass')}" for part in parts),
        overhead=_BYTES_PER_PERSON,
        room=MAX_REMEMBERED_BYTES,
        mass_steps=by_measure([part.to_steps(1) for part in parts]),
        one_row_per_measure=one_row_per_measure(parts, "bucket", "mass"),
    )


def weighted_sums_sql(
    spec: ReleaseSpec, rows: PrivateRows, groups: Sequence[Row], clippings: Mapping[str, Clipping], remembered: bool
) -> str:
    """Rows of (group_number, each clipped measure's sum with every person weighted as their bucket is).

    `remembered` only says where the clipped people are looked up: in the list that the first pass left, or by a join,
    which is slower and has no limit on its size. The result is the same.
    """
    parts = contributions_of(spec)
    lookups = [] if remembered else [_people(rows, parts)]
    joins, sums, weighted_sums = "", [], []
    for part in parts:
        if (clipping := clippings.get(part.measure.name)) is None:
            continue
        name, value, counted = part.column("clipped"), part.column("value"), part.column("counted")
        lookups.append(_losses(_REMEMBERED_LOSSES if remembered else _COMPUTED_LOSSES, part, clipping))
        if remembered:
            lost_weight = f"((SELECT by_id FROM {name}) -> ({rows.person_text}))"
            may_lose = f"get_bit((SELECT sieve FROM {name}), {_sieve_bit(rows.person_text)}) = 1 AND {counted}"
        else:
            joins += f'\n    LEFT JOIN {name} ON {name}.id = ({rows.person_text}) COLLATE "C"'
            lost_weight, may_lose = f"{name}.lost_weight", counted
        lost = f"sum({lost_weight}::numeric * {value})" if part.is_sum else f"sum({lost_weight}::int8)"
        sums.append(f"{part.exact_total()} AS {part.column('plain')}")
        sums.append(f"{lost} FILTER (WHERE {may_lose}) AS {part.column('lost')}")
        weighted = f"COALESCE({part.column('plain')}::numeric, 0) * {WEIGHT_UNIT} - COALESCE({part.column('lost')}, 0)"
        weighted_sums.append(f"trunc(({weighted}) * 1e{part.measure.scale})")
    return _SECOND_PASS.format(
        lookups=", ".join(lookups),
        contributions=rows.select(spec.plan.keys, row_columns(parts, rows, drop_nan=True)),
        keys=", ".join(rows.keys),
        sums=", ".join(sums),
        joins=joins,
        weighted_sums=", ".join(weighted_sums),
        listed=rows.in_groups(groups),
    )


def _people(rows: PrivateRows, parts: list[Contribution]) -> str:
    buckets = (f"{part.bucket(part.column('mass'))} AS {part.column('bucket')}" for part in parts)
    return _PEOPLE.format(
        contributions=rows.select((), row_columns(parts, rows, drop_nan=True)),
        person_masses=_person_masses(rows, parts),
        person_text=rows.person_text,
        masses_and_buckets=", ".join([*(part.column("mass") for part in parts), *buckets]),
    )


def _person_masses(rows: PrivateRows, parts: list[Contribution]) -> str:
    sizes_of_rows = ", ".join(f"{part.mass_of_rows()} AS {part.column('mass')}" for part in parts)
    negatives = [f"{part.column('value')} < 0" for part in parts if part.may_be_negative]
    if not negatives:
        return _MASSES_OF_ROWS.format(person=rows.person, sizes_of_rows=sizes_of_rows)
    return _MASSES_OF_SIGNED_ROWS.format(
        person=rows.person,
        sizes_of_rows=sizes_of_rows,
        has_negative=f"bool_or(({' OR '.join(negatives)}) IS TRUE)",
        contributions=rows.select(rows.release.keys, row_columns(parts, rows, drop_nan=True)),
        totals=", ".join(f"{part.exact_total()} AS {part.column('total')}" for part in parts),
        keys=", ".join(rows.keys),
        masses=", ".join(part.column("mass") for part in parts),
        sizes_of_totals=", ".join(part.mass_of_exact_totals() for part in parts),
    )


def _sieve_bit(person_text: str) -> str:
    return f'(hashtext(({person_text}) COLLATE "C") & {_SIEVE_BITS - 1})'


def _losses(template: str, part: Contribution, clipping: Clipping) -> str:
    """The weight that each clipped person loses. Beyond the listed buckets it is all of it."""
    clipped, bucket = clipping.partly_weighted, part.column("bucket")
    listed = array_literal(str(WEIGHT_UNIT - clipping.weight(each)) for each in clipped)
    lost_weight = f"COALESCE(({listed}::int8[])[{bucket} - ({clipped.start}) + 1], {WEIGHT_UNIT})"
    return template.format(
        name=part.column("clipped"),
        lost_weight=lost_weight,
        bucket=bucket,
        first_clipped=clipped.start,
        sieve_bits=_SIEVE_BITS,
        sieve_bit=_sieve_bit("id"),
    )
