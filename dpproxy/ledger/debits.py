"""Checking and debiting budgets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from uuid import UUID

from dpproxy.cost import Cost, brief, to_decimal
from dpproxy.errors import SqlError, State
from dpproxy.ledger.budgets import CAP, Balance, read_balances, read_days, remaining
from dpproxy.pool import Connection

MAX_QUERY_CHARACTERS = 20_000


@dataclass(frozen=True)
class Charge:
    release: UUID
    key: str
    cost: Cost
    days: frozenset[date]
    undated: bool
    is_new: bool
    """The cap pays only for new releases. A role also pays, once, for each stored one that it is shown."""


@dataclass(frozen=True)
class Receipt:
    statement: int
    cost: Cost
    left: Cost
    day_left: Fraction | None
    """The least epsilon left on any of the days that were read."""


@dataclass
class _Due:
    undated: Cost
    days: dict[date, Cost]

    @staticmethod
    def of(charges: Sequence[Charge]) -> "_Due":
        days: defaultdict[date, Cost] = defaultdict(Cost)
        for charge in charges:
            for day in charge.days:
                days[day] += charge.cost
        return _Due(sum((charge.cost for charge in charges if charge.undated), Cost()), days)


async def debit(
    connection: Connection,
    zone: str,
    role: str,
    entry: int | str,
    charges: Sequence[Charge],
    reserve: Sequence[Charge] = (),
) -> Receipt:
    """Charge the role and the cap, or raise and charge nothing. `entry` is a statement's text, or its id if it has one.

    `reserve` must be affordable too, but is not charged.
    Guarantees: on return the debit is committed, and no limit is overspent. Every debit first locks the cap's row, so
    those of all proxies on this ledger take turns, and each reads the totals that the one before it left.
    """
    async with connection.transaction():
        await connection.execute("SELECT FROM dpproxy.budgets WHERE holder = '' FOR UPDATE")
        charges = [charge for charge in charges if charge.is_new or await _pay_once(connection, role, charge)]
        balances = await read_balances(connection, [role, CAP], zone)
        for holder, balance in balances.items():
            wanted = _Due.of([charge for charge in (*charges, *reserve) if holder != CAP or charge.is_new])
            spent_on = await read_days(connection, holder, wanted.days) if wanted.days else {}
            (_check_cap if holder == CAP else _check_role)(balance, wanted, spent_on)
        due = {role: _Due.of(charges), CAP: _Due.of([charge for charge in charges if charge.is_new])}
        if isinstance(entry, str):
            cursor = await connection.execute(
                "INSERT INTO dpproxy.statements (role, query, outcome) VALUES (%s, %s, 'started') RETURNING id",
                [role, entry[:MAX_QUERY_CHARACTERS]],
            )
            [(entry,)] = await cursor.fetchall()
        assert isinstance(entry, int)
        for each in charges:
            await connection.execute(
                "INSERT INTO dpproxy.debits VALUES (%s, %s, %s, %s, %s, %s::date[], %s)",
                [
                    entry,
                    each.release,
                    to_decimal(each.cost.epsilon),
                    to_decimal(each.cost.delta),
                    each.undated,
                    sorted(each.days),
                    each.is_new,
                ],
            )
        await _add_spending(connection, zone, due)
        mine = balances[role]
        day_left = await least_left(connection, role, mine, set(due[role].days))
    return Receipt(entry, sum((charge.cost for charge in charges), Cost()), mine.left - due[role].undated, day_left)


async def least_left(connection: Connection, role: str, balance: Balance, days: set[date]) -> Fraction | None:
    if not days:
        return None
    most = max((cost.epsilon for cost in (await read_days(connection, role, days)).values()), default=Fraction(0))
    return remaining(balance.budget.daily_epsilon, None, Cost(most)).epsilon


async def _pay_once(connection: Connection, role: str, charge: Charge) -> bool:
    insert = "INSERT INTO dpproxy.payments VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
    return (await connection.execute(insert, [role, charge.key, charge.release])).rowcount == 1


async def _add_spending(connection: Connection, zone: str, due: dict[str, _Due]) -> None:
    rows = [(holder, "data", str(day), cost) for holder, each in due.items() for day, cost in each.days.items()]
    for holder, each in due.items():
        rows += [(holder, "lifetime", "infinity", each.undated), (holder, "calendar", None, each.undated)] * bool(
            each.undated
        )  # type: ignore[list-item]
    columns = zip(*((*row[:3], to_decimal(row[3].epsilon), to_decimal(row[3].delta)) for row in rows), strict=True)
    if rows:
        await connection.execute(
            """INSERT INTO dpproxy.spending AS s
               SELECT holder, book, COALESCE(day::date, (now() AT TIME ZONE %s)::date), epsilon, delta
               FROM unnest(%s::text[], %s::text[], %s::text[], %s::numeric[], %s::numeric[]) due(holder, book, day, epsilon, delta)
               ON CONFLICT (holder, book, day) DO UPDATE SET epsilon = s.epsilon + excluded.epsilon, delta = s.delta + excluded.delta""",
            [zone, *map(list, columns)],
        )


def _check_role(balance: Balance, due: _Due, spent_on: dict[date, Cost]) -> None:
    budget = balance.budget
    if due.undated and budget.epsilon is None:
        raise SqlError(
            State.NO_BUDGET, "this role has no privacy budget", "Ask the operator to run `dpproxy budget set`."
        )
    if due.days and budget.daily_epsilon is None:
        hint = "Ask the operator to run `dpproxy budget set --daily-epsilon`."
        raise SqlError(State.NO_BUDGET, "this role has no budget for tables with daily budgets", hint)
    renewal = f" It renews at {balance.renews_at:%Y-%m-%d %H:%M %Z}." if balance.renews_at else ""
    _check_left("privacy budget", due.undated, balance.left, renewal)
    for day, cost in sorted(due.days.items()):
        left = remaining(budget.daily_epsilon, budget.daily_delta, spent_on.get(day, Cost()))
        _check_left(f"privacy budget for {day}", cost, left, " dp.daily_budget shows each day.")


def _check_left(what: str, cost: Cost, left: Cost, note: str) -> None:
    for name, needed, available in (("epsilon", cost.epsilon, left.epsilon), ("delta", cost.delta, left.delta)):
        if needed > available:
            lower = (
                f"SET dp.{name} = {brief(available)} or less"
                if available
                else "Repeat an earlier question, which is free"
            )
            raise SqlError(
                State.NO_BUDGET,
                f"the {what} is exhausted: the statement costs {name} {brief(needed)} and {brief(available)} is left",
                f"{lower}, or ask the operator for more.{note}",
            )


def _check_cap(balance: Balance, due: _Due, spent_on: dict[date, Cost]) -> None:
    """The cap's balance tells of other roles, so the error does not give it."""
    cap = balance.budget
    checks = [(due.undated, balance.spent, cap.epsilon, cap.delta)]
    checks += [(cost, spent_on.get(day, Cost()), cap.daily_epsilon, cap.daily_delta) for day, cost in due.days.items()]
    for cost, spent, epsilon, delta in checks:
        pairs = ((cost.epsilon, spent.epsilon, epsilon), (cost.delta, spent.delta, delta))
        if any(more and limit is not None and so_far + more > limit for more, so_far, limit in pairs):
            hint = "Questions that were asked before can still be answered. Lower dp.epsilon, or ask the operator."
            raise SqlError(
                State.NO_BUDGET, "the cap on what all roles may spend together does not allow this statement", hint
            )
