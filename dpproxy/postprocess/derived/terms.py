"""Each statistic of a statement as a sum of a stored release's statistics over some of its cells."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import tzinfo
from fractions import Fraction

from dpproxy.ir import moments
from dpproxy.ir.nodes import FALSE, TRUE, Call, Case, Col, Const, Expr, InList
from dpproxy.ir.ranges import Range, Ranges, constant_value, shift_zone, truncation_zone
from dpproxy.ir.spans import allowed_spans, comparison
from dpproxy.ir.types import BOOL, Type
from dpproxy.ir.walk import free_columns, uncast
from dpproxy.postprocess.derived.calendar import rising_steps
from dpproxy.postprocess.derived.restate import Restater
from dpproxy.postprocess.derived.rows import MismatchError, Side
from dpproxy.privacy.planning.statistics import Choice, DistinctCount, Measure, MeasureKind, Purpose, Statistic

_MOST_SPANS = 400  # past this many, `allowed_spans` gives their hull
_IGNORED_FIELDS = ("name", "label", "value", "conditions", "weight", "size", "candidates")


@dataclass(frozen=True)
class Term:
    stored: Statistic
    conditions: tuple[Expr, ...]
    """Over the keys. They pick the cells."""
    factor: Fraction = Fraction(1)


class TermFinder:
    def __init__(self, restater: Restater, zone: tzinfo | None) -> None:
        self.restater, self.zone = restater, zone
        self.stored, self.asked = restater.alignment.stored, restater.alignment.asked
        self._centres: dict[str, str] = {}
        """For each of the statement's centres, the stored one that stands for it."""

    def require_rows(self, further: Sequence[Expr]) -> None:
        """Raise unless the release has all the rows that pass the statement's conditions and these."""
        wanted = [*self.asked.conditions, *further]
        for condition in self.stored.conditions:
            if not self._is_implied(condition, wanted):
                names = sorted(col.source.name for col in free_columns(condition) if col.source)
                raise MismatchError(
                    f"its own filter on {', '.join(names) or 'the rows'} leaves out some that are asked for"
                )

    def terms(self, statistic: Statistic, uses: Collection[str]) -> list[Term]:
        """`uses` are the functions that the statement computes from it."""
        inlined = self.asked.flat.inlined
        conditions = list(map(inlined, statistic.conditions))
        if not isinstance(statistic, Measure | Choice | DistinctCount):
            raise MismatchError(f"it cannot give the {statistic.label}")
        if isinstance(statistic, Measure) and statistic.kind is MeasureKind.SUM and set(uses) <= {"sum", "avg"}:
            return self._sum(inlined(_before_shift(statistic)), conditions)
        form = _form(statistic, self.asked)
        is_answer = not isinstance(statistic, Measure) or statistic.purpose is Purpose.ANSWER
        alike = (each for each in self._statistics(is_answer) if _form(each, self.stored) == form)
        term = self._first_term(
            (each for each in alike if self._keeps_centres(statistic, each)), conditions, statistic.label
        )
        self._centres.update(_paired_centres(statistic, term.stored))
        return [term]

    def presence(self) -> list[Term]:
        """Any count of all the rows or people, to tell the groups that have some from the others."""
        counts = (each for each in self.restater.stored.measures if each.value is None and not each.conditions)
        return [self._first_term(counts, [], "count")]

    def _keeps_centres(self, asked: Statistic, stored: Statistic) -> bool:
        """A spread is right around any centre, but only if all of its sums are around the same one."""
        return all(self._centres.get(mine, theirs) == theirs for mine, theirs in _paired_centres(asked, stored))

    def _statistics(self, for_answer: bool = True) -> Iterator[Statistic]:
        """A count that was clipped loosely as a helper is not the analyst's."""
        for each in self.restater.stored.statistics:
            if not (for_answer and isinstance(each, Measure) and each.purpose is not Purpose.ANSWER):
                yield each

    def _sum(self, value: Expr, conditions: list[Expr]) -> list[Term]:
        value = uncast(value)
        digest, inlined = self.asked.digest(value), self.stored.flat.inlined
        sums = (each for each in self._statistics() if isinstance(each, Measure) and _is_plain_sum(each))
        alike = [each for each in sums if self.stored.digest(uncast(inlined(_before_shift(each)))) == digest]
        match value:
            case _ if alike:
                uncentred_first = sorted(alike, key=lambda each: bool(each.factors or each.shift))
                return [self._first_term(iter(uncentred_first), conditions, "sum")]
            case Const(None):
                return []
            case Const() if (number := constant_value(value)) is not None:
                counts = (
                    each for each in self._statistics() if isinstance(each, Measure) and each.kind is MeasureKind.ROWS
                )
                return _times([self._first_term(counts, conditions, "count of rows")], number) if number else []
            case Case(whens, results):
                arms = (
                    Case(whens, tuple(TRUE if at == place else FALSE for at in range(len(results))), BOOL)
                    for place in range(len(results))
                )
                return [
                    term
                    for arm, result in zip(arms, results, strict=True)
                    for term in self._sum(result, [*conditions, arm])
                ]
            case Call("*", (Const() as factor, other) | (other, Const() as factor)) if number := constant_value(factor):
                return _times(self._sum(other, conditions), number)
        names = sorted(col.source.name for col in free_columns(value) if col.source)
        raise MismatchError(f"it lacks that sum over {', '.join(names) or 'a computed column'}")

    def _first_term(self, candidates: Iterator[Statistic], conditions: list[Expr], label: str) -> Term:
        wanted, problem = [*self.asked.conditions, *conditions], MismatchError(f"it lacks that {label}")
        for candidate in candidates:
            own = list(map(self.stored.flat.inlined, candidate.conditions))
            if all(self._is_implied(condition, wanted) for condition in own):
                had = set(map(self.stored.digest, (*self.stored.conditions, *own)))
                try:
                    self.require_rows(conditions)
                    further = [each for each in wanted if self.asked.digest(each) not in had]
                    return Term(candidate, tuple(map(self.restater.restate, further)))
                except MismatchError as error:
                    problem = error
        raise problem

    def _is_implied(self, condition: Expr, wanted: Sequence[Expr]) -> bool:
        """Whether a condition of the stored release holds in every row that the wanted conditions let through."""
        if self.stored.digest(condition) in set(map(self.asked.digest, wanted)):
            return True
        if listed := listed_values(condition):
            subject, values = self.stored.digest(listed[0]), listed[1]
            narrower = filter(None, map(listed_values, wanted))
            if any(self.asked.digest(other) == subject and others <= values for other, others in narrower):
                return True
        return self._is_within_range(condition, wanted)

    def _is_within_range(self, condition: Expr, wanted: Sequence[Expr]) -> bool:
        """Whether every value that the wanted conditions leave to the condition's subject passes it."""
        subject, passing = _exact_spans(condition, self.zone) or (None, [])
        if subject is None or len(columns := free_columns(subject)) != 1:
            return False
        [column] = columns

        def passes(span: Range) -> bool:
            ranges = Ranges(lambda expr: span if expr == column else Range(), self.zone, calendar=True)
            # A function of an unbounded moment may be NULL, which passes no condition.
            is_present = subject == column or (subject.type.family == "moment" and span.is_bounded)
            return is_present and span != Range() and any(map(self._values(subject, ranges).within, passing))

        same = (col for col in free_columns(*wanted) if self.asked.names[col] == self.stored.names[column])
        return any(all(map(passes, allowed_spans(col, wanted, self.zone))) for col in same)

    def _values(self, subject: Expr, ranges: Ranges) -> Range:
        """Its range, ending where the last day or truncated unit starts."""
        span = ranges.of(subject)
        if not moments.is_ordinary(span.high) or subject.type.family != "moment":
            return span
        match subject:
            case _ if subject.type.name == "date":
                return Range(span.low, Fraction(span.high // moments.DAY * moments.DAY))
            case Call("date_trunc", (Const(str(unit)), *_)) if unit in moments.UNITS:
                zone = truncation_zone(subject, self.zone)
                return Range(span.low, moments.floor(Fraction(span.high), unit, zone)) if zone else span
        return span


def _exact_spans(condition: Expr, zone: tzinfo | None) -> tuple[Expr, list[Range]] | None:
    """For a whole number or a moment against constants: the subject, and just the values that pass."""
    if isinstance(condition, Call) and condition.name == "or":
        arms = [found for arm in condition.args if (found := _exact_spans(arm, zone))]
        if len(arms) < len(condition.args) or len({subject for subject, _ in arms}) > 1:
            return None
        return arms[0][0], [span for _, spans in arms for span in spans]
    if isinstance(condition, InList):
        subject, constants = condition.arg, [Const(value, condition.element) for value in condition.values]
    elif (compared := comparison(condition)) and compared[1] != "<>":
        subject, constants = compared[0], [compared[2]]
    else:
        return None
    kind = subject.type
    readable = len(constants) <= _MOST_SPANS and all(_is_one_value(each, kind, zone) for each in constants)
    is_steady = isinstance(subject, Col) or isinstance([subject, *rising_steps(subject)][-1], Col)
    if readable and is_steady and kind.family in ("moment", "integer"):
        return subject, allowed_spans(subject, [condition], zone)
    return None


def _is_one_value(constant: Const, kind: Type, zone: tzinfo | None) -> bool:
    """Whether it is known exactly as a value of that kind. Near a change of the clocks a local time is not."""
    value = constant_value(constant)
    if value is None or constant.type.family != kind.family:
        return False
    if (constant.type.name == "timestamptz") == (kind.name == "timestamptz"):
        return True
    shifted = shift_zone(Range(value, value), zone, to_local=constant.type.name == "timestamptz")
    return shifted.low == shifted.high


def listed_values(condition: Expr) -> tuple[Expr, set[str | None]] | None:
    """What the condition requires to be one of a list of constants, and their texts."""
    match condition:
        case InList(subject, values):
            return uncast(subject), set(values) - {None}
        case Call("or", arms):
            found = [listed for listed in map(listed_values, arms) if listed]
            if len(found) == len(arms) and len({subject for subject, _ in found}) == 1:
                return found[0][0], {value for _, values in found for value in values}
    match comparison(condition):
        case (subject, "=", constant):
            return uncast(subject), {constant.value}
    return None


def _times(terms: list[Term], factor: Fraction) -> list[Term]:
    return [Term(term.stored, term.conditions, term.factor * factor) for term in terms]


def _is_plain_sum(measure: Measure) -> bool:
    """A product that was released around centres is another sum, and no shift turns it back."""
    return measure.kind is MeasureKind.SUM and len(measure.factors) <= 1


def _paired_centres(asked: Statistic, stored: Statistic) -> list[tuple[str, str]]:
    if not (isinstance(asked, Measure) and isinstance(stored, Measure)):
        return []
    return [(mine, theirs) for (_, mine), (_, theirs) in zip(asked.factors, stored.factors, strict=True)]


def _before_shift(measure: Measure) -> Expr:
    """The value without the middle of its declared range taken off."""
    assert measure.value
    return uncast(measure.value.args[0]) if measure.shift and isinstance(measure.value, Call) else measure.value


def _form(statistic: Statistic, side: Side) -> tuple[object, ...]:
    """Equal for statistics that are the same function of the rows that they count."""
    value = side.digest(statistic.value and side.flat.inlined(statistic.value))
    if isinstance(statistic, Measure):
        factors = [side.digest(side.flat.inlined(factor)) for factor, _ in statistic.factors]
        return statistic.kind, value, factors, statistic.shift
    details = (getattr(statistic, each.name) for each in fields(statistic) if each.name not in _IGNORED_FIELDS)
    return type(statistic), value, *details
