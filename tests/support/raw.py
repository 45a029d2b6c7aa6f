"""A client that sends PostgreSQL's protocol message by message, for what drivers cannot show."""

import socket
import struct

from dpproxy.wire import messages, scram
from dpproxy.wire.messages import Bind, Message, Reader, int32
from tests.support.proxy import PASSWORD


def query(sql):
    return Message(b"Q", sql.encode() + b"\0")


def parse(sql, name="", types=()):
    return messages.parse(name.encode(), sql.encode(), types)


def bind(statement="", portal="", values=(), formats=(), results=()):
    return Bind(portal.encode(), statement.encode(), formats, values, results).message()


def describe(kind, name=""):
    return messages.describe(kind.encode(), name.encode())


def close(kind, name=""):
    return messages.close(kind.encode(), name.encode())


def execute(portal="", rows=0):
    return Message(b"E", portal.encode() + b"\0" + int32(rows))


def run(sql, *values):
    return [parse(sql), bind(values=values), describe("P"), execute()]


def kinds(replies):
    return b"".join(reply.kind for reply in replies).decode()


def errors(replies):
    return [messages.decode_error(reply.body, "utf-8") for reply in replies if reply.kind == b"E"]


def states(replies):
    return [error.state for error in errors(replies)]


class Raw:
    def __init__(self, port):
        self.port, self.socket = port, socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *batch):
        self.socket.sendall(b"".join(message.encode() for message in batch))

    def take(self, size):
        """Fewer bytes only if the server has closed the connection."""
        data = b""
        try:
            while len(data) < size and (chunk := self.socket.recv(size - len(data))):
                data += chunk
        except ConnectionResetError:
            pass
        return data

    def read(self):
        if len(head := self.take(5)) < 5:
            return None
        return Message(head[:1], self.take(struct.unpack("!I", head[1:])[0] - 4))

    def until(self, last="Z"):
        """The replies up to one of these kinds, or up to the end of the connection."""
        replies = []
        while reply := self.read():
            replies.append(reply)
            if reply.kind.decode() in last:
                break
        return replies

    def rest(self):
        return self.until("")

    def ask(self, sql):
        self.send(query(sql))
        return self.until()

    def value(self, sql):
        return messages.decode_rows(self.ask(sql))[0][0].decode()

    def log_in(self, role, database, password=PASSWORD, version=messages.PROTOCOL_3, **parameters):
        """Returns all that the server said."""
        packet = messages.startup({"user": role, "database": database, **parameters})
        self.send(Message(b"", int32(version) + packet.body[4:]))
        exchange, replies = scram.ClientExchange(password), self.until("REZ")
        if replies[-1].body.startswith(int32(messages.AUTH_SASL)):
            self.send(Message(b"p", scram.MECHANISM + b"\0" + int32(len(exchange.first)) + exchange.first))
            replies += self.until("R")
            self.send(Message(b"p", exchange.answer(replies[-1].body[4:])))
        replies += self.until()
        self.key = next((reply.body for reply in replies if reply.kind == b"K"), None)
        return replies

    def cancel(self, key=None):
        with Raw(self.port) as other:
            other.send(Message(b"", int32(messages.CANCEL_REQUEST) + (key or self.key)))
            assert other.rest() == []


def logged_in(proxy, role=None, **parameters):
    client = Raw(proxy.port)
    replies = client.log_in(role or proxy.role(), proxy.database, **parameters)
    assert kinds(replies).endswith("KZ"), replies
    return client


def comparable(reply):
    """Without what may differ: wording, and the table that a column came from."""
    if reply.kind == b"E":
        error = messages.decode_error(reply.body, "utf-8")
        return "error", error.state, error.position if error.state in ("42601", "42703") else None
    if reply.kind == b"T":
        reader = Reader(reply.body)
        columns = [(reader.string(), *struct.unpack("!6xI2xih", reader.take(18))) for _ in range(reader.int16())]
        return [(name, min(oid, 10_000), modifier, form) for name, oid, modifier, form in columns]
    return reply


def transcript(client, conversation):
    client.send(*conversation, Message(b"X"))
    return [comparable(reply) for reply in client.rest() if b"dpproxy:" not in reply.body]
