"""Refusing, before it is charged, a statement that will almost surely give no rows.

It goes by the statement, its price and releases that the role has paid for, so the refusal tells nothing new.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf, prod

from dpproxy.errors import SqlError, State
from dpproxy.ir.catalog import Catalog
from dpproxy.ir.functions import not_null
from dpproxy.ir.nodes import Scan
from dpproxy.ir.walk import join, scans
from dpproxy.privacy.accounting.sources import read_ungrouped
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.selection import selection_loss
from dpproxy.privacy.execute.statement import StatementReleases
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import MeasureKind, Purpose

_DOUBT = 1e-4
_FEW_PEOPLE = 10  # where no more are needed, the ledger is not worth asking
_INSIST = "To pay for it all the same, SET dp.fresh = on."


@dataclass(frozen=True)
class _Earlier:
    plan: ReleasePlan
    release: NoisyRelease


async def refuse_if_hopeless(
    releases: StatementReleases, catalog: Catalog, sizes: Mapping[Domain, int], keep_empty: bool
) -> None:
    """After the look-up, and not under dp.fresh. Raises if none of the statement's new releases can have a row."""
    needed = [_people_needed(spec, sizes, keep_empty) for spec in releases.new]
    if not needed or min(needed) <= _FEW_PEOPLE:
        return
    earlier = await _read_earlier(releases, catalog)
    refusals = [_refusal(spec, people, earlier) for spec, people in zip(releases.new, needed, strict=True)]
    if refusals[0] and all(refusals):
        raise refusals[0]


def _people_needed(spec: ReleaseSpec, sizes: Mapping[Domain, int], keep_empty: bool) -> int:
    """About how many people a group must have to be shown, at the least. It is 0 if groups are shown regardless."""
    plan = spec.plan
    if plan.ranking:
        return 0
    if plan.selected:
        return spec.key_rule(plan.selected_keys, selection_loss(spec)).people
    groups = prod(sizes.get(domain, 0) for domain in plan.domains)
    if keep_empty or not plan.keys or not groups:
        return 0
    return ceil(spec.mechanism.unit_scale(spec.usable.loss) * spec.mechanism.exceeded_with(0.01 / groups))


def _refusal(spec: ReleaseSpec, needed: int, earlier: Sequence[_Earlier]) -> SqlError | None:
    plan = spec.plan
    people = min((_most_people(plan, each) for each in earlier), default=inf)
    if people < needed / 2:
        return _hopeless(
            f"each group needs about {needed:,} people at this price, and an earlier answer shows "
            f"that there are at most about {max(ceil(people), 0):,} in all",
            "Raise dp.epsilon, or ask without GROUP BY.",
        )
    if any(_found_no_keys(each, plan, needed) for each in earlier):
        return _hopeless(
            f"each group needs about {needed:,} people at this price, and an earlier statement found "
            "no group of these rows with so many",
            "Group more coarsely, ask for the largest groups with ORDER BY a count or a sum DESC and LIMIT, or list "
            "the keys with IN (...). If each key is one person's, ask the operator to declare the column one_person.",
        )
    return None


def _hopeless(reason: str, cure: str) -> SqlError:
    return SqlError(
        State.BAD_VALUE, f"this statement would almost surely return no rows: {reason}", f"{cure} {_INSIST}"
    )


def _found_no_keys(earlier: _Earlier, plan: ReleasePlan, needed: int) -> bool:
    """Whether a selection of the same keys from the same rows, with no higher a threshold, found none."""
    same = (earlier.plan.shape, earlier.plan.selected) == (plan.shape, plan.selected) and not earlier.plan.ranking
    return same and not earlier.release.groups and (earlier.release.people_per_key or inf) <= needed * 1.15


def _most_people(plan: ReleasePlan, earlier: _Earlier) -> float:
    """A limit on the plan's people, if the earlier release counts all the people of a table that they must be in."""
    rows = join([earlier.plan.input])
    filters = set(rows.conditions) - {not_null(earlier.plan.unit[0])}
    if earlier.plan.keys or filters or len(rows.inputs) > 1 or len(plan.unit) > 1:
        return inf
    tables = {each.table.name for each in join([plan.input]).inputs if isinstance(each, Scan)}
    if not (isinstance(counted := rows.inputs[0], Scan) and counted.table.name in tables):
        return inf
    limits = (
        float(sums.values[0]) + sums.noise_in(0) * sums.mechanism.exceeded_with(_DOUBT)
        for each in earlier.plan.measures
        if each.kind in (MeasureKind.ROWS, MeasureKind.PEOPLE) and each.purpose is Purpose.ANSWER
        if each.bound == 1 and set(each.conditions) <= {not_null(earlier.plan.unit[0])}
        for sums in [earlier.release.sums[each.name]]
    )
    return min(limits, default=inf)


async def _read_earlier(releases: StatementReleases, catalog: Catalog) -> list[_Earlier]:
    tables = [scan.table.sql for spec in releases.new for scan in scans(spec.plan.input)]
    found = []
    for spec, payload in await read_ungrouped(releases.ledger, releases.role, tables, releases.rules.reuse_for):
        try:
            found.append(_Earlier(ReleaseSpec.from_json(spec, catalog).plan, NoisyRelease.from_json(payload)))
        except LookupError:
            continue  # it read a table or a column that is no longer exposed
    return found
