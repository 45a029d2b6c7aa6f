"""How large the error in a statement's aggregates is, from the noisy releases alone."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dpproxy.ir.nodes import Call, Const, Expr
from dpproxy.postprocess.intervals import Estimated
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.planning.rankings import largest_groups_used
from dpproxy.privacy.planning.releases import Plan
from dpproxy.settings import MaxError

_NOT_OF_SUMS = ("key", "choice", "unknown", "stderr")
_AMPLE = 1 / 4


@dataclass(frozen=True)
class Column:
    """One aggregate over the groups that are shown."""

    function: str
    cells: list[Estimated]
    """Those that have a value and a margin."""
    nulls: int
    lacks_bound: bool
    is_lower_bound: bool
    unit: str


def shown_groups(plan: Plan, releases: Mapping[str, NoisyRelease]) -> dict[str, list[int]]:
    """By release: the groups that seem to have rows, less those that a LIMIT on the largest removes."""
    shown = {name: release.occupied for name, release in releases.items()}
    for name, ranking in largest_groups_used(plan).items():
        values = releases[name].sums[ranking.measure].values
        shown[name] = sorted(shown[name], key=values.__getitem__, reverse=True)[: ranking.length]
    return shown


def columns(plan: Plan, releases: Mapping[str, NoisyRelease]) -> Iterator[Column]:
    shown = shown_groups(plan, releases)
    in_seconds = {each.name for planned in plan.releases for each in planned.measures if _is_seconds(each.value)}
    for name, release in releases.items():
        for wanted in plan.estimates[name]:
            if wanted.function in _NOT_OF_SUMS:
                continue
            found = [Estimated(wanted.function, wanted.parts, release.sums, group) for group in shown[name]]
            known = [each for each in found if each.value is not None]
            parts = [release.sums[part] for part in wanted.parts]
            yield Column(
                wanted.function,
                cells=[each for each in known if each.margin is not None],
                nulls=len(found) - len(known),
                lacks_bound=any(sums.lacks_bound for sums in parts),
                is_lower_bound=any(sums.is_lower_bound for sums in parts),
                unit=" seconds" if wanted.function in ("sum", "avg") and wanted.parts[-1] in in_seconds else "",
            )


def _is_seconds(value: Expr | None) -> bool:
    """That is how an interval is summed."""
    match value:
        case Call("extract", (Const("epoch"), _)):
            return True
    return False


def size_of(cell: Estimated) -> float:
    return abs(float(cell.value or 0))


def shortfall(plan: Plan, releases: Mapping[str, NoisyRelease], target: MaxError) -> float:
    """How many times the target the largest error is, noise and clipping together. Infinite if nothing tells."""
    errors = []
    for column in columns(plan, releases):
        if column.nulls or not column.cells:
            return math.inf
        for cell in column.cells:
            error = _largest_error(cell)
            errors.append(error / (size_of(cell) or 1e-300) if target.relative else error)
    return max(errors, default=math.inf) / float(target.amount)


def _largest_error(cell: Estimated) -> float:
    """The margin, and an ample guess at the clipping. An interval's far end is for a worse tail than most data has."""
    if cell.margin is None or cell.reach is None:
        return math.inf
    return cell.margin + max(cell.clipping, _AMPLE * (cell.reach - cell.margin))
