"""Parsing the SQL that the mirror prints for a bound statement, and finding its column-free parts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.parsers.postgres import PostgresParser

from dpproxy.errors import unsupported
from dpproxy.ir.catalog import CITEXT
from dpproxy.ir.nodes import Const
from dpproxy.ir.types import OPAQUE, Type
from dpproxy.lowering.long_lists import with_packed_lists
from dpproxy.quoting import identifier

Tree = exp.Expr

_TYPE_NAMES = {
    "BOOLEAN": "bool",
    "SMALLINT": "int2",
    "INT": "int4",
    "BIGINT": "int8",
    "DECIMAL": "numeric",
    "FLOAT": "float4",
    "DOUBLE": "float8",
    "CHAR": "bpchar",
    **{name.upper(): name for name in ("text", "varchar", "bpchar", "date", "time", "timestamp", "timestamptz")},
    **{name.upper(): name for name in ("interval", "uuid", "json", "jsonb")},
}
_CLOCKS = (exp.CurrentDate, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_VALUES = (exp.Binary, exp.Unary, exp.Cast, exp.Case, exp.Anonymous, exp.Array, exp.AtTimeZone, *_CLOCKS)
_SPECIAL_CALLS = (exp.Extract, exp.Substring, exp.Trim, exp.StrPosition, exp.Overlay, exp.Bracket)
_PARTS = (exp.Literal, exp.Null, exp.Boolean, exp.Var, exp.If, exp.Any, exp.Identifier, exp.Kwarg, exp.Variadic)
_ABOUT_THE_SESSION = re.compile(r"pg_|has_|inet_|txid_|current_|.*_xml|to_reg|all$|row$|grouping$")


@dataclass(frozen=True)
class FunctionKinds:
    """The names of PostgreSQL's functions that are not plain functions of their arguments."""

    aggregate: frozenset[str]
    set_returning: frozenset[str]
    volatile: frozenset[str]


class _Parser(PostgresParser):
    """Leaves each call as it is written. The stock parser renames some functions and rewrites their arguments."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: PostgresParser.FUNCTION_PARSERS[name] for name in ("EXTRACT", "SUBSTRING", "TRIM", "POSITION", "OVERLAY")
    }


def parse(sql: str) -> Tree:
    dialect, sql = Postgres(), with_packed_lists(sql)
    try:
        [tree] = _Parser(dialect=dialect).parse(dialect.tokenize(sql), sql)
    except (SqlglotError, ValueError) as error:
        near = next((found.get("highlight") for found in getattr(error, "errors", ())), None)
        raise unsupported(f'the syntax near "{near}"' if near else "the syntax of this statement") from None
    assert tree is not None
    for found in list(tree.find_all(exp.Anonymous)) if "age(" in sql else ():
        # age(x) reads the clock, which only the mirror may do.
        if function_name(found) == "age" and len(found.expressions) == 1:
            found.set("expressions", [exp.CurrentDate(), *found.expressions])
    return tree


def expect(tree: Tree, *known: str) -> None:
    """Refuse a node that has any argument but these: an argument that is ignored changes the answer."""
    for name, value in tree.args.items():
        if name not in known and value is not None and value is not False and value != []:
            raise unsupported(f"{tree.key.upper()} with {name.strip('_').upper()}")


def function_name(tree: exp.Anonymous) -> str:
    return str(tree.name).lower()


def is_call(tree: Tree, name: str) -> bool:
    return isinstance(tree, exp.Anonymous) and function_name(tree) == name


def calls_any(tree: Tree, names: frozenset[str]) -> bool:
    return any(function_name(found) in names for found in tree.find_all(exp.Anonymous))


def read_type(tree: exp.DataType, enums: Mapping[str, Type]) -> Type:
    if not isinstance(tree.this, exp.DType):
        return OPAQUE
    if tree.this.name == "ARRAY":
        element = read_type(tree.expressions[0], enums)
        return OPAQUE if element == OPAQUE or element.name.endswith("[]") else Type(element.name + "[]")
    if isinstance(kind := tree.args.get("kind"), exp.Dot):
        return enums.get(identifier(kind.this.name, kind.expression.name), OPAQUE)
    modifiers = [parameter.name for parameter in tree.expressions]
    if tree.this.name not in _TYPE_NAMES or not all(text.isdigit() for text in modifiers):
        return OPAQUE
    return Type(_TYPE_NAMES[tree.this.name], tuple(map(int, modifiers)))


def constant_parts(tree: Tree, kinds: FunctionKinds) -> list[Tree]:
    """The largest expressions that use no column and are more than a literal. The mirror evaluates them."""
    found: list[Tree] = []

    def is_constant(node: Tree) -> bool:
        if isinstance(node, exp.DataType):
            return True
        inner = [(child, is_constant(child)) for child in node.iter_expressions()]
        if all(constant for _, constant in inner) and _keeps_constant(node, kinds):
            return True
        for child, constant in inner:
            if constant:
                collect(child)
        return False

    def collect(node: Tree) -> None:
        if _lists_labels(node):
            return
        if (
            isinstance(node, exp.If | exp.Any | exp.Kwarg | exp.Variadic)
            or is_call(node, "all")
            or isinstance(node.parent, exp.Dot)
        ):
            for child in node.iter_expressions():
                collect(child)
        elif not isinstance(node, (*_PARTS, exp.DataType)) and not _is_literal(node):
            found.append(node)

    is_constant(tree)
    return found


def constant_sql(tree: Tree) -> str:
    """For the mirror only, where a misprint can give a wrong answer but cannot reach a private row."""
    return tree.sql(dialect="postgres", normalize_functions=False)


def set_constant(tree: Tree, value: Const) -> None:
    tree.meta["constant"] = value


def get_constant(tree: Tree) -> Const | None:
    return tree.meta.get("constant")


def _lists_labels(node: Tree) -> bool:
    """An array of an enum's labels, or of citext, needs no evaluating, which would lose its type."""
    items = node.unnest().expressions if isinstance(node.unnest(), exp.Array) else []
    if items and all(isinstance(item, exp.Cast) and item.to.sql() == CITEXT and item.this.is_string for item in items):
        return True
    return bool(items) and all(_is_literal(item) for item in items) and any(i.find(exp.Dot) for i in items)


def _keeps_constant(node: Tree, kinds: FunctionKinds) -> bool:
    # The mirror gives back a value and its type, but not its collation. That of a `name` is "C".
    if isinstance(node, exp.Collate) or (isinstance(node, exp.Cast) and node.to.this == exp.DType.NAME):
        return False
    if isinstance(node, exp.Anonymous) and not is_call(node, "all"):
        name = function_name(node)
        volatile = name in kinds.volatile and name != "clock_timestamp"
        special = name in kinds.aggregate or name in kinds.set_returning or volatile or name == "enum_range"
        return not special and not _ABOUT_THE_SESSION.match(name)
    return isinstance(node, (*_VALUES, *_SPECIAL_CALLS, *_PARTS)) and not isinstance(node, exp.Dot)


def _is_literal(node: Tree) -> bool:
    if isinstance(node, exp.Cast):
        plain_type = isinstance(node.to.this, exp.DType) and (node.to.this.name == "ARRAY" or not node.to.expressions)
        return plain_type and (node.this.is_string or isinstance(node.this, exp.Null))
    return isinstance(node, exp.Paren) and (isinstance(node.this, _PARTS) or _is_literal(node.this))
