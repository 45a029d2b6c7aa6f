"""Putting a release together from pieces that each hold some of its days."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, timedelta, tzinfo
from fractions import Fraction
from zoneinfo import ZoneInfo

from dpproxy.ir import moments
from dpproxy.postprocess.derived.cube import span_of_cell
from dpproxy.postprocess.derived.rows import MismatchError
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.rest import only_groups
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.planning.by_day import dated_scan, day_key
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.privacy.planning.statistics import Measure, MeasureKind


def days_of_groups(
    plan: ReleasePlan, release: NoisyRelease, budget_zone: str, zone: tzinfo | None
) -> list[date | None]:
    """The one day that each group's rows can have, or None if that is not known. Requires: the plan has a `day_key`."""
    scan, position = dated_scan(plan), day_key(plan)
    assert scan and position is not None
    column = scan.col(scan.table.day or "")
    cut_in = ZoneInfo(budget_zone if column.type.name == "timestamptz" else "UTC")

    def day(text: str | None) -> date | None:
        span = span_of_cell(column, [(plan.keys[position], text)], zone)
        if not (span and moments.is_ordinary(span.low) and moments.is_ordinary(span.high)):
            return None
        first, last = (moments.to_local(Fraction(end), cut_in) // moments.DAY for end in (span.low, span.high))
        return date(1970, 1, 1) + timedelta(days=first) if first == last else None

    days = {text: day(text) for text in {keys[position] for keys in release.groups}}
    return [days[keys[position]] for keys in release.groups]


def on_days_only(
    release: NoisyRelease, group_days: Sequence[date | None], days: Collection[date | None]
) -> NoisyRelease:
    return only_groups(release, [number for number, day in enumerate(group_days) if day in days])


def merge(plan: ReleasePlan, pieces: Sequence[NoisyRelease]) -> NoisyRelease:
    """Requires: no row is in two pieces. Pieces of a release that is keyed by day can always be put together."""
    if len(pieces) == 1:
        return pieces[0]
    numbers = {
        keys: number for number, keys in enumerate(dict.fromkeys(keys for piece in pieces for keys in piece.groups))
    }
    adds_up = all(isinstance(each, Measure) and each.kind is not MeasureKind.DISTINCT for each in plan.statistics)
    if len(numbers) < sum(len(piece.groups) for piece in pieces) and not adds_up:
        raise MismatchError("its statistics cannot be added up over days")
    if day_key(plan) is None and any(each.people_per_key and len(each.groups) < len(numbers) for each in pieces):
        raise MismatchError("a key that was not selected on some days may have rows on them")
    places = [[numbers[keys] for keys in piece.groups] for piece in pieces]
    divisors = {measure.name: measure.divisor for measure in plan.measures}

    sums = {}
    for name in set.intersection(*(set(piece.sums) for piece in pieces)):
        shift = pieces[0].sums[name].shift
        alike = [_around(piece, name, divisors.get(name), shift) for piece in pieces]
        sums[name] = _added(alike, places, len(numbers))
    choices: dict[str, list[str | None]] = {name: [None] * len(numbers) for name in pieces[0].choices}
    for piece, own in zip(pieces, places, strict=True):
        for name, values in piece.choices.items():
            for place, value in zip(own, values, strict=True):
                choices[name][place] = value
    return replace(
        pieces[-1],
        groups=list(numbers),
        sums=sums,
        choices=choices,
        has_public_keys=any(piece.has_public_keys for piece in pieces),
        people_per_key=max((piece.people_per_key or 0 for piece in pieces), default=0) or None,
    )


def _around(piece: NoisyRelease, name: str, divisor: str | None, shift: Fraction) -> NoisySums:
    """The sum for a mean, moved to another centre by way of its count."""
    sums = piece.sums[name]
    if sums.shift == shift:
        return sums
    assert divisor, "only the sum for a mean may be centred in one piece and not in another"
    counts = piece.sums[divisor].values
    moved = [value + (sums.shift - shift) * count for value, count in zip(sums.values, counts, strict=True)]
    return replace(sums, values=moved, shift=shift)


def _added(pieces: Sequence[NoisySums], places: Sequence[Sequence[int]], groups: int) -> NoisySums:
    """Noise is counted in cells of the quietest piece, rounded up."""
    noise = min(sums.noise for sums in pieces)
    values, cells = [Fraction(0)] * groups, [0.0] * groups
    for sums, own in zip(pieces, places, strict=True):
        for group, place in enumerate(own):
            values[place] += sums.values[group]
            cells[place] += sums.cells_in(group) * float(sums.noise / noise) ** 2
    return replace(
        pieces[-1],
        values=values,
        noise=noise,
        bound=max(sums.bound for sums in pieces),
        lacks_bound=any(sums.lacks_bound for sums in pieces),
        fewest_people=0,
        cells=[math.ceil(each - 1e-9) for each in cells],
    )
