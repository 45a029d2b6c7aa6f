"""Drafting a policy from the keys in a database's catalog. No row is read, and no table is made public."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from dpproxy.errors import UsageError
from dpproxy.ir.catalog import Column, Reference, Table, TableName
from dpproxy.policy.introspect import connect_upstream, list_tables, read_tables, snapshot
from dpproxy.policy.names import find_table, suggestion, toml_key, toml_text, written_name
from dpproxy.policy.one_person import seems_one_person
from dpproxy.policy.people import PERSON_FAMILIES, via_text

_IDENTIFYING = re.compile(
    r"_(e_?mail|phone|telephone|mobile|fax|address|street|ssn|passport|iban|password|secret|token|ip|dob|birth_?date"
    r"|birthday|date_of_birth|(first|middle|last|full|sur|user|given|family)_?name|comments?|notes?|card_?number)\d?_"
)
_HEADER = """\
# A draft policy. Review it, then run `dpproxy check`. Tables that are not listed do not exist for analysts.
# Nor do columns that are not in their table's expose list.
# Declared values and ranges make answers more complete. They must be public knowledge, not read off the data:
#   columns.status = { values = ["open", "paid"] }
#   columns.placed = { min = 2020-01-01, max = 2030-12-31 }

[server]
listen = "127.0.0.1:6543\""""


def draft_policy(conninfo: str, person_table: str, person_column: str | None = None) -> str:
    with connect_upstream(conninfo) as connection, snapshot(connection):
        oids = list_tables(connection, with_partitions=False)
        try:
            people_name = find_table(person_table, oids)
        except LookupError as problem:
            raise UsageError(f"--person: {problem}") from None
        tables = read_tables(connection, oids)
    people = tables[people_name]
    person = _person_column(people, person_column)
    settled, doubtful = _follow_keys(tables, people, person)
    lines = [_HEADER, *_connections(conninfo)]
    for name, entry in {people.name: f"person = {toml_text(person.name)}", **settled}.items():
        labels = _labels(people, person, tables.values()) if name == people.name else ()
        lines += ["", _heading(tables[name]), entry, *_columns(tables[name], labels), *_one_person(tables[name])]
    links = {r.columns[0] for t in tables.values() for r in t.declared_foreign_keys if _is_direct(r, people, person)}
    for name, table in tables.items():
        if name != people.name and name not in settled:
            stored = (column for column in table.columns if not column.is_virtual)
            likely = [c.name for c in stored if c.name in links and c.type.matches(person.type)]
            lines += ["", *_question(table, doubtful.get(name, []), likely, people)]
    return "\n".join(lines) + "\n"


def _person_column(people: Table, chosen: str | None) -> Column:
    usable = {c.name: c for c in people.columns if c.type.family in PERSON_FAMILIES and not c.is_virtual}
    name = chosen or next((key[0] for key in people.unique_keys if len(key) == 1 and key[0] in usable), "")
    if name in usable:
        return usable[name]
    table, kinds = written_name(people.name), "integer, numeric, text or uuid column"
    if chosen:
        raise UsageError(f'--column: {table} has no {kinds} "{chosen}"; {suggestion(chosen, usable)}')
    raise UsageError(f"{table} has no key of one {kinds}. Say with --column which one names the person.")


def _is_direct(reference: Reference, people: Table, person: Column) -> bool:
    return (reference.table, reference.key) == (people.name, (person.name,))


def _follow_keys(
    tables: Mapping[TableName, Table], people: Table, person: Column
) -> tuple[dict[TableName, str], dict[TableName, list[str]]]:
    """The entries of tables with one path to the person, and the choices of those with several."""
    reaching = {people.name}
    while more := {
        n for n, t in tables.items() if n not in reaching and any(r.table in reaching for r in t.declared_foreign_keys)
    }:
        reaching |= more

    def entry(reference: Reference) -> str:
        direct = _is_direct(reference, people, person)
        return f"person = {toml_text(reference.columns[0])}" if direct else via_text(reference)

    paths = {
        n: list(dict.fromkeys(r for r in tables[n].declared_foreign_keys if r.table in reaching - {n}))
        for n in tables
        if n in reaching - {people.name}
    }
    settled: dict[TableName, str] = {}
    while ready := [
        n for n, p in paths.items() if n not in settled and len(p) == 1 and p[0].table in (people.name, *settled)
    ]:
        settled |= {name: entry(paths[name][0]) for name in ready}
    return settled, {name: list(map(entry, found)) for name, found in paths.items() if name not in settled}


def _connections(conninfo: str) -> Iterator[str]:
    parts = conninfo_to_dict(conninfo)
    if any([parts.pop("password", None), parts.pop("sslpassword", None)]):
        yield "# The password is left out. Put it in ~/.pgpass or PGPASSWORD, or the whole string in DPPROXY_UPSTREAM."
        conninfo = make_conninfo("", **parts)
    yield f"upstream = {toml_text(conninfo)}"
    yield '# ledger = "postgresql://..."  # where budgets are kept; by default in the upstream, in the schema dpproxy'


def _heading(table: Table) -> str:
    return f"[{toml_key('tables', written_name(table.name))}]"


def _columns(table: Table, labels: Collection[str] = ()) -> Iterator[str]:
    hidden = dict(_hidden(table, labels))
    yield f"expose = {toml_text([column.name for column in table.columns if column.name not in hidden])}"
    for name, reason in hidden.items():
        yield f"{toml_key('columns', name)} = {{ hidden = true }}  # {reason}"


def _hidden(table: Table, labels: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each with its reason. A column that joins tables stays visible, whatever its name."""
    joining = {name for reference in table.declared_foreign_keys for name in reference.columns} | set(table.primary_key)
    for column in table.columns:
        if column.is_virtual:
            yield column.name, "a virtual generated column could raise an error for one row; it must stay hidden"
        elif column.name not in joining and (column.name in labels or _IDENTIFYING.search(_words(column))):
            yield column.name, "may identify people; to expose it, remove this line and list it above"


def _labels(people: Table, person: Column, tables: Iterable[Table]) -> set[str]:
    """The names of people, and the texts that tell them apart and that no table is joined on."""
    references = (each for table in tables for each in table.declared_foreign_keys if each.table == people.name)
    joined_on = {person.name, *(name for reference in references for name in reference.key)}
    unique = {c.name for c in people.columns if c.type.family == "text" and (c.name,) in people.unique_keys}
    return {column.name for column in people.columns if "_name_" in _words(column)} | (unique - joined_on)


def _words(column: Column) -> str:
    return "_{}_".format(re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", column.name).lower())


def _one_person(table: Table) -> Iterator[str]:
    """Only the operator knows, and a wrong guess would give wrong answers."""
    for column in table.columns:
        if seems_one_person(column, table) and not column.is_virtual:
            entry = f"{toml_key('columns', column.name)} = {{ one_person = true }}"
            yield f"# {entry}  # if no two people share a value; false if they do"


def _question(table: Table, choices: list[str], likely: list[str], people: Table) -> Iterator[str]:
    name, person = toml_text(written_name(table.name)), toml_text(written_name(people.name))
    if len(choices) > 1:
        yield f"# QUESTION: {name} has {len(choices)} paths to {person}."
        yield "# Whose row is it? Keep one: only that person is protected."
    elif choices:
        yield f"# QUESTION: {name} reaches {person} through a table that is still in question."
        yield "# Settle that one first."
    else:
        yield f"# QUESTION: {name} has no foreign key that leads to {person}."
        yield "# If it is about people, name its person column. Make it public only if anyone may see all of it."
        choices = [f"person = {toml_text(column)}" for column in likely] or ['person = "..."', "public = true"]
    yield from (f"# {line}" for line in (_heading(table), *choices, *_columns(table)))
    yield from _one_person(table)
