"""Labelling each relation as public or owned, and finding the releases. What fits neither label is refused.

Guarantees, for each Release in the result:
- Its input uses no column from outside it, and each input row has an owner that is not NULL.
- The input rows with one owner are a function of that person's rows, public tables and other releases alone.
And outside the inputs of releases, no private table is read.

Why: a scan's rows are each owned by the person that they name, directly or through unique keys. Every operator that
brings owned rows together (join, subquery, GROUP BY, window, set operation) is given an extra match on the owner here,
whatever `people.py` proved. A subquery that is matched to the row around it sees that one person's rows only, so it is
a function of that row and counts as public from there on. A window, an EXISTS or an INTERSECT across people is
restated over a release, or refused.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import cast

from dpproxy.errors import SqlError, State, past_limit, revealing, unsupported
from dpproxy.ir.catalog import Catalog
from dpproxy.ir.functions import call, common_type, equal, not_null, rejects
from dpproxy.ir.kinds import SetOperator
from dpproxy.ir.nodes import (
    Agg,
    Aggregate,
    Among,
    Call,
    Col,
    Def,
    Exists,
    Expr,
    Extend,
    FullJoin,
    Join,
    LeftJoin,
    Limit,
    Node,
    Over,
    Rel,
    Release,
    Scalar,
    Scan,
    Select,
    SetOp,
    define,
)
from dpproxy.ir.walk import N, cast_to, free_columns, join, outputs, reads_private, rebuild, scans, uncast, walk
from dpproxy.privacy.ownership import across, people
from dpproxy.privacy.ownership.padding import Padding, correlated_release, padded_release, public_homes
from dpproxy.privacy.ownership.parents import JoinWithParents
from dpproxy.privacy.ownership.people import Identifiers
from dpproxy.privacy.ownership.rows import Person, Rows
from dpproxy.privacy.ownership.windows import MAX_TILES, released_window

_MAX_COPIED_NODES = 50_000
_AGGREGATE_HINT = "Ask for an aggregate across people, such as count(*), sum(x) or avg(x), with GROUP BY if you like."
_ONE_PERSON_HINT = " If each value of the matched column is one person's, the policy can say so with one_person = true."
_WINDOW_HINT = "Add the person column to PARTITION BY or DISTINCT ON, or use the window above an aggregate."
_WINDOW_HINTS = {
    "ntile": f"Across people, ntile takes 2 to {MAX_TILES} tiles, in the order of one number, date or time.",
    **dict.fromkeys(("percent_rank", "cume_dist"), f"{_WINDOW_HINT} For quantiles, use ntile or percentile_cont."),
    **dict.fromkeys(
        ("count", "sum", "avg", "min", "max"), f"{_WINDOW_HINT} Or compute it with GROUP BY and join to it."
    ),
}


class RowQueryError(SqlError):
    """The statement's own rows would each belong to a person."""


class _LimitError(RowQueryError):
    """Its hint is for the statement's own rows. Below an aggregate another one applies."""


@dataclass(frozen=True)
class _Branch:
    """One side of a set operation."""

    rows: Rows
    values: tuple[Expr, ...]

    @property
    def names_person(self) -> bool:
        return people.identifies(self.values, people.made_present(self.rows.identifiers))


def find_releases(select: Select, catalog: Catalog) -> Select:
    labeller = _Labeller(catalog, select)
    rows = labeller.rows(select.input, Person())
    if rows.owner is not None:
        raise RowQueryError(State.REVEALING, "this statement would return rows of individual people", _AGGREGATE_HINT)
    result = rebuild(replace(select, input=Join()), lambda node: labeller.checked(node, Person()))
    return replace(result, input=rows.rel)


class _Labeller:
    def __init__(self, catalog: Catalog, statement: Select) -> None:
        self.catalog, self.statement = catalog, statement
        self.copied_nodes = 0

    def rows(self, rel: Rel, outer: Person) -> Rows:
        match rel:
            case Scan() if rel.table.is_private:
                return self.join(Join((rel,)), outer)
            case Join():
                return self.join(rel, outer)
            case LeftJoin():
                return self.left_join(rel, outer)
            case FullJoin():
                return self.full_join(rel, outer)
            case Extend():
                return self.extend(rel, outer)
            case Aggregate():
                return self.aggregate(rel, outer)
            case SetOp():
                return self.set_operation(rel, outer)
            case Limit():
                rows = self.rows(rel.input, outer)
                if rows.owner is not None:
                    raise _LimitError(
                        State.REVEALING, "LIMIT or OFFSET would pick rows of individual people", _AGGREGATE_HINT
                    )
                order = tuple(self.checked(key, rows.inside(outer)) for key in rel.order)
                return replace(rows, rel=replace(rel, input=rows.rel, order=order))
        return Rows(self.checked(rel, outer))

    def nested(self, rel: Rel, outer: Person, ignores_repeats: bool = False) -> Rows:
        """The rows below an aggregate or in a subquery, which are not the statement's own."""
        try:
            return self.set_operation(rel, outer, ignores_repeats) if isinstance(rel, SetOp) else self.rows(rel, outer)
        except RowQueryError as error:
            hint = "Which rows it keeps depends on other people. Filter with WHERE, or put LIMIT after the aggregate."
            raise revealing(error.message, hint if isinstance(error, _LimitError) else error.hint) from None

    def checked(self, node: N, person: Person, is_filter: bool = False) -> N:
        """The expression with each subquery in it labelled. None of them may be left with rows of other people."""
        if isinstance(node, Exists | Among | Scalar):
            return cast(N, self.subquery(node, person, is_filter))
        passes_on = is_filter and isinstance(node, Call) and node.name in ("and", "or")
        return rebuild(node, lambda child: self.checked(child, person, passes_on))

    def subquery(self, node: Exists | Among | Scalar, person: Person, is_filter: bool) -> Expr:
        rows = self.nested(node.input, person).unpadded()
        if rows.owner is None:
            inner = rows.inside(person)
            return replace(rebuild(replace(node, input=Join()), lambda c: self.checked(c, inner)), input=rows.rel)
        if isinstance(node, Among) and node.operator == "=":
            # IN differs from EXISTS only by giving NULL for false, which a filter ignores and identifiers never cause.
            sides = (node.left, person.identifiers), (node.right, rows.identifiers)
            never_null = len(node.left) == 1 and all(people.identifies(*side) for side in sides)
            if person.owner is not None and (is_filter or never_null):
                return self.checked(Exists(join([node.input], map(equal, node.left, node.right))), person)
        if isinstance(node, Exists) and person.owner is None and across.can_be_counted(rows.rel):
            return across.anyone_among(rows.rel, rows.owner)
        raise revealing(
            f"a subquery reads rows of {_tables(node.input)} that are not tied to the person of the row around it",
            "Match the person column inside the subquery, as in EXISTS (... WHERE o.person = p.person), "
            "or make the subquery an aggregate or a SELECT DISTINCT." + _ONE_PERSON_HINT,
        )

    def join(self, rel: Join, outer: Person) -> Rows:
        whole = JoinWithParents(rel, self.catalog)
        parts = self.join_inputs(whole, outer)
        owned = [part for part in parts if part.owner is not None]
        tied = self.require_one_person(owned, whole.conditions, outer)
        identifiers = people.with_equals(frozenset().union(*(part.identifiers for part in parts)), whole.conditions)

        mine = [part.owner for part in owned if part.owner is not None]
        theirs = [outer.owner] if tied and outer.owner else []
        matches = [equal(mine[0], other) for other in (*mine[1:], *theirs) if other != mine[0]]
        # Rows with no person are left out at the scan.
        named = [not_null(scan.col(scan.table.person)) for scan in whole.owners if scan.table.person]

        rows = Rows(Join(), mine[0] if owned and not tied else None, identifiers)
        conditions = [self.checked(condition, rows.inside(outer), is_filter=True) for condition in whole.conditions]
        rows = replace(rows, rel=join((part.rel for part in parts), (*conditions, *matches, *named)))

        paddings = [part.padding for part in parts if part.padding]
        surviving = [each for each in paddings if not any(rejects(condition, each.nulls) for condition in conditions)]
        if not surviving:
            return rows
        if len(owned) > 1 or tied:
            raise Padding.refusal()
        public = [part.rel for part in parts if part.owner is None]
        return replace(rows, padding=surviving[0].joined(public, conditions))

    def join_inputs(self, whole: JoinWithParents, outer: Person) -> list[Rows]:
        """A lateral input keeps to the person of the owned inputs before it."""
        parts: list[Rows] = []
        sibling = outer
        for each in whole.inputs:
            if isinstance(each, Scan) and each.table.is_private:
                part = Rows(each, whole.owners[each], people.scan_identifiers(each))
            else:
                lateral = free_columns(each) & {col for earlier in parts for col in outputs(earlier.rel)}
                part = self.rows(each, sibling if lateral else outer)
            if part.owner is not None and not part.padding:
                known = sibling.identifiers if sibling is not outer else frozenset()
                sibling = Person(part.owner, known | part.identifiers)
            parts.append(part)
        return parts

    def require_one_person(self, owned: Sequence[Rows], conditions: Sequence[Expr], outer: Person) -> bool:
        """Refuse a join across people. Returns whether its person is also that of the row around it."""
        around = [outer.identifiers] if outer.owner is not None else []
        linked = people.same_person([part.identifiers for part in owned] + around, conditions)
        if not linked.issuperset(range(len(owned))):
            wider = [part.identifiers | self.looked_up(part, conditions) for part in owned]
            linked = people.same_person(wider + around, conditions)
        if not linked.issuperset(range(len(owned))):
            raise revealing(
                f"the join of {_tables(*(part.rel for part in owned))} would combine rows of different people",
                "Join on the person column or along the tables' keys, or aggregate each side and join the results."
                + _ONE_PERSON_HINT,
            )
        return bool(owned) and len(owned) in linked

    def looked_up(self, part: Rows, conditions: Sequence[Expr]) -> Identifiers:
        """The subqueries that give a key of the same person as these rows, as in `id = (SELECT min(id) ...)`."""
        found: Identifiers = frozenset()
        for side in (uncast(a) for c in conditions if isinstance(c, Call) and c.name == "=" for a in c.args):
            # Only innermost subqueries are tried, or labelling twice at each level would take exponential time.
            if isinstance(side, Scalar) and not any(isinstance(node, Scalar) for node in walk(side.input)):
                with suppress(SqlError):
                    rows = self.rows(side.input, part.inside(Person()))
                    found |= people.carried(rows.identifiers, [(side.value, side)] if rows.owner is None else [])
        return people.made_nullable(found)

    def left_join(self, rel: LeftJoin, outer: Person) -> Rows:
        left = self.rows(rel.left, outer)
        person = left.inside(outer)
        right = self.rows(rel.right, person).unpadded()
        if right.owner is not None:
            if person.owner is not None:
                raise revealing(
                    f"the outer join with {_tables(rel.right)} would combine rows of different people",
                    "Match the person column, or the tables' keys, in its ON clause.",
                )
            return replace(
                right, rel=join([left.rel, right.rel]), padding=Padding(left.rel, frozenset(outputs(right.rel)))
            )
        own = set(outputs(right.rel))
        optional = people.made_nullable(frozenset(i for i in right.identifiers if free_columns(*i.values) <= own))
        padding = left.padding and left.padding.left_joined(right.rel)
        return Rows(LeftJoin(left.rel, right.rel), left.owner, left.identifiers | optional, padding)

    def full_join(self, rel: FullJoin, outer: Person) -> Rows:
        left, right = (self.rows(side, outer).unpadded() for side in (rel.left, rel.right))
        if left.owner is None and right.owner is None:
            return Rows(FullJoin(left.rel, right.rel, tuple(self.checked(c, outer) for c in rel.conditions)))
        if left.owner is None or right.owner is None:
            raise Padding.refusal()
        if people.same_person([left.identifiers, right.identifiers], rel.conditions) != {0, 1}:
            raise revealing(
                "the FULL JOIN would combine rows of different people", "Match the person column in its ON clause."
            )
        both = left.identifiers | right.identifiers
        conditions = [self.checked(condition, Person(left.owner, both)) for condition in rel.conditions]
        identifiers = people.made_nullable(both) | _merged_people(left.identifiers, right.identifiers)
        joined = FullJoin(left.rel, right.rel, (*conditions, equal(left.owner, right.owner)))
        owner = define(_coalesce(left.owner, right.owner))
        return Rows(Extend(joined, owner), owner.column, identifiers)

    def extend(self, rel: Extend, outer: Person) -> Rows:
        rows = self.rows(rel.input, outer).unpadded()
        value = self.checked(rel.added.value, rows.inside(outer))
        if isinstance(value, Over) and rows.owner is not None:
            if people.identifies(value.partition, rows.identifiers):
                value = replace(value, partition=tuple(dict.fromkeys((rows.owner, *value.partition))))
            else:
                value = self.window_across_people(value, rows, rows.owner)
        identifiers = rows.identifiers | people.carried(rows.identifiers, [(value, rel.added.column)])
        identifiers |= people.picked(rows.identifiers, [rel.added])
        return Rows(Extend(rows.rel, Def(rel.added.column, value)), rows.owner, identifiers)

    def window_across_people(self, over: Over, rows: Rows, owner: Expr) -> Expr:
        stands_alone = not free_columns(rows.rel) and free_columns(over) <= set(outputs(rows.rel))
        names_people = people.identifies(over.partition, people.made_present(rows.identifiers))
        value = None
        if stands_alone and not names_people:
            value = released_window(over, rows.rel, owner, rows.identifiers, self.catalog)
        if value is None:
            raise RowQueryError(
                State.REVEALING,
                f"the window of {over.call.name}, or DISTINCT ON, would span rows of different people",
                _WINDOW_HINTS.get(over.call.name, _WINDOW_HINT),
            )
        # Each such window copies its input, so a stack of them doubles at each level.
        self.copied_nodes += sum(1 for _ in walk(value))
        if self.copied_nodes > _MAX_COPIED_NODES:
            raise past_limit("the statement has too many windows across people", "Split it into several.")
        return value

    def aggregate(self, rel: Aggregate, outer: Person) -> Rows:
        rows = self.nested(rel.input, outer, ignores_repeats=not rel.aggregates)
        keys = tuple(self.checked(each, rows.inside(outer)) for each in rel.keys)
        aggregates = tuple(self.checked(each, rows.inside(outer)) for each in rel.aggregates)
        return self.grouped(rows, keys, aggregates)

    def grouped(self, rows: Rows, keys: tuple[Def, ...], aggregates: tuple[Def, ...]) -> Rows:
        """Exact over public rows and within one person. Otherwise a release."""
        margins = any(isinstance(each.value, Agg) and each.value.margin for each in aggregates)
        key_values = [key.value for key in keys]
        identifiers = people.carried(rows.identifiers, ((key.value, key.column) for key in keys))
        picked = people.picked(rows.identifiers, aggregates)
        if rows.owner is None:
            exact = Aggregate(rows.rel, keys, aggregates)
            if margins and reads_private(exact):
                raise _misplaced_margin()
            direct = across.counted_directly(exact, self.catalog)
            if direct is exact:
                across.refuse_groups_of_one(rows.rel, self.catalog)
            return Rows(direct, None, identifiers | people.made_nullable(picked))
        if people.identifies(key_values, rows.identifiers):
            if margins:
                raise _misplaced_margin()
            owner = next((key for key in keys if key.value == rows.owner), None) or define(rows.owner)
            within = Aggregate(rows.unpadded().rel, tuple(dict.fromkeys((*keys, owner))), aggregates)
            return Rows(within, owner.column, identifiers | picked)
        if people.identifies(key_values, people.made_present(rows.identifiers)):
            raise revealing(
                "each group would be one person, but for a NULL group that mixes people",
                "Such groups cannot be shown. To aggregate over them in an outer query, group by the person column of "
                "a table that every row has, or add WHERE ... IS NOT NULL.",
            )
        release = Release(rows.rel, rows.owner, keys, across.with_people_marked(aggregates, rows))
        if rows.padding:
            return Rows(padded_release(release, rows.padding))
        if free_columns(release):
            return Rows(correlated_release(release, rows.identifiers, public_homes(self.statement)))
        return Rows(across.with_months_restored(release))

    def set_operation(self, rel: SetOp, outer: Person, ignores_repeats: bool = False) -> Rows:
        branches = [self.branch(each, outer) for each in rel.branches]
        if ignores_repeats and rel.operator == SetOperator.UNION_ALL:
            branches = _all_owned(branches) or branches
        if rel.operator == SetOperator.INTERSECT and not any(each.names_person for each in branches):
            branches = [self.listed(each) for each in branches]

        owners = [each.rows.owner for each in branches if each.rows.owner is not None]
        if not owners:
            return Rows(replace(rel, branches=tuple(Select(each.rows.rel, each.values) for each in branches)))
        if len(owners) < len(branches):
            raise revealing(
                "a set operation mixes people's rows with rows that belong to nobody",
                "Aggregate the private branch first, then combine the results.",
            )
        found = (people.carried(each.rows.identifiers, zip(each.values, rel.columns, strict=True)) for each in branches)
        identifiers = frozenset.intersection(*found)
        if rel.operator != SetOperator.UNION_ALL and not people.identifies(rel.columns, identifiers):
            raise revealing(
                f"{rel.operator} would compare rows of different people",
                "Select the person column on both sides, or aggregate each side first.",
            )
        owner = Col(common_type([each.type for each in owners]))
        with_owner = (
            Select(each.rows.rel, (*each.values, cast_to(its_owner, owner.type)))
            for each, its_owner in zip(branches, owners, strict=True)
        )
        return Rows(SetOp(rel.operator, tuple(with_owner), (*rel.columns, owner)), owner, identifiers)

    def branch(self, select: Select, outer: Person) -> _Branch:
        rows = self.rows(select.input, outer).unpadded()
        return _Branch(rows, tuple(self.checked(value, rows.inside(outer)) for value in select.outputs))

    def listed(self, branch: _Branch) -> _Branch:
        """The branch's distinct values, released if its rows are owned."""
        if branch.rows.owner is None or not branch.values:
            return branch
        keys = {value: define(value) for value in branch.values}
        rows = self.grouped(branch.rows, tuple(keys.values()), ())
        return _Branch(rows, tuple(keys[value].column for value in branch.values))


def _all_owned(branches: Sequence[_Branch]) -> list[_Branch] | None:
    """In `a UNION b UNION c`, the inner UNION need not be a release of its own. None if the branches are not so."""
    if all(each.rows.owner is None for each in branches):
        return None
    owned = []
    for each in branches:
        if each.rows.owner is not None:
            owned.append(each)
        elif opened := across.before_distinct(each.rows.rel, each.values):
            owned.append(_Branch(*opened))
        else:
            return None
    return owned


def _misplaced_margin() -> SqlError:
    return unsupported(
        "dp.margin, dp.low, dp.high or dp.stderr of an aggregate within one person, or over released rows",
        "Put it beside the aggregate across people, in the same SELECT.",
    )


def _merged_people(left: Identifiers, right: Identifiers) -> Identifiers:
    """After a FULL JOIN, either way round of coalescing the two sides' person columns names the person."""

    def person_columns(side: Identifiers) -> list[Expr]:
        return [each.values[0] for each in side if each.kind == people.PERSON and not each.nullable]

    pairs = list(product(person_columns(left), person_columns(right)))
    merged = [_coalesce(a, b) for a, b in pairs] + [_coalesce(b, a) for a, b in pairs]
    return frozenset(people.Identifier(people.PERSON, (value,)) for value in merged)


def _coalesce(a: Expr, b: Expr) -> Expr:
    return call("coalesce", *(cast_to(value, common_type([a.type, b.type])) for value in (a, b)))


def _tables(*roots: Node) -> str:
    return " and ".join(dict.fromkeys(scan.table.name[1] for scan in scans(*roots) if scan.table.is_private))
