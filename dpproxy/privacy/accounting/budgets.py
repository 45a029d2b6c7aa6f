"""Roles, their limits and their balances, as the ledger holds them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any

from dpproxy.amounts import MIN_DELTA, MIN_EPSILON, round_down
from dpproxy.pool import Connection
from dpproxy.privacy.accounting.accounts import Account, Spending
from dpproxy.privacy.accounting.costs import Accounting, Cost

CAP = ""
"""The holder of the cap over all roles."""
_DEFAULT_SHARE, _LARGEST_DEFAULT_DELTA = Fraction(1, 10), Fraction(1, 10**6)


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
    min_query_epsilon: Fraction | None = None
    accounting: Accounting = Accounting.SUM

    @staticmethod
    def from_row(row: Sequence[Any]) -> "Budget":
        limits: list[Any] = [Fraction(value) if isinstance(value, Decimal) else value for value in row[:-1]]
        limits.append(Accounting(row[-1] or Accounting.SUM))
        return Budget(*limits)

    @property
    def main(self) -> Account:
        """With nothing spent, as is `daily`."""
        return Account(self.accounting, self.epsilon, self.delta)

    @property
    def daily(self) -> Account:
        return Account(self.accounting, self.daily_epsilon, self.daily_delta)

    @property
    def has_limits(self) -> bool:
        return any(limit is not None for limit in (self.epsilon, self.delta, self.daily_epsilon, self.daily_delta))

    @property
    def default_epsilon(self) -> Fraction:
        """Unless the operator chose one: enough for ten statements, at most 1, and no more than a day allows."""
        if self.query_epsilon:
            return self.query_epsilon
        tenth = self.main.whole.part(_DEFAULT_SHARE, Fraction(0))
        limits = (tenth.price, self.daily.whole.price, self.max_query_epsilon, Fraction(1))
        return max(min(limit for limit in limits if limit), self.min_query_epsilon or MIN_EPSILON)

    def default_delta(self, epsilon: Fraction) -> Fraction:
        """Delta lasts as long as the rest does, and is at most one in a million."""
        loss = Cost.at_price(self.accounting, epsilon).loss
        wholes = (account.whole for account in (self.main, self.daily))
        shares = [whole.delta * min(loss / whole.loss, Fraction(1)) for whole in wholes if whole.delta and whole.loss]
        return max(round_down(min(*shares, _LARGEST_DEFAULT_DELTA), 2), MIN_DELTA) if shares else Fraction(0)


BUDGET_COLUMNS = ", ".join(each.name for each in fields(Budget))


@dataclass(frozen=True)
class Role:
    name: str
    verifier: str
    settings: dict[str, str]
    is_suspended: bool
    budget: Budget


@dataclass(frozen=True)
class Balance:
    budget: Budget
    in_period: Spending
    """Since the budget was last renewed, or else in all."""
    in_all: Spending
    renews_at: datetime | None
    on_days: Mapping[date, Spending] = field(default_factory=dict)
    """On those days of data that were asked for."""

    @cached_property
    def main(self) -> Account:
        return self.budget.main.after(self.in_period)

    @property
    def lifetime(self) -> Cost:
        return self.budget.main.after(self.in_all).shown_spent

    def day(self, day: date) -> Account:
        return self.budget.daily.after(self.on_days.get(day, Spending()))

    def most_spent(self, days: Collection[date]) -> Account | None:
        return min(map(self.day, days), key=lambda account: account.left.loss, default=None)


_ROLE = f"""
SELECT verifier, settings, suspended_at IS NOT NULL, {BUDGET_COLUMNS}
FROM dpproxy.roles LEFT JOIN dpproxy.budgets ON holder = name WHERE name = %s""".encode()

# One row for each holder. A period spans at most 31 rows of spending. LIMIT keeps each day one look-up in the index,
# where PostgreSQL might otherwise read all of the holder's days.
_TOTALS = "ARRAY[sum(s.epsilon), sum(s.delta), sum(s.rho), sum(s.rho_delta)]"
BALANCES = f"""
SELECT holder, life.totals, period.totals, (began + ('1 ' || renew)::interval) AT TIME ZONE %(zone)s,
       data.days, data.totals, {BUDGET_COLUMNS}
FROM unnest(%(holders)s::text[]) h(holder) LEFT JOIN dpproxy.budgets USING (holder),
LATERAL date_trunc(renew, now() AT TIME ZONE %(zone)s) AS began,
LATERAL (SELECT {_TOTALS} FROM dpproxy.spending s WHERE s.holder = h.holder AND book = 'lifetime') life(totals),
LATERAL (SELECT {_TOTALS} FROM dpproxy.spending s
         WHERE s.holder = h.holder AND book = 'calendar' AND day >= began::date) period(totals),
LATERAL (SELECT array_agg(day ORDER BY day), array_agg(ARRAY[s.epsilon, s.delta, s.rho, s.rho_delta] ORDER BY day)
         FROM unnest(%(days)s::date[]) AS wanted, LATERAL (
             SELECT * FROM dpproxy.spending WHERE holder = h.holder AND book = 'data' AND day = wanted LIMIT 1) s
        ) data(days, totals)"""
_STANDING = f"""
SELECT verifier, settings, suspended_at IS NOT NULL, balance.*
FROM ({BALANCES}) balance JOIN dpproxy.roles ON name = holder""".encode()
_SPENT_DAYS = "SELECT DISTINCT day FROM dpproxy.spending WHERE holder = ANY (%s) AND book = 'data'"


async def read_role(connection: Connection, name: str) -> Role | None:
    row = await (await connection.execute(_ROLE, [name])).fetchone()
    return Role(name, row[0], row[1], row[2], Budget.from_row(row[3:])) if row else None


async def read_standing(
    connection: Connection, name: str, zone: str, days: Collection[date]
) -> tuple[Role, Balance] | None:
    """A role and its balance, in one round trip."""
    asked = {"holders": [name], "zone": zone, "days": list(days)}
    if (row := await (await connection.execute(_STANDING, asked)).fetchone()) is None:
        return None
    balance = balances_from([row[3:]])[name]
    return Role(name, row[0], row[1], row[2], balance.budget), balance


async def read_balances(
    connection: Connection, holders: list[str], zone: str, days: Collection[date] | None = ()
) -> dict[str, Balance]:
    """With what was spent on these days of data, or with None on every day."""
    if days is None:
        days = [day for (day,) in await (await connection.execute(_SPENT_DAYS, [holders])).fetchall()]
    cursor = await connection.execute(BALANCES.encode(), {"holders": holders, "zone": zone, "days": list(days)})
    return balances_from(await cursor.fetchall())


def balances_from(rows: Sequence[Sequence[Any]]) -> dict[str, Balance]:
    balances = {}
    for holder, in_all, in_period, renews_at, days, on_days, *limits in rows:
        budget = Budget.from_row(limits)
        by_day = dict(zip(days or (), map(_spending, on_days or ()), strict=True))
        lifetime = _spending(in_all)
        period = _spending(in_period) if budget.renew else lifetime
        balances[holder] = Balance(budget, period, lifetime, renews_at, by_day)
    return balances


def _spending(totals: Sequence[Decimal | None]) -> Spending:
    epsilon, delta, rho, rho_delta = (Fraction(total or 0) for total in totals)
    return Spending(Cost(epsilon, delta), Cost(delta=rho_delta, rho=rho))
