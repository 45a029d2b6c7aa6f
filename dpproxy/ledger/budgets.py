"""Roles, their limits and their balances."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from dpproxy.cost import MIN_EPSILON, Cost, round_down
from dpproxy.pool import Connection

CAP = ""
"""The holder of the cap over all roles."""


@dataclass(frozen=True)
class Budget:
    """A missing limit means nothing to spend for a role, and no limit for the cap."""

    epsilon: Fraction | None = None
    delta: Fraction | None = None
    query_epsilon: Fraction | None = None
    max_query_epsilon: Fraction | None = None
    daily_epsilon: Fraction | None = None
    daily_delta: Fraction | None = None
    renew: str | None = None

    @staticmethod
    def from_row(row: Collection[Any]) -> "Budget":
        return Budget(*(Fraction(value) if isinstance(value, Decimal) else value for value in row))

    @property
    def default_epsilon(self) -> Fraction:
        """Unless the operator chose one: enough for ten statements, at most 1, and no more than a day allows."""
        limits = (self.epsilon and self.epsilon / 10, self.daily_epsilon, self.max_query_epsilon, Fraction(1))
        return self.query_epsilon or max(min(limit for limit in limits if limit), MIN_EPSILON)

    def default_delta(self, epsilon: Fraction) -> Fraction:
        """Delta lasts as long as epsilon does, and is at most one in a million."""
        pairs = ((self.delta, self.epsilon), (self.daily_delta, self.daily_epsilon))
        shares = [delta * min(epsilon / total, 1) for delta, total in pairs if delta and total]
        return round_down(min(*shares, Fraction(1, 10**6)), 2) if shares else Fraction(0)


BUDGET_COLUMNS = ", ".join(each.name for each in fields(Budget))


@dataclass(frozen=True)
class Role:
    name: str
    verifier: str
    settings: dict[str, str]
    budget: Budget


@dataclass(frozen=True)
class Balance:
    budget: Budget
    spent: Cost
    """In the current period, if the budget renews."""
    lifetime: Cost
    renews_at: datetime | None

    @property
    def left(self) -> Cost:
        return remaining(self.budget.epsilon, self.budget.delta, self.spent)


def remaining(epsilon: Fraction | None, delta: Fraction | None, spent: Cost) -> Cost:
    return Cost(max((epsilon or 0) - spent.epsilon, Fraction(0)), max((delta or 0) - spent.delta, Fraction(0)))


def cost_of(epsilon: Decimal | None, delta: Decimal | None) -> Cost:
    return Cost(Fraction(epsilon or 0), Fraction(delta or 0))


async def read_role(connection: Connection, name: str) -> Role | None:
    query = f"SELECT verifier, settings, {BUDGET_COLUMNS} FROM dpproxy.roles LEFT JOIN dpproxy.budgets ON holder = name WHERE name = %s"
    row = await (await connection.execute(query.encode(), [name])).fetchone()
    return Role(name, row[0], row[1], Budget.from_row(row[2:])) if row else None


_BALANCES = f"""
SELECT h.holder, life.epsilon, life.delta, period.epsilon, period.delta,
       (began + ('1 ' || renew)::interval) AT TIME ZONE %(zone)s, {BUDGET_COLUMNS.replace("epsilon, delta,", "b.epsilon, b.delta,", 1)}
FROM unnest(%(holders)s::text[]) h(holder) LEFT JOIN dpproxy.budgets b USING (holder)
LEFT JOIN dpproxy.spending life ON life.holder = h.holder AND life.book = 'lifetime',
LATERAL (SELECT date_trunc(renew, now() AT TIME ZONE %(zone)s) AS began) calendar,
LATERAL (SELECT sum(epsilon) AS epsilon, sum(delta) AS delta FROM dpproxy.spending
         WHERE holder = h.holder AND book = 'calendar' AND day >= began::date) period""".encode()


async def read_balances(connection: Connection, holders: list[str], zone: str) -> dict[str, Balance]:
    balances = {}
    for holder, *row in await (await connection.execute(_BALANCES, {"holders": holders, "zone": zone})).fetchall():
        budget, lifetime = Budget.from_row(row[5:]), cost_of(*row[:2])
        balances[holder] = Balance(budget, cost_of(*row[2:4]) if budget.renew else lifetime, lifetime, row[4])
    return balances


async def read_days(connection: Connection, holder: str, days: Collection[date] | None = None) -> dict[date, Cost]:
    """What the holder has spent on each of these days of data, or on every day that it has spent on."""
    cursor = await connection.execute(
        "SELECT day, epsilon, delta FROM dpproxy.spending WHERE holder = %s AND book = 'data' AND (%s OR day = ANY (%s)) ORDER BY day",
        [holder, days is None, list(days or ())],
    )
    return {day: cost_of(epsilon, delta) for day, epsilon, delta in await cursor.fetchall()}
