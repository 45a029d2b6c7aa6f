"""dp.margin covers the true value about 95 times in 100: neither much less often, nor by being far too wide."""

import math

import numpy as np
import pytest

from tests.support.noise import seeded

ONE_ROW = "(SELECT id % 20 AS key, * FROM customers) c"
SEVERAL_ROWS = "(SELECT p.id AS key, age, price FROM customers c JOIN products p ON (c.id + p.id) % 3 = 0) c"
QUICK = [("count(*)", ONE_ROW), ("sum(score)", ONE_ROW), ("avg(age)", ONE_ROW), ("sum(age * price)", SEVERAL_ROWS)]
MORE = [
    *((each, ONE_ROW) for each in ("count(income)", "sum(age)", "avg(income)")),
    *((each, SEVERAL_ROWS) for each in ("count(*)", "avg(age)")),
]


@pytest.mark.parametrize(
    ("aggregate", "source", "cells"),
    [*((*case, 500) for case in QUICK), *(pytest.param(*case, 5000, marks=pytest.mark.slow) for case in QUICK + MORE)],
    ids={ONE_ROW: "one row", SEVERAL_ROWS: "several rows"}.get,
)
def test_coverage(shop, aggregate, source, cells):
    with shop.plain() as plain:
        truth = dict(plain.execute(f"SELECT key, {aggregate}::float8 FROM {source} GROUP BY 1").fetchall())
    shop.new_noise, errors = seeded(aggregate), []
    with shop.connect(fresh="on", epsilon=1) as session:
        for _ in range(cells // len(truth)):
            rows = session.execute(f"SELECT key, {aggregate}::float8, dp.margin({aggregate}) FROM {source} GROUP BY 1")
            errors += (abs(value - truth[key]) / margin for key, value, margin in rows if key in truth)
    assert len(errors) > 0.9 * cells
    assert np.mean(np.array(errors) <= 1) > 0.95 - 4 * math.sqrt(0.95 * 0.05 / len(errors))
    assert np.mean(np.array(errors) <= 0.5) < 0.92
