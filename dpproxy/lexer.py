"""Splitting an analyst's text into statements and tokens, by PostgreSQL's lexical rules.

This only decides where a statement is sent. One that is sent to the mirror by mistake finds no private row there.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpproxy.errors import past_limit

_TOKEN = re.compile(
    r"""(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*)
      | (?P<comment>/\*)
      | (?P<string>[eE]'(?:[^'\\]++|\\.|''|'[ \t\f]*(?:--[^\n\r]*+)?[\n\r](?:\s|--[^\n\r]*+)*+')*+'?|'(?:[^']++|'')*+'?)
      | (?P<quoted>"(?:[^"]++|"")*+"?)
      | (?P<dollar>\$(?:[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*)?\$)
      | (?P<parameter>\$[0-9]{1,9})
      | (?P<word>[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<symbol>.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


class Token(NamedTuple):
    kind: str
    text: str
    """Folded to lower case for a word, and without its quotes for a quoted name."""
    start: int
    end: int

    @property
    def keyword(self) -> str:
        """The text of a word or a symbol. Names in quotes and literals are never keywords."""
        return self.text if self.kind in ("word", "symbol") else ""

    @property
    def name(self) -> str:
        return self.text if self.kind in ("word", "quoted") else ""


def tokens(sql: str) -> Iterator[Token]:
    """An unterminated literal or comment runs to the end, for PostgreSQL to report."""
    at = 0
    while match := _TOKEN.match(sql, at):
        kind, text, at = match.lastgroup or "", match[0], match.end()
        if kind == "comment":
            depth = 1
            while depth and (edge := _COMMENT_EDGE.search(sql, at)):
                depth, at = depth + (1 if edge[0] == "/*" else -1), edge.end()
            if not depth:
                continue
            at = len(sql)
        elif kind == "dollar":
            closing = sql.find(text, at)
            kind, at = "string", len(sql) if closing < 0 else closing + len(text)
        elif kind == "word":
            text = text.translate(_ASCII_LOWER)
        elif kind == "quoted":
            text = text[1:-1].replace('""', '"')
        if kind != "space":
            yield Token(kind, text, match.start(), at)


def statements(sql: str, max_nesting: int) -> list[list[Token]]:
    found: list[list[Token]] = [[]]
    depth = 0
    for token in tokens(sql):
        depth += (token.keyword in ("(", "[")) - (token.keyword in (")", "]"))
        if depth > max_nesting:
            raise past_limit(f"the statement is nested more than {max_nesting} deep", "Simplify it.")
        if token.keyword == ";":
            found.append([])
        else:
            found[-1].append(token)
    return [statement for statement in found if statement]


def inline_parameters(sql: str, values: Sequence[str]) -> str:
    """Replace $1, $2 and so on by these pieces of SQL."""
    return "".join(inlined_pieces(sql, values))


def inlined_pieces(sql: str, values: Sequence[str]) -> list[str]:
    """Their length can be checked before they are joined: a long value that is named often makes a huge text."""
    pieces, at = [], 0
    for token in tokens(sql) if values else ():
        if token.kind == "parameter" and 0 < int(token.text[1:]) <= len(values):
            pieces += [sql[at : token.start], values[int(token.text[1:]) - 1]]
            at = token.end
    return [*pieces, sql[at:]]
