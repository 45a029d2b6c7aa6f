"""A stored release as arrays with one axis for each of its domains."""

import math
from dataclasses import replace
from datetime import tzinfo
from fractions import Fraction
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from dpproxy.ir import moments
from dpproxy.ir.functions import equal
from dpproxy.ir.nodes import Col, Const, Expr
from dpproxy.ir.ranges import End, Range, hull
from dpproxy.ir.spans import allowed_spans
from dpproxy.ir.walk import free_columns
from dpproxy.postprocess.derived.rows import MismatchError
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.sql.printer import Row
from dpproxy.privacy.sql.rows import REST

_FALSE_ALARM = 1e-4
SHOWN_SCALE = 6
"""Sums on a coarser grid than this are shown rounded to it, and so are added up as they are shown."""


class Cube:
    def __init__(self, spec: ReleaseSpec, release: NoisyRelease) -> None:
        self.spec, domains = spec, spec.plan.domains
        self.lists: list[list[Row]] = [
            list(dict.fromkeys(tuple(keys[at] for at in domain.positions) for keys in release.groups))
            for domain in domains
        ]
        """Each domain's rows, with its hidden cell last if it has one."""
        self.shape = tuple(map(len, self.lists))
        self.size = len(release.groups)
        self.is_whole = self.size == math.prod(self.shape) > 0
        self._exact = {name: np.array(list(map(float, sums.values))) for name, sums in release.sums.items()}
        self.release = replace(
            release, groups=[], sums={name: replace(sums, values=[]) for name, sums in release.sums.items()}
        )
        """All else that is known of it."""
        self._listed = [[keys for keys in rows if REST not in keys] for rows in self.lists]
        self._spans: dict[tuple[int, Col], list[Range | None]] = {}
        self._ends: dict[tuple[int, Col], list[Row]] = {}

    def values(self, name: str) -> NDArray[np.float64]:
        scale = next((measure.scale for measure in self.spec.plan.measures if measure.name == name), 0)
        values = self._exact[name]
        return (np.round(values, scale) if scale <= SHOWN_SCALE else values).reshape(self.shape)

    def listed(self, domain: int) -> list[Row]:
        return self._listed[domain]

    def rest(self, domain: int) -> int | None:
        """The place of the domain's hidden cell."""
        return self.shape[domain] - 1 if REST in self.lists[domain][-1] else None

    def seems_empty(self, domain: int, place: int) -> bool:
        """One strict test of all the cells at that place: by each measure's total, and by its largest cell."""
        chance = _FALSE_ALARM / (4 * len(self._exact))
        for name, values in self._exact.items():
            sums = self.release.sums[name]
            cells = np.take(values.reshape(self.shape), place, axis=domain) / float(sums.noise)
            as_normal = -NormalDist().inv_cdf(chance) * sums.mechanism.deviation * math.sqrt(cells.size)
            if abs(cells.sum()) > as_normal + sums.mechanism.exceeded_with(chance) / math.sqrt(cells.size):
                return False
            if np.abs(cells).max() > sums.mechanism.exceeded_with(chance / cells.size):
                return False
        return True

    def spans(self, domain: int, column: Col, keys: list[Expr], zone: tzinfo | None) -> list[Range | None]:
        """For each listed row: a range that holds the column in all its cells, or None where its bucket is NULL."""
        if (domain, column) not in self._spans:
            positions = self.spec.plan.domains[domain].positions
            buckets = [
                (at, keys[position])
                for at, position in enumerate(positions)
                if free_columns(keys[position]) == {column}
            ]
            self._spans[domain, column] = [
                span_of_cell(column, [(key, row[at]) for at, key in buckets], zone) for row in self.listed(domain)
            ]
        return self._spans[domain, column]

    def ends(self, domain: int, column: Col, keys: list[Expr], zone: tzinfo | None) -> list[Row]:
        """The first and the last instant of each of the `spans`, as text."""
        if (domain, column) not in self._ends:
            self._ends[domain, column] = [
                (_instant(span.low, column), _instant(span.high, column)) if span else (None, None)
                for span in self.spans(domain, column, keys, zone)
            ]
        return self._ends[domain, column]


def _instant(end: End, column: Col) -> str | None:
    if not moments.is_ordinary(end):
        raise MismatchError("one of its keys is not a bucket of time with two ends")
    return moments.constant(Fraction(end), column.type.base).value


def span_of_cell(column: Col, keys: list[tuple[Expr, str | None]], zone: tzinfo | None) -> Range | None:
    if any(text is None for _, text in keys):
        return None
    return hull(allowed_spans(column, [equal(key, Const(text, key.type.base)) for key, text in keys], zone))
