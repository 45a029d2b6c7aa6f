"""The function table: every scalar operation that a plan can hold, with its types and its total form.

Guarantees: a total form raises on no input. It gives NULL where PostgreSQL would raise, and PostgreSQL's own result on
ordinary values. In a form, `{0}` is the first argument and `{0:guard}` is that argument put through a guard of
`privacy/sql/guards.py`, which turns dangerous values into NULL. Arguments listed in `literals` must be constants,
and are tried on the upstream before the debit, so that a bad one fails whoever is in the data.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from dpproxy.errors import unsupported
from dpproxy.ir.catalog import STAND_IN_TYPE
from dpproxy.ir.documents import BUILDERS
from dpproxy.ir.nodes import Call, Case, Cast, Col, Const, Expr, InList
from dpproxy.ir.types import BOOL, INTEGER_BITS, Type
from dpproxy.ir.walk import cast_to

COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
FLIPPED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
VARIADIC = ("and", "or", "coalesce", "greatest", "least", "concat", "concat_ws", "array")
MAX_LITERAL = 1000
SPELT_AS = {
    "subscript": "array[n]",
    "slice": "array[m:n]",
    "contains": "= ANY (array)",
    "keys": "jsonb_object_keys",
    "flattened": "unnest",
    "in named zone": "AT TIME ZONE",
}
"""What an analyst writes for the forms whose names are not SQL's."""
_NUMBER_FORMAT = r'(?i)([-09.,$% GDLS]|FM|MI|PR|"[^"\\]*")*'
_NOT_STRICT = ("overlaps", "contains", "array_position", "array_remove", "string_to_array", *BUILDERS)


@dataclass(frozen=True)
class Form:
    topic: str
    name: str
    args: tuple[str, ...]
    """Type names or families; "any" takes every type that is not opaque, and "array" every array."""
    result: str
    """A type name, "same" for the first argument's type, "element" for its elements', or "widest" for the widest's."""
    plain: str
    total: str
    literals: tuple[int, ...] = ()
    narrow: bool = False
    """The total form computes in a wider type, and the result is NULL if it does not fit."""


def interval_days(value: str) -> str:
    """SQL for the sum of the sizes of an interval's fields, in days. Fields of opposite signs do not cancel."""
    days = {"year": "366", "month": "31", "day": "1", "hour": "0.042", "minute": "0.0007", "second": "0.000012"}
    return "(" + " + ".join(f"abs(date_part('{unit}', {value})) * {size}" for unit, size in days.items()) + ")"


def _form(topic: str, signature: str, total: str = "", plain: str = "", narrow: bool = False) -> Form:
    """Read `name(type, type:guard, type!) result`, where `!` marks a literal."""
    name, _, rest = signature.partition("(")
    listed, _, result = rest.partition(") ")
    args = listed.replace("!", "").split(", ")

    def applied(values: Sequence[str]) -> str:
        if name[0].isalpha() and name not in ("like", "ilike"):
            return f"{name}({', '.join(values)})"
        return f"({values[0]} {name.upper()} {values[1]})" if len(values) == 2 else f"({name} {values[0]})"

    guarded = [f"{{{i}{':' + arg.partition(':')[2] if ':' in arg else ''}}}" for i, arg in enumerate(args)]
    return Form(
        topic,
        name,
        tuple(arg.partition(":")[0] for arg in args),
        result,
        plain.format(*(f"{{{i}}}" for i in range(len(args)))) or applied([f"{{{i}}}" for i in range(len(args))]),
        total or plain.format(*guarded) or applied(guarded),
        tuple(i for i, arg in enumerate(listed.split(", ")) if "!" in arg),
        narrow,
    )


def _arithmetic() -> Iterator[Form]:
    def form(signature: str, total: str = "", narrow: bool = False) -> Form:
        return _form("Arithmetic", signature, total, narrow=narrow)

    for op in "+-*":
        yield form(f"{op}(integer:wide, integer:wide) widest", narrow=True)
        yield form(f"{op}(numeric:number, numeric:number) numeric")
        yield form(f"{op}(float:float, float:float) widest", narrow=True)
    yield form("/(integer, integer) widest", "div({0}::numeric, NULLIF({1}, 0)::numeric)", narrow=True)
    yield form("/(numeric:number, numeric:divisor) numeric")
    yield form("/(float, float) widest", "({0:float} / NULLIF({1:float}, 0))", narrow=True)
    yield form("div(numeric:number, numeric:divisor) numeric")
    for name in ("%", "mod"):
        yield form(f"{name}(integer, integer:nonzero) widest")
        yield form(f"{name}(numeric:number, numeric:divisor) numeric")
    for name in ("-", "abs"):
        yield form(f"{name}(integer:wide) same", narrow=True)
        yield from (form(f"{name}({kind}) same") for kind in ("numeric", "float"))
    yield from (form(f"{op}(integer, integer) widest") for op in "&|#")
    yield from (form(f"{op}(integer, int4) same") for op in ("<<", ">>"))
    yield form("~(integer) same")
    yield form("trim_scale(numeric) numeric")
    for name in ("sign", "floor", "ceil", "ceiling", "round", "trunc"):
        yield form(f"{name}(numeric:number) numeric")
        yield form(f"{name}(float8) float8")
    yield from (form(f"{name}(numeric:number, int4:digits) numeric") for name in ("round", "trunc"))
    power = (
        "CASE WHEN {0:float} = 0 THEN CASE WHEN {1:float} >= 0 THEN power(0::float8, {1:float}) END"
        " WHEN {0:float} > 0 OR {1:float} = floor({1:float}) THEN"
        " CASE WHEN abs({1:float} * ln(abs({0:float}))) < 690 THEN power({0:float}, {1:float}) END END"
    )
    # The numeric forms of these can take minutes, so they too are computed in float8.
    for kind, back in (("float8", ""), ("numeric", "::numeric")):
        yield form(f"sqrt({kind}) {kind}", "sqrt({0:nonnegative})" + back)
        yield form(f"exp({kind}) {kind}", "exp({0:exponent})" + back)
        yield from (form(f"{name}({kind}) {kind}", name + "({0:positive})" + back) for name in ("ln", "log", "log10"))
        yield from (form(f"{name}({kind}, {kind}) {kind}", f"({power}){back}") for name in ("power", "pow"))
    yield form("log(numeric, numeric) numeric", "(ln({1:positive}) / NULLIF(ln({0:positive}), 0))::numeric")
    yield from (
        form(f"{name}(float8:float) float8")
        for name in ("cbrt", "sin", "cos", "tan", "tanh", "atan", "radians", "degrees")
    )
    yield from (
        form(f"{name}(float8) float8", f"CASE WHEN abs({{0}}) <= 1 THEN {name}({{0}}) END") for name in ("asin", "acos")
    )
    yield form("atan2(float8:float, float8:float) float8")
    for kind, guard in (("numeric", "finite"), ("float8", "float")):
        value, low, high = (f"{{{i}:{guard}}}" for i in range(3))
        bucket = f"width_bucket({value}, {low}, NULLIF({high}, {low}), {{3}})"
        yield form(f"width_bucket({kind}, {kind}, {kind}, int4!) int4", bucket)


def _text() -> Iterator[Form]:
    def form(signature: str, total: str = "", plain: str = "") -> Form:
        return _form("Text", signature, total, plain)

    yield form("||(text:short, text:short) text")
    yield from (form(f"{name}(text:short) text") for name in ("lower", "upper", "initcap"))
    yield from (form(f"{name}(text) text") for name in ("reverse", "md5", "btrim", "ltrim", "rtrim"))
    yield from (form(f"{name}(text, text) text") for name in ("btrim", "ltrim", "rtrim"))
    for name in ("length", "char_length", "character_length", "octet_length", "ascii"):
        yield form(f"{name}(text) int4")
    yield from (form(f"{name}(text, int4:position) text") for name in ("left", "right"))
    for name in ("substring", "substr"):
        yield form(f"{name}(text, int4:position) text")
        yield form(f"{name}(text, int4:position, int4:length) text")
    yield form("substring(text:short, text!) text")
    # The upstream is in UTF8, which has every code point but the surrogates.
    yield form("chr(int4) text", "CASE WHEN {0} BETWEEN 1 AND 55295 OR {0} BETWEEN 57344 AND 1114111 THEN chr({0}) END")
    yield from (form(f"to_hex({kind}) text") for kind in ("int4", "int8"))
    yield form("hashtext(text) int4")
    yield form("strpos(text, text) int4")
    yield form("starts_with(text, text) bool")
    yield form("split_part(text, text, int4) text", "split_part({0}, {1}, NULLIF({2:position}, 0))")
    yield form("replace(text:short, text, text!) text")
    yield form("translate(text:short, text, text) text")
    for name in ("lpad", "rpad"):
        yield form(f"{name}(text, int4:size) text")
        yield form(f"{name}(text, int4:size, text) text")
    yield form("repeat(text, int4) text", "repeat(left({0}, 1000), {1:size})")
    yield form("like(text, text:pattern) bool")
    yield form("ilike(text:short, text:pattern) bool")
    yield from (form(f"{op}(text:short, text!) bool") for op in ("~", "~*"))
    for name, result in (("regexp_like", "bool"), ("regexp_count", "int4"), ("regexp_substr", "text")):
        yield form(f"{name}(text:short, text!) {result}")
    yield form("regexp_like(text:short, text!, text!) bool")
    replaced = "regexp_replace(left({0}, 10000), {1}, {2}"
    yield form("regexp_replace(text, text!, text!) text", replaced + ")")
    yield form("regexp_replace(text, text!, text!, text!) text", replaced + ", {3})")
    yield from (form(f"to_char({kind}, text!) text") for kind in ("timestamp:moment", "timestamptz:moment"))
    yield from (form(f"to_char({kind}, text!) text") for kind in ("integer", "numeric:number", "float"))
    yield form("to_char(interval:span, text!) text")


def _time() -> Iterator[Form]:
    def form(signature: str, total: str = "", plain: str = "") -> Form:
        return _form("Dates and times", signature, total, plain)

    for kind in ("timestamp", "timestamptz"):
        yield form(f"date_trunc(text!, {kind}:moment) {kind}")
        yield form(f"date_bin(interval!:span, {kind}:moment, {kind}!:moment) {kind}")
        yield form(f"+(interval:span, {kind}:addend) {kind}")
        yield from (form(f"{op}({kind}:addend, interval:span) {kind}") for op in "+-")
        yield from (form(f"{name}({kind}:moment, {kind}:moment) interval") for name in ("-", "age"))
    yield form("date_trunc(text!, timestamptz:moment, text!) timestamptz")
    for kind in ("moment:moment", "interval:span", "time"):
        yield form(f"extract(text!, {kind}) numeric", plain='"extract"({0}, {1})')
        yield form(f"date_part(text!, {kind}) float8")
    yield form("timezone(text!, timestamp:moment) timestamptz")
    yield form("timezone(text!, timestamptz:moment) timestamp")
    zones = " UNION ALL ".join(
        f'SELECT lower({column} COLLATE "C") FROM pg_catalog.pg_timezone_{view}'
        for column, view in (("name", "names"), ("abbrev", "abbrevs"))
    )
    # The test is inside the call, as PostgreSQL evaluates a call on constants even in a branch that is not taken.
    shifted = f'timezone(CASE WHEN lower({{0:short}} COLLATE "C") IN ({zones}) THEN {{0:short}} END, {{1:moment}})'
    for given, result in (("timestamp", "timestamptz"), ("timestamptz", "timestamp")):
        yield form(f"in named zone(text, {given}) {result}", shifted, "timezone({0}, {1})")
    for op in "+-":
        yield form(f"{op}(date:addend, int4:days) date")
        yield form(f"{op}(date:addend, interval:span) timestamp")
        yield form(f"{op}(interval:span, interval:span) interval")
        yield form(f"{op}(time, interval:span) time")
    yield form("+(int4:days, date:addend) date")
    yield form("+(date:addend, time) timestamp")
    yield form("-(date:moment, date:moment) int4")
    yield form("-(time, time) interval")
    yield form("-(interval:span) interval")
    for signature, span, factor in (
        ("*(interval, float8)", "{0}", "{1:float}"),
        ("*(float8, interval)", "{1}", "{0:float}"),
    ):
        span = span.replace("}", ":span}")
        yield form(
            f"{signature} interval", f"CASE WHEN {interval_days(span)} * abs({factor}) < 4e6 THEN {span} * {factor} END"
        )
    yield form(
        "/(interval, float8) interval",
        f"CASE WHEN {interval_days('{0:span}')} < 4e6 * abs({{1:float}}) THEN {{0:span}} / {{1:float}} END",
    )
    yield form("to_timestamp(float8:epoch) timestamptz")
    yield form(
        "make_date(int4, int4, int4) date",
        "CASE WHEN {0} BETWEEN 1 AND 9999 AND {1} BETWEEN 1 AND 12 AND {2} BETWEEN 1 AND 31 THEN"
        " CASE WHEN date_part('day', make_date({0}, {1}, 1) + ({2} - 1)) = {2} THEN make_date({0}, {1}, {2}) END END",
    )
    yield form(
        "make_time(int4, int4, float8) time",
        "CASE WHEN {0} BETWEEN 0 AND 23 AND {1} BETWEEN 0 AND 59 AND {2} >= 0 AND {2} <= 60"
        " OR {0} = 24 AND {1} = 0 AND {2} = 0 THEN make_time({0}, {1}, {2}) END",
    )
    yield form("date_trunc(text!, interval:span) interval")
    yield from (form(f"justify_{unit}(interval:span) interval") for unit in ("hours", "days", "interval"))
    for kind in ("timestamp", "timestamptz", "time"):
        yield form(f"overlaps({', '.join([kind] * 4)}) bool", plain="(({0}, {1}) OVERLAPS ({2}, {3}))")
    yield from (form(f"isfinite({kind}) bool") for kind in ("moment", "interval"))


def _logic() -> Iterator[Form]:
    def form(signature: str, plain: str = "") -> Form:
        return _form("Comparisons and conditions", signature, plain=plain)

    yield from (form(f"{op}(any, any) bool") for op in COMPARISONS)
    yield form("is distinct from(any, any) bool", "({0} IS DISTINCT FROM {1})")
    yield form("not(bool) bool", "(NOT {0})")
    yield from (form(f"is {value}(bool) bool", f"({{0}} IS {value.upper()})") for value in ("true", "false"))
    yield from (form(f"is null({kind}) bool", "({0} IS NULL)") for kind in ("any", "json", "opaque"))
    yield form("nullif(any, any) same")


def _json() -> Iterator[Form]:
    for signature in (
        "->(jsonb, text) jsonb",
        "->>(jsonb, text) text",
        "->(jsonb, int4:position) jsonb",
        "->>(jsonb, int4:position) text",
        "?(jsonb, text) bool",
        "?|(jsonb, text[]!) bool",
        "?&(jsonb, text[]!) bool",
        "jsonb_typeof(jsonb) text",
    ):
        yield _form("JSON", signature)
    yield from (_form("JSON", f"{op}(jsonb, text[]!) {result}") for op, result in (("#>", "jsonb"), ("#>>", "text")))
    yield _form("JSON", "@>(jsonb, jsonb!) bool")
    length = "CASE WHEN jsonb_typeof({0}) = 'array' THEN jsonb_array_length({0}) END"
    yield _form("JSON", "jsonb_array_length(jsonb) int4", length)
    keys = "ARRAY(SELECT jsonb_object_keys({0}))"
    total = f"CASE WHEN jsonb_typeof({{0}}) = 'object' THEN {keys} END"
    yield _form("JSON", "keys(jsonb) text[]", total, f"CASE WHEN {{0}} IS NOT NULL THEN {keys} END")
    # json is kept as it was written, and reading any field raises on \u0000 or half a surrogate pair anywhere in it.
    harmless = r"\\ud[89ab]..\\ud[c-f]..|\\[^u]"
    readable = f"""regexp_replace({{0}}::text COLLATE "C", '{harmless}', '', 'gi') !~* '\\\\u(0000|d[89a-f])'"""
    for op, result in (("->", "json"), ("->>", "text"), ("#>", "json"), ("#>>", "text")):
        for field in ("text", "int4") if op.startswith("-") else ("text[]!",):
            slot = "{1:position}" if field == "int4" else "{1}"
            yield _form("JSON", f"{op}(json, {field}) {result}", f"CASE WHEN {readable} THEN {{0}} {op} {slot} END")


def _arrays() -> Iterator[Form]:
    def form(signature: str, total: str = "", plain: str = "") -> Form:
        return _form("Arrays", signature, total, plain)

    yield form("subscript(array, int4) element", plain="(({0})[{1}])")
    yield form("slice(array, int4, int4) same", plain="(({0})[{1}:{2}])")
    removed = "CASE WHEN coalesce(array_ndims({0}), 1) = 1 THEN array_remove({0}, {1}) END"
    yield from (form(f"array_remove({kind}[], {kind}) same", removed) for kind in ("text", "int4"))
    flat = "CASE WHEN array_ndims({0}) > 1 OR array_lower({0}, 1) <> 1 THEN ARRAY(SELECT unnest({0})) ELSE {0} END"
    yield form("flattened(array) same", plain=flat)
    yield form("cardinality(array) int4")
    yield form("array_length(array, int4) int4")
    yield form("array_position(array, any) int4", "CASE WHEN array_ndims({0}) = 1 THEN array_position({0}, {1}) END")
    yield form("array_to_string(array, text) text", "CASE WHEN length({1}) <= 50 THEN array_to_string({0}, {1}) END")
    yield form("string_to_array(text:short, text) text[]")
    yield from (form(f"{name}(text:short, text!) text[]") for name in ("regexp_match", "regexp_split_to_array"))
    yield form("contains(array, any) bool", plain="({1} = ANY ({0}))")
    yield from (form(f"{op}(array, array) bool") for op in ("@>", "&&"))


FORMS = (*_logic(), *_arithmetic(), *_text(), *_time(), *_json(), *_arrays())
_BY_NAME: defaultdict[str, list[Form]] = defaultdict(list)
for _each in FORMS:
    _BY_NAME[_each.name].append(_each)


def _takes(wanted: str, given: Type) -> bool:
    if wanted == "array":
        return is_array(given)
    return wanted in (given.name, given.family) or (wanted == "any" and given.name not in ("opaque", "json"))


def is_array(kind: Type) -> bool:
    return kind.name.endswith("[]")


def element_type(array: Type) -> Type:
    return Type(array.name.removesuffix("[]"))


def find_form(name: str, args: Sequence[Expr]) -> Form:
    for form in _BY_NAME.get(name, ()):
        if len(form.args) == len(args) and all(map(_takes, form.args, (arg.type for arg in args))):
            return form
    types = ", ".join(map(_type_in_words, args))
    what = f"{SPELT_AS[name]} of " if name in SPELT_AS else f"{'function' if name[0].isalpha() else 'operator'} {name}"
    if any(arg.type.name == "opaque" for arg in args):
        raise unsupported(f"{what}({types})", "Cast the column to text.")
    raise unsupported(f"{what}({types})")


def _type_in_words(value: Expr) -> str:
    if value.type.name != "opaque":
        return value.type.name
    column = value.source if isinstance(value, Col) else None
    return column.mirror_type if column and column.mirror_type != STAND_IN_TYPE else "an unsupported type"


def call(name: str, *args: Expr) -> Call:
    """A typed call, or a refusal if the table has no total form for it."""
    if name in VARIADIC:
        kind = _variadic_type(name, args)
        return Call(name, unified(args) if name in ("coalesce", "greatest", "least", "array") else args, kind)
    form = find_form(name, args)
    first = element_type(args[0].type) if form.args[0] == "array" else args[0].type
    # PostgreSQL would convert a whole array to compare it with another type, and that can raise.
    comparable = first.matches(args[-1].type) if form.args[0] == "array" else first.family == args[-1].type.family
    if form.args[-1] == "any" and not comparable:
        raise unsupported(f"comparing {first.name} with {args[1].type.name}", "Cast one side.")
    _check_literals(form, args)
    if form.result == "element":
        return Call(name, args, first)
    if form.result == "same":
        return Call(name, args, args[0].type.base)
    if form.result == "widest":
        return Call(name, args, max((arg.type for arg in args), key=lambda kind: kind.name))
    collation = next((arg.type.collation for arg in args if arg.type.collation), None)
    return Call(name, args, Type(form.result, collation=collation if form.result == "text" else None))


def equal(left: Expr, right: Expr) -> Call:
    return call("=", left, right)


def not_null(value: Expr) -> Call:
    return call("not", call("is null", value))


def is_null_if(expr: Expr, null: Container[Expr]) -> bool:
    """Whether the expression is surely NULL when these are."""
    if isinstance(expr, Cast | InList):
        return is_null_if(expr.arg, null)
    if isinstance(expr, Case):
        return all((isinstance(r, Const) and r.value is None) or is_null_if(r, null) for r in expr.results)
    if not isinstance(expr, Call):
        return isinstance(expr, Col) and expr in null
    if expr.name in (*VARIADIC, *_NOT_STRICT) or expr.name.startswith("is "):
        return False
    return any(is_null_if(arg, null) for arg in expr.args[: 1 if expr.name == "nullif" else None])


def rejects(condition: Expr, nulls: Container[Expr]) -> bool:
    """Whether the condition cannot be true when these columns are NULL."""
    match condition:
        case Call("and" | "or" as name, parts):
            return (any if name == "and" else all)(rejects(part, nulls) for part in parts)
        case Call("not", (Call("is null", (value,)),)) | Call("is true" | "is false", (value,)):
            return is_null_if(value, nulls)
    return is_null_if(condition, nulls)


def _variadic_type(name: str, args: Sequence[Expr]) -> Type:
    if name in ("and", "or"):
        return BOOL
    if name.startswith("concat"):
        if any(arg.type.name in ("opaque", "jsonb") for arg in args):
            raise unsupported(f"{name} of JSON or of an unsupported type")
        return Type("text")
    if any(arg.type.name == "opaque" for arg in args):
        raise unsupported(f"{name} of an unsupported type")
    if name in ("greatest", "least") and args[0].type.name == "json":
        raise unsupported(f"{name} of json")
    if name == "array" and is_array(args[0].type):
        raise unsupported("an array of arrays")
    kind = common_type([arg.type for arg in args])
    return Type(kind.name + "[]") if name == "array" else kind


def unified(values: Sequence[Expr]) -> tuple[Expr, ...]:
    """The values with the casts to their common type written out. One that PostgreSQL added would have no guard."""
    kind = common_type([value.type for value in values])
    return tuple(cast_to(value, kind) for value in values)


def common_type(types: Sequence[Type]) -> Type:
    """The type that PostgreSQL gives a mix of these."""
    if all(kind == types[0] for kind in types):
        return types[0]
    ladder = (*INTEGER_BITS, "numeric", "float4", "float8", "date", "timestamp", "timestamptz")
    return max(types, key=lambda kind: ladder.index(kind.name) if kind.name in ladder else -1).base


def _check_literals(form: Form, args: Sequence[Expr]) -> None:
    """Refuse the literals that a trial on one sample value would let through, and that another value could trip."""
    texts = []
    for position in form.literals:
        arg = args[position]
        if not isinstance(arg, Const):
            raise unsupported(f"{form.name} with argument {position + 1} taken from a row", "Make it a constant.")
        texts.append(arg.value or "")
    if form.name in ("like", "ilike") and isinstance(args[1], Const):
        texts.append(args[1].value or "")
    problem = ""
    if any(len(text) > MAX_LITERAL for text in texts):
        problem = f"a literal of more than {MAX_LITERAL} characters"
    elif form.name in ("like", "ilike") and "".join(texts).replace("\\\\", "").endswith("\\"):
        problem = "a pattern that ends in an escape character"
    elif form.name == "regexp_replace" and len(texts[1]) > 100:
        problem = "a replacement of more than 100 characters"
    elif form.name == "replace" and len(texts[0].encode()) > 250:
        problem = "a replacement of more than 250 bytes"
    elif form.name == "to_char" and args[0].type.is_number and not re.fullmatch(_NUMBER_FORMAT, texts[0]):
        problem = "a number format other than 9, 0, G, D, L, S, MI, PR, FM, punctuation and quoted text"
    elif form.name == "width_bucket" and not 0 < int(texts[0] or 1) <= 10**9:
        problem = "a number of buckets outside one to a billion"
    if problem:
        raise unsupported(f"{form.name} with {problem}", "Change that literal.")
