"""How noisy an answer from a stored release would be, judged without working out which cells go into it."""

import math
from datetime import tzinfo

from dpproxy.ir.spans import allowed_spans
from dpproxy.postprocess.derived.cube import Cube
from dpproxy.postprocess.derived.match import PRESENCE, Match
from dpproxy.postprocess.derived.terms import Term, listed_values


def noisiness(match: Match, cube: Cube, zone: tzinfo | None) -> float:
    """The logarithm of the noise, added over the sums. It only compares the sources of one statement."""
    in_range = [_cells_in_range(match, cube, domain, zone) for domain in range(len(cube.shape))]

    def variance(term: Term) -> float:
        cells = math.prod(min(count, _cells_named(match, cube, domain, term)) for domain, count in enumerate(in_range))
        return float(term.factor * cube.release.sums[term.stored.name].noise) ** 2 * cells

    return sum(
        math.log(max(sum(map(variance, terms)), 1e-300)) / 2
        for name, terms in match.terms.items()
        if name != PRESENCE and all(term.stored.name in cube.release.sums for term in terms)
    )


def _cells_in_range(match: Match, cube: Cube, domain: int, zone: tzinfo | None) -> int:
    """The domain's rows, less the buckets of time that the statement's filter misses."""
    restater, count = match.restater, len(cube.listed(domain))
    for each in restater.bucketed.values():
        if each.domain == domain:
            asked = allowed_spans(each.asked, restater.alignment.asked.conditions, zone)
            spans = filter(None, cube.spans(domain, each.stored, restater.stored_keys, zone))
            count = min(count, sum(any(span.low <= x.high and x.low <= span.high for x in asked) for span in spans))
    return count


def _cells_named(match: Match, cube: Cube, domain: int, term: Term) -> float:
    """How many values of the domain's key the term lists, if it does."""
    keys = [match.restater.key_columns[position] for position in cube.spec.plan.domains[domain].positions]
    lists = filter(None, map(listed_values, term.conditions))
    return min((len(values) for subject, values in lists if [subject] == keys), default=math.inf)
