"""A statement's release, added up from the cells of a stored one.

It reads stored noisy values and public tables only, so it is post-processing whatever it does. What is at stake here is
the right answer: with the noise taken out it must be PostgreSQL's, and every doubt raises MismatchError.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from dpproxy.postprocess.derived.cells import CellFinder, Cluster, RunSql
from dpproxy.postprocess.derived.cube import Cube
from dpproxy.postprocess.derived.match import Match, adds_up, counts_rows
from dpproxy.postprocess.derived.rows import MismatchError
from dpproxy.postprocess.derived.terms import Term
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.planning.statistics import Choice
from dpproxy.privacy.sql.printer import Row

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Derived:
    release: NoisyRelease
    variances: dict[str, float]
    """By statistic: the variance of a typical group's noise, for a bound of 1."""


async def derive(match: Match, cube: Cube, zone: tzinfo | None, run: RunSql, max_groups: int) -> Derived:
    if not cube.is_whole:
        raise MismatchError("it has no cells")
    clusters = await CellFinder(match, cube, zone, run).clusters()
    if math.prod(len(cluster.parts) for cluster in clusters) > max_groups:
        raise MismatchError("the answer would have too many groups")
    groups, mechanism = _groups(clusters), cube.spec.mechanism
    sums, choices, rank_margins, rank_shifts, variances = {}, {}, {}, {}, {}
    for name, terms in match.terms.items():
        counts = [_cells_added(clusters, term) for term in terms]
        for term, count in zip(terms, counts, strict=True):
            if count.max() > 1 and not adds_up(term.stored, cube.spec.plan):
                raise MismatchError(f"its {term.stored.label} cannot be added up over cells")
        if terms and isinstance(stored := terms[0].stored, Choice):
            choices[name] = _copied(cube, clusters, terms[0], counts[0])
            rank_margins[name] = cube.release.rank_margins.get(stored.name, 0)
            rank_shifts[name] = cube.release.rank_shifts.get(stored.name, 0)
        else:
            sums[name] = _added(cube, clusters, terms, counts, "sum" in match.wanted.uses.get(name, ()))
        scales = (mechanism.deviation * mechanism.unit_scale(cube.spec.losses[term.stored.name]) for term in terms)
        variances[name] = sum(scale**2 * float(np.median(count)) for scale, count in zip(scales, counts, strict=True))

    used = [
        cube.spec.plan.domains[domain] for cluster in clusters if cluster.key_positions for domain in cluster.domains
    ]
    release = NoisyRelease(
        list(match.wanted.plan.key_names),
        groups,
        sums,
        choices,
        rank_margins,
        has_public_keys=bool(match.keys) and (cube.release.has_public_keys or bool(match.restater.alignment.lookups)),
        people_per_key=cube.release.people_per_key if any(domain.query is None for domain in used) else None,
        rank_shifts=rank_shifts,
    )
    return Derived(release, variances)


def _groups(clusters: Sequence[Cluster]) -> list[Row]:
    places = [position for cluster in clusters for position in cluster.key_positions]
    order = sorted(range(len(places)), key=places.__getitem__)
    combinations = (sum(parts, ()) for parts in product(*(cluster.parts for cluster in clusters)))
    return [tuple(keys[place] for place in order) for keys in combinations]


def _cells_added(clusters: Sequence[Cluster], term: Term) -> Floats:
    """For each group. A cell that a lookup repeats counts by the square, as its noise does."""
    counts = []
    for cluster in clusters:
        passing = cluster.rows_passing(term.conditions)
        cells = cluster.cell_of_row.max(initial=0) + 1
        pairs, repeats = np.unique((cluster.part_of_row * cells + cluster.cell_of_row)[passing], return_counts=True)
        if repeats.max(initial=0) > 1 and not counts_rows(term.stored):
            raise MismatchError(f"a join repeats its cells, and its {term.stored.label} would count them twice")
        counts.append(np.bincount(pairs // cells, weights=repeats**2, minlength=len(cluster.parts)))
    return reduce(np.multiply.outer, counts, np.ones(1)).ravel()


def _add_up(values: Floats, clusters: Sequence[Cluster], term: Term) -> Floats:
    """From an array over the stored domains to one value for each group."""
    sizes = [math.prod(values.shape[domain] for domain in cluster.domains) for cluster in clusters]
    values = values.transpose([domain for cluster in clusters for domain in cluster.domains]).reshape(sizes)
    for cluster in clusters:
        passing = cluster.rows_passing(term.conditions)
        totals = np.zeros((len(cluster.parts), *values.shape[1:]))
        np.add.at(totals, cluster.part_of_row[passing], values[cluster.cell_of_row[passing]])
        values = np.moveaxis(totals, 0, -1)
    return values.ravel()


def _added(
    cube: Cube, clusters: Sequence[Cluster], terms: list[Term], counts: list[Floats], is_total: bool
) -> NoisySums:
    if not terms:
        raise MismatchError("one of the statement's sums has nothing to add up")
    stored = [cube.release.sums[term.stored.name] for term in terms]
    is_plain = not is_total and len(terms) == 1 and terms[0].factor == 1
    if any(sums.shift for sums in stored) and not is_plain:
        raise MismatchError("it has that sum only around a centre, for a mean")
    totals = sum(float(term.factor) * _add_up(cube.values(term.stored.name), clusters, term) for term in terms)
    noises = [abs(term.factor) * sums.noise for term, sums in zip(terms, stored, strict=True)]
    cells = sum(count * float(noise / min(noises)) ** 2 for count, noise in zip(counts, noises, strict=True))
    return replace(
        stored[0],
        values=list(map(Fraction, np.asarray(totals).tolist())),
        noise=min(noises),
        bound=sum((abs(term.factor) * sums.bound for term, sums in zip(terms, stored, strict=True)), Fraction(0)),
        lacks_bound=any(sums.lacks_bound for sums in stored),
        fewest_people=0,
        cells=list(map(round, np.asarray(cells).tolist())),
    )


def _copied(cube: Cube, clusters: Sequence[Cluster], term: Term, counts: Floats) -> list[str | None]:
    """Requires: no group has more than one cell."""
    numbers = _add_up(np.arange(cube.size, dtype=np.float64).reshape(cube.shape), clusters, term)
    values = cube.release.choices[term.stored.name]
    return [values[int(number)] if count else None for number, count in zip(numbers, counts, strict=True)]
