"""Reading and rebuilding plans, whatever their nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from operator import is_not
from typing import Any, TypeVar, cast

from dpproxy.ir.nodes import (
    TRUE,
    Aggregate,
    Call,
    Cast,
    Col,
    Const,
    Expr,
    Extend,
    FullJoin,
    InList,
    Join,
    LeftJoin,
    Limit,
    Node,
    Rel,
    Release,
    Released,
    Scan,
    Series,
    SetOp,
    Values,
)
from dpproxy.ir.types import INTEGER_BITS, Type

N = TypeVar("N", bound=Node)
_LEAVES = frozenset((Col, Const, Scan, Values, Released))
_DESCENDANTS = "descendants"


@cache
def _used_fields(kind: type) -> tuple[str, ...]:
    if kind in _LEAVES:
        return ()
    return ("arg",) if kind is InList else tuple(f.name for f in fields(kind) if f.name not in ("column", "columns"))


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    kind: type = type(node)
    for name in _used_fields(kind):
        value = getattr(node, name)
        if isinstance(value, tuple):
            found += value
        elif isinstance(value, Node):
            found.append(value)
    return found


def walk(*roots: Node) -> Iterator[Node]:
    """Every node under the roots, parents first."""
    for root in roots:
        yield root
        if type(root) not in _LEAVES:
            yield from _descendants(root)


def _descendants(root: Node) -> list[Node]:
    """A node never changes, so the list is kept with it."""
    found: list[Node] | None = vars(root).get(_DESCENDANTS)
    if found is None:
        found, stack = [], children(root)[::-1]
        while stack:
            found.append(node := stack.pop())
            if type(node) not in _LEAVES:
                stack += reversed(children(node))
        vars(root)[_DESCENDANTS] = found
    return found


def rebuild(node: N, change: Callable[[Any], Node]) -> N:
    """The node with `change` applied to each of its children. It is the same object if they all are."""
    changes: dict[str, Any] = {}
    kind: type = type(node)
    for name in _used_fields(kind):
        value = getattr(node, name)
        if isinstance(value, tuple):
            changed = tuple(map(change, value))
            if any(map(is_not, changed, value)):
                changes[name] = changed
        elif isinstance(value, Node) and (child := change(value)) is not value:
            changes[name] = child
    return cast(N, replace(cast(Any, node), **changes)) if changes else node


def substitute(node: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return replacements[node] if node in replacements else rebuild(node, lambda c: substitute(c, replacements))


def with_new_columns(root: N) -> N:
    """A copy that defines columns of its own, and uses the same ones from outside. Outputs keep their order."""
    copies = {col: col for col in free_columns(root)}

    def copy(node: Any) -> Any:
        if isinstance(node, Col):
            return copies.setdefault(node, Col(node.type, node.source))
        node = rebuild(node, copy)
        if hasattr(node, "columns"):
            return replace(node, columns=tuple(map(copy, node.columns)))
        return replace(node, column=copy(node.column)) if hasattr(node, "column") else node

    return cast(N, copy(root))


def outputs(rel: Rel) -> tuple[Col, ...]:
    match rel:
        case Scan() | Values() | SetOp() | Released():
            return rel.columns
        case Series():
            return (rel.column,)
        case Join():
            return tuple(col for each in rel.inputs for col in outputs(each))
        case LeftJoin() | FullJoin():
            return outputs(rel.left) + outputs(rel.right)
        case Extend():
            return (*outputs(rel.input), rel.added.column)
        case Aggregate() | Release():
            return tuple(each.column for each in rel.keys + rel.aggregates)
        case Limit():
            return outputs(rel.input)


def free_columns(*roots: Node) -> set[Col]:
    """The columns that the roots use and do not define."""
    used: set[Col] = set()
    defined: set[Col] = set()
    for node in walk(*roots):
        if isinstance(node, Col):
            used.add(node)
        elif hasattr(node, "column"):
            defined.add(node.column)
        else:
            defined.update(getattr(node, "columns", ()))
    return used - defined


def scans(*roots: Node) -> list[Scan]:
    return [node for node in walk(*roots) if isinstance(node, Scan)]


def reads_private(*roots: Node) -> bool:
    return any(scan.table.is_private for scan in scans(*roots))


def is_public(rel: Rel) -> bool:
    """Whether the relation can be computed alone, with no private row."""
    return not reads_private(rel) and not free_columns(rel)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, Call) and condition.name == "and":
        return tuple(part for arg in condition.args for part in conjuncts(arg))
    return () if condition == TRUE else (condition,)


def join(inputs: Iterable[Rel], conditions: Iterable[Expr] = ()) -> Join:
    """An inner join, with the inner joins among its inputs merged into it."""
    flat: list[Rel] = []
    parts: list[Expr] = []
    for each in inputs:
        flat += each.inputs if isinstance(each, Join) else (each,)
        parts += each.conditions if isinstance(each, Join) else ()
    parts += (part for condition in conditions for part in conjuncts(condition))
    return Join(tuple(flat), tuple(dict.fromkeys(parts)))


def only_collates(expr: Cast) -> bool:
    """Whether the cast is a COLLATE clause, which leaves the value as it is."""
    source, target = expr.arg.type, expr.type
    return source.sql == target.sql and source.collation != target.collation


def uncast(expr: Expr) -> Expr:
    """Look through casts that keep every value and keep different values apart."""
    while isinstance(expr, Cast) and (not expr.type.modifiers or only_collates(expr)):
        source, target = expr.arg.type.name, expr.type.name
        widens = source in INTEGER_BITS and (target == "numeric" or INTEGER_BITS.get(target, 0) >= INTEGER_BITS[source])
        if not (widens or source == target or {source, target} == {"text", "varchar"}):
            break
        expr = expr.arg
    return expr


def cast_to(expr: Expr, kind: Type) -> Expr:
    return expr if expr.type.name == kind.name else Cast(expr, kind.base)
