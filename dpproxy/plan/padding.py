"""Releases that are asked for once per public row: through `public LEFT JOIN private`, or a correlated subquery.

Both become one ordinary release, grouped by what the public row supplies, that the public rows are then joined to.
That join is post-processing, so nothing here bears on privacy.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dpproxy.errors import SqlError, revealing
from dpproxy.plan import people
from dpproxy.plan.functions import call, equal, is_null_if
from dpproxy.plan.nodes import Agg, Aggregate, Call, Col, Const, Def, Expr, Extend, Join, LeftJoin, Rel, Release, define
from dpproxy.plan.walk import free_columns, join, outputs


@dataclass(frozen=True)
class Padding:
    """The rows that a LEFT JOIN keeps although no person matched: those of `public`, with NULL in `nulls`."""

    public: Rel
    nulls: frozenset[Col]

    @staticmethod
    def refusal() -> SqlError:
        return revealing(
            "an outer join from public rows to private ones makes rows that exist only because nobody matched",
            "Use an inner join. Or group by the public side's columns and aggregate the private side's, "
            "as in count(p.id) in place of count(*), with filters on the private side in ON.",
        )

    def joined(self, others: Sequence[Rel], conditions: Sequence[Expr]) -> "Padding":
        if free_columns(*others, *conditions) & self.nulls:
            raise self.refusal()
        return Padding(join([self.public, *others], conditions), self.nulls)

    def left_joined(self, right: Rel) -> "Padding":
        if isinstance(right, Join) and any(rejects(condition, self.nulls) for condition in right.conditions):
            return Padding(self.public, self.nulls | set(outputs(right)))
        if free_columns(right) & self.nulls:
            raise self.refusal()
        return Padding(LeftJoin(self.public, right), self.nulls)


def rejects(condition: Expr, nulls: Collection[Col]) -> bool:
    """Whether the condition cannot be true when these columns are NULL."""
    match condition:
        case Call("and" | "or" as name, parts):
            return (any if name == "and" else all)(rejects(part, nulls) for part in parts)
        case Call("not", (Call("is null", (value,)),)) | Call("is true" | "is false", (value,)):
            return is_null_if(value, nulls)
    return is_null_if(condition, nulls)


def padded_release(release: Release, padding: Padding) -> Rel:
    def ignores_padding(agg: Expr) -> bool:
        assert isinstance(agg, Agg)
        return any(is_null_if(arg, padding.nulls) for arg in agg.args) or bool(
            agg.filter and rejects(agg.filter, padding.nulls)
        )

    if free_columns(release) or free_columns(*(key.value for key in release.keys)) & padding.nulls:
        raise padding.refusal()
    if not all(ignores_padding(each.value) for each in release.aggregates):
        raise padding.refusal()
    if not release.keys:
        return release
    groups = Aggregate(padding.public, release.keys, ())
    if not release.aggregates:
        return groups
    keys = tuple(define(key.value) for key in release.keys)
    same = [call("not", call("is distinct from", a.column, b.column)) for a, b in zip(release.keys, keys, strict=True)]
    return _attach(groups, replace(release, keys=keys), same)


def correlated_release(release: Release, identifiers: people.Identifiers) -> Rel:
    outside = free_columns(release)
    rel = join([release.input])
    inner, keys, matches = [], [], []
    for condition in rel.conditions:
        sides = condition.args if isinstance(condition, Call) and condition.name == "=" else ()
        theirs = [side for side in sides if free_columns(side) and free_columns(side) <= outside]
        if len(theirs) == 1:
            keys.append(define(next(side for side in sides if side is not theirs[0])))
            matches.append(equal(keys[-1].column, theirs[0]))
        else:
            inner.append(condition)
    grouped = replace(release, input=Join(rel.inputs, tuple(inner)), keys=(*release.keys, *keys))
    if free_columns(grouped) or people.identifies((key.value for key in grouped.keys), identifiers):
        raise revealing(
            "a subquery would aggregate other people's rows, or one person's, anew for each row around it",
            "Correlate it by equalities only, or compute the aggregate with GROUP BY in FROM and join to it.",
        )
    return join([grouped], matches) if release.keys else _attach(Join(), grouped, matches)


def _attach(left: Rel, release: Release, conditions: Sequence[Expr]) -> Rel:
    """LEFT JOIN the release, with a count of zero where it has no row."""
    counts = {
        each.column: Col(each.column.type)
        for each in release.aggregates
        if isinstance(each.value, Agg) and each.value.name.startswith(("count", "regr_count")) and not each.value.margin
    }
    aggregates = tuple(Def(counts.get(each.column, each.column), each.value) for each in release.aggregates)
    rel: Rel = LeftJoin(left, join([replace(release, aggregates=aggregates)], conditions))
    for column, released in counts.items():
        rel = Extend(rel, Def(column, call("coalesce", released, Const("0", column.type))))
    return rel
