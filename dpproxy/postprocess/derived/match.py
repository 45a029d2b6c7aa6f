"""Matching a statement's release with a stored one, on their plans alone."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo

from dpproxy.ir.nodes import Expr
from dpproxy.ir.walk import free_columns
from dpproxy.postprocess.derived.restate import Restater
from dpproxy.postprocess.derived.rows import FlatRows, MismatchError, align, flatten
from dpproxy.postprocess.derived.terms import Term, TermFinder
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.privacy.planning.statistics import Centre, Measure, MeasureKind, Purpose, Statistic

PRESENCE = "presence"


@dataclass(frozen=True)
class Wanted:
    """A release that a statement needs."""

    plan: ReleasePlan
    flat: FlatRows
    uses: Mapping[str, Collection[str]]
    """By statistic: the functions that are computed from it."""

    @staticmethod
    def of(plan: ReleasePlan, uses: Mapping[str, Collection[str]]) -> "Wanted":
        return Wanted(plan, flatten(plan), uses)


@dataclass(frozen=True)
class Match:
    wanted: Wanted
    restater: Restater
    keys: list[Expr]
    """The statement's, over the stored keys."""
    terms: dict[str, list[Term]]
    """By the statement's statistic."""


def match(wanted: Wanted, stored: ReleasePlan, stored_flat: FlatRows, zone: tzinfo | None) -> Match:
    """Raises MismatchError unless every key and statistic is a function of the stored cells, given whole buckets."""
    plan, inlined = wanted.plan, wanted.flat.inlined
    restater = Restater(align(stored_flat, wanted.flat, free_columns(*map(inlined, plan.values))), stored)
    finder = TermFinder(restater, zone)
    terms: dict[str, list[Term]] = {}
    for statistic in plan.statistics:
        if isinstance(statistic, Measure) and statistic.purpose is not Purpose.ANSWER:
            continue
        if not isinstance(statistic, Centre):
            terms[statistic.name] = finder.terms(statistic, wanted.uses.get(statistic.name, ()))
    counts_all = any(each.name in terms and each.value is None and not each.conditions for each in plan.measures)
    if not any(terms.values()):
        terms[PRESENCE] = finder.presence()
    elif plan.keys and not counts_all:
        with suppress(MismatchError):
            terms[PRESENCE] = finder.presence()
    return Match(wanted, restater, [restater.restate(inlined(key)) for key in plan.keys], terms)


def counts_rows(statistic: Statistic) -> bool:
    """Whether a row that is there twice counts twice. A helper's count need only show that there are some."""
    if not isinstance(statistic, Measure):
        return False
    return statistic.kind in (MeasureKind.ROWS, MeasureKind.SUM) or statistic.purpose is not Purpose.ANSWER


def adds_up(statistic: Statistic, stored: ReleasePlan) -> bool:
    """Over different cells. Distinct counts and ranks do not, unless each person is in one cell alone."""
    return counts_rows(statistic) or (isinstance(statistic, Measure) and stored.one_group)
