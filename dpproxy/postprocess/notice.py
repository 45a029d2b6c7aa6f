"""What an analyst is told with a private answer. It is made from the balance and the noisy releases alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from weakref import WeakKeyDictionary

from dpproxy.postprocess.margins import Column, columns, shortfall, shown_groups, size_of
from dpproxy.postprocess.wording import describe_cost, describe_left, two_digits
from dpproxy.privacy.accounting.budgets import Balance
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.statement import StatementReleases
from dpproxy.privacy.planning.releases import Plan
from dpproxy.privacy.planning.statistics import Choice, ChoiceKind
from dpproxy.settings import Settings

_SWAMPED, _NOTICEABLE, _CLIPPED_MARGINS = 0.5, 0.01, 5
_NOTICEABLE_SHIFT = 0.1  # of the share of the rows beyond a quantile
_MOST_LISTED, _MOST_JUDGED = 6, 25
_ADVICE = "raise dp.epsilon, or ask about more people"


@dataclass(frozen=True)
class _Remarks:
    """The part of a notice that follows from the releases and the settings, and so is the same for a repeat."""

    source: tuple[object, ...]
    margins: list[str]
    warnings: list[str]


_LATEST: WeakKeyDictionary[Plan, _Remarks] = WeakKeyDictionary()


def write_notice(releases: StatementReleases, price: Cost, balance: Balance, settings: Settings) -> str:
    remarks, head = _remarks(releases, settings), f"dpproxy: {_cost(releases, price, balance)}"
    if margins := remarks.margins:
        head += f"; 95% noise: {', '.join(margins[:_MOST_LISTED])}{', ...' if len(margins) > _MOST_LISTED else ''}"
    return ". ".join([head, *remarks.warnings]) + "."


def write_warnings(releases: StatementReleases, settings: Settings) -> str | None:
    """The notice's warnings alone, for clients that hide notices."""
    return " ".join(f"{each}." for each in _remarks(releases, settings).warnings) or None


def _remarks(releases: StatementReleases, settings: Settings) -> _Remarks:
    plan, made = releases.plan, releases.made
    source = *releases.ids.values(), settings.empty_groups, settings.max_error
    if (latest := _LATEST.get(plan)) and latest.source == source:
        return latest
    found = list(columns(plan, made))
    margins = [_margin(column) for column in found if column.cells]
    margins += (
        f"{choice.label} +/-{two_digits(100 * ranks)}% in rank"
        for planned in plan.releases
        for choice in planned.choices
        if (ranks := made[planned.name].rank_margins.get(choice.name))
    )
    warnings = list(dict.fromkeys(_warnings(plan, made, found, settings)))
    _LATEST[plan] = remarks = _Remarks(source, margins, warnings)
    return remarks


def _cost(releases: StatementReleases, price: Cost, balance: Balance) -> str:
    days, reused = releases.plan.days, len(releases.stored)
    day = balance.most_spent(days)
    uses_main = day is None or any(release.undated for release in releases.plan.releases)
    text = "no cost"
    if releases.paid:
        text = f"cost {describe_cost(releases.paid, balance.main if uses_main else balance.budget.daily)}"
        text += f" on each of {len(days)} days" if len(days) > 1 else ""
    if reused:
        text += " (stored answer)" if reused == len(releases.specs) else " (partly a stored answer)"
    if day:
        text += f"; {describe_left(day, price, ' on that day' if len(days) == 1 else ' on the most spent day')}"
    return f"{text}; {describe_left(balance.main, price)}" if uses_main else text


def _margin(column: Column) -> str:
    margin = median(cell.margin or 0 for cell in column.cells)
    size = median(map(size_of, column.cells))
    relative = f" ({two_digits(100 * margin / size)}%)" if size > margin else ""
    return f"{column.function} +/-{two_digits(margin)}{column.unit}{relative}"


def _is_swamped(column: Column) -> bool:
    """Half a unit of noise in a count is no warning's worth, as it is rounded."""
    slack = 0.5 if column.function == "count" else 0
    return bool(column.cells) and median((c.margin or 0) - _SWAMPED * size_of(c) for c in column.cells) > slack


def _is_clipped(column: Column) -> bool:
    """Whether clipping likely passes a typical group's margin, or may pass it by far, and is large enough to matter."""
    cells = column.cells[:: len(column.cells) // _MOST_JUDGED + 1]
    excesses = [
        max(cell.clipping, (cell.reach or 0) / _CLIPPED_MARGINS) - max(cell.margin or 0, _NOTICEABLE * size_of(cell))
        for cell in cells
    ]
    return bool(excesses) and median(excesses) > 0


def _quantile_warnings(choices: Sequence[Choice], release: NoisyRelease) -> Iterator[str]:
    for choice in choices:
        if choice.kind is ChoiceKind.QUANTILE and not choice.side:
            tail = float(min(choice.fraction, 1 - choice.fraction))
            if (shift := release.rank_shifts.get(choice.name, 0)) > _NOTICEABLE_SHIFT * tail:
                aim = two_digits(float(choice.fraction) + (shift if choice.fraction < 0.5 else -shift))
                yield f"Too few people for {choice.label}: in the smallest group it is quantile {aim}; {_ADVICE}"
            elif release.rank_margins.get(choice.name, 0) > tail > 0:
                yield f"Noise swamps {choice.label}; {_ADVICE}"


def _warnings(
    plan: Plan, releases: Mapping[str, NoisyRelease], found: Sequence[Column], settings: Settings
) -> Iterator[str]:
    unbounded = [column for column in found if column.lacks_bound]
    if any(column.cells for column in unbounded):
        yield "Few people or none differ from the rest, and a mean or a spread may miss those who do"
    if not all(column.cells for column in unbounded):
        yield f"Noise swamps this answer: few people or none contribute, so a total may be far too small; {_ADVICE}"
    elif any(map(_is_swamped, found)):
        yield f"Noise swamps this answer; {_ADVICE}"
    if clipped := dict.fromkeys(column.function for column in found if _is_clipped(column)):
        yield f"Clipping of the largest people may outweigh the noise in {', '.join(clipped)}; see dp.low and dp.high"
    if any(column.is_lower_bound for column in found):
        yield "A count of distinct values is a lower bound: it may miss many that only the largest people have"
    shown = shown_groups(plan, releases)
    for planned in plan.releases:
        release, groups = releases[planned.name], shown[planned.name]
        chosen = (values[group] for values in release.choices.values() for group in groups)
        if None in chosen or any(column.nulls for column in found):
            yield "NULL stands where too few people contribute to tell"
        yield from _quantile_warnings(planned.choices, release)
        if planned.ranking and len(groups) < planned.ranking.length:
            asked = f"{len(groups)} of the {planned.ranking.length} groups asked for"
            yield f"Only {asked} stood out from the noise; if there are more, {_ADVICE}"
        elif planned.ranking:
            yield "The largest groups were picked with noise, so a close one may be missing; a longer LIMIT may cost"
        if release.people_per_key:
            yield f"Rare groups may be missing: each needs at least about {release.people_per_key} people"
        is_cut_short = len(groups) < len(release.occupied)
        if settings.empty_groups == "drop" and not is_cut_short and (count := release.left_out):
            possible = len(release.occupied) + count
            yield f"Left out {count:,} of {possible:,} possible groups, which noise cannot tell from empty ones"
        if any(choice.kind in (ChoiceKind.MIN, ChoiceKind.MAX) for choice in planned.choices):
            yield "MIN and MAX are estimates of the extremes, never one person's value"
    if settings.max_error and any(release.choices for release in plan.releases):
        yield "dp.max_error does not apply beside quantiles, MIN, MAX or mode, so all of dp.epsilon is used"
    elif settings.max_error and found and (missed_by := shortfall(plan, releases, settings.max_error)) > 1:
        widest = f": noise and clipping may be {two_digits(missed_by)} times that" if math.log10(missed_by) < 6 else ""
        yield f"dp.max_error = {settings.max_error} was not reached within dp.epsilon{widest}"
