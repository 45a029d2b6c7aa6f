"""Whether a statement reads the same joined rows as a stored release, and which of their columns correspond."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from dpproxy.ir.fingerprint import Fingerprinter
from dpproxy.ir.functions import equal, not_null
from dpproxy.ir.nodes import Call, Col, Expr, Extend, Join, Over, Rel, Scan
from dpproxy.ir.walk import conjuncts, free_columns, is_public, outputs, scans, substitute, uncast
from dpproxy.privacy.planning.releases import ReleasePlan

_SAME_WHEN_EQUAL = ("int2", "int4", "int8", "uuid", "text", "varchar", "date")


class MismatchError(Exception):
    """The release does not determine the answer. The text says why, for EXPLAIN."""


@dataclass
class FlatRows:
    """A release's input as an inner join of named inputs."""

    inputs: dict[str, Rel] = field(default_factory=dict)
    names: dict[Col, str] = field(default_factory=dict)
    computed: dict[Expr, Expr] = field(default_factory=dict)
    links: list[set[Col]] = field(default_factory=list)
    """Columns that the conditions make equal."""
    conditions: list[Expr] = field(default_factory=list)
    """The other conditions."""
    sides: dict[frozenset[str], "Side"] = field(default_factory=dict, compare=False, repr=False)
    """By the inputs in common with the other side, where there are no lookups. A view meets many statements."""

    @property
    def never_null(self) -> set[Col]:
        """Of the scans that are inputs. Within another input a column may come from an outer join."""
        columns = (col for rel in self.inputs.values() if isinstance(rel, Scan) for col in rel.columns)
        return {col for col in columns if col.source and col.source.not_null}

    def inlined(self, expr: Expr) -> Expr:
        return substitute(expr, self.computed) if self.computed else expr


def flatten(plan: ReleasePlan) -> FlatRows:
    flat, inputs, conditions = FlatRows(), list[Rel](), list[Expr]()

    def visit(rel: Rel) -> None:
        if isinstance(rel, Join):
            for each in rel.inputs:
                visit(each)
            conditions.extend(part for each in rel.conditions for part in conjuncts(flat.inlined(each)))
        elif isinstance(rel, Extend) and not isinstance(rel.added.value, Over):
            visit(rel.input)
            flat.computed[rel.added.column] = flat.inlined(rel.added.value)
        else:
            inputs.append(rel)

    visit(plan.input)
    if any(map(free_columns, inputs)) or not all(_add_input(flat, rel) for rel in inputs):
        # Lateral and repeated inputs cannot be told apart by name, so they correspond only as a whole.
        whole = plan.input.inputs if isinstance(plan.input, Join) else (plan.input,)
        flat, conditions = FlatRows(), list(plan.input.conditions) if isinstance(plan.input, Join) else []
        _add_input(flat, Join(whole))
    for condition in conditions:
        if pair := _linked(condition):
            joined = [link for link in flat.links if link & pair]
            flat.links = [link for link in flat.links if link not in joined] + [pair.union(*joined)]
        else:
            flat.conditions.append(condition)
    return flat


def _add_input(flat: FlatRows, rel: Rel) -> bool:
    """Returns whether its name was free."""
    fingerprints = Fingerprinter()
    name = fingerprints.of(rel)
    if name in flat.inputs:
        return False
    flat.inputs[name] = rel
    flat.names |= {col: f"{name} {fingerprints.names[col]}" for col in outputs(rel)}
    return True


def _linked(condition: Expr) -> set[Col] | None:
    if isinstance(condition, Call) and condition.name == "=":
        left, right = map(uncast, condition.args)
        if isinstance(left, Col) and isinstance(right, Col) and left != right:
            alike = left.type.matches(right.type) and left.type.collation == right.type.collation
            return {left, right} if alike and left.type.name in _SAME_WHEN_EQUAL else None
    return None


@dataclass(frozen=True)
class Side:
    """The stored release or the statement, in terms of the inputs that both have."""

    flat: FlatRows
    names: dict[Col, str]
    """Columns that are equal in every row, or that correspond to each other on the two sides, have one name."""
    conditions: list[Expr]
    links: set[frozenset[str]]
    _digests: dict[Expr | None, str] = field(default_factory=dict)

    def digest(self, expr: Expr | None) -> str:
        """Equal on the two sides only for expressions that are equal in every row."""
        if expr not in self._digests:
            fingerprints = Fingerprinter()
            fingerprints.names = dict(self.names)
            self._digests[expr] = fingerprints.of(expr)
        return self._digests[expr]


@dataclass(frozen=True)
class Alignment:
    stored: Side
    asked: Side
    lookups: list[Rel]
    """Public inputs that only the statement has. They must be joined on the release's keys."""


def align(stored: FlatRows, asked: FlatRows, used: set[Col]) -> Alignment:
    """`used` are the columns in the statement's keys and statistics.

    Guarantees: but for each side's conditions and the lookups, both sides have the same rows.
    """
    common = stored.inputs.keys() & asked.inputs.keys()
    if extra := _not_needless(stored, common, keep=set()):
        raise MismatchError(f"its rows are joined with {_describe(extra[0])}, which may add or remove some")
    lookups = _not_needless(asked, common, keep=used | free_columns(*asked.conditions))
    if private := [rel for rel in lookups if not is_public(rel)]:
        raise MismatchError(f"it does not read {_describe(private[0])} as the statement does")
    alignment = Alignment(_kept_side(stored, common, []), _kept_side(asked, common, lookups), lookups)
    if alignment.stored.links != alignment.asked.links:
        raise MismatchError("its tables are joined in another way")
    return alignment


def _not_needless(flat: FlatRows, common: set[str], keep: set[Col]) -> list[Rel]:
    """The inputs that the other side lacks, less the parents that are joined by a proved foreign key and nothing else.

    Such a join gives each row of the child once, unless the child's key is NULL, which `_side` makes a condition.
    """
    remaining = dict(flat.inputs)

    def is_needless(parent: Scan) -> bool:
        present = {col for rel in remaining.values() for col in outputs(rel)}
        linked = {col: link for link in flat.links if len(link & present) > 1 for col in link & set(parent.columns)}
        if (keep & set(parent.columns)) - linked.keys():
            return False
        for child in (rel for rel in remaining.values() if isinstance(rel, Scan) and rel is not parent):
            for key in (key for key in child.table.foreign_keys if key.table == parent.table.name):
                pairs = dict(zip(map(parent.col, key.key), map(child.col, key.columns), strict=True))
                if pairs.keys() == linked.keys() and all(pairs[col] in linked[col] for col in pairs):
                    return True
        return False

    def needless() -> Iterator[str]:
        return (
            name for name, rel in remaining.items() if name not in common and isinstance(rel, Scan) and is_needless(rel)
        )

    while name := next(needless(), None):
        del remaining[name]
    return [rel for name, rel in remaining.items() if name not in common]


def _kept_side(flat: FlatRows, common: set[str], lookups: list[Rel]) -> Side:
    if lookups:
        return _side(flat, common, lookups)
    if (key := frozenset(common)) not in flat.sides:
        flat.sides[key] = _side(flat, common, lookups)
    return flat.sides[key]


def _side(flat: FlatRows, common: set[str], lookups: list[Rel]) -> Side:
    shared = {col for name in common for col in outputs(flat.inputs[name])}
    looked_up = {col for rel in lookups for col in outputs(rel)}
    names, links, conditions = dict(flat.names), set(), list[Expr]()
    for link in flat.links:
        members = sorted(link & shared, key=flat.names.__getitem__)
        joined = sorted(link & looked_up, key=flat.names.__getitem__)
        if members:
            names |= dict.fromkeys(link - looked_up, flat.names[members[0]])
        elif joined:
            names |= dict.fromkeys(link - looked_up, flat.names[joined[0]])
        if len(members) > 1:
            links.add(frozenset(flat.names[col] for col in members))
        elif not any(col in flat.never_null for col in members or link):
            conditions += map(not_null, members or link)
        conditions += (equal(left, right) for left, right in pairwise([*members[:1], *joined]))
    linked = set().union(*flat.links)
    for condition in flat.conditions:
        tested = _tested_not_null(condition)
        if not (tested and (tested in linked or tested in flat.never_null)):
            conditions.append(condition)
    return Side(flat, names, conditions, links)


def _tested_not_null(condition: Expr) -> Col | None:
    match condition:
        case Call("not", (Call("is null", (Col() as tested,)),)):
            return tested
    return None


def _describe(rel: Rel) -> str:
    return " and ".join(dict.fromkeys(scan.table.name[1] for scan in scans(rel))) or "a list"
