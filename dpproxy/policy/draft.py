"""Drafting a policy from the keys in a database's catalog. No row is read, and no table is made public."""

import json
import re
from collections.abc import Iterator, Mapping

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from dpproxy.errors import UsageError
from dpproxy.policy.catalog import Reference, Table, TableName
from dpproxy.policy.check import table_name, written_name
from dpproxy.policy.file import suggestion
from dpproxy.policy.introspect import connect_upstream, list_tables, read_table

_IDENTIFYING = re.compile(
    r"(?i)(^|_)(e_?mail|phone|mobile|fax|address\d?|street|ssn|passport|iban|password|secret|token|ip|dob|birth_?date"
    r"|date_of_birth|(first|last|full|sur|user|given|family)_?name|comments?|notes?|card_?number)(_|$)"
)


def draft_policy(conninfo: str, person_table: str) -> str:
    with connect_upstream(conninfo) as connection:
        tables = {
            name: read_table(connection, name, oid)
            for name, oid in list_tables(connection, with_partitions=False).items()
        }
    people = tables.get(table_name(person_table))
    if people is None:
        raise UsageError(f'There is no table "{person_table}"; {suggestion(person_table, map(written_name, tables))}')
    key = next((key for key in people.unique_keys if len(key) == 1), None)
    if key is None:
        raise UsageError(
            f"{person_table} needs a primary key of one column to name people by. Write the policy by hand."
        )
    settled, doubtful = _follow_keys(tables, people, key)
    lines = [
        *_header(conninfo),
        f"[tables.{_key(written_name(people.name))}]",
        f"person = {_text(key[0])}",
        *_hidden(people, True),
    ]
    for name, entry in settled.items():
        lines += ["", f"[tables.{_key(written_name(name))}]", entry, *_hidden(tables[name], False)]
    for name, table in tables.items():
        if name != people.name and name not in settled:
            lines += ["", *_question(table, doubtful.get(name, []), people)]
    return "\n".join(lines) + "\n"


def _follow_keys(
    tables: Mapping[TableName, Table], people: Table, key: tuple[str, ...]
) -> tuple[dict[TableName, str], dict[TableName, list[str]]]:
    """The entries of tables with one path to the person, and the choices of those with several."""
    reaching = {people.name}
    while more := {
        n for n, t in tables.items() if n not in reaching and any(r.table in reaching for r in t.foreign_keys)
    }:
        reaching |= more

    def entry(reference: Reference) -> str:
        if (reference.table, reference.key) == (people.name, key):
            return f"person = {_text(reference.columns[0])}"
        columns, keys = (_text(names[0] if len(names) == 1 else names) for names in (reference.columns, reference.key))
        return f"via = {{ column = {columns}, table = {_text(written_name(reference.table))}, key = {keys} }}"

    paths = {
        n: [r for r in tables[n].foreign_keys if r.table in reaching - {n}]
        for n in tables
        if n in reaching - {people.name}
    }
    settled: dict[TableName, str] = {}
    while ready := [
        n for n, p in paths.items() if n not in settled and len(p) == 1 and p[0].table in (people.name, *settled)
    ]:
        settled |= {name: entry(paths[name][0]) for name in ready}
    return settled, {name: list(map(entry, found)) for name, found in paths.items() if name not in settled}


def _header(conninfo: str) -> Iterator[str]:
    parts = conninfo_to_dict(conninfo)
    yield "# A draft policy. Review it, then run `dpproxy check`. Tables that are not listed do not exist for analysts."
    yield "# Declared values and ranges make answers more complete. They must be public knowledge, not read off the data:"
    yield '#   columns.status = { values = ["open", "paid"] }'
    yield "#   columns.placed = { min = 2020-01-01, max = 2030-12-31 }"
    yield from ("", "[server]", 'listen = "127.0.0.1:6543"')
    if parts.pop("password", None):
        yield "# The password is left out. Put it in ~/.pgpass or PGPASSWORD, or the whole string in DPPROXY_UPSTREAM."
        conninfo = make_conninfo("", **parts)
    yield f"upstream = {_text(conninfo)}"
    yield from (
        '# ledger = "postgresql://..."  # where budgets are kept; by default in the upstream, in the schema dpproxy',
        "",
    )


def _hidden(table: Table, is_person_table: bool) -> Iterator[str]:
    for column in table.columns:
        named = is_person_table and re.search(r"(?i)(^|_)name$", column.name)
        if named or _IDENTIFYING.search(column.name):
            yield f"columns.{_key(column.name)} = {{ hidden = true }}  # looks like it identifies people; remove to expose it"


def _question(table: Table, choices: list[str], people: Table) -> Iterator[str]:
    name, person = _text(written_name(table.name)), _text(written_name(people.name))
    if len(choices) > 1:
        yield f"# QUESTION: {name} has {len(choices)} paths to {person}. Whose row is it? Keep one; only that person is protected."
    elif choices:
        yield f"# QUESTION: {name} reaches {person} through a table that is still in question. Settle that one first."
    else:
        yield f"# QUESTION: {name} has no foreign key that leads to {person}. Is it about people? If so, name its person"
        yield "# column. If it is not, and anyone may see all of it, make it public."
        choices = ['person = "..."', "public = true"]
    yield f"# [tables.{_key(written_name(table.name))}]"
    yield from (f"# {line}" for line in (*choices, *_hidden(table, False)))


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)
