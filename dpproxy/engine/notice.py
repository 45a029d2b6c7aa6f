"""What an analyst is told with a private answer. It is made from the receipt and the noisy releases alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

from dpproxy.cost import brief
from dpproxy.engine.estimates import estimate
from dpproxy.engine.noisy import NoisyRelease
from dpproxy.ledger.debits import Receipt
from dpproxy.plan.nodes import Estimate
from dpproxy.plan.releases import Plan
from dpproxy.plan.statistics import Choice
from dpproxy.settings import MaxError, Settings

_SWAMPED = 0.5
_MOST_LISTED = 6


@dataclass(frozen=True)
class Spread:
    """One aggregate's values and margins over the groups that are shown."""

    wanted: Estimate
    cells: list[tuple[float, float]]
    unknown: int

    def worst(self, target: MaxError) -> float:
        """How many times larger than the target the margin is, in the group where that is most."""
        ratios = (margin / (abs(value) or 1e-300) if target.relative else margin for value, margin in self.cells)
        return math.inf if self.unknown or not self.cells else max(ratios) / float(target.amount)


def spreads(plan: Plan, name: str, release: NoisyRelease) -> Iterator[Spread]:
    for wanted in plan.estimates[name]:
        if wanted.function not in ("key", "choice"):
            found = [estimate(wanted.function, wanted.parts, release, group) for group in release.occupied]
            cells = [(float(each[0]), each[1]) for each in found if each]
            yield Spread(wanted, cells, len(found) - len(cells))


def write_notice(
    plan: Plan, releases: dict[str, NoisyRelease], receipt: Receipt, reused: int, settings: Settings
) -> str:
    cost = f"cost {receipt.cost}" if receipt.cost else "no cost"
    if reused:
        cost += " (stored answer)" if reused == len(releases) else " (partly a stored answer)"
    if receipt.day_left is not None:
        days = len({day for release in plan.releases for day in release.days})
        cost += (
            f"{f' on each of {days} days' if receipt.cost and days > 1 else ''}; epsilon {brief(receipt.day_left)} left"
        )
        cost += " on that day" if days == 1 else " on the most spent day"
    if receipt.day_left is None or any(release.undated for release in plan.releases):
        cost += f"; epsilon {brief(receipt.left.epsilon)} left"
    found = [spread for name, release in releases.items() for spread in spreads(plan, name, release)]
    margins = [_margin(spread) for spread in found if spread.cells]
    noise = (
        [f"95% noise: {', '.join(margins[:_MOST_LISTED])}{', ...' if len(margins) > _MOST_LISTED else ''}"]
        if margins
        else []
    )
    return (
        ". ".join(["; ".join([f"dpproxy: {cost}", *noise]), *dict.fromkeys(_warnings(plan, releases, found, settings))])
        + "."
    )


def _is_vague(plan: Plan, releases: dict[str, NoisyRelease]) -> bool:
    totals = ((release, each) for name, release in releases.items() for each in plan.estimates[name])
    return any(release.sums[part].vague for release, each in totals for part in each.parts if part in release.sums)


def _margin(spread: Spread) -> str:
    margin = median(margin for _, margin in spread.cells)
    size = median(abs(value) for value, _ in spread.cells)
    return f"{spread.wanted.function} +/-{_round(margin)}" + (
        f" ({_round(100 * margin / size)}%)" if size > margin else ""
    )


def _round(value: float) -> str:
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if 10 <= rounded < 1e15 else f"{rounded:g}"


def _warnings(
    plan: Plan, releases: dict[str, NoisyRelease], found: Sequence[Spread], settings: Settings
) -> Iterator[str]:
    advice = "raise dp.epsilon, or ask about more people"
    if _is_vague(plan, releases):
        yield f"Too few people contribute to find a bound, so a total may be far too small; {advice}"
    elif any(s.cells and median(margin - _SWAMPED * abs(value) for value, margin in s.cells) > 0.5 for s in found):
        yield f"Noise swamps this answer; {advice}"
    for planned in plan.releases:
        release = releases[planned.name]
        chosen = (values[group] for values in release.choices.values() for group in release.occupied)
        if None in chosen or any(spread.unknown for spread in found):
            yield "NULL stands where too few people contribute to tell"
        if release.people_per_key:
            yield f"Rare groups may be missing: each needs at least about {release.people_per_key} people"
        hidden = set(range(len(release.groups))) - set(release.occupied)
        if settings.empty_groups == "drop" and (count := sum(None not in release.groups[group] for group in hidden)):
            possible = len(release.occupied) + count
            yield f"Left out {count:,} of {possible:,} possible groups, which noise cannot tell from empty ones"
        if any(isinstance(each, Choice) and each.kind in ("min", "max") for each in planned.statistics):
            yield "MIN and MAX are estimates of the extremes, never one person's value"
    if settings.max_error and (worst := max((spread.worst(settings.max_error) for spread in found), default=0)) > 1:
        reached = f"; the widest margin is {_round(worst)} times that" if worst < 1e6 else ""
        yield f"dp.max_error = {settings.max_error} was not reached within dp.epsilon{reached}"


def needed_fraction(plan: Plan, pilots: dict[str, NoisyRelease], target: MaxError) -> Fraction | None:
    """How many times the pilot's epsilon the target needs, with a little to spare. None if the pilot cannot tell."""
    worst = max(
        (s.worst(target) for name, pilot in pilots.items() for s in spreads(plan, name, pilot)), default=math.inf
    )
    if worst > 1e6 or _is_vague(plan, pilots):
        return None
    return Fraction(worst) if worst <= 1 else Fraction(worst * 1.25)
