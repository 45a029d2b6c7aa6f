"""Lowering sqlglot's expressions to the plan's. A node, argument, function or type that is not listed is refused."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from dpproxy.errors import SqlError, State, unsupported
from dpproxy.plan.aggregates import COLLECTING, PERCENTILES, SYNONYMS, aggregate_type, listing, window_type
from dpproxy.plan.functions import COMPARISONS, NEGATED, call, common_type, element_type, is_array
from dpproxy.plan.nodes import (
    FALSE,
    TRUE,
    Agg,
    Aggregate,
    Among,
    Bound,
    Call,
    Case,
    Cast,
    Col,
    Const,
    Exists,
    Expr,
    Frame,
    InList,
    Over,
    Scalar,
    Select,
    SortKey,
    Unknown,
    define,
)
from dpproxy.plan.parse import FunctionKinds, Tree, calls_any, expect, function_name, get_constant, is_call, read_type
from dpproxy.plan.series import series_of
from dpproxy.plan.spellings import compare_rows, named_interval, restate, row_text
from dpproxy.plan.walk import cast_to, free_columns
from dpproxy.policy.catalog import Catalog
from dpproxy.policy.types import FLOAT8, INT4, KNOWN_TYPES, NUMERIC, OPAQUE, TEXT, TIMESTAMPTZ, Type

_OPERATORS: dict[type, str] = {
    **{exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="},
    **{exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.Pow: "power"},
    **{exp.BitwiseAnd: "&", exp.BitwiseOr: "|", exp.DPipe: "||", exp.NullSafeNEQ: "is distinct from"},
    **{exp.Like: "like", exp.ILike: "ilike", exp.RegexpLike: "~", exp.RegexpILike: "~*"},
    **{exp.JSONExtract: "->", exp.JSONExtractScalar: "->>", exp.JSONBExtract: "#>", exp.JSONBExtractScalar: "#>>"},
    **{exp.JSONBContainsTopKey: "?", exp.JSONBContainsAnyTopKeys: "?|", exp.JSONBContainsAllTopKeys: "?&"},
    **{exp.BitwiseXor: "#", exp.BitwiseLeftShift: "<<", exp.BitwiseRightShift: ">>", exp.StartsWith: "starts_with"},
    **{exp.ArrayContainsAll: "@>", exp.ArrayOverlaps: "&&"},
}
_PREFIXES: dict[type, str] = {exp.Neg: "-", exp.Abs: "abs", exp.Sqrt: "sqrt", exp.Cbrt: "cbrt", exp.BitwiseNot: "~"}
# PostgreSQL does not write out the casts that it adds to the arguments of calls spelt with keywords.
_UNWRITTEN_CASTS = {"int2": INT4, "date": TIMESTAMPTZ}
ROW_MARK = ""
"""The name, which no column can have, of a table's value that is NULL only in the rows that an outer join adds."""
_ARRAY_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)


@dataclass
class Scope:
    """What one SELECT can name, and the aggregate and window calls found in it so far."""

    catalog: Catalog
    kinds: FunctionKinds
    lower_query: Callable[[Tree, "Scope"], Select]
    parent: "Scope | None" = None
    ctes: dict[str, tuple[exp.CTE, "Scope"]] = field(default_factory=dict)
    tables: dict[str, list[tuple[str, Expr]]] = field(default_factory=dict)
    unqualified: list[tuple[str, Expr]] = field(default_factory=list)
    named_windows: dict[str, exp.Window] = field(default_factory=dict)
    aggregates: dict[Agg, Col] = field(default_factory=dict)
    groupings: dict[tuple[Expr, ...], Col] = field(default_factory=dict)
    windows: dict[Over, Col] = field(default_factory=dict)
    expansions: dict[Call, Col] = field(default_factory=dict)
    """The calls of generate_series and unnest outside FROM."""
    subqueries: dict[str, Select] = field(default_factory=dict)

    def child(self) -> "Scope":
        return Scope(self.catalog, self.kinds, self.lower_query, self)

    def chain(self) -> Iterator["Scope"]:
        yield self
        if self.parent:
            yield from self.parent.chain()

    def subquery(self, tree: Tree) -> Select:
        """Lowered once, so that the same text in GROUP BY and in the select list gives the same expression."""
        text = tree.sql()
        if text not in self.subqueries:
            self.subqueries[text] = self.lower_query(tree, self)
        return self.subqueries[text]


def lower_output(tree: Tree, scope: Scope) -> Expr:
    """An item of a select list. If it is unsupported, the refusal waits until the item is known to be used."""
    try:
        return lower(tree, scope)
    except SqlError as error:
        # These change the number of rows, whether or not their value is used.
        if error.state != State.UNSUPPORTED or calls_any(tree, scope.kinds.aggregate | scope.kinds.set_returning):
            raise
        return Unknown(error)


def lower(tree: Tree, scope: Scope) -> Expr:
    if (constant := get_constant(tree) or _literal(tree, scope)) is not None:
        return constant
    if type(tree) in _OPERATORS:
        expect(tree, "this", "expression", "negate", "safe", "typed", "only_json_types")
        return _operator(tree, scope)
    if type(tree) in _PREFIXES:
        return _call(_PREFIXES[type(tree)], lower(tree.this, scope))
    match tree:
        case exp.Paren() | exp.Alias() | exp.Pos() | exp.Variadic():
            return lower(tree.this, scope)
        case exp.Column():
            return _column(tree, scope)
        case exp.And() | exp.Or():
            return connect(tree.key, [lower(part, scope) for part in tree.flatten(unnest=False)])
        case exp.Not():
            return negate(lower(tree.this, scope))
        case exp.Is():
            expect(tree, "this", "expression", "negate")
            test = _call(f"is {tree.expression.sql().lower()}", lower(tree.this, scope))
            return negate(test) if tree.args.get("negate") else test
        case exp.Cast():
            expect(tree, "this", "to")
            return _cast(lower(tree.this, scope), read_type(tree.to, scope.catalog.enums))
        case exp.Collate() if tree.expression.name in ("C", "POSIX", "default"):
            value, name = lower(tree.this, scope), tree.expression.name
            return _cast(value, replace(value.type, collation=None if name == "default" else ("pg_catalog", name)))
        case exp.Case():
            return _case(tree, scope)
        case exp.Array():
            return _call("array", *(lower(item, scope) for item in tree.expressions))
        case exp.Exists():
            return Exists(scope.subquery(tree.this).input)
        case exp.In() if tree.args.get("query"):
            expect(tree, "this", "query")
            left = tree.this.expressions if isinstance(tree.this, exp.Tuple) else [tree.this]
            return _among([lower(item, scope) for item in left], "=", scope.subquery(tree.args["query"]))
        case exp.Subquery() | exp.Select() | exp.SetOperation():
            select = scope.subquery(tree)
            return Scalar(select.input, select.outputs[0], select.outputs[0].type)
        case exp.Window():
            return _window(tree, scope)
        case exp.Dot() if tree.this.name == "dp" and tree.expression.name == "margin":
            return _aggregate(tree.expression.expressions[0], scope, margin=True)
        case exp.Filter() | exp.WithinGroup():
            return _aggregate(tree, scope)
        case exp.Anonymous():
            return _function(tree, scope)
    return _special_call(tree, scope)


def lower_order(order: Tree | None, scope: Scope) -> tuple[SortKey, ...]:
    return tuple(sort_key(item, lower(item.this, scope)) for item in order.expressions) if order else ()


def sort_key(item: Tree, value: Expr) -> SortKey:
    expect(item, "this", "desc", "nulls_first")
    return SortKey(comparable(value), bool(item.args.get("desc")), bool(item.args.get("nulls_first")))


def comparable(value: Expr) -> Expr:
    if value.type == OPAQUE and not isinstance(value, Unknown):
        return Unknown(unsupported("sorting or grouping by a column of this type"))
    return value


def connect(name: str, parts: Sequence[Expr]) -> Expr:
    """AND or OR, flattened and without the constants that change nothing."""
    neutral, decisive = (TRUE, FALSE) if name == "and" else (FALSE, TRUE)
    flat = [a for part in parts for a in (part.args if isinstance(part, Call) and part.name == name else (part,))]
    flat = [part for part in dict.fromkeys(flat) if part != neutral]
    return decisive if decisive in flat else neutral if not flat else flat[0] if len(flat) == 1 else call(name, *flat)


def negate(condition: Expr) -> Expr:
    if isinstance(condition, Call) and condition.name in COMPARISONS:
        return replace(condition, name=NEGATED[condition.name])
    if isinstance(condition, Call) and condition.name == "not":
        return condition.args[0]
    return _call("not", condition)


def array_items(array: Expr) -> list[Expr] | None:
    """The items of an array that is written out. None for one that is computed."""
    if isinstance(array, Cast) and is_array(array.type):
        items = array_items(array.arg)
        return items and [cast_to(item, element_type(array.type)) for item in items]
    if isinstance(array, Call) and array.name == "array":
        return list(array.args)
    if isinstance(array, Const) and is_array(array.type) and re.match(r"\{(?!\{)", array.value or ""):
        found = _ARRAY_ITEM.finditer((array.value or "")[1:-1])
        texts = (None if item[2] == "NULL" else item[2] or re.sub(r"(?s)\\(.)", r"\1", item[1]) for item in found)
        return [Const(text, element_type(array.type)) for text in texts]
    return None


def _call(name: str, *args: Expr) -> Expr:
    return next((arg for arg in args if isinstance(arg, Unknown)), None) or restate(name, args)


def _cast(value: Expr, kind: Type) -> Expr:
    if isinstance(value, Unknown) or value.type == kind != OPAQUE:
        return value
    if OPAQUE in (kind, value.type):
        raise unsupported("a cast from or to this type")
    return Cast(value, kind)


def _literal(tree: Tree, scope: Scope) -> Const | None:
    match tree:
        case exp.Boolean():
            return TRUE if tree.this else FALSE
        case exp.Null():
            return Const(None, TEXT)
        case exp.Literal():
            return Const(tree.name, TEXT if tree.is_string else INT4 if tree.name.isdigit() else NUMERIC)
        case exp.Cast() if isinstance(tree.this, exp.Null) and tree.to.this == exp.DType.UNKNOWN:
            return Const(None, TEXT)
        case exp.Cast() if tree.this.is_string or isinstance(tree.this, exp.Null):
            return Const(tree.this.name if tree.this.is_string else None, read_type(tree.to, scope.catalog.enums))
    return None


def _column(tree: exp.Column, scope: Scope) -> Expr:
    expect(tree, "this", "table")
    for level in scope.chain() if isinstance(tree.this, exp.Identifier) else ():
        candidates = level.tables.get(tree.table, ()) if tree.table else level.unqualified
        if found := [value for name, value in candidates if name == tree.name]:
            return found[0]
    raise unsupported(f"the whole-row or system column {tree.sql()}", "Name the columns that you need.")


def _operator(tree: Tree, scope: Scope) -> Expr:
    name, right = _OPERATORS[type(tree)], tree.expression
    if name[0] in "<>" and name != "<>" and is_call(tree.this, "row") and is_call(right, "row"):
        return compare_rows(name, *([lower(item, scope) for item in row.expressions] for row in (tree.this, right)))
    left = lower(tree.this, scope)

    def compare(item: Expr) -> Expr:
        result = _call(name, *((_cast(a, TEXT) for a in (left, item)) if name == "||" else (left, item)))
        return negate(result) if tree.args.get("negate") else result

    every = isinstance(right, exp.All) or is_call(right, "all")
    if not every and not isinstance(right, exp.Any):
        item = lower(right, scope)
        families = {left.type.family, item.type.family}
        if name == "||" and ("text" not in families or is_array(left.type) or is_array(item.type)):
            raise unsupported("|| on values other than text")
        return compare(item)
    operand = right.expressions[0] if isinstance(right, exp.Anonymous) else right.this
    if is_call(operand.unnest(), "array"):
        operand = operand.unnest().expressions[0]
    if isinstance(operand, exp.Query) and name in COMPARISONS:
        among = _among([left], NEGATED[name] if every else name, scope.subquery(operand))
        return negate(among) if every else among
    array = lower(operand, scope)
    if (items := array_items(array)) is None:
        if name != ("<>" if every else "=") or isinstance(operand, exp.Query):
            raise unsupported(f"{name.upper()} with ANY or ALL of a subquery or a computed array", "Use EXISTS.")
        found = _call("contains", array, left)
        return negate(found) if every else found
    values = [item.value for item in items if isinstance(item, Const)]
    if len(values) == len(items) > 1 and name == ("<>" if every else "="):
        compare(items[0])
        listed = InList(left, tuple(sorted(set(values), key=repr)), items[0].type)
        return negate(listed) if every else listed
    return connect("and" if every else "or", [compare(item) for item in items])


def _among(left: Sequence[Expr], operator: str, select: Select) -> Expr:
    for pair in zip(left, select.outputs, strict=True):
        if not {pair[0].type.family, pair[1].type.family} <= {"integer", "numeric", "float"}:
            _call(operator, *pair)
    kinds = [common_type([a.type, b.type]) for a, b in zip(left, select.outputs, strict=True)]

    def coerced(values: Sequence[Expr]) -> tuple[Expr, ...]:
        # PostgreSQL does not print the casts that it adds here, and one from numeric to float can raise.
        return tuple(v if v.type.family == k.family else cast_to(v, k) for v, k in zip(values, kinds, strict=True))

    return Among(coerced(left), operator, select.input, coerced(select.outputs))


def _case(tree: exp.Case, scope: Scope) -> Expr:
    branches = tree.args["ifs"]
    whens = [lower(branch.this, scope) for branch in branches]
    if tree.this:
        subject = lower(tree.this, scope)
        whens = [
            _call("=", subject if subject.type.family == w.type.family else cast_to(subject, w.type), w) for w in whens
        ]
    results = [lower(result, scope) for result in (*(b.args["true"] for b in branches), tree.args["default"])]
    return Case(tuple(whens), tuple(results), common_type([result.type for result in results]))


def _function(tree: exp.Anonymous, scope: Scope) -> Expr:
    name = function_name(tree)
    if name in scope.kinds.aggregate:
        return _aggregate(tree, scope)
    if name == "array":
        return _array_of(scope.subquery(tree.expressions[0]))
    if name == "make_interval" and all(isinstance(arg, exp.Kwarg) for arg in tree.expressions):
        return named_interval({arg.this.name: lower(arg.expression, scope) for arg in tree.expressions})
    args = tuple(lower(arg, scope) for arg in tree.expressions)
    if name == "grouping":
        return scope.groupings.setdefault(args, Col(INT4))
    if name in scope.kinds.set_returning:
        expansion = Call(name, args, series_of(name, args).column.type)
        return scope.expansions.setdefault(expansion, Col(expansion.type))
    if name in KNOWN_TYPES and len(args) == 1:
        return _cast(args[0], Type(name))
    return _named_call(name, *args)


def _array_of(select: Select) -> Expr:
    kind = aggregate_type("array_agg", [select.outputs[0].type])
    collected = define(Agg("array_agg", select.outputs, kind, order=select.order))
    return call(
        "coalesce", Scalar(Aggregate(select.input, (), (collected,)), collected.column, kind), Const("{}", kind)
    )


def _named_call(name: str, *args: Expr) -> Expr:
    if name in ("extract", "date_part", "date_trunc") and isinstance(args[0], Const) and args[0].value:
        args = (Const(args[0].value.lower(), TEXT), *args[1:])
    return _call(name, *args)


def _special_call(tree: Tree, scope: Scope) -> Expr:
    """The calls that SQL spells with keywords."""

    def parts(*names: str, besides: tuple[str, ...] = ()) -> list[Expr]:
        expect(tree, *names, *besides)
        values = (lower(tree.args[name], scope) for name in names if tree.args.get(name) is not None)
        return [Cast(v, _UNWRITTEN_CASTS[v.type.name]) if v.type.name in _UNWRITTEN_CASTS else v for v in values]

    match tree:
        case exp.Extract() if isinstance(tree.this, exp.Var | exp.Literal):
            # The other arguments are what sqlglot knows of PostgreSQL, not something that the statement says.
            return _named_call("extract", Const(tree.this.name, TEXT), lower(tree.expression, scope))
        case exp.Overlay():
            return _call("overlay", *parts("this", "expression", "from_", "for_"))
        case exp.Overlaps():
            return _call(
                "overlaps", *(lower(end, scope) for end in tree.this.expressions + tree.expression.expressions)
            )
        case exp.JSONPath() if isinstance(tree.expressions[-1], exp.JSONPathSubscript):
            return Const(str(int(tree.expressions[-1].this)), INT4)
        case exp.Bracket() if len(tree.expressions) == 1:
            whole = lower(tree.this, scope)
            return _call("->" if whole.type.name == "jsonb" else "subscript", whole, lower(tree.expressions[0], scope))
        case exp.Substring():
            return _call("substring", *parts("this", "start", "length"))
        case exp.StrPosition():
            return _call("strpos", *parts("this", "substr"))
        case exp.AtTimeZone():
            return _call("timezone", *parts("zone", "this"))
        case exp.Trim():
            name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(str(tree.args.get("position")), "btrim")
            return _call(name, *parts("this", "expression", besides=("position",)))
    raise unsupported(f"the expression {tree.sql(dialect='postgres')[:60]}")


def _read_call(tree: Tree, scope: Scope, type_of: Callable[[str, Sequence[Type]], Type]) -> Agg:
    condition, order, within = None, None, None
    if isinstance(tree, exp.Filter):
        tree, condition = tree.this, lower(tree.expression.this, scope)
    if isinstance(tree, exp.WithinGroup):
        tree, within = tree.this, lower_order(tree.expression, scope)
    if not isinstance(tree, exp.Anonymous) or function_name(tree) not in scope.kinds.aggregate:
        raise unsupported("dp.margin of anything but one aggregate call", "Write it as dp.margin(sum(x)).")
    name, items = SYNONYMS.get(function_name(tree), function_name(tree)), list(tree.expressions)
    if items and isinstance(items[-1], exp.Order):
        order, items[-1] = items[-1], items[-1].this
    distinct = bool(items) and isinstance(items[0], exp.Distinct)
    items = [*items[0].expressions, *items[1:]] if distinct else items
    if name.endswith(("_agg", "xmlagg")) and name not in COLLECTING:
        raise listing(name)
    args = tuple(_argument(name, item, scope) for item in items if not isinstance(item, exp.Star))
    fraction = None
    if within is not None:
        if name in PERCENTILES:
            fraction = _fraction(name, args[0])
        elif name != "mode":
            raise unsupported(f"{name} WITHIN GROUP")
        args = (within[0].value,)
    if distinct:
        args = tuple(map(comparable, args))
    if unknown := next((arg for arg in args if isinstance(arg, Unknown)), None):
        raise unknown.error
    keys = within or (lower_order(order, scope) if name in COLLECTING else ())
    return Agg(name, args, type_of(name, [arg.type for arg in args]), distinct, condition, keys, fraction)


def _argument(name: str, tree: Tree, scope: Scope) -> Expr:
    """Only count takes rows: those of a table, of which it needs no value, and those that are written out."""
    if name == "count" and is_call(tree, "row"):
        return row_text([lower(item, scope) for item in tree.expressions])
    if name == "count" and isinstance(tree, exp.Column) and tree.is_star and not isinstance(tree.parent, exp.Distinct):
        return dict(scope.tables.get(tree.table, ())).get(ROW_MARK) or lower(tree, scope)
    return lower(tree, scope)


def _fraction(name: str, given: Expr) -> str:
    """One fraction, or several with a comma after each, which `_aggregate` takes apart."""
    items = array_items(given)
    values = [item.value if isinstance(item, Const) else None for item in items or [given]]
    if is_array(given.type) != bool(items) or not all(value and 0 <= float(value) <= 1 for value in values):
        raise unsupported(f"{name} without constant fractions from 0 to 1", "Write them as literals.")
    return ",".join(value or "" for value in values) + ("," if items else "")


def _aggregate(tree: Tree, scope: Scope, margin: bool = False) -> Expr:
    found = _read_call(tree.unnest(), scope, aggregate_type)
    own = [value for _, value in scope.unqualified] + [v for columns in scope.tables.values() for _, v in columns]
    if (used := free_columns(found)) and not used & free_columns(*own):
        raise unsupported("an aggregate of an outer query's columns", "Compute it in the outer query.")
    if margin:
        found = replace(found, type=FLOAT8, margin=True)
    if "," not in (found.fraction or ""):
        return scope.aggregates.setdefault(found, Col(found.type))
    fractions = (found.fraction or "").split(",")[:-1]
    values = [scope.aggregates.setdefault(replace(found, fraction=each), Col(found.type)) for each in fractions]
    array = call("array", *values)
    return Case((call("is null", values[0]),), (Const(None, array.type), array), array.type)


def _window(tree: exp.Window, scope: Scope) -> Expr:
    found = _read_call(tree.this, scope, window_type)
    if found.name in ("ntile", "nth_value") and not _is_positive(found.args[-1]):
        raise unsupported(f"{found.name} without a positive constant", "Write the number as a literal.")
    if found.name in ("lag", "lead") and len(found.args) > 1 and not isinstance(found.args[1], Const):
        raise unsupported(f"{found.name} without a constant offset", "Write the offset as a literal.")
    clauses: dict[str, Tree] = {}
    definition: exp.Window | None = tree
    while definition:
        expect(definition, "this", "alias", "over", "partition_by", "order", "spec")
        clauses = {name: value for name, value in definition.args.items() if value} | clauses
        definition = scope.named_windows.get(definition.alias)
    partition = tuple(comparable(lower(item, scope)) for item in clauses.get("partition_by") or ())
    frame = _frame(clauses["spec"], scope) if "spec" in clauses else None
    over = Over(found, partition, lower_order(clauses.get("order"), scope), frame, found.type)
    return scope.windows.setdefault(over, Col(over.type))


def _is_positive(value: Expr) -> bool:
    return isinstance(value, Const) and (value.value or "").isdigit() and value.value != "0"


def _frame(spec: Tree, scope: Scope) -> Frame:
    def bound(end: str) -> Bound:
        value, side = spec.args.get(end), str(spec.args.get(f"{end}_side"))
        if value is None or value == "CURRENT ROW":
            return Bound("CURRENT ROW")
        offset = None if value == "UNBOUNDED" else lower(value, scope)
        if offset is not None and not (
            isinstance(offset, Const) and re.fullmatch(r"(?!\d{10})[\d. :a-z]{1,30}", offset.value or "")
        ):
            raise unsupported("a window frame whose offset is not a constant from zero to a billion")
        return Bound("PRECEDING" if side == "PRECEDING" else "FOLLOWING", offset)

    expect(spec, "kind", "start", "start_side", "end", "end_side", "exclude")
    unit, exclude = str(spec.args["kind"]), spec.args["exclude"].name if spec.args.get("exclude") else None
    if unit not in ("ROWS", "RANGE", "GROUPS") or exclude not in (None, "CURRENT ROW", "GROUP", "TIES"):
        raise unsupported("this window frame")
    return Frame(unit, bound("start"), bound("end"), exclude)
