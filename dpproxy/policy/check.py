"""Holding a policy against the database, which gives the catalog or a list of what to mend."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psycopg

from dpproxy.errors import UsageError
from dpproxy.policy.catalog import Catalog, Column, Reference, Table, TableName
from dpproxy.policy.file import ColumnEntry, Policy, TableEntry, suggestion
from dpproxy.policy.introspect import Connection, connect_upstream, list_tables, read_signatures, read_table
from dpproxy.quoting import identifier, literal

_PERSON_FAMILIES = ("integer", "numeric", "text", "uuid")


class _MistakeError(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{'.' if key else ''}{key}: {problem}")


def table_name(written: str) -> TableName:
    schema, dot, name = written.partition(".")
    return (schema, name) if dot else ("public", written)


def written_name(name: TableName) -> str:
    return name[1] if name[0] == "public" and "." not in name[1] else ".".join(name)


def build_catalog(policy: Policy, path: Path) -> Catalog:
    """Raises a UsageError that lists a mistake for each table entry that has one."""
    if not policy.tables:
        raise UsageError(f"{path}: no table is exposed. Add a [tables.NAME] entry, or draft some with `dpproxy init`.")
    mistakes: list[str] = []

    @contextmanager
    def entry_of(written: str) -> Iterator[None]:
        try:
            yield
        except _MistakeError as mistake:
            mistakes.append(f"{path}: tables.{written}{mistake}")

    with connect_upstream(policy.server.upstream) as connection:
        [(database, cluster_id, collate, ctype, zone)] = connection.execute(
            "SELECT datname, system_identifier, datcollate, datctype, current_setting('TimeZone')"
            " FROM pg_database, pg_control_system() WHERE datname = current_database()"
        )
        connection.execute("SELECT set_config('TimeZone', %s, false)", [policy.privacy.time_zone])
        existing = list_tables(connection, with_partitions=True)
        # Read before the definitions, so that a change in between shows as drift.
        signatures = read_signatures(connection, [existing[n] for n in map(table_name, policy.tables) if n in existing])
        tables: dict[TableName, Table] = {}
        for written, entry in policy.tables.items():
            with entry_of(written):
                name = table_name(written)
                if name not in existing:
                    raise _MistakeError("", f"no such table; {suggestion(written, map(written_name, existing))}")
                if name in tables or name[0] == "dp":
                    raise _MistakeError("", "is listed twice" if name in tables else 'the schema "dp" is reserved')
                tables[name] = _apply(connection, read_table(connection, name, existing[name]), entry)
    for name, table in tables.items() if not mistakes else ():
        with entry_of(written_name(name)):
            _check_person(table, tables)
            tables[name] = replace(table, columns=tuple(_link_values(c, table, tables) for c in table.columns))
    if mistakes:
        raise UsageError("\n".join(mistakes))
    return Catalog(database, cluster_id, (collate, ctype), zone, tables, policy.privacy.time_zone, signatures)


def _find(table: Table, name: str, key: str) -> Column:
    if column := table.column(name):
        return column
    choices = (column.name for column in table.columns)
    raise _MistakeError(key, f'{written_name(table.name)} has no column "{name}"; {suggestion(name, choices)}')


def _apply(connection: Connection, table: Table, entry: TableEntry) -> Table:
    for name in entry.columns:
        _find(table, name, f"columns.{name}")
    columns = tuple(
        _declare(connection, column, entry.columns[column.name]) if column.name in entry.columns else column
        for column in table.columns
    )
    via = Reference(entry.via.column, table_name(entry.via.table), entry.via.key) if entry.via else None
    table = replace(table, columns=columns, person=entry.person, via=via, day=entry.day)
    if entry.day:
        day = _find(table, entry.day, "day")
        if day.type.family != "moment" or day.hidden:
            raise _MistakeError("day", f'"{day.name}" must be a date or timestamp column that is not hidden')
        if day.grain in ("week", "month", "year"):
            raise _MistakeError("day", f'the grain of "{day.name}" must be a day or less')
    read = (c.name for c in columns if not c.hidden or c.name in (entry.person, *(via.columns if via else ())))
    try:
        connection.execute(f"SELECT {', '.join(map(identifier, read))} FROM {table.sql} LIMIT 0".encode())
    except psycopg.Error as error:
        raise _MistakeError("", f"{error.diag.message_primary}; grant SELECT to the upstream's role") from None
    return table


def _declare(connection: Connection, column: Column, entry: ColumnEntry) -> Column:
    key, kind = f"columns.{column.name}", column.type

    def typed(value: str) -> str:
        return f"{literal(value)}::{kind.base.sql}"

    def evaluate(*expressions: str) -> tuple[str, ...]:
        try:
            [(values,)] = connection.execute(f"SELECT ARRAY[{', '.join(expressions)}]::text[]".encode())
        except psycopg.Error as error:
            raise _MistakeError(key, f"{error.diag.message_primary}; write a value of type {kind.sql}") from None
        return tuple(values)

    def limit(value: str | None) -> str | None:
        if value is None:
            return None
        if not kind.is_number and kind.family != "moment":
            raise _MistakeError(key, f"min and max need a number, date or timestamp column, not {column.mirror_type}")
        [text] = evaluate(typed(value))
        if text.lower().lstrip("-") in ("infinity", "nan"):
            raise _MistakeError(key, "min and max must be finite; leave out the one that has no limit")
        return text

    if (entry.values or entry.values_from) and kind.name in ("opaque", "jsonb", "interval"):
        raise _MistakeError(key, f"a column of type {column.mirror_type} cannot have public values")
    if entry.grain and kind.name not in ("timestamp", "timestamptz"):
        raise _MistakeError(key, f"grain needs a timestamp column, not {column.mirror_type}")
    whole_day = kind.name.startswith("timestamp") and re.fullmatch(r"\d{4}-\d\d-\d\d", entry.max or "")
    low, high = limit(entry.min), limit(f"{entry.max} 23:59:59.999999" if whole_day else entry.max)
    if low and high and evaluate(f"{typed(low)} > {typed(high)}") == ("true",):
        raise _MistakeError(key, "min is above max; swap them")
    source, _, source_column = (entry.values_from or "").rpartition(".")
    return replace(
        column,
        hidden=entry.hidden,
        values=entry.values and tuple(dict.fromkeys(evaluate(*map(typed, entry.values)))),
        values_from=(table_name(source), source_column) if entry.values_from else None,
        low=low,
        high=high,
        grain=entry.grain,
    )


def _check_person(table: Table, tables: dict[TableName, Table]) -> None:
    """A private row must lead to at most one person, named in the same kind of value in every table."""
    if table.person:
        kind = _find(table, table.person, "person").type
        if kind.family not in _PERSON_FAMILIES:
            raise _MistakeError(
                "person", "must be an integer, numeric, text or uuid column; expose a view that casts it"
            )
        first = next(t for t in tables.values() if t.person)
        if (other := first.column(first.person or "")) and not other.type.matches(kind):
            raise _MistakeError(
                "person",
                f"is {kind.sql}, but the person of {written_name(first.name)} is {other.type.sql}; "
                "every table must name people by the same id, so use via here",
            )
    if not (via := table.via):
        return
    parent = tables.get(via.table)
    if parent is None or not parent.is_private:
        private = (written_name(name) for name, other in tables.items() if other.is_private and other is not table)
        wanted = written_name(via.table)
        raise _MistakeError("via.table", f'"{wanted}" is not a private table here; {suggestion(wanted, private)}')
    if parent.day:
        raise _MistakeError("via.table", "has daily budgets; give this table a person column of its own")
    for name, key in zip(via.columns, via.key, strict=True):
        mine, theirs = _find(table, name, "via.column"), _find(parent, key, "via.key")
        if not mine.type.matches(theirs.type):
            raise _MistakeError(
                "via", f'"{name}" ({mine.mirror_type}) cannot be matched with "{key}" ({theirs.mirror_type})'
            )
    if not any(set(unique) <= set(via.key) for unique in parent.unique_keys):
        raise _MistakeError(
            "via.key",
            f"({', '.join(via.key)}) is not unique in {written_name(parent.name)}, so a row could have two people; "
            "use its primary key, or add a unique index",
        )
    chain = [table]
    while (step := chain[-1].via) and step.table in tables and chain.count(chain[-1]) == 1:
        chain.append(tables[step.table])
    if chain.count(chain[-1]) > 1:
        names = " -> ".join(written_name(link.name) for link in chain)
        raise _MistakeError("via", f"{names} is a cycle; one of these tables needs a person column")


def _link_values(column: Column, table: Table, tables: dict[TableName, Table]) -> Column:
    """Check values_from. Where it is not given, a foreign key to a public table stands for it."""
    key = f"columns.{column.name}.values_from"
    if column.values_from:
        source = tables.get(column.values_from[0])
        if source is None or source.is_private:
            raise _MistakeError(key, 'write "table.column" of a table that is listed with public = true')
        target = _find(source, column.values_from[1], key)
        if target.hidden or target.type.family != column.type.family:
            raise _MistakeError(key, f'"{target.name}" must be a visible column of a type like {column.mirror_type}')
        return column
    for reference in table.foreign_keys if column.values is None else ():
        source = tables.get(reference.table)
        if reference.columns == (column.name,) and source and not source.is_private:
            target = _find(source, reference.key[0], key)
            if not target.hidden and target.type.family == column.type.family != "opaque":
                return replace(column, values_from=(source.name, target.name))
    return column
