"""Counting the people around a clipping bound, for an answer that needs to know how much was clipped."""

import math
from dataclasses import replace
from fractions import Fraction

from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.bounds import Search, search_above
from dpproxy.privacy.mechanisms.clipping import PERSON_UNIT, WEIGHT_UNIT, Clipping, People
from dpproxy.privacy.mechanisms.tails import Gauge

# These affect accuracy alone.
_DOUBLINGS, _SHARE = range(-6, 2), Fraction(1, 5)
_FALSE_ALARM, _CROWDED = 0.001, 0.5


def with_gauge(accountant: Accountant, people: People, search: Search, clipping: Clipping) -> Clipping:
    """The clipping with a gauge in its tail, and the rest of its loss. Guarantees: private for the loss that it takes.

    A search can stop below a second hump of people. The gauge then finds more above the bound than any tail would
    have, and they get a search of their own.
    """
    assert clipping.tail
    mechanism, loss = accountant.mechanism, clipping.loss * _SHARE
    gauge = Gauge(_count_by_doubling(accountant, people, clipping, loss), float(mechanism.unit_scale(loss)))
    gauged = replace(clipping, loss=clipping.loss - loss, tail=replace(clipping.tail, gauge=gauge))
    above, wanted = gauge.people[-1], search.people_to_clip(mechanism, gauged.loss)
    if above > max(gauge.scale * mechanism.exceeded_with(_FALSE_ALARM), _CROWDED * clipping.tail.density + wanted):
        return search_above(accountant, people, search, gauged, above)
    return gauged


def _count_by_doubling(accountant: Accountant, people: People, clipping: Clipping, loss: Fraction) -> tuple[float, ...]:
    """A person is shared between the doublings on either side of their norm.

    Guarantees: private for the loss. A person adds at most one PERSON_UNIT to a bucket, whose two public shares add up
    to at most 1. That bounds both norms.
    """
    totals = dict.fromkeys(_DOUBLINGS, 0)
    for bucket, count in people.items():
        size = float(min(clipping.buckets.edge(bucket) / clipping.bound, 2 ** _DOUBLINGS[-1]))
        mantissa, above = math.frexp(size)
        upper_share = math.floor((2 * mantissa - 1) * WEIGHT_UNIT)
        for doubling, share in ((above - 1, WEIGHT_UNIT - upper_share), (above, upper_share)):
            if size and doubling in totals:
                totals[doubling] += count * share
    unit = PERSON_UNIT * WEIGHT_UNIT
    return tuple(noisy / unit for noisy in accountant.add_noise(list(totals.values()), unit, loss))
