"""Which releases a statement needs only the largest groups of. This affects accuracy alone, never privacy."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dpproxy.ir.nodes import Call, Cast, Col, Const, Expr, Extend, Join, LeftJoin, Limit, Over, Rel, Released
from dpproxy.ir.ranges import constant_value
from dpproxy.ir.walk import walk
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.releases import Plan, Ranking, ReleasePlan

LONGEST_RANKING = 100
_FEWEST_GROUPS, _GROUPS_PER_PLACE = 500, 10


def useful_rankings(plan: Plan, sizes: Mapping[Domain, int]) -> dict[str, Ranking]:
    """By release: the ranking that serves every use of it, where a full release could well be useless.

    That is where one person can be in many groups, of a long public list or of none.
    """
    wanted = largest_groups_used(plan)
    useful = (each for each in plan.releases if each.name in wanted and _is_useful(wanted[each.name], each, sizes))
    return {release.name: wanted[release.name] for release in useful}


def largest_groups_used(plan: Plan) -> dict[str, Ranking]:
    """By release, for those of which every use takes only the largest groups by one measure."""
    nodes = list(walk(plan.query, *(root for release in plan.releases for root in release.roots)))
    limited = dict(found for node in nodes if isinstance(node, Limit) and (found := _ranked_by(node)))
    uses: dict[str, list[Ranking | None]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Released):
            uses[plan.served_by[node.name]].append(limited.get(node))

    rankings = {}
    for name, all_uses in uses.items():
        wanted = [use for use in all_uses if use]
        if len(wanted) == len(all_uses) and len({use.measure for use in wanted}) == 1:
            rankings[name] = max(wanted, key=lambda use: use.length)
    return rankings


def with_ranking(plan: Plan, release: ReleasePlan, ranking: Ranking) -> tuple[Plan, ReleasePlan]:
    """The plan with a ranking in the place of the release, and that ranking."""
    ranked = replace(release, ranking=ranking)
    releases = tuple(ranked if each is release else each for each in plan.releases)
    served_by = {use: ranked.name if name == release.name else name for use, name in plan.served_by.items()}
    return replace(plan, releases=releases, served_by=served_by), ranked


def _is_useful(ranking: Ranking, release: ReleasePlan, sizes: Mapping[Domain, int]) -> bool:
    is_plain_total = any(each.name == ranking.measure and not each.factors for each in release.measures)
    if not is_plain_total or release.one_group or ranking.length > LONGEST_RANKING:
        return False
    if release.selected:
        return not release.is_fixed(*release.selected_keys)
    groups = math.prod(sizes.get(domain, 0) for domain in release.domains)
    return groups > max(_FEWEST_GROUPS, _GROUPS_PER_PLACE * ranking.length)


def _ranked_by(limit: Limit) -> tuple[Released, Ranking] | None:
    """The release whose largest groups are all that the LIMIT can give, if there is one."""
    if not (limit.count and limit.order and limit.order[0].descending) or limit.with_ties:
        return None
    match _source(limit.input, limit.order[0].value):
        case (released, column):
            estimate = released.estimates[released.columns.index(column)]
            if estimate.function in ("count", "sum") and replace(estimate, type=estimate.plain.type) == estimate.plain:
                return released, Ranking(estimate.parts[0], limit.count + limit.offset)
    return None


def _source(rel: Rel, value: Expr) -> tuple[Released, Col] | None:
    """The released column that the value rises with, if nothing on the way needs other groups or drops large ones."""
    value = _rises_with(value)
    match rel:
        case Released() if isinstance(value, Col) and value in rel.columns:
            return rel, value
        case Extend() if not isinstance(rel.added.value, Over):
            return _source(rel.input, rel.added.value if value == rel.added.column else value)
        case LeftJoin():
            return _source(rel.left, value)
        case Join((only,), conditions) if all(_is_least_size(each, value) for each in conditions):
            return _source(only, value)
    return None


def _rises_with(value: Expr) -> Expr:
    match value:
        case Cast(arg) if value.type.is_number and arg.type.is_number:
            return _rises_with(arg)
        case Call("round" | "trunc" | "coalesce", (arg, *rest)) if all(isinstance(each, Const) for each in rest):
            return _rises_with(arg)
        case Call("*" | "/", (arg, Const() as factor)) if value.type.is_number and (constant_value(factor) or 0) > 0:
            return _rises_with(arg)
    return value


def _is_least_size(condition: Expr, value: Expr) -> bool:
    match condition:
        case Call(">" | ">=", (larger, Const())) | Call("<" | "<=", (Const(), larger)):
            return _rises_with(larger) == value
    return False
