"""The queries of a release that can be shown before it is made: those that need no noisy value but a list."""

from fractions import Fraction

from dpproxy.privacy.execute.selection import selection_loss
from dpproxy.privacy.mechanisms.clipping import Clipping
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.sql.bounded import key_weights_sql
from dpproxy.privacy.sql.one_pass import one_pass_sql
from dpproxy.privacy.sql.ranking import score_cells_sql
from dpproxy.privacy.sql.rows import PrivateRows, no_rows
from dpproxy.privacy.sql.two_passes import masses_sql, takes_two_passes, weighted_sums_sql


def first_queries(spec: ReleaseSpec) -> list[str]:
    """With empty lists of groups, and in a second pass the weights for a bound of 1."""
    plan, rows, queries = spec.plan, PrivateRows(spec.plan, no_rows), []
    if plan.ranking:
        return [score_cells_sql(rows, each) for each in plan.measures if each.name == plan.ranking.measure]
    if plan.selected:
        rule = spec.key_rule(plan.selected_keys, selection_loss(spec))
        queries.append(key_weights_sql(rows, plan.selected_keys, (), rule))
    if plan.measures and takes_two_passes(spec):
        clippings = {
            each.name: Clipping(spec.buckets(each), Fraction(10**each.scale), spec.losses[each.name])
            for each in plan.measures
        }
        queries += [masses_sql(spec, rows), weighted_sums_sql(spec, rows, [], clippings, remembered=True)]
    elif plan.measures:
        queries.append(one_pass_sql(spec, rows, []))
    return queries
