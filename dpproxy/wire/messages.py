"""Encoding and decoding the messages that the proxy reads or writes itself. The rest are relayed as they are."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from dpproxy.errors import SqlError, State

PROTOCOL_3, CANCEL_REQUEST, SSL_REQUEST, GSS_REQUEST = 3 << 16, 80877102, 80877103, 80877104
MAX_STARTUP_BYTES = 10_000
AUTH_OK, AUTH_SASL, AUTH_SASL_CONTINUE, AUTH_SASL_FINAL = 0, 10, 11, 12
IDLE, ABORTED = b"I", b"E"  # transaction states in ReadyForQuery
Field = TypeVar("Field")


class Message(NamedTuple):
    kind: bytes
    body: bytes = b""

    def encode(self) -> bytes:
        return self.kind + int32(len(self.body) + 4) + self.body


SYNC, FLUSH = Message(b"S"), Message(b"H")


def malformed(what: str) -> SqlError:
    return SqlError(State.PROTOCOL, f"invalid message: {what}", "The client must speak PostgreSQL's protocol 3.")


def int16(value: int) -> bytes:
    return struct.pack("!H", value)


def int32(value: int) -> bytes:
    return struct.pack("!I", value & 0xFFFFFFFF)


class Reader:
    """Reads a message's fields in order. Running past its end is a protocol error."""

    def __init__(self, body: bytes) -> None:
        self.body, self.at = body, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.body) - self.at:
            raise malformed("it is shorter than its fields")
        self.at += size
        return self.body[self.at - size : self.at]

    def int16(self) -> int:
        return int.from_bytes(self.take(2))

    def int32(self) -> int:
        return int.from_bytes(self.take(4))

    def string(self) -> bytes:
        if (end := self.body.find(0, self.at)) < 0:
            raise malformed("a string has no end")
        return self.take(end + 1 - self.at)[:-1]

    def last(self, field: Field) -> Field:
        """Hands back the field just read, with which the message must end."""
        if self.at != len(self.body):
            raise malformed("it is longer than its fields")
        return field

    def value(self) -> bytes | None:
        size = self.int32()
        return None if size == 0xFFFFFFFF else self.take(size)


@dataclass(frozen=True)
class Bind:
    portal: bytes
    statement: bytes
    formats: Sequence[int] = ()
    values: Sequence[bytes | None] = ()
    result_formats: Sequence[int] = ()

    @staticmethod
    def decode(body: bytes) -> "Bind":
        reader = Reader(body)
        portal, statement = reader.string(), reader.string()
        formats = [reader.int16() for _ in range(reader.int16())]
        values = [reader.value() for _ in range(reader.int16())]
        return Bind(portal, statement, formats, values, reader.last([reader.int16() for _ in range(reader.int16())]))

    def message(self) -> Message:
        values = (int32(-1) if value is None else int32(len(value)) + value for value in self.values)
        parts = (
            self.portal + b"\0" + self.statement + b"\0",
            *map(int16, (len(self.formats), *self.formats, len(self.values))),
            *values,
            *map(int16, (len(self.result_formats), *self.result_formats)),
        )
        return Message(b"B", b"".join(parts))


def parse(name: bytes, sql: bytes, types: Sequence[int] = ()) -> Message:
    return Message(b"P", name + b"\0" + sql + b"\0" + int16(len(types)) + b"".join(map(int32, types)))


def describe(kind: bytes, name: bytes) -> Message:
    return Message(b"D", kind + name + b"\0")


def close(kind: bytes, name: bytes) -> Message:
    return Message(b"C", kind + name + b"\0")


def execute(portal: bytes) -> Message:
    return Message(b"E", portal + b"\0" + int32(0))


def run(sql: bytes, *values: bytes) -> list[Message]:
    """One statement through the unnamed statement and portal."""
    return [parse(b"", sql), Bind(b"", b"", (), values).message(), execute(b"")]


def startup(parameters: Mapping[str, str]) -> Message:
    pairs = b"".join(f"{name}\0{value}\0".encode() for name, value in parameters.items())
    return Message(b"", int32(PROTOCOL_3) + pairs + b"\0")


def authentication(code: int, data: bytes = b"") -> Message:
    return Message(b"R", int32(code) + data)


def report(severity: str, error: SqlError, codec: str = "utf-8") -> Message:
    """An ErrorResponse, or a NoticeResponse for the lower severities."""
    fields = {"S": severity, "V": severity, "C": error.state, "M": error.message, "D": error.detail, "H": error.hint}
    fields["P"] = str(error.position or "")
    body = "".join(f"{code}{text.replace(chr(0), '')}\0" for code, text in fields.items() if text) + "\0"
    return Message(b"E" if severity in ("ERROR", "FATAL") else b"N", body.encode(codec, "replace"))


def decode_error(body: bytes, codec: str) -> SqlError:
    fields = {field[:1]: field[1:] for field in body.decode(codec, "replace").split("\0")}
    return SqlError(
        fields["C"], fields["M"], fields.get("H", ""), detail=fields.get("D", ""), position=int(fields.get("P", 0))
    )


def decode_startup(body: bytes) -> dict[str, str]:
    reader, parameters = Reader(body), {}
    try:
        while name := reader.string():
            parameters[name.decode()] = reader.string().decode()
    except UnicodeDecodeError:
        raise malformed("the startup packet is not UTF-8") from None
    return reader.last(parameters)


def decode_rows(replies: Sequence[Message]) -> list[list[bytes | None]]:
    """The values in each DataRow among the replies."""
    readers = (Reader(reply.body) for reply in replies if reply.kind == b"D")
    return [[reader.value() for _ in range(reader.int16())] for reader in readers]


def decode_columns(body: bytes) -> list[tuple[bytes, int]]:
    """The names and type oids in a RowDescription."""
    reader = Reader(body)
    return [(reader.string(), int.from_bytes(reader.take(18)[6:10])) for _ in range(reader.int16())]


def decode_parameter_types(body: bytes) -> list[int]:
    reader = Reader(body)
    return [reader.int32() for _ in range(reader.int16())]
