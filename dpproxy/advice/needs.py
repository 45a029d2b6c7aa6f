"""From the statements that were asked to what views must hold for them, and for their filters' next values."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from fractions import Fraction
from typing import cast

from dpproxy.advice.buckets import Calendar, bucket_of
from dpproxy.advice.shapes import Key, Shape, Total, fewest_keys
from dpproxy.advice.sources import NoViewError, Source, Vocabulary
from dpproxy.ir.catalog import Catalog
from dpproxy.ir.nodes import Call, Case, Cast, Col, Const, Expr, InList, Select
from dpproxy.ir.spans import comparison
from dpproxy.ir.walk import children, conjuncts, free_columns, substitute, uncast
from dpproxy.postprocess.derived.terms import listed_values
from dpproxy.privacy.planning.domains import KeyFinder
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.privacy.planning.statistics import Choice, DistinctCount, Measure, MeasureKind, Purpose
from dpproxy.privacy.planning.summands import summand

_MOST_STEPS = 128
"""A range filter on whole numbers gets a cell for each, if the policy declares no more than this many."""
_LIST_WEIGHT = 0.01
_SETTINGS_TO_TELL = 3
"""A condition that stays through this many settings of a tile's filters is part of the tile."""


@dataclass(frozen=True)
class Tile:
    """What a release asks, but for its filters."""

    source: Source
    keys: frozenset[Key]
    totals: frozenset[Total]
    is_list: bool = False
    """It shows keys and no number, as for the choices of a filter."""


@dataclass(frozen=True)
class Asked:
    statement: str
    times: int
    release: ReleasePlan
    tile: Tile
    filters: frozenset[Expr]


@dataclass(frozen=True, eq=False)
class Need:
    shape: Shape
    weight: float
    """How often it is expected, beside the others."""
    statement: str | None = None
    """None if it stands for settings of the filters that were not seen."""
    release: ReleasePlan | None = None


class Workload:
    def __init__(self, catalog: Catalog, zone: tzinfo | None, may_select: bool) -> None:
        self.catalog, self.zone, self.may_select = catalog, zone, may_select
        self.vocabulary, self.calendar = Vocabulary(), Calendar(zone)
        self._asked: list[Asked] = []
        self._edges = defaultdict[Expr, set[Fraction]](set)

    def add(self, statement: str, times: int, releases: Iterable[ReleasePlan]) -> None:
        """Raises NoViewError, and adds none of the releases, if one of them can come from no view."""
        self._asked += [Asked(statement, times, release, *self._read(release)) for release in releases]

    def _read(self, release: ReleasePlan) -> tuple[Tile, frozenset[Expr]]:
        if release.days:
            raise NoViewError("it reads a table with daily budgets: group by day, and each day is paid for once")
        if release.feeds:
            raise NoViewError("it depends on the result of another aggregate")
        measures = _additive_measures(release)
        rows = self.vocabulary.restate(release)
        keys = [key for value in release.keys for key in self._grouped(substitute(value, rows.renaming))]
        totals = []
        for measure in measures:
            value = _as_written(measure)
            conditions = [substitute(each, rows.renaming) for each in measure.conditions]
            totals += self._totals(rows.source, value and substitute(value, rows.renaming), conditions, keys)
        for condition in rows.filters:
            self._tested(rows.source, condition)
        return Tile(rows.source, fewest_keys(keys), frozenset(totals or [Total()]), not totals), rows.filters

    def needs(self) -> list[Need]:
        by_tile = defaultdict[Tile, list[Asked]](list)
        for each in self._asked:
            by_tile[self._windowed(each)].append(each)
        return [need for tile, asked in by_tile.items() for need in self._needs_of(tile, asked)]

    def domain(self, source: Source, values: Sequence[Expr]) -> Select | None:
        """The public query that lists the values together, if there is one."""
        domains = KeyFinder(self.vocabulary.rows(source, values), self.catalog, self.zone).domains(values)
        return domains[0].query if len(domains) == 1 else None

    def _windowed(self, asked: Asked) -> Tile:
        """With a window on each moment that its filters bound and the policy does not."""
        source, window = asked.tile.source, list[Expr]()
        for moment, edges in self._edges.items():
            is_bounded = isinstance(moment, Col) and self.calendar.is_bounded(moment, asked.filters)
            if is_bounded and not self.domain(source, [Key(moment, "year").value]):
                window += self.calendar.window(moment, edges)
        return replace(asked.tile, source=replace(source, window=frozenset(window)))

    def _needs_of(self, tile: Tile, asked: Sequence[Asked]) -> list[Need]:
        """One for each statement, and one for all the tile's filters at once.

        That one is as likely as a kind of statement that was seen just once (Good 1953). A tile counts by the root of
        its runs, so that one which refreshes itself every minute does not starve the others.
        """
        settings = {each.filters for each in asked}
        constant = frozenset.intersection(*settings)
        is_settled = len(settings) >= _SETTINGS_TO_TELL
        shapes, filtered = [], set[Key]()
        for each in asked:
            keys, where = list(tile.keys), set()
            for condition in each.filters:
                found = self._tested(tile.source, condition)
                is_rule = is_settled and condition in constant
                if found is None or (is_rule and (_excludes(condition) or self._is_dear(tile.source, found))):
                    where.add(condition)
                else:
                    keys += found
                    filtered.update(found)
            shapes.append(Shape(tile.source, fewest_keys(keys), tile.totals, frozenset(where)))

        later = (
            Key(k.subject, self.calendar.likely_unit(k, self._edges[k.subject])) if k.unit else k for k in filtered
        )
        general = Shape(tile.source, fewest_keys([*tile.keys, *later]), tile.totals, shapes[0].where & constant)
        unseen = max(sum(count == 1 for count in Counter(shapes).values()), 1)
        runs = sum(each.times for each in asked)
        scale = math.sqrt(runs) / (runs + unseen) * (_LIST_WEIGHT if tile.is_list else 1)
        needs = [
            Need(shape, each.times * scale, each.statement, each.release)
            for shape, each in zip(shapes, asked, strict=True)
        ]
        return [*needs, Need(general, unseen * scale)]

    def _grouped(self, value: Expr) -> list[Key]:
        """The keys that a GROUP BY of the value needs."""
        if any(map(self._identifies, free_columns(value))) and isinstance(uncast(value), Col):
            raise NoViewError("it groups by a column that tells people apart")
        buckets = _buckets_under(value)
        return [Key(uncast(value))] if buckets is None else buckets

    def _tested(self, source: Source, condition: Expr) -> list[Key] | None:
        """The keys that decide the condition whatever its constants are. None if no keys can."""
        match condition:
            case Call("and" | "or" | "not", parts):
                found = [self._tested(source, part) for part in parts]
                return None if None in found else [key for keys in found for key in keys or ()]
            case InList(subject) | Call("is null", (subject,)):
                is_equality = isinstance(condition, InList)
            case _ if compared := comparison(condition):
                subject, is_equality = compared[0], compared[1] in ("=", "<>")
            case _:
                subject, is_equality = condition, False
        subject = uncast(subject)
        if keys := self._cut_by(subject, condition):
            return keys
        columns = sorted(free_columns(subject), key=lambda col: col.id)
        if _names_undeclared(condition):
            return None
        if all(map(_has_few_values, columns)):
            return [Key(col) for col in columns]
        if not is_equality or any(map(self._identifies, columns)):
            return None
        is_label = subject.type.family in ("text", "integer", "uuid")
        return [Key(subject)] if self.domain(source, [subject]) or (is_label and self.may_select) else None

    def _cut_by(self, subject: Expr, condition: Expr) -> list[Key]:
        """The buckets for a condition on time, or none if it is of another kind."""
        bucket = bucket_of(subject)
        moment = bucket.subject if bucket else subject
        while isinstance(moment, Cast) and moment.arg.type.family == "moment":
            moment = moment.arg
        if moment.type.family == "moment" and (edges := self.calendar.edges(moment, condition)):
            unit = self.calendar.unit_of(moment, edges)
            self._edges[moment] |= edges
            return [Key(moment, unit)]
        is_null_test = isinstance(condition, Call) and condition.name == "is null"
        return [bucket] if bucket and not is_null_test else []

    def _totals(self, source: Source, value: Expr | None, conditions: Iterable[Expr], keys: list[Key]) -> list[Total]:
        """A FILTER or a CASE that listed keys decide is moved to `keys`, so that one total serves all its like."""

        def moved(*tests: Expr) -> bool:
            found = [self._tested(source, test) for test in tests]
            wanted = [key for each in found for key in each or ()]
            if None in found or self._is_dear(source, wanted):
                return False
            keys.extend(wanted)
            return True

        # The count for a mean tests its value for NULL. A key for that would only spread the sum over more cells.
        kept = frozenset(each for each in conditions if _is_not_null(each) or not moved(each))
        if not (isinstance(value, Case) and moved(*(part for when in value.whens for part in conjuncts(when)))):
            return [Total(value, kept)]
        results = [uncast(result) for result in value.results]
        summed = [Total(result, kept) for result in results if not isinstance(result, Const)]
        counts = any(isinstance(result, Const) and float(result.value or 0) for result in results)
        return [*summed, Total(None, kept)] if counts else summed

    def _is_dear(self, source: Source, keys: Iterable[Key]) -> bool:
        """Whether the keys cost much more than the one condition that they decide."""
        return any(_is_number_range(key.subject) or not self.domain(source, [key.value]) for key in keys)

    def _identifies(self, col: Col) -> bool:
        table, name = self.vocabulary.homes[col].scan.table, col.source and col.source.name
        is_via = table.via is not None and table.via.columns == (name,)
        return table.is_private and (name == table.person or (name,) in table.unique_keys or is_via)


def _additive_measures(release: ReleasePlan) -> list[Measure]:
    if any(isinstance(each, Choice) for each in release.statistics):
        raise NoViewError("quantiles, min, max and mode do not add up over cells")
    measures = [measure for measure in release.measures if measure.purpose is Purpose.ANSWER]
    is_distinct = any(measure.kind in (MeasureKind.PEOPLE, MeasureKind.DISTINCT) for measure in measures)
    if is_distinct or any(isinstance(each, DistinctCount) for each in release.statistics):
        raise NoViewError("distinct counts do not add up over cells")
    if release.centres:
        raise NoViewError("spreads and regressions are summed around a centre of their own")
    return measures


def _as_written(measure: Measure) -> Expr | None:
    """The summed value before it was centred and clamped, which a view's own plan does again."""
    value = measure.value
    if value is None:
        return None
    if measure.shift and isinstance(value, Call):
        value = value.args[0]
    return uncast(substitute(value, {summand(col): col for col in free_columns(value) if col.type.is_number}))


def _buckets_under(value: Expr) -> list[Key] | None:
    """The buckets of time that the value is computed from, if it needs nothing else."""
    if bucket := bucket_of(value):
        return [bucket]
    if isinstance(value, Const):
        return []
    parts = [_buckets_under(part) for part in cast(Iterable[Expr], children(value))]
    if not parts or None in parts:
        return None
    buckets = [key for keys in parts for key in keys or ()]
    # A function of the day, such as the weekday, mostly has far fewer values than there are days.
    return None if any(key.unit in ("minute", "hour", "day") for key in buckets) else buckets


def _excludes(condition: Expr) -> bool:
    """As `status <> 'cancelled'` does. As a key it would add up the noise of all the other values' cells."""
    return isinstance(condition, Call) and condition.name in ("<>", "not", "is distinct from")


def _is_not_null(condition: Expr) -> bool:
    match condition:
        case Call("not", (Call("is null"),)):
            return True
    return False


def _names_undeclared(condition: Expr) -> bool:
    """Whether it asks for a value that is missing from its column's list, and so would get no cell."""
    subject, values = listed_values(condition) or (None, set())
    declared = subject.source.values if isinstance(subject, Col) and subject.source else None
    return bool(declared) and not values.issubset(declared or ())


def _has_few_values(col: Col) -> bool:
    column = col.source
    assert column
    if column.values or column.values_from or col.type.name == "bool" or col.type.labels is not None:
        return True
    return _is_number_range(col) and int(column.high or 0) - int(column.low or 0) < _MOST_STEPS


def _is_number_range(value: Expr) -> bool:
    column = value.source if isinstance(value, Col) else None
    return bool(column and value.type.family == "integer" and column.low and column.high and not column.values)
