"""A statistical search for an outcome that tells two databases apart better than (epsilon, delta) allows."""

import math
import re
from collections import Counter
from contextlib import suppress

import numpy as np
from scipy import stats

FALSE_ALARMS = 1e-3
_NUMBER = re.compile(r"\d[\d,]*\.?\d*(?:e[-+]?\d+)?")


def violations(first, second, epsilon, delta):
    """The events whose Clopper-Pearson intervals break the promise, given equally many `Seen` from each database."""
    samples = [[dict(_features(seen)) for seen in side] for side in (first, second)]
    events = dict(_events(*samples))
    size, level = len(first), FALSE_ALARMS / (4 * len(events))

    def told_apart(often, seldom):
        if often <= seldom:
            return False
        at_least = stats.beta.ppf(level, often, size - often + 1)
        return at_least > math.exp(epsilon) * stats.beta.isf(level, seldom + 1, size - seldom) + delta

    return [
        f"{name}: {a} and {b} times in {size}"
        for name, (a, b) in events.items()
        if any(told_apart(*pair) for pair in ((a, b), (b, a), (size - a, size - b), (size - b, size - a)))
    ]


def _features(seen):
    """Each is a float, which is compared by size, or a text, which is compared for equality."""
    yield "the error", str(seen.error)
    yield "the number of rows", float(len(seen.rows))
    yield "the order of the first column", str([row[0] for row in seen.rows])
    for r, row in enumerate(seen.rows):
        yield f"a row of {row[0]}", "shown"
        for c, cell in enumerate(row):
            yield f"cell {r},{c}", str(cell)
            yield f"the decimals of cell {r},{c}", float(len(str(cell).partition(".")[2]))
            with suppress(TypeError, ValueError):
                yield f"the value of cell {r},{c}", float(cell)
    told = " ".join(seen.notices)
    yield "the notice", _NUMBER.sub("#", told)
    for position, number in enumerate(_NUMBER.findall(told)):
        yield f"number {position} of the notice", float(number.replace(",", ""))


def _events(first, second):
    for name in sorted({name for each in first + second for name in each}):
        sides = [[each[name] for each in side if name in each] for side in (first, second)]
        pooled = sides[0] + sides[1]
        if isinstance(pooled[0], float):
            for cut in set(np.quantile(pooled, [0.02, 0.1, 0.3, 0.49, 0.7, 0.9, 0.98], method="lower")):
                yield f"{name} > {cut}", [sum(value > cut for value in side) for side in sides]
        else:
            for text in (text for text, times in Counter(pooled).items() if times >= 5):
                yield f"{name} is {text}", [side.count(text) for side in sides]
