"""Names and values as SQL text. Every connection that reads it has standard_conforming_strings on."""

from collections.abc import Iterable


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(value: str | None) -> str:
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def array_literal(values: Iterable[str | None]) -> str:
    """An untyped literal that PostgreSQL reads as an array of these values."""
    items = ("NULL" if v is None else '"' + v.replace("\\", "\\\\").replace('"', '\\"') + '"' for v in values)
    return literal("{" + ",".join(items) + "}")
