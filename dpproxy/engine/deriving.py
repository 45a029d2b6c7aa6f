"""Choosing which of a statement's releases are derived from what the role has paid for, and from which.

The choice uses the statement, the role's own budget and releases that it has paid for, so it tells nothing new.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from operator import itemgetter
from typing import Generic, TypeVar
from uuid import UUID, uuid5
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo

from dpproxy.engine.compiler import Compiled
from dpproxy.engine.public_queries import PublicQueries
from dpproxy.engine.request import Request
from dpproxy.engine.sources import Candidate, Sources
from dpproxy.ir import moments
from dpproxy.postprocess.derived.cube import Cube
from dpproxy.postprocess.derived.days import days_of_groups, merge, on_days_only
from dpproxy.postprocess.derived.derive import Derived, derive
from dpproxy.postprocess.derived.match import Match, Wanted, match
from dpproxy.postprocess.derived.noisiness import noisiness
from dpproxy.postprocess.derived.rows import MismatchError
from dpproxy.privacy.accounting.sources import PaidRelease, find_paid
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.statement import StatementReleases
from dpproxy.privacy.planning.by_day import dated_scan, day_key, on_days, with_own_domains
from dpproxy.privacy.planning.definitions import private_tables
from dpproxy.privacy.planning.releases import ReleasePlan
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.sql.printer import Row

_MOST_NOISE = 2
"""Times that of a new release, for an answer from an ordinary stored one while the budget can afford better."""
_MOST_COMPARED = 4

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Piece:
    source: PaidRelease
    derived: Derived
    days: frozenset[date] = frozenset()


@dataclass
class Derivations:
    """By the name of each release of the statement."""

    pieces: dict[str, list[Piece]] = field(default_factory=dict)
    rest: dict[str, ReleaseSpec] = field(default_factory=dict)
    """The release of the days that its pieces lack."""
    misses: dict[str, str] = field(default_factory=dict)
    """Why the nearest view does not give it."""

    @property
    def sources(self) -> list[PaidRelease]:
        return list(dict.fromkeys(piece.source for pieces in self.pieces.values() for piece in pieces))


class _Attempts(Generic[Outcome]):
    """What came of trying stored releases for a plan, kept for as long as the plan is. It must not hold the plan."""

    def __init__(self) -> None:
        self._by_plan: WeakKeyDictionary[ReleasePlan, dict[Hashable, Outcome | MismatchError]] = WeakKeyDictionary()

    async def outcome(self, plan: ReleasePlan, source: Hashable, attempt: Callable[[], Awaitable[Outcome]]) -> Outcome:
        known = self._by_plan.setdefault(plan, {})
        if source not in known:
            try:
                known[source] = await attempt()
            except MismatchError as reason:
                known[source] = MismatchError(str(reason))
        if isinstance(outcome := known[source], MismatchError):
            raise MismatchError(str(outcome))
        return outcome


class Deriver:
    """What all statements share."""

    def __init__(self, queries: PublicQueries) -> None:
        self.queries, self.sources = queries, Sources()
        self.judged, self.derived = _Attempts[float](), _Attempts[Derived]()


class StatementDeriver:
    def __init__(self, shared: Deriver, releases: StatementReleases, request: Request, compiled: Compiled) -> None:
        self.shared, self.releases, self.request, self.compiled = shared, releases, request, compiled
        self.rules, self.catalog = releases.rules, compiled.generation.catalog
        self.zone = moments.find_zone(request.question.reading.time_zone)
        self.found = Derivations()
        self._flattened: dict[ReleasePlan, Wanted] = {}
        self._matches: dict[tuple[ReleasePlan, frozenset[date], UUID], Match] = {}

    async def settle(self) -> None:
        """Take from `releases` those that can be derived, and narrow those that lack only some days."""
        releases = self.releases
        wanted = [spec for spec in releases.specs if not spec.plan.feeds and not spec.target]
        if self.request.settings.fresh or not wanted:
            return
        tables = {table for spec in wanted for table in private_tables(spec.plan)}
        owing = [spec for spec in wanted if releases.owed_for(spec)]
        days, age = releases.plan.days, self.rules.reuse_for
        paid = await find_paid(releases.ledger, releases.role, tables, days, age, recent=bool(owing))
        if not any(each.view for each in paid):
            wanted = owing
        candidates = await self.shared.sources.candidates(releases.ledger, self.catalog, paid) if wanted else []
        zone = self.request.question.reading.time_zone
        candidates = [each for each in candidates if each.spec.time_zone in (None, zone)]
        for spec in wanted if candidates else ():
            await self._settle(spec, candidates)
        if self.found.pieces:
            await releases.look_up(fresh=False)

    def complete(self) -> None:
        """Once the lacking days are released, put them together with the others."""
        releases = self.releases
        for spec in releases.plan.releases:
            if rest := self.found.rest.get(spec.name):
                made, pieces = releases.made.pop(rest.name), self.found.pieces[spec.name]
                days = days_of_groups(spec, made, self.rules.budget_zone, self.zone)
                parts = [*(piece.derived.release for piece in pieces), on_days_only(made, days, rest.plan.days)]
                releases.made[spec.name] = merge(spec, parts)
                releases.ids[spec.name] = _derived_id(spec, pieces)

    async def _settle(self, spec: ReleaseSpec, candidates: Sequence[Candidate]) -> None:
        own = self.releases.stored.get(spec.name)
        since = own.made_at if own and own.paid else None
        # An answer that the role has had is repeated, until a newer view gives it.
        views = [each for each in candidates if each.paid.view and not (since and each.paid.made_at < since)]
        if piece := await self._least_noisy(spec, views):
            return self._take(spec, [piece], piece.derived.release)
        if since:
            return
        if dated_scan(spec.plan) and not spec.plan.centres:
            return await self._settle_by_day(spec, candidates)
        others = [
            each for each in candidates if not (each.paid.view or each.paid.is_old or each.spec.name == spec.name)
        ]
        if (piece := await self._least_noisy(spec, others)) and await self._is_good_enough(spec, [piece]):
            self._take(spec, [piece], piece.derived.release)

    async def _least_noisy(self, spec: ReleaseSpec, candidates: Sequence[Candidate]) -> Piece | None:
        """All views are compared, and other releases a few at a time."""
        fitting: list[tuple[float, Candidate]] = []
        for candidate in candidates:
            with self._noting_a_miss(spec, candidate):
                fitting.append((await self._noisiness(spec.plan, candidate), candidate))
            if candidate is candidates[-1] or (len(fitting) == _MOST_COMPARED and not candidate.paid.view):
                for _, best in sorted(fitting, key=itemgetter(0)):
                    with self._noting_a_miss(spec, best):
                        return Piece(best.paid, await self._derive(spec.plan, frozenset(), best))
                fitting = []
        return None

    @contextmanager
    def _noting_a_miss(self, spec: ReleaseSpec, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except MismatchError as reason:
            if candidate.paid.view and private_tables(candidate.spec.plan) == private_tables(spec.plan):
                self.found.misses[spec.name] = f"{candidate.paid.view}: {reason}"
            elif candidate.paid.view:
                self.found.misses.setdefault(spec.name, f"{candidate.paid.view}: {reason}")

    async def _settle_by_day(self, spec: ReleaseSpec, candidates: Sequence[Candidate]) -> None:
        """The oldest release of each day is taken, so that a day's numbers stay the same from window to window."""
        plan, lacking, pieces = spec.plan, set(spec.plan.days), list[Piece]()
        for candidate in sorted(candidates, key=lambda each: (not each.paid.view, each.paid.made_at)):
            usable = self._usable_days(candidate)
            if candidate.spec.name == spec.name and not candidate.paid.is_old:
                continue  # the same question at another price is asked anew
            # A window may start or end within a day, which its release then holds only in part.
            for days in dict.fromkeys(frozenset(each & lacking) for each in _with_and_without_ends(usable)):
                if days and (piece := await self._piece(spec, days, candidate)):
                    pieces.append(piece)
                    lacking -= days
                    break
        if not pieces:
            return
        if not lacking:
            with suppress(MismatchError):
                if await self._is_good_enough(spec, pieces):
                    self._take(spec, pieces, merge(plan, [piece.derived.release for piece in pieces]))
        elif (
            day_key(plan) is not None
            and not self._feeds_another(spec)
            and all(self._keeps_to_its_days(plan, each) for each in pieces)
        ):
            rest = with_own_domains(on_days(plan, lacking, self.rules.budget_zone), self.catalog, self.zone)
            self.found.pieces[spec.name], self.found.rest[spec.name] = pieces, replace(spec, plan=rest)
            self.releases.specs = [self.found.rest[spec.name] if each is spec else each for each in self.releases.specs]

    async def _piece(self, spec: ReleaseSpec, days: frozenset[date], candidate: Candidate) -> Piece | None:
        try:
            derived = await self._derive(spec.plan, days, candidate)
        except MismatchError:
            return None
        if day_key(spec.plan) is None:
            return Piece(candidate.paid, derived, days)
        # A list of keys can give a release groups on days that it did not read, which hold only noise.
        group_days = days_of_groups(spec.plan, derived.release, self.rules.budget_zone, self.zone)
        within = on_days_only(derived.release, group_days, {*days, None})
        piece = Piece(candidate.paid, replace(derived, release=within), days)
        return piece if await self._is_good_enough(spec, [piece]) else None

    def _usable_days(self, candidate: Candidate) -> set[date]:
        paid, days = candidate.paid, set(candidate.spec.plan.days)
        if paid.view or not paid.is_old:
            return days
        made_on = paid.made_at.astimezone(ZoneInfo(self.rules.budget_zone)).date()
        return {day for day in days if day < made_on}

    def _keeps_to_its_days(self, plan: ReleasePlan, piece: Piece) -> bool:
        return piece.days.issuperset(days_of_groups(plan, piece.derived.release, self.rules.budget_zone, self.zone))

    def _feeds_another(self, spec: ReleaseSpec) -> bool:
        plan = self.releases.plan
        return any(plan.served_by[name] == spec.name for release in plan.releases for name in release.feeds)

    async def _is_good_enough(self, spec: ReleaseSpec, pieces: Sequence[Piece]) -> bool:
        """`pieces` add up to each group, unless the release is keyed by day, when each is judged alone."""
        if all(piece.source.view for piece in pieces) or (len(pieces) > 1 and day_key(spec.plan) is not None):
            return True
        mechanism = spec.mechanism
        for name, loss in spec.losses.items():
            variance = sum(piece.derived.variances.get(name, 0) for piece in pieces)
            if math.sqrt(variance) > _MOST_NOISE * mechanism.deviation * mechanism.unit_scale(loss) * (1 + 1e-9):
                return not await self.releases.can_afford()
        return True

    async def _noisiness(self, plan: ReleasePlan, candidate: Candidate) -> float:
        async def judge() -> float:
            return noisiness(*await self._match(plan, frozenset(), candidate), self.zone)

        return await self.shared.judged.outcome(plan, candidate.paid.id, judge)

    async def _derive(self, plan: ReleasePlan, days: frozenset[date], candidate: Candidate) -> Derived:
        """Of these days alone, if any are given."""

        async def add_up() -> Derived:
            return await derive(*await self._match(plan, days, candidate), self.zone, self._run, self.rules.max_groups)

        return await self.shared.derived.outcome(plan, (candidate.paid.id, days), add_up)

    async def _match(self, plan: ReleasePlan, days: frozenset[date], candidate: Candidate) -> tuple[Match, Cube]:
        key = plan, days, candidate.paid.id
        if key not in self._matches:
            wanted = self._wanted(on_days(plan, days, self.rules.budget_zone) if days else plan, plan.name)
            self._matches[key] = match(wanted, candidate.spec.plan, candidate.flat, self.zone)
        return self._matches[key], await self.shared.sources.cube(self.releases.ledger, candidate)

    def _wanted(self, plan: ReleasePlan, name: str) -> Wanted:
        if plan not in self._flattened:
            uses = defaultdict[str, set[str]](set)
            for estimate in self.releases.plan.estimates[name]:
                for part in estimate.parts:
                    uses[part].add(estimate.function)
            self._flattened[plan] = Wanted.of(plan, uses)
        return self._flattened[plan]

    async def _run(self, sql: str, is_constant: bool) -> list[Row]:
        return await self.shared.queries.rows(sql, self.request.question.reading.time_zone, is_constant)

    def _take(self, spec: ReleaseSpec, pieces: list[Piece], release: NoisyRelease) -> None:
        self.found.pieces[spec.name] = pieces
        self.found.misses.pop(spec.name, None)
        self.releases.settle(spec.name, _derived_id(spec.plan, pieces), release)


def _derived_id(plan: ReleasePlan, pieces: Sequence[Piece]) -> UUID:
    """Only a role that has paid for the same sources can arrive at it, and so find a release that it feeds."""
    return uuid5(pieces[0].source.id, repr((plan.name, [(piece.source.id, sorted(piece.days)) for piece in pieces])))


def _with_and_without_ends(days: set[date]) -> list[set[date]]:
    if not days:
        return []
    return [days, days - {min(days)}, days - {max(days)}, days - {min(days), max(days)}]
