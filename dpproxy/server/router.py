"""Deciding from its tokens what a statement is: one for the mirror, one that may read exposed tables, or a write."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from dpproxy.engine.views import VIEWS
from dpproxy.errors import SqlError, State, unsupported
from dpproxy.lexer import Token

_QUERIES = ("select", "with", "values", "table", "(")
_SESSION = "abort begin close commit end fetch move release reset rollback savepoint show start unlisten".split()  # noqa: SIM905
_WRITES = (  # noqa: SIM905
    "alter analyse analyze checkpoint cluster comment create delete drop grant import insert lock merge reassign refresh"
    " reindex revoke security truncate update vacuum"
).split()
_UNSUPPORTED = ("call", "do", "listen", "load", "notify")


class Kind(Enum):
    RELAY = auto()
    QUERY = auto()
    EXPLAIN = auto()
    PREPARE = auto()
    EXECUTE = auto()
    FORGET = auto()
    SET = auto()
    REFUSE = auto()


@dataclass(frozen=True)
class Route:
    kind: Kind
    text: str
    query: str = ""
    """The SELECT inside a QUERY or an EXPLAIN, which stands between `prefix` and `suffix`."""
    prefix: str = ""
    suffix: str = ""
    name: str = ""
    """Of the cursor, prepared statement or setting. FORGET with no name forgets every prepared statement."""
    arguments: tuple[str, ...] = ()
    """EXECUTE's arguments, SET's value, or EXPLAIN's options."""
    inner: "Route | None" = None
    views: frozenset[str] = field(default_factory=frozenset)
    error: SqlError | None = None

    @property
    def is_plain(self) -> bool:
        return self.kind is Kind.RELAY and not self.views


class Router:
    def __init__(self, table_names: Collection[str]) -> None:
        self.table_names = frozenset(table_names)

    def route(self, sql: str, tokens: Sequence[Token]) -> Route:
        text = _span(sql, tokens)
        try:
            return self._route(sql, tokens, Route(Kind.RELAY, text, views=VIEWS.intersection(t.name for t in tokens)))
        except SqlError as error:
            return Route(Kind.REFUSE, text, error=error)

    def _route(self, sql: str, tokens: Sequence[Token], relay: Route) -> Route:
        words = [token.keyword for token in tokens] + ["", "", ""]
        verb = words[0]

        def around(start: int, end: int, route: Route) -> Route:
            """The route for a statement that holds a query in tokens[start:end]."""
            if start >= end:
                return relay
            if words[start] == "execute":
                return relay
            if words[start] not in _QUERIES:
                raise _write(words[start]) if words[start] in _WRITES else _syntax(sql, tokens[start])
            _refuse_hidden_writes(words[start:end])
            if self.table_names.isdisjoint(token.name for token in tokens[start:end]):
                return relay
            prefix, suffix = sql[tokens[0].start : tokens[start].start], sql[tokens[end - 1].end : tokens[-1].end]
            return replace(route, query=_span(sql, tokens[start:end]), prefix=prefix, suffix=suffix)

        query = replace(relay, kind=Kind.QUERY)
        if verb in _QUERIES:
            return around(0, len(tokens), query)
        if verb == "declare" and "for" in words[2:]:
            return around(words.index("for", 2) + 1, len(tokens), replace(query, name=tokens[1].name))
        if verb == "explain":
            start = _closing(words, 1) + 1 if words[1] == "(" and words[2] not in _QUERIES else 1
            while words[start] in ("analyze", "analyse", "verbose"):
                start += 1
            options = tuple(token.text.strip("'").lower() for token in tokens[1:start] if token.kind != "symbol")
            return around(start, len(tokens), replace(relay, kind=Kind.EXPLAIN, arguments=options))
        if verb == "copy":
            end = (
                _closing(words, 1)
                if words[1] == "("
                else next((i for i, w in enumerate(words) if w in ("to", "from")), 0) - 1
            )
            if words[end + 1 : end + 3] != ["to", "stdout"]:
                raise (
                    _write("copy")
                    if words[end + 1] == "from"
                    else unsupported("this COPY", "Use COPY (...) TO STDOUT, or \\copy.")
                )
            if words[1] == "(":
                return around(2, end, query)
            opening = words.index("(") if "(" in words[:end] else end + 1
            select = f"SELECT {_span(sql, tokens[opening + 1 : end]) or '*'} FROM {_span(sql, tokens[1:opening])}"
            return replace(query, query=select, prefix="COPY (", suffix=f") {_span(sql, tokens[end + 1 :])}")
        if verb == "prepare" and "as" in words[2:]:
            start = words.index("as", 2) + 1
            inner = replace(around(start, len(tokens), query), prefix="")
            return Route(Kind.PREPARE, relay.text, name=tokens[1].name, inner=inner)
        if verb == "execute" and len(tokens) > 1:
            return replace(relay, kind=Kind.EXECUTE, name=tokens[1].name, arguments=_arguments(sql, tokens[3:-1]))
        if verb in ("deallocate", "discard"):
            forgets = verb == "deallocate" or words[1] == "all"
            return (
                replace(relay, kind=Kind.FORGET, name="" if tokens[-1].keyword == "all" else tokens[-1].name)
                if forgets
                else relay
            )
        if verb == "set":
            return _setting(sql, tokens, relay)
        if verb in (*_SESSION, "declare", "execute"):
            return relay
        if verb in _WRITES or verb == "prepare":
            raise _write(verb)
        raise (
            unsupported(verb.upper(), "dpproxy answers SELECT statements.")
            if verb in _UNSUPPORTED
            else _syntax(sql, tokens[0])
        )


def _span(sql: str, tokens: Sequence[Token]) -> str:
    return sql[tokens[0].start : tokens[-1].end] if tokens else ""


def _write(verb: str) -> SqlError:
    return SqlError(
        State.READ_ONLY, f"cannot run {verb.upper()}: dpproxy is read-only", "Only SELECT statements are answered."
    )


def _syntax(sql: str, token: Token) -> SqlError:
    return SqlError(
        State.SYNTAX, f'syntax error at or near "{sql[token.start : token.end][:60]}"', position=token.start + 1
    )


def _closing(words: Sequence[str], opening: int) -> int:
    depth = 0
    for at in range(opening, len(words) - 3):
        depth += (words[at] == "(") - (words[at] == ")")
        if not depth:
            return at
    return len(words) - 4


def _refuse_hidden_writes(words: Sequence[str]) -> None:
    """INTO, row locks and data-changing WITH clauses. The mirror would refuse them too, but less clearly."""
    for before, word, after, later in zip(["", *words], words, [*words[1:], ""], [*words[2:], "", ""], strict=False):
        if word == "into" and before not in ("as", "."):
            raise _write(before if before in ("insert", "merge") else "select into")
        if before == "for" and (word in ("update", "share") or (word, after) in (("no", "key"), ("key", "share"))):
            raise _write("select with a row lock")
        changes = (word, after) == ("delete", "from") or (
            word == "update" and later in ("set", ".", "as") and after != "as"
        )
        if before in ("(", ")") and changes:
            raise _write(word)


def _arguments(sql: str, tokens: Sequence[Token]) -> tuple[str, ...]:
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.keyword in ("(", "[")) - (token.keyword in (")", "]"))
        if token.keyword == "," and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return tuple(_span(sql, part) for part in parts if part)


def _setting(sql: str, tokens: Sequence[Token], relay: Route) -> Route:
    start = 2 if len(tokens) > 1 and tokens[1].keyword in ("session", "local") else 1
    end = next((i for i, token in enumerate(tokens) if token.keyword in ("=", "to")), 0)
    name, value = "".join(token.text for token in tokens[start:end]).lower(), _span(sql, tokens[end + 1 :])
    if name == "standard_conforming_strings" and value.strip("'").lower() not in ("on", "true", "default"):
        raise unsupported("turning standard_conforming_strings off", "Write E'...' for escapes.")
    if not name.startswith("dp."):
        return relay
    plain = value.lower() != "default" and not value.lower().startswith(("e'", "$", "u&"))
    return replace(relay, kind=Kind.SET, name=name, arguments=(value.strip("'\""),) if plain else ())
