"""dp.margin covers the true value about 95 times in 100: neither much less often, nor by being far too wide."""

import math

import numpy as np
import pytest

from tests.support.noise import seeded

ONE_ROW = "(SELECT id % 20 AS key, * FROM customers) c"
SEVERAL_ROWS = "(SELECT p.id AS key, age, price FROM customers c JOIN products p ON (c.id + p.id) % 3 = 0) c"
CASES = [
    *((each, ONE_ROW) for each in ("count(*)", "count(income)", "sum(age)", "sum(score)", "avg(age)", "avg(income)")),
    *((each, SEVERAL_ROWS) for each in ("count(*)", "sum(age * price)", "avg(age)")),
]


@pytest.mark.parametrize("cells", [500, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("aggregate", "source"), CASES, ids=lambda part: {ONE_ROW: "one", SEVERAL_ROWS: "many"}.get(part)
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
