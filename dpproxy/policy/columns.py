"""What a policy declares of a column, held against the column's type."""

import re
from collections.abc import Mapping
from dataclasses import replace

import psycopg

from dpproxy.ir.catalog import Column, Table, TableName
from dpproxy.ir.functions import is_array
from dpproxy.ir.types import Type
from dpproxy.policy.file import ColumnEntry
from dpproxy.policy.introspect import Connection
from dpproxy.policy.mistakes import MistakeError, named_column
from dpproxy.policy.names import suggestion, toml_key, toml_text, written_name
from dpproxy.quoting import literal


def declare(connection: Connection, column: Column, entry: ColumnEntry) -> Column:
    key, kind = toml_key("columns", column.name), column.type

    def typed(value: str) -> str:
        return f"{literal(value)}::{kind.base.sql}"

    def evaluate(*expressions: str) -> tuple[str, ...]:
        try:
            [(values,)] = connection.execute(f"SELECT ARRAY[{', '.join(expressions)}]::text[]".encode())
        except psycopg.DataError as error:
            raise MistakeError(key, f"{error.diag.message_primary}; write a value of type {kind.sql}") from None
        return tuple(values)

    def limit(value: str | None) -> str | None:
        if value is None:
            return None
        if not kind.is_number and kind.family != "moment":
            raise MistakeError(key, f"min and max need a number, date or timestamp column, not {column.mirror_type}")
        if kind.family == "moment" and not re.match(r"\d{4}-\d\d-\d\d", value):
            raise MistakeError(key, f"write a date such as 2026-03-01 in place of {toml_text(value)}")
        [text] = evaluate(typed(value))
        if text.lower().lstrip("-") in ("infinity", "nan"):
            raise MistakeError(key, "min and max must be finite; leave out the one that has no limit")
        return text

    if (entry.values or entry.values_from) and not _is_listable(kind):
        raise MistakeError(key, f"a column of type {column.mirror_type} cannot have public values")
    if entry.grain and kind.name not in ("timestamp", "timestamptz"):
        cure = "to coarsen another, hide it or expose a view that truncates it"
        raise MistakeError(key, f"grain needs a timestamp column, not {column.mirror_type}; {cure}")
    whole_day = kind.name.startswith("timestamp") and re.fullmatch(r"\d{4}-\d\d-\d\d", entry.max or "")
    low, high = limit(entry.min), limit(f"{entry.max} 23:59:59.999999" if whole_day else entry.max)
    if low and high and evaluate(f"{typed(low)} > {typed(high)}") == ("true",):
        raise MistakeError(key, "min is above max; swap them")
    return replace(
        column,
        hidden=entry.hidden,
        values=entry.values and tuple(dict.fromkeys(evaluate(*map(typed, entry.values)))),
        low=low,
        high=high,
        grain=entry.grain,
    )


def link_values(column: Column, written: str | None, table: Table, public: Mapping[TableName, Table]) -> Column:
    """Resolve values_from. Where it is not written, a foreign key to a public table stands for it."""
    key = toml_key("columns", column.name, "values_from")
    if written:
        sources = {
            f"{spelling}.{each.name}": (name, each)
            for name, source in public.items()
            for spelling in (written_name(name), ".".join(name))
            for each in source.columns
        }
        if written not in sources:
            advice = f"; {suggestion(written, sources)}" if sources else ""
            raise MistakeError(key, f'write "table.column" of a table that is listed with public = true{advice}')
        name, target = sources[written]
        if not _can_list(target, column):
            raise MistakeError(key, f'"{target.name}" must be a visible column of a type like {column.mirror_type}')
        return replace(column, values_from=(name, target.name))
    for reference in table.foreign_keys if column.values is None else ():
        if reference.columns == (column.name,) and reference.table in public:
            target = named_column(public[reference.table], reference.key[0], key)
            if _can_list(target, column):
                return replace(column, values_from=(reference.table, target.name))
    return column


def _can_list(source: Column, column: Column) -> bool:
    return not source.hidden and source.type.family == column.type.family and _is_listable(column.type)


def _is_listable(kind: Type) -> bool:
    return kind.name not in ("opaque", "json", "jsonb", "interval") and not is_array(kind)
