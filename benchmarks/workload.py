"""The questions, kept in pieces so that each can be put to dpproxy, to a peer and to the hindsight bound."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

EPSILON = 1
DELTA = 1e-6
ONE = "1"  # the term whose sum is the number of rows

SMALL_QUERY = "select region, count(*), avg(age) from members where id < 500 group by 1"
SMALL_SCAN = "select count(*), avg(age) from members"

Answer = dict[tuple[Any, ...], tuple[Any, ...]]  # group key -> measures


@dataclass(frozen=True)
class Measure:
    """An aggregate, the row expressions that it reads, and how it follows from their sums, if it does."""

    sql: str
    terms: tuple[str, ...]
    from_sums: Callable[..., float] | None


def count(of: str = "*") -> Measure:
    return Measure(f"count({of})", (ONE,), lambda rows: max(round(rows), 0))


def total(value: str) -> Measure:
    return Measure(f"sum({value})", (value,), float)


def mean(value: str) -> Measure:
    return Measure(f"avg({value})", (value, ONE), lambda summed, rows: summed / max(rows, 1))


def variance(value: str) -> Measure:
    def from_sums(squares: float, summed: float, rows: float) -> float:
        return max(squares - summed**2 / max(rows, 1), 0) / max(rows - 1, 1)

    return Measure(f"variance({value})", (f"{value} * {value}", value, ONE), from_sums)


def median(value: str) -> Measure:
    return Measure(f"percentile_cont(0.5) within group (order by {value})", (value,), None)


@dataclass(frozen=True)
class Question:
    name: str
    tables: str
    person: str
    measures: tuple[Measure, ...]
    keys: tuple[str, ...] = ()
    where: str = ""
    join_to_person: str = ""  # needed where `tables` lack the person's column
    counts_people: bool = False  # a person's rows in one group count once

    @property
    def sql(self) -> str:
        """The statement that plain PostgreSQL and dpproxy get."""
        columns = ", ".join([*self.keys, *(measure.sql for measure in self.measures)])
        grouping = f" group by {', '.join(self.keys)}" if self.keys else ""
        return f"select {columns} from {self.tables}{self._filter}{grouping}"

    @property
    def terms(self) -> list[str]:
        """Every row expression that the measures read, once each."""
        return list(dict.fromkeys(term for measure in self.measures for term in measure.terms))

    @property
    def additive(self) -> bool:
        return all(measure.from_sums for measure in self.measures)

    @property
    def key_columns(self) -> list[str]:
        return [f"k{index}" for index in range(len(self.keys))]

    @property
    def term_columns(self) -> list[str]:
        return [f"v{index}" for index in range(len(self.terms))]

    @property
    def flat_rows(self) -> str:
        """A query for the rows that are aggregated, with columns `person`, `key_columns` and `term_columns`."""
        columns = [
            f"{self.person} as person",
            *(f"{key} as {name}" for key, name in zip(self.keys, self.key_columns, strict=True)),
            *(f"({term})::float8 as {name}" for term, name in zip(self.terms, self.term_columns, strict=True)),
        ]
        select = "select distinct" if self.counts_people else "select"
        return f"{select} {', '.join(columns)} from {self.tables} {self.join_to_person}{self._filter}"

    @property
    def _filter(self) -> str:
        return f" where {self.where}" if self.where else ""

    def answer(self, rows: list[tuple[Any, ...]]) -> Answer:
        return {row[: len(self.keys)]: row[len(self.keys) :] for row in rows}

    def measures_from(self, sums: Mapping[str, float]) -> tuple[float | None, ...]:
        """One group's measures, given the sum of each term."""
        return tuple(
            measure.from_sums(*(sums[term] for term in measure.terms)) if measure.from_sums else None
            for measure in self.measures
        )


_DISCOUNTED = "l_extendedprice * (1 - l_discount)"
_LINE_TO_ORDER = "join orders on o_orderkey = l_orderkey"

# q1 and q6 are queries 1 and 6 of the TPC-H specification (Transaction Processing Performance Council).
TPCH = (
    Question("customers", "customer", "c_custkey", (count(),)),
    Question("segments", "customer", "c_custkey", (count(), mean("c_acctbal")), keys=("c_mktsegment",)),
    Question("orders", "orders", "o_custkey", (count(),)),
    Question("revenue", "orders", "o_custkey", (total("o_totalprice"),)),
    Question("priorities", "orders", "o_custkey", (count(),), keys=("o_orderpriority",)),
    Question(
        "months", "orders", "o_custkey", (count(), total("o_totalprice")), keys=("date_trunc('month', o_orderdate)",)
    ),
    Question(
        "nations",
        "orders join customer on o_custkey = c_custkey join nation on c_nationkey = n_nationkey",
        "o_custkey",
        (total("o_totalprice"),),
        keys=("n_name",),
    ),
    Question(
        "buyers",
        "orders",
        "o_custkey",
        (count("distinct o_custkey"),),
        keys=("extract(year from o_orderdate)",),
        counts_people=True,
    ),
    Question(
        "q1",
        "lineitem",
        "o_custkey",
        (
            total("l_quantity"),
            total("l_extendedprice"),
            total(_DISCOUNTED),
            total(f"{_DISCOUNTED} * (1 + l_tax)"),
            mean("l_quantity"),
            mean("l_extendedprice"),
            mean("l_discount"),
            count(),
        ),
        keys=("l_returnflag", "l_linestatus"),
        where="l_shipdate <= date '1998-12-01' - interval '90 days'",
        join_to_person=_LINE_TO_ORDER,
    ),
    Question(
        "q6",
        "lineitem",
        "o_custkey",
        (total("l_extendedprice * l_discount"),),
        where="l_shipdate >= date '1994-01-01' and l_shipdate < date '1994-01-01' + interval '1 year'"
        " and l_discount between 0.05 and 0.07 and l_quantity < 24",
        join_to_person=_LINE_TO_ORDER,
    ),
)

HEAVY_TAILS = (
    Question("count", "purchases", "person_id", (count(),)),
    Question("sum", "purchases", "person_id", (total("amount"),)),
    Question("mean", "purchases", "person_id", (mean("amount"),)),
    Question("grouped count", "purchases", "person_id", (count(),), keys=("category",)),
    Question("grouped sum, mean", "purchases", "person_id", (total("amount"), mean("amount")), keys=("category",)),
    Question("median", "purchases", "person_id", (median("amount"),)),
    Question("variance", "purchases", "person_id", (variance("amount"),)),
)
