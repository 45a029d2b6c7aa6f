"""Having PostgreSQL resolve a statement's names and types, and evaluate its constants."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from dpproxy.errors import SqlError, State
from dpproxy.ir.catalog import TableName
from dpproxy.ir.nodes import Const
from dpproxy.ir.types import BOOL, OPAQUE
from dpproxy.mirror.link import Link, MirrorLostError
from dpproxy.mirror.manager import Mirror
from dpproxy.mirror.schema import BINDER
from dpproxy.mirror.shells import Shell
from dpproxy.wire import messages
from dpproxy.wire.messages import Message

LINKS = 8
_PSEUDO_TYPE = "42P16"
_APPLY = b"""SELECT set_config('search_path', $1, true), set_config('TimeZone', $2, true),
                    set_config('DateStyle', $3, true), set_config('IntervalStyle', $4, true)"""
_ROLLBACK = messages.run(b"ROLLBACK")
_BOUND = 'pg_temp."dpproxy.bound"'
# Each binding would otherwise make the temporary schema anew, and compress its view's tree slowly.
_WARM_UP = (
    b"BEGIN READ WRITE",
    f"CREATE VIEW {_BOUND} AS SELECT".encode(),
    f"DROP VIEW {_BOUND}".encode(),
    b"""SELECT set_config(name, 'lz4', false) FROM pg_settings
        WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)""",
    b"COMMIT",
)
_READ_VIEW = f"""
SELECT pg_get_viewdef(ev_class), ev_action::text FROM pg_rewrite WHERE ev_class = '{_BOUND}'::regclass""".encode()
_READ_TYPES = f"""
SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{_BOUND}'::regclass AND attnum > 0
ORDER BY attnum""".encode()
_READ_RELATIONS = f"""
SELECT refobjid, (SELECT CASE oid WHEN pg_my_temp_schema() THEN 'pg_temp' ELSE nspname END FROM pg_namespace
                  WHERE oid = relnamespace),
       relname, (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (refobjid, refobjsubid))
FROM pg_depend JOIN pg_class c ON c.oid = refobjid
WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid <> '{_BOUND}'::regclass
  AND objid = (SELECT oid FROM pg_rewrite WHERE ev_class = '{_BOUND}'::regclass)""".encode()


class PseudoTypeError(SqlError):
    """The statement may be sound, but no view can hold it, so it cannot be bound."""

    def __init__(self) -> None:
        super().__init__(
            State.UNSUPPORTED, "a result column of type record or void is not supported", "Select its parts."
        )


@dataclass(frozen=True)
class Reading:
    """The session's settings that decide what a statement's text means."""

    search_path: str
    time_zone: str
    date_style: str
    interval_style: str


@dataclass(frozen=True)
class BoundStatement:
    columns: tuple[tuple[str, str], ...]
    """The name and type of each result column."""
    definition: str
    """The statement with names resolved, constants typed and implicit casts written out."""
    reads_exposed: bool
    relations: Mapping[TableName, Sequence[str]] = field(default_factory=dict)
    """The tables and views that it reads, with the columns that it names. Only `bind_over_views` finds them."""


class Binder:
    """Works on connections of its own, as an unprivileged role, in transactions that are rolled back."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self._slots = asyncio.Semaphore(LINKS)
        self._idle: list[Link] = []

    async def bind(self, sql: str, parameter_types: Sequence[int], inlined: str, reading: Reading) -> BoundStatement:
        return await self._bind(sql, parameter_types, inlined, reading, None)

    async def bind_over_views(
        self, sql: str, parameter_types: Sequence[int], inlined: str, reading: Reading, temporary: Sequence[Shell]
    ) -> BoundStatement:
        """With a session's temporary views in sight."""
        return await self._bind(sql, parameter_types, inlined, reading, temporary)

    async def _bind(
        self,
        sql: str,
        parameter_types: Sequence[int],
        inlined: str,
        reading: Reading,
        temporary: Sequence[Shell] | None,
    ) -> BoundStatement:
        async with self._transaction(reading) as (link, begin):
            begin += (message for shell in temporary or () for message in messages.run(shell.create.encode()))
            replies = await link.exchange(
                [*begin, messages.parse(b"", sql.encode(), parameter_types), messages.describe(b"S", b"")]
            )
            names = [
                name.decode()
                for reply in replies
                if reply.kind == b"T"
                for name, _ in messages.decode_columns(reply.body)
            ]
            listed = f"({', '.join(f'c{i}' for i in range(len(names)))})" if names else ""
            try:
                replies = await link.exchange([
                    *messages.run(f"CREATE VIEW {_BOUND}{listed} AS {inlined}".encode()),
                    *_applying(Reading("pg_catalog", reading.time_zone, "ISO", "postgres")),
                    *messages.run(_READ_VIEW),
                    *messages.run(_READ_TYPES),
                    *(_ROLLBACK if temporary is None else ()),
                ])  # fmt: skip
            except SqlError as error:
                if error.state == _PSEUDO_TYPE:
                    raise PseudoTypeError from None
                error.position = 0
                raise
            named = [] if temporary is None else _rows(await link.exchange(messages.run(_READ_RELATIONS)))
        _, (definition, tree), *types = _rows(replies)
        relations = set(map(int, re.findall(r" :relid (\d+)", tree or "")))
        columns = tuple((name, kind or "") for name, (kind,) in zip(names, types, strict=True))
        read: dict[TableName, list[str]] = {}
        for oid, schema, relation, column in named:
            # A regclass constant depends on a relation too, and reads nothing.
            if int(oid or 0) in relations:
                read.setdefault((schema or "", relation or ""), []).extend([column] if column else [])
        return BoundStatement(columns, definition or "", not relations.isdisjoint(self.mirror.exposed), read)

    async def check_syntax(self, statements: str) -> None:
        """Parse refuses several statements at once, with no position, but only after finding all well formed."""
        try:
            async with self._transaction(Reading("pg_catalog", "UTC", "ISO", "postgres")) as (link, begin):
                await link.exchange([*begin, messages.parse(b"", statements.encode())])
        except SqlError as error:
            if error.position or error.state != State.SYNTAX:
                raise

    async def evaluate(self, expressions: Sequence[str], reading: Reading) -> list[Const]:
        """Evaluate expressions of a bound statement. An error is PostgreSQL's own, and no row can have caused it."""
        if not expressions:
            return []
        constants = []
        order = reading.date_style.partition(",")[2]
        async with self._transaction(Reading("pg_catalog", reading.time_zone, f"ISO,{order}", "postgres")) as (
            link,
            begin,
        ):
            for start in range(0, len(expressions), 1000):
                parse, bind, execute = messages.run(f"SELECT {', '.join(expressions[start : start + 1000])}".encode())
                try:
                    replies = await link.exchange(
                        [*(() if start else begin), parse, bind, messages.describe(b"P", b""), execute]
                    )
                except SqlError as error:
                    error.position = 0
                    raise
                [columns] = (messages.decode_columns(reply.body) for reply in replies if reply.kind == b"T")
                for (_, oid), value in zip(columns, _rows(replies)[-1], strict=True):
                    kind = self.mirror.types.get(oid, OPAQUE)
                    constants.append(
                        Const({"t": "true", "f": "false"}[value] if kind == BOOL and value else value, kind)
                    )
        return constants

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @asynccontextmanager
    async def _transaction(self, reading: Reading) -> AsyncIterator[tuple[Link, list[Message]]]:
        async with self._slots:
            link = await self._take()
            try:
                try:
                    yield link, [*messages.run(b"BEGIN READ WRITE"), *_applying(reading)]
                except SqlError:
                    await self._give_back(link)
                    raise
                await self._give_back(link)
            except MirrorLostError as lost:
                past_limit = lost.error.state == State.PAST_LIMIT
                raise (
                    lost.error if past_limit else SqlError(State.FAILED, "the proxy's mirror restarted", "Try again.")
                ) from None
            finally:
                if link not in self._idle:
                    link.close()

    async def _take(self) -> Link:
        while self._idle:
            link = self._idle.pop()
            if link.is_alive():
                return link
            link.close()
        timeout = str(round(self.mirror.policy.limits.mirror_time * 1000))
        link = await self.mirror.connect(
            BINDER, {"client_encoding": "UTF8", "statement_timeout": timeout, "extra_float_digits": "3"}
        )
        try:
            await link.exchange(message for sql in _WARM_UP for message in messages.run(sql))
        except BaseException:
            link.close()
            raise
        return link

    async def _give_back(self, link: Link) -> None:
        if link.is_in_transaction:
            await link.exchange(_ROLLBACK)
        self._idle.append(link)


def _applying(reading: Reading) -> list[Message]:
    values = (reading.search_path, reading.time_zone, reading.date_style, reading.interval_style)
    return messages.run(_APPLY, *(value.encode() for value in values))


def _rows(replies: Sequence[Message]) -> list[list[str | None]]:
    return [[None if value is None else value.decode() for value in row] for row in messages.decode_rows(replies)]
