"""The releases behind a materialized view: making them, and paying for those that another role has granted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from uuid import UUID

from dpproxy.admin import history
from dpproxy.amounts import brief, percent, round_down
from dpproxy.engine.answer import Engine
from dpproxy.engine.compiler import Compiled
from dpproxy.engine.price import price_of
from dpproxy.engine.releasing import Releasing
from dpproxy.engine.request import Outcome, Request
from dpproxy.engine.results import result_rows
from dpproxy.errors import SqlError, State, past_limit
from dpproxy.postprocess.derived.raw import raw_rows
from dpproxy.postprocess.notice import write_notice
from dpproxy.postprocess.wording import describe_cost, describe_left
from dpproxy.privacy.accounting.budgets import Balance, Role
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.accounting.debits import debit
from dpproxy.privacy.accounting.refusals import check_price
from dpproxy.privacy.accounting.releases import owed_for_kept
from dpproxy.privacy.accounting.suspension import suspended
from dpproxy.privacy.planning.releases import Plan
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import no_rows


@dataclass(frozen=True)
class Materialized:
    rows: list[Row]
    release_ids: tuple[UUID, ...]
    cost: Cost
    noise: str
    notice: str


async def materialize(
    engine: Engine, request: Request, compiled: Compiled, share: Fraction | None, statement_text: str
) -> Materialized:
    """Pay that share of the role's whole budget, or else the session's price, and make the releases anew."""
    entry = history.Entry(request.role, statement_text)
    request = replace(request, settings=replace(request.settings, fresh=True, max_error=None))
    compiled = replace(compiled, last_rows={})
    async with engine.recorded(entry, request) as waiting:
        plan = compiled.plan
        if not plan.releases:
            entry.outcome = Outcome.PUBLIC
            return Materialized(
                await result_rows(engine.upstream, request.question, compiled, no_rows), (), Cost(), "", ""
            )
        _check_cells(compiled)
        role = await engine.role(request.role)
        price = price_of(role, request.settings) if share is None else _share_of(role, plan, share)
        async with engine.ledger() as ledger:
            releasing = Releasing(engine.services, ledger, request, compiled, role, price)
            await releasing.as_view(statement_text)
            if share is not None:
                _require_left(await releasing.releases.balance(), plan, price, share)
        balance, releases = await releasing.obtain_in_turn(entry, waiting), releasing.releases
        rows = await result_rows(engine.upstream, request.question, compiled, raw_rows(plan, releases.made))
        entry.outcome = Outcome.ANSWERED
    # What is left is counted in the role's usual statements, and a view leaves no group out.
    usual = Cost.at_price(role.budget.accounting, role.budget.default_epsilon)
    notice = write_notice(releases, usual, balance, replace(request.settings, empty_groups="keep"))
    noise = notice.partition("95% noise: ")[2].partition(". ")[0].removesuffix(".")
    return Materialized(rows, tuple(releases.ids.values()), releases.paid, noise, notice)


async def pay_for_view(engine: Engine, role: str, release_ids: Sequence[UUID], statement_text: str) -> str | None:
    """Debit the role for those of a view's releases that it has not paid for. Returns a notice if there were any."""
    async with engine.ledger() as ledger:
        debits = await owed_for_kept(ledger, role, release_ids)
    if not debits:
        return None
    entry = history.Entry(role, statement_text)
    async with engine.recorded(entry), engine.ledger() as ledger:
        await engine.services.watermark.check(ledger)
        receipt = await debit(ledger, engine.generation.rules.budget_zone, role, statement_text, debits)
        entry.debited, entry.outcome = receipt.statement, Outcome.REUSED
    balance, budget = receipt.balance, receipt.balance.budget
    account = balance.main if any(each.undated for each in debits) else balance.most_spent(balance.on_days)
    assert account
    left = describe_left(account, Cost.at_price(budget.accounting, budget.default_epsilon))
    return f"dpproxy: cost {describe_cost(receipt.cost, account)}, once for this refresh of the view; {left}."


def _share_of(role: Role, plan: Plan, share: Fraction) -> Cost:
    """Of the main budget, or of each day's, or of the smaller where both pay."""
    if role.is_suspended:
        raise suspended()
    if not 0 < share <= 1:
        raise SqlError(State.BAD_VALUE, "a view's share must be above 0 and at most 1", "Write WITH (share = 0.5).")
    accounts = [role.budget.main] if any(release.undated for release in plan.releases) else []
    accounts += [role.budget.daily] if plan.days else []
    whole = min((account.whole for account in accounts), key=lambda cost: cost.loss)
    if not whole.loss:
        hint = "Ask the operator to run `dpproxy budget set`."
        raise SqlError(State.NO_BUDGET, "this role has no privacy budget for the view's tables", hint)
    delta = min(account.whole.delta for account in accounts)
    cost = Cost(round_down(whole.epsilon * share), round_down(delta * share), round_down(whole.rho * share))
    try:
        check_price(role.budget, cost.price)
    except SqlError as error:
        raise SqlError(
            error.state,
            f"that share costs as much as {error.message.replace(' is ', ', which is ')}",
            "Change the share.",
        ) from None
    return cost


def _require_left(balance: Balance, plan: Plan, price: Cost, share: Fraction) -> None:
    """The debit would refuse it too, but would advise another dp.epsilon, which a share does not heed."""
    accounts = [balance.main] if any(release.undated for release in plan.releases) else []
    left = min(account.left.loss for account in (*accounts, *map(balance.day, plan.days)))
    if left < price.loss:
        most = round_down(share * left / price.loss, 3)
        advice = f"Create the view WITH (share = {brief(most)}) or less, or ask" if most else "Ask"
        message = f"the privacy budget is exhausted: the view costs {percent(share)} of it and {percent(most)} is left"
        raise SqlError(State.NO_BUDGET, message, f"{advice} the operator for more.")


def _check_cells(compiled: Compiled) -> None:
    """The compiler would select the keys of too large a list, which is not what a view of them asks for."""
    most = compiled.generation.policy.limits.groups
    kept = {domain for release in compiled.plan.releases for domain in release.domains}
    if compiled.sizes.keys() - kept:
        hint = "Use fewer or coarser keys, or split it into several views."
        raise past_limit(
            f"the view would have too many cells: at most {most:,}, or fewer beside keys with no list", hint
        )
