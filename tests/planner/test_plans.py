"""The planner against its fixture files, with no database. `cases.py` says how to add a case."""

from dataclasses import fields, is_dataclass, replace

import pytest

from dpproxy.engine.shown_queries import first_queries
from dpproxy.ir.nodes import Col
from dpproxy.privacy.planning.spec import ReleaseSpec
from tests.planner.cases import STALE, all_cases, plan_case, shop_generation
from tests.planner.report import describe, report

CASES = all_cases()
WITH_RELEASES = [name for name, case in CASES.items() if case.sections.get("plan", "").startswith("release")]


@pytest.mark.parametrize("name", CASES)
def test_the_plan_is_as_recorded(name):
    assert "plan" in CASES[name].sections, STALE
    assert report(CASES[name]) == CASES[name].sections["plan"], STALE


def test_only_the_cases_that_say_so_are_refused():
    """Regenerating records whatever happens, so this is what it cannot change."""
    refused = {name for name, case in CASES.items() if case.sections["plan"].startswith("refused")}
    assert refused == {name for name in CASES if name.startswith("refused: ")}


@pytest.mark.parametrize("name", WITH_RELEASES)
def test_the_releases_share_out_exactly_the_price(name):
    price, (_, specs) = CASES[name].price, plan_case(CASES[name])
    assert sum(spec.cost.loss for spec in specs) == price.loss
    assert sum(spec.cost.delta for spec in specs) == price.delta * any(spec.plan.selections for spec in specs)
    for spec in specs:
        assert sum(spec.losses.values()) + spec.key_loss == spec.usable.loss


@pytest.mark.parametrize("name", WITH_RELEASES)
def test_a_spec_comes_back_from_json_whole(name):
    for spec in plan_case(CASES[name])[1]:
        again = ReleaseSpec.from_json(spec.json, shop_generation().catalog)
        assert _contents(again, {}) == _contents(spec, {})
        assert (again.question, describe(again), first_queries(again)) == (
            spec.question,
            describe(spec),
            first_queries(spec),
        )


@pytest.mark.parametrize("gone", ["table", "column"])
def test_a_spec_of_what_is_no_longer_exposed_cannot_be_read(gone):
    catalog, [spec] = shop_generation().catalog, plan_case(CASES["a count and a sum by a declared key"])[1]
    tables = dict(catalog.tables)
    orders = tables.pop(("public", "orders"))
    if gone == "column":
        tables[orders.name] = replace(orders, columns=tuple(each for each in orders.columns if each.name != "total"))
    with pytest.raises(LookupError):
        ReleaseSpec.from_json(spec.json, replace(catalog, tables=tables))


def _contents(value, numbers):
    """Every field with its type, where columns are numbered in the order that they are met."""
    if isinstance(value, Col):
        return numbers.setdefault(value, len(numbers)), value.type, value.source
    if is_dataclass(value):
        return type(value), [_contents(getattr(value, each.name), numbers) for each in fields(value)]
    if isinstance(value, tuple):
        return [_contents(each, numbers) for each in value]
    if isinstance(value, frozenset):
        return {_contents(each, numbers) for each in value}
    return type(value), value
