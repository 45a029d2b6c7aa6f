"""dpproxy budget: limits, and what has been spent against them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from datetime import date
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dpproxy.cli.common import DEFAULT_CONFIG, Config, in_ledger, warn
from dpproxy.cost import Cost, brief, parse_delta, parse_epsilon
from dpproxy.errors import UsageError
from dpproxy.ledger import admin
from dpproxy.ledger.budgets import CAP, Balance, Budget, read_balances, read_days
from dpproxy.policy.file import Policy
from dpproxy.pool import Connection

app = typer.Typer(help="Set and show privacy budgets.", no_args_is_help=True)
_WEAK_EPSILON, _WEAK_DELTA = 10, Fraction(1, 10**4)
_BAR_WIDTH = 10


class Renewal(StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    NEVER = "never"


def _amount(help_text: str) -> Any:
    return typer.Option(metavar="NUMBER", help=help_text, show_default=False)


DailyEpsilon = Annotated[str | None, _amount("Epsilon for each day of data, in tables with a day column.")]
DailyDelta = Annotated[str | None, _amount("Delta for each day of data.")]


@app.command("set")
def set_budget(
    name: str,
    epsilon: Annotated[str | None, _amount("Epsilon in all, or for each period with --renew.")] = None,
    delta: Annotated[str | None, _amount("Delta in all. With 0, only public keys can be grouped by.")] = None,
    query_epsilon: Annotated[str | None, _amount("The role's default dp.epsilon.")] = None,
    max_query_epsilon: Annotated[str | None, _amount("The largest dp.epsilon that it may set.")] = None,
    daily_epsilon: DailyEpsilon = None,
    daily_delta: DailyDelta = None,
    renew: Annotated[Renewal | None, typer.Option(help="Start afresh each calendar period.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Set a role's limits. Those that are left out keep their values, and spending is never erased."""
    changes = _parse(
        epsilon=epsilon,
        delta=delta,
        query_epsilon=query_epsilon,
        max_query_epsilon=max_query_epsilon,
        daily_epsilon=daily_epsilon,
        daily_delta=daily_delta,
    )
    if renew:
        changes["renew"] = None if renew is Renewal.NEVER else renew.value
    if not changes or name == CAP:
        raise UsageError("Name a role and at least one limit, as in: dpproxy budget set NAME --epsilon 10 --delta 1e-6")
    budget = in_ledger(config, lambda ledger, _: admin.change_budget(ledger, name, changes))
    _warn_of_weak(changes)
    typer.echo(
        f"Set the budget of {name}. A statement costs epsilon {brief(budget.default_epsilon)} unless it sets dp.epsilon."
    )


@app.command()
def cap(
    epsilon: Annotated[str | None, _amount("Epsilon over all roles.")] = None,
    delta: Annotated[str | None, _amount("Delta over all roles.")] = None,
    daily_epsilon: DailyEpsilon = None,
    daily_delta: DailyDelta = None,
    clear: Annotated[bool, typer.Option("--clear", help="Lift the limits that are not given.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Limit what all roles may spend together. What they have spent already counts."""
    given = _parse(epsilon=epsilon, delta=delta, daily_epsilon=daily_epsilon, daily_delta=daily_delta)
    if not given and not clear:
        raise UsageError("Give at least one limit, such as --epsilon 20, or --clear.")
    changes = dict.fromkeys(each.name for each in fields(Budget) if clear) | given
    in_ledger(config, lambda ledger, _: admin.change_budget(ledger, CAP, changes))
    _warn_of_weak(given)
    typer.echo("Set the cap over all roles." if given else "Lifted the cap over all roles.")


@app.command()
def show(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, config: Config = DEFAULT_CONFIG
) -> None:
    """Show each role's limits, and what is spent and left."""

    async def read(ledger: Connection, policy: Policy) -> dict[str, tuple[Balance, dict[date, Cost]]]:
        holders = [*await admin.list_roles(ledger), CAP]
        balances = await read_balances(ledger, holders, policy.privacy.time_zone)
        return {holder: (balances[holder], await read_days(ledger, holder)) for holder in holders}

    accounts = in_ledger(config, read)
    if as_json:
        described = {holder: _as_json(holder, *account) for holder, account in accounts.items()}
        output = {"cap": described.pop(CAP), "roles": list(described.values())}
        typer.echo(
            json.dumps(
                output, indent=2, default=lambda value: float(value) if isinstance(value, Fraction) else str(value)
            )
        )
        return
    table = Table("role", "budget", "", "epsilon spent", "left", "delta spent", "lifetime", box=None, pad_edge=False)
    for holder, (balance, days) in accounts.items():
        budget, name = balance.budget, Text(holder or "(all roles)")
        period = f"this {budget.renew}" if budget.renew else "in all"
        table.add_row(
            name,
            period,
            *_cells(holder, balance.spent, budget.epsilon, budget.delta),
            f"{float(balance.lifetime.epsilon):g}",
        )
        if days or budget.daily_epsilon:
            day, spent = max(days.items(), key=lambda item: (item[1].epsilon, item[0]), default=("each day", Cost()))
            table.add_row("", f"data of {day}", *_cells(holder, spent, budget.daily_epsilon, budget.daily_delta))
    console = Console()
    console.width = max(console.width, 120) if not console.is_terminal else console.width
    console.print(table)


def _parse(**given: str | None) -> dict[str, Any]:
    amounts: dict[str, Fraction] = {}
    for name, text in given.items():
        try:
            amounts |= {} if text is None else {name: (parse_delta if name.endswith("delta") else parse_epsilon)(text)}
        except ValueError as problem:
            raise UsageError(f"--{name.replace('_', '-')}: {problem}. Nothing was changed.") from None
    return amounts


def _warn_of_weak(limits: Mapping[str, Any]) -> None:
    for name in ("epsilon", "daily_epsilon"):
        if limits.get(name, 0) > _WEAK_EPSILON:
            warn(
                f"an epsilon of {brief(limits[name])} protects little; above {_WEAK_EPSILON}, answers can single people out."
            )
    for name in ("delta", "daily_delta"):
        if limits.get(name, 0) > _WEAK_DELTA:
            warn(f"a delta of {brief(limits[name])} is weak; keep it well below one over the number of people.")


def _cells(holder: str, spent: Cost, epsilon: Fraction | None, delta: Fraction | None) -> list[str]:
    def against(used: Fraction, limit: Fraction | None) -> str:
        return f"{float(used):g}" + ("" if limit is None else f" of {float(limit):g}")

    filled = min(round(_BAR_WIDTH * spent.epsilon / epsilon), _BAR_WIDTH) if epsilon else 0
    left = f"{max(float(epsilon - spent.epsilon), 0):g}" if epsilon else "no cap" if holder == CAP else "no budget"
    bar = "█" * filled + "░" * (_BAR_WIDTH - filled) if epsilon else ""
    return [bar, against(spent.epsilon, epsilon), left, against(spent.delta, delta)]


def _as_json(holder: str, balance: Balance, days: Mapping[date, Cost]) -> dict[str, Any]:
    limits = asdict(balance.budget)
    described: dict[str, Any] = {"role": holder} if holder != CAP else {}
    for name in ("epsilon", "delta"):
        limit = limits.pop(name)
        left = None if limit is None and holder == CAP else getattr(balance.left, name)
        described |= {f"{name}_limit": limit, f"{name}_spent": getattr(balance.spent, name), f"{name}_left": left}
    spent_days = [{"day": day, "epsilon_spent": cost.epsilon, "delta_spent": cost.delta} for day, cost in days.items()]
    return described | {
        "epsilon_lifetime": balance.lifetime.epsilon,
        "renews_at": balance.renews_at,
        **limits,
        "days": spent_days,
    }
