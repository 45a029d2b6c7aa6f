"""What `dpproxy budget show` prints."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from fractions import Fraction
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from dpproxy.amounts import percent, round_down
from dpproxy.privacy.accounting.accounts import Account, Spending
from dpproxy.privacy.accounting.budgets import CAP, Balance
from dpproxy.privacy.accounting.costs import Accounting

_BAR_WIDTH, _PIPED_WIDTH = 10, 200
_CONVERTED = (
    "* Converted from rho at that row's own delta. The same rho gives a lower epsilon at a larger delta, "
    "so compare these rows by rho."
)


def print_table(balances: Mapping[str, Balance], every_day: bool) -> None:
    """Without `every_day`, only the most spent day of data is shown."""
    has_rho = any(_rho(spent) for each in balances.values() for spent in (each.in_all, *each.on_days.values()))
    table = Table(box=None, pad_edge=False)
    headings = ["role", "budget", "", "epsilon spent", "left", "delta spent", "lifetime"]
    for heading in [*headings, "rho spent"] if has_rho else headings:
        table.add_column(heading, overflow="fold")
    for holder, balance in balances.items():
        budget = balance.budget
        period = f"this {budget.renew}" if budget.renew else "in all"
        period += ", zcdp" if budget.accounting is Accounting.ZCDP else ""
        lifetime = f"{float(balance.lifetime.epsilon):g}{_mark(balance.in_all)}"
        table.add_row(Text(holder or "(all roles)"), period, *_cells(holder, balance, balance.main, lifetime))
        by_spending = sorted(balance.on_days, key=lambda day: balance.day(day).shown_spent.epsilon)
        for day in balance.on_days if every_day else by_spending[-1:]:
            table.add_row("", f"data of {day}", *_cells(holder, balance, balance.day(day)))
        if budget.daily_epsilon and not balance.on_days:
            table.add_row("", "data of each day", *_cells(holder, balance, budget.daily))
    console = Console()
    console.width = console.width if console.is_terminal else _PIPED_WIDTH
    console.print(table)
    if has_rho:
        console.print(Text(_CONVERTED))


def print_json(balances: Mapping[str, Balance]) -> None:
    def plain(value: Fraction | date) -> float | str:
        return float(value) if isinstance(value, Fraction) else value.isoformat()

    described = {holder: _describe(holder, balance) for holder, balance in balances.items()}
    print(json.dumps({"cap": described.pop(CAP), "roles": list(described.values())}, indent=2, default=plain))


def _cells(holder: str, balance: Balance, account: Account, lifetime: str = "") -> list[str]:
    def against(used: Fraction, limit: Fraction | None, mark: str = "") -> str:
        return f"{float(used):g}{mark}" + ("" if limit is None else f" of {float(limit):g}")

    filled = round(_BAR_WIDTH * (1 - account.share_left))
    bar = "█" * filled + "░" * (_BAR_WIDTH - filled) if account.epsilon else ""
    spent, rho = account.shown_spent, _rho(account.spending)
    cells = [
        bar,
        against(spent.epsilon, account.epsilon, _mark(account.spending)),
        _left(holder, balance, account),
        against(spent.delta, account.delta),
        lifetime,
    ]
    return [*cells, f"{float(rho):g}"] if rho else cells


def _rho(spending: Spending) -> Fraction:
    return spending.concentrated.rho


def _mark(spending: Spending) -> str:
    return "*" if _rho(spending) else ""


def _left(holder: str, balance: Balance, account: Account) -> str:
    if not account.epsilon:
        return "no cap" if holder == CAP else "no budget"
    if account.accounting is Accounting.SUM:
        return f"{float(account.left.epsilon):g}"
    share = percent(round_down(account.share_left, 3))
    if holder == CAP:
        return share
    statements = account.statements_left(balance.budget.default_epsilon)
    return f"{share}, {statements:,} statement{'' if statements == 1 else 's'}"


def _describe(holder: str, balance: Balance) -> dict[str, Any]:
    limits, account = asdict(balance.budget), balance.main
    described: dict[str, Any] = {"role": holder} if holder != CAP else {}
    for name in ("epsilon", "delta"):
        limit = limits.pop(name)
        left = None if limit is None and holder == CAP else getattr(account.shown_left, name)
        described |= {f"{name}_limit": limit, f"{name}_spent": getattr(account.shown_spent, name), f"{name}_left": left}
    described |= {"epsilon_lifetime": balance.lifetime.epsilon, "delta_lifetime": balance.lifetime.delta}
    described |= {
        "rho_spent": _rho(account.spending),
        "renews_at": balance.renews_at,
        **limits,
        "share_left": account.share_left if account.epsilon else None,
    }
    if holder != CAP:
        described["statements_left"] = account.statements_left(balance.budget.default_epsilon)
    return described | {"days": [_describe_day(day, balance.day(day)) for day in balance.on_days]}


def _describe_day(day: date, account: Account) -> dict[str, Any]:
    spent = account.shown_spent
    return {"day": day, "epsilon_spent": spent.epsilon, "delta_spent": spent.delta, "rho_spent": _rho(account.spending)}
