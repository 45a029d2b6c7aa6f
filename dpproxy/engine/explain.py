"""EXPLAIN: the specs that the executor runs, with their price and SQL. It reads no private row and pays nothing."""

import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from dpproxy.amounts import brief
from dpproxy.engine.answer import Engine
from dpproxy.engine.compiler import Compiled
from dpproxy.engine.request import Request
from dpproxy.engine.shown_queries import first_queries
from dpproxy.ir.nodes import Expr
from dpproxy.ir.walk import free_columns, scans
from dpproxy.postprocess.derived.wording import describe_sources
from dpproxy.postprocess.forecast import forecast
from dpproxy.postprocess.wording import describe_cost
from dpproxy.privacy.accounting.accounts import Spending
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.execute.selection import counts_by_weights, selection_loss
from dpproxy.privacy.execute.statement import estimates_of
from dpproxy.privacy.mechanisms.earlier_bounds import BoundEstimate
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.planning.statistics import Centre, Choice, Influence, Measure, Statistic
from dpproxy.privacy.sql.printer import Row

_WIDTH = 116


async def explain(engine: Engine, request: Request, compiled: Compiled, as_json: bool) -> list[Row]:
    plan = compiled.plan
    async with engine.quick_work(request), engine.ledger() as ledger:
        releasing = await engine.price_and_look_up(ledger, request, compiled)
        earlier = estimates_of(await releasing.releases.earlier_bounds())
    budget, releases, found = releasing.role.budget, releasing.releases, releasing.derivations
    owed = sum((Spending.of(releases.owed_for(spec), budget.accounting).total for spec in releases.specs), Cost())
    described = [describe(spec, compiled, spec.name in releases.stored, earlier) for spec in releases.specs]
    misses = list(dict.fromkeys(found.misses.values()))
    if as_json:
        derived = [{"view": each.view, "made_at": each.made_at.isoformat()} for each in found.sources]
        document = {**_amounts(owed), "releases": described, "derived_from": derived, "not_from_views": misses}
        return [(json.dumps(document, indent=2),)]
    if not plan.releases:
        return [("Cost: epsilon 0. The statement reads no private row.",)]
    at_most = "at most " if request.settings.max_error and owed else ""
    account = budget.main if any(release.undated for release in plan.releases) else budget.daily
    lines = [f"Cost: {at_most}{describe_cost(owed, account)}"]
    if found.sources:
        lines.append(f"{'Partly derived' if releases.specs else 'Derived'} from {describe_sources(found.sources)}")
    lines += (f"Not from the view {miss}" for miss in misses)
    for number, release in enumerate(described, 1):
        lines += _lines(number, release)
    return [(line,) for line in lines]


def describe(
    spec: ReleaseSpec, compiled: Compiled, is_stored: bool, earlier: Mapping[str, BoundEstimate]
) -> dict[str, Any]:
    plan, loss_name = spec.plan, spec.mechanism.loss_name
    sizes = [compiled.sizes.get(domain) for domain in plan.domains]
    groups = None if None in sizes else math.prod(size or 0 for size in sizes)
    forecasts = {} if spec.target else forecast(spec, earlier, groups or 1)
    mechanisms: list[dict[str, Any]] = []
    for each in plan.statistics:
        mechanism = {"of": _label(each), loss_name: float(spec.losses[each.name]), "method": _method(spec, each)}
        if noise := forecasts.get(each.name):
            mechanism |= {"noise": str(noise), "margin": noise.margin}
        mechanisms.append(mechanism)
    if spec.key_loss:
        mechanisms.insert(0, {"of": "keys", loss_name: float(spec.key_loss), "method": _key_method(spec)})
    return {
        "tables": sorted({scan.table.name[1] for scan in scans(*plan.roots) if scan.table.is_private}),
        **_amounts(spec.cost),
        "stored": is_stored,
        "unit": "person and day" if len(plan.unit) > 1 else "person",
        "days": sorted(map(str, plan.days)),
        "halved": plan.replaces,
        "groups": groups,
        "selects_keys": bool(plan.selected),
        "mechanisms": mechanisms,
        "sql": [re.sub(r"'\{[^']{200,}\}'::int8", "'{...}'::int8", sql) for sql in first_queries(spec)],
    }


def _amounts(cost: Cost) -> dict[str, float]:
    """Under zCDP the epsilon is the dp.epsilon that costs as much."""
    return {"epsilon": float(cost.price), "delta": float(cost.delta)} | ({"rho": float(cost.rho)} if cost.rho else {})


def _label(statistic: Statistic) -> str:
    def names(*roots: Expr) -> str:
        columns = {col.source.name if col.source else "a computed column" for col in free_columns(*roots)}
        return ", ".join(sorted(columns))

    of, where = names(statistic.value) if statistic.value else "", names(*statistic.conditions)
    return statistic.label + (f" over {of}" if of else "") + (f" (tests {where})" if where and where != of else "")


def _key_method(spec: ReleaseSpec) -> str:
    if ranking := spec.plan.ranking:
        return f"the largest {ranking.length} picked by the exponential mechanism, unless most people have few keys"
    rule = spec.key_rule(spec.plan.selected_keys, selection_loss(spec))
    together = ", in one draw with the count" if counts_by_weights(spec) else ""
    return f"selected by a noisy threshold of about {rule.people} people{together}"


def _method(spec: ReleaseSpec, statistic: Statistic) -> str:
    if isinstance(statistic, Centre):
        return "exponential mechanism; subtracted from the values before they are summed"
    if isinstance(statistic, Choice):
        candidates = "selected values" if statistic.candidates is None else "public candidates"
        return f"exponential mechanism over {candidates}"
    noise = f"discrete {spec.mechanism} noise"
    if isinstance(statistic, Influence):
        return f"{noise} on a sum of squares, bound for each person found privately"
    if not isinstance(statistic, Measure):
        return f"{noise}, bound for each person found privately"
    if statistic.bound is not None:
        return f"{noise}, bound {brief(statistic.bound)} for each person"
    if statistic.bound_from:
        return f"{noise}, bound for each person taken from the count's"
    norm = "L2 " if spec.buckets(statistic).norm == 2 else ""
    centred = "; around a centre if the count is noisy" if statistic.divisor else ""
    return f"{noise}, {norm}bound for each person found privately{centred}"


def _lines(number: int, release: dict[str, Any]) -> Iterator[str]:
    loss = "rho" if "rho" in release else "epsilon"
    delta = f", delta {brief(release['delta'])}" if release["delta"] else ""
    stored = ", stored already" if release["stored"] else ""
    yield f"Release {number} of {', '.join(release['tables'])}: {loss} {brief(release[loss])}{delta}{stored}"
    yield f"  Unit: one {release['unit']}"
    if days := release["days"]:
        halved = (
            "; run at half the epsilon, which doubles the noise, as it joins up a person's days"
            if release["halved"]
            else ""
        )
        yield f"  Paid on each of {len(days)} days, {days[0]} to {days[-1]}{halved}"
    if release["groups"] not in (None, 1):
        yield f"  Groups: {release['groups']:,}, from public keys"
    for each in release["mechanisms"]:
        yield f"  {each['of']}: {loss} {each[loss]:.3g}, {each['method']}"
        if "noise" in each:
            yield f"    Noise (95%): {each['noise']}"
    for sql in release["sql"]:
        yield "  Bounded SQL (its lists of groups and weights are filled in when it runs):"
        for line in sql.splitlines():
            indent = " " * (len(line) - len(line.lstrip()) + 8)
            yield from textwrap.wrap(
                f"    {line}", _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
