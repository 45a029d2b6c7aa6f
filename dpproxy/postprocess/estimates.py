"""A release's columns from its noisy statistics. This is post-processing, which costs no privacy."""

from collections.abc import Mapping
from fractions import Fraction

from dpproxy.ir.literals import write_value
from dpproxy.ir.nodes import Estimate, Expr, Released
from dpproxy.ir.types import BOOL
from dpproxy.ir.walk import uncast
from dpproxy.postprocess.intervals import Estimated, standard_error
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.planning.releases import Plan, ReleasePlan
from dpproxy.privacy.planning.statistics import DistinctCount, Influence
from dpproxy.privacy.sql.printer import ReleasedRows, Row

_NEVER_NEGATIVE = ("count", "var_pop", "var_samp", "stddev_pop", "stddev_samp", "regr_r2")


def rows_of_releases(plan: Plan, made: Mapping[str, NoisyRelease], keep_empty: bool) -> ReleasedRows:
    """For printing what stands above a release. `made` is read when the rows are asked for."""
    by_name = {release.name: release for release in plan.releases}

    def rows(node: Released) -> list[Row]:
        name = plan.served_by[node.name]
        release = made[name]
        cells = _Cells(by_name[name], release, has_rows=node.grouped and not keep_empty)
        groups = range(len(release.groups)) if keep_empty else release.occupied
        return [tuple(cells.write(wanted, group) for wanted in node.estimates) for group in groups]

    return rows


class _Cells:
    def __init__(self, plan: ReleasePlan, release: NoisyRelease, has_rows: bool) -> None:
        """With `has_rows`, only groups that seem to have rows are shown."""
        self.release, self.has_rows = release, has_rows
        self.measures = {measure.name: measure for measure in plan.measures}
        self.influences = {each.name: each for each in plan.statistics if isinstance(each, Influence)}
        self.most_distinct = {
            each.name: _possible_values(each.value) for each in plan.statistics if isinstance(each, DistinctCount)
        }

    def write(self, wanted: Estimate, group: int) -> str | None:
        release, first = self.release, wanted.parts[0]
        match wanted.function:
            case "key":
                return release.groups[group][release.key_names.index(first)]
            case "choice":
                return release.choices[first][group]
            case "unknown":
                return None
            case "stderr":
                return _write_size(standard_error(self.influences[first], release.sums, group))
        if len(wanted.parts) == 1 and not wanted.margin:
            return self._write_number(wanted, release.sums[first].values[group])
        found = Estimated(wanted.function, wanted.parts, release.sums, group)
        value = found.value
        if value is not None and wanted.margin:
            if not wanted.margin.is_end:
                return _write_size(found.margin, is_count=wanted.function == "count")
            value = found.interval[wanted.margin.kind == "high"]
        return None if value is None else self._write_number(wanted, Fraction(value))

    def _write_number(self, wanted: Estimate, value: Fraction) -> str:
        scale = self.measures[wanted.parts[0]].scale if wanted.function == "sum" else None
        return write_value(self._possible(wanted, value), wanted.type, scale)

    def _possible(self, wanted: Estimate, value: Fraction) -> Fraction:
        """The nearest value that the aggregate can have."""
        measure = self.measures.get(wanted.parts[-1])
        if measure and wanted.function in ("sum", "avg"):
            return measure.possible(value, is_mean=wanted.function == "avg")
        if most := self.most_distinct.get(wanted.parts[0]):
            value = min(value, Fraction(most))
        if wanted.function in ("corr", "regr_r2"):
            value = min(max(value, Fraction(-1)), Fraction(1))
        if wanted.function not in _NEVER_NEGATIVE:
            return value
        counts_all = wanted.function == "count" and measure and not measure.conditions and measure.value is None
        # A group that is shown may still be empty, so its interval can reach 0.
        is_low = wanted.margin and wanted.margin.kind == "low"
        return max(value, Fraction(bool(self.has_rows and counts_all and not is_low)))


def _possible_values(value: Expr | None) -> int | None:
    """For a boolean or an enum. A column may have more values than the policy lists."""
    if value is None:
        return None
    kind = uncast(value).type
    return 2 if kind == BOOL else len(kind.labels or ()) or None


def _write_size(error: float | None, is_count: bool = False) -> str | None:
    if error is None:
        return None
    # A count is rounded, so the whole number nearest the margin covers as well.
    return str(round(error)) if is_count else f"{error:.4g}"
