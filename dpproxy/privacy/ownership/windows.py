"""Windows across people, restated as a release that each row then looks itself up in.

Requires: the rows are labelled, owned, and use no column from outside.
Guarantees: the value that stands for the window reads its own row and one Release, whose input is a copy of the rows.
So a person's rows remain a function of that person's data and of released values.
"""

from collections.abc import Sequence
from dataclasses import replace

from dpproxy.ir.aggregates import SPREADS
from dpproxy.ir.catalog import Catalog
from dpproxy.ir.functions import call
from dpproxy.ir.nodes import (
    Agg,
    Case,
    Cast,
    Col,
    Const,
    Expr,
    Extend,
    Join,
    Over,
    Rel,
    Release,
    Scalar,
    SortKey,
    define,
)
from dpproxy.ir.types import FLOAT8, INT4, INTERVAL, TEXT, TIMESTAMP, Family
from dpproxy.ir.walk import cast_to, free_columns, join, outputs, with_new_columns
from dpproxy.privacy.ownership import people
from dpproxy.privacy.planning.domains import KeyFinder

MAX_TILES = 100
_TYPICAL = ("avg", "min", "max", *SPREADS)
_TOTALS = ("count", "sum")
_HASH_VALUES = 2**20


def released_window(over: Over, rel: Rel, owner: Expr, known: people.Identifiers, catalog: Catalog) -> Expr | None:
    """None if no release can stand for this window."""
    if over.call.name == "ntile":
        return _tile(over, rel, owner, known)
    if over.order or over.frame:
        return None
    if over.call.name in _TOTALS:
        # These are asked of small groups, as to find duplicates, and selection would leave out just those.
        if not all(domain.query for domain in KeyFinder(rel, catalog, None).domains(over.partition)):
            return None
    elif over.call.name not in _TYPICAL:
        return None
    group, [value] = _own_group(rel, owner, over.partition, [over.call])
    return Scalar(group, value, over.type)


def _tile(over: Over, rel: Rel, owner: Expr, known: people.Identifiers) -> Expr | None:
    """The row's place among released quantiles. Further sort keys may only be there to break ties."""
    [count] = over.call.args
    tiles = int(count.value or 0) if isinstance(count, Const) else 0
    if not over.order or not 2 <= tiles <= MAX_TILES:
        return None
    key, *later = over.order
    value = _untied(key, owner)
    if value is None or not all(people.identifies([each.value], known) for each in later):
        return None
    fractions = [(tiles - n if key.descending else n) / tiles for n in range(1, tiles)]
    quantile = Agg("percentile_disc", (value,), value.type, order=(SortKey(value),))
    group, cuts = _own_group(rel, owner, over.partition, [replace(quantile, fraction=str(f)) for f in fractions])
    whens, results = list[Expr](), list[Expr]()
    for number, cut in enumerate(cuts, 1):
        # Too few people give no cut, and then nothing says which tile a row is in.
        whens += [call("is null", cut), call(">=" if key.descending else "<=", value, cut)]
        results += [Const(None, INT4), Const(str(number), INT4)]
    return Scalar(group, Case(tuple(whens), (*results, Const(str(tiles), INT4)), INT4), INT4)


def _untied(key: SortKey, owner: Expr) -> Expr | None:
    """A number or a timestamp in the order of the key, never NULL, with ties spread out by a hash of the person.

    ntile splits a tie between tiles, so a cut must be able to fall inside one. The spread is some tens of the steps
    that a quantile is found to.
    """
    hashed = call("&", call("hashtext", _as_text(owner)), Const(str(_HASH_VALUES - 1), INT4))
    share = call("/", Cast(hashed, FLOAT8), _number(_HASH_VALUES))
    value, nulls_high = key.value, key.nulls_first == key.descending
    if value.type.family == Family.MOMENT:
        spread = Const("23:00:00" if value.type.name == "date" else "00:01:00", INTERVAL)
        if value.type.name == "timestamptz":
            value = call("timezone", Const("UTC", TEXT), value)
        for_null = Const("2099-12-30 00:00:00" if nulls_high else "1900-01-02 00:00:00", TIMESTAMP)
        return call("+", call("coalesce", cast_to(value, TIMESTAMP), for_null), call("*", share, spread))
    if value.type.family in (Family.INTERVAL, Family.TIME):
        value = call("date_part", Const("epoch", TEXT), value)
    if not value.type.is_number:
        return None
    least_spread = _number(0.9 if value.type.family == Family.INTEGER else 1e-30)
    number = call("coalesce", cast_to(value, FLOAT8), _number(1e100 if nulls_high else -1e100))
    width = call("+", call("*", call("abs", number), _number(1e-4)), least_spread)
    return call("+", number, call("*", share, width))


def _as_text(owner: Expr) -> Expr:
    return cast_to(call("trim_scale", owner) if owner.type.family == Family.NUMERIC else owner, TEXT)


def _number(value: float) -> Const:
    return Const(str(value), FLOAT8)


def _own_group(rel: Rel, owner: Expr, partition: Sequence[Expr], calls: Sequence[Agg]) -> tuple[Join, Sequence[Col]]:
    """The released row of the group of the row around it, and the columns that hold the calls' values."""
    needed = _without_unused(rel, free_columns(owner, *partition, *calls))
    release = with_new_columns(Release(needed, owner, tuple(map(define, partition)), tuple(map(define, calls))))
    keys = (key.column for key in release.keys)
    same = [call("not", call("is distinct from", key, mine)) for key, mine in zip(keys, partition, strict=True)]
    return join([release], same), outputs(release)[len(partition) :]


def _without_unused(rel: Rel, used: set[Col]) -> Rel:
    """Windows side by side then read the same rows, and none of their releases feeds another."""
    if not isinstance(rel, Extend):
        return rel
    if rel.added.column not in used:
        return _without_unused(rel.input, used)
    return Extend(_without_unused(rel.input, used | free_columns(rel.added.value)), rel.added)
