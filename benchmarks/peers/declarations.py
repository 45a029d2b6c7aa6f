"""What the peers need declared, read from the data at no cost in epsilon, and the rewrite that they get."""

from dataclasses import dataclass
from typing import Any

import psycopg

from benchmarks.peers.worker import SCHEMA, VIEW, Task
from benchmarks.workload import DELTA, EPSILON, ONE, Answer, Question, median


@dataclass(frozen=True)
class Declaration:
    """A question recast as one count and sums over a single view, whose values are scaled to [-1, 1].

    The view does the joins, filters and expressions that a peer might refuse. Means and variances are
    computed afterwards, so that no epsilon goes to a sum or count twice.
    """

    question: Question
    keys: dict[tuple[str, ...], tuple[Any, ...]]  # each group's key as text -> as the statement returns it
    value_bounds: tuple[float, ...]  # one for each term
    max_rows: int
    max_row_norm: float

    def create_view(self, connection: psycopg.Connection, *, stored: bool) -> None:
        """Replace the view. A stored one gives the same answers sooner, so it must not be used for timing."""
        question = self.question
        bounds = dict(zip(question.term_columns, self.value_bounds, strict=True))
        columns = [
            "person",
            *(f"{key}::text" for key in question.key_columns),
            *(f"{value} / {bounds[value]} as {value}" for value in self._value_columns),
        ]
        rows = f"select {', '.join(columns)} from ({question.flat_rows}) r"
        connection.execute(f"drop schema if exists {SCHEMA} cascade; create schema {SCHEMA}")
        if stored:
            connection.execute(f"create unlogged table {SCHEMA}.{VIEW} as {rows}; analyze {SCHEMA}.{VIEW}")
        else:
            connection.execute(f"create view {SCHEMA}.{VIEW} as {rows}")

    def task(self, url: str) -> Task:
        keys = self.question.key_columns
        columns = [*keys, *(f"{aggregate} AS m{index}" for index, aggregate in enumerate(self._aggregates))]
        grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
        return Task(
            url=url,
            sql=f"SELECT {', '.join(columns)} FROM {SCHEMA}.{VIEW}{grouping}",
            epsilon=EPSILON,
            delta=DELTA,
            keys={name: sorted({key[index] for key in self.keys}) for index, name in enumerate(keys)},
            values=self._value_columns,
            max_rows=self.max_rows,
            max_row_norm=self.max_row_norm,
        )

    def answer(self, rows: list[list[Any]]) -> Answer:
        """Turn a peer's rows back into an answer to the question."""
        question, answer = self.question, {}
        for key, scaled in question.answer([tuple(row) for row in rows]).items():
            if key in self.keys and None not in scaled:
                values = tuple(value * bound for value, bound in zip(scaled, self.value_bounds, strict=True))
                sums = dict(zip(question.terms, values, strict=True))
                answer[self.keys[key]] = question.measures_from(sums) if question.additive else values
        return answer

    @property
    def _value_columns(self) -> list[str]:
        named = zip(self.question.terms, self.question.term_columns, strict=True)
        return [column for term, column in named if term != ONE]

    @property
    def _aggregates(self) -> list[str]:
        columns = self.question.term_columns
        if not self.question.additive:
            return [median(column).sql for column in columns]
        return [f"SUM({column})" if column in self._value_columns else "COUNT(*)" for column in columns]


def declare(question: Question, connection: psycopg.Connection, quantile: float) -> Declaration:
    """Set each bound to this quantile of the rows that the question reads; at 1 nothing is clipped."""

    def at_quantile(expression: str) -> str:
        if quantile == 1:
            return f"max({expression})"  # spares a sort
        return f"percentile_disc({quantile}) within group (order by {expression})"

    rows, keys = f"({question.flat_rows}) r", question.key_columns
    magnitudes = ", ".join(at_quantile(f"abs({column})") for column in question.term_columns)
    [value_bounds] = connection.execute(f"select {magnitudes} from {rows}")
    [(max_rows, max_row_norm)] = connection.execute(
        f"with cells as (select person, count(*)::float8 as n from {rows} group by {', '.join(['person', *keys])}),"
        " people as (select sum(n) as l1, sqrt(sum(n * n)) as l2 from cells group by person)"
        f" select {at_quantile('l1')}, {at_quantile('l2')} from people"
    )
    return Declaration(question, _keys_by_text(question, connection), value_bounds, int(max_rows), max_row_norm)


def _keys_by_text(question: Question, connection: psycopg.Connection) -> dict[tuple[str, ...], tuple[Any, ...]]:
    keys = question.key_columns
    if not keys:
        return {(): ()}
    columns = ", ".join([*(f"{key}::text" for key in keys), *keys])
    return question.answer(connection.execute(f"select distinct {columns} from ({question.flat_rows}) r").fetchall())
