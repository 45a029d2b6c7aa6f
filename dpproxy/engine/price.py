"""A statement's price under a role's budget and a session's settings, and the specs of its releases at that price."""

from dpproxy.engine.compiler import Compiled
from dpproxy.engine.request import Request
from dpproxy.privacy.accounting.budgets import Role
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.accounting.refusals import check_price
from dpproxy.privacy.accounting.suspension import suspended
from dpproxy.privacy.planning.definitions import definitions_digest
from dpproxy.privacy.planning.pricing import split_cost
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.settings import Settings


def price_of(role: Role, settings: Settings) -> Cost:
    if role.is_suspended:
        raise suspended()
    budget = role.budget
    epsilon = settings.epsilon or budget.default_epsilon
    check_price(budget, epsilon)
    delta = budget.default_delta(epsilon) if settings.delta is None else settings.delta
    return Cost.at_price(budget.accounting, epsilon, delta)


def specs_at(price: Cost, request: Request, compiled: Compiled) -> list[ReleaseSpec]:
    """Those of the latest price are kept, with all that they have worked out."""
    asked = price, request.settings.max_error, request.role if request.settings.max_error else None
    if asked not in compiled.last_specs:
        specs = _new_specs(price, request, compiled)
        compiled.last_specs.clear()
        compiled.last_specs[asked] = specs
    return list(compiled.last_specs[asked])


def _new_specs(price: Cost, request: Request, compiled: Compiled) -> list[ReleaseSpec]:
    releases, question, target = compiled.plan.releases, request.question, request.settings.max_error
    costs = split_cost(releases, price)
    has_target = target is not None and not any(release.choices for release in releases)
    return [
        ReleaseSpec(
            release,
            costs[release.name],
            definitions_digest(release, compiled.generation.catalog),
            time_zone=question.reading.time_zone if release.uses_time_zone else None,
            feeds_keep_empty=question.keep_empty if release.feeds else None,
            target=f"{target!r} for {request.role}" if has_target else None,
        )
        for release in releases
    ]
