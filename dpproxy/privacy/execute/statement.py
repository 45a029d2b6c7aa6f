"""Getting one statement's releases: finding the stored ones, paying for all, and making and storing the others.

Guarantees: a role has been debited for every release in `made`, and for all that those depend on. No private row is
read before that debit is committed, because reading takes an `Accountant`, which takes the debit's receipt.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol
from uuid import UUID, uuid4

from dpproxy.amounts import round_down
from dpproxy.ir.catalog import Catalog
from dpproxy.pool import Connection
from dpproxy.privacy.accounting import releases
from dpproxy.privacy.accounting.bounds import KeptBound, keep_bounds, read_bounds
from dpproxy.privacy.accounting.budgets import Balance, read_balances
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.accounting.debits import Debit, Receipt, can_afford, debit
from dpproxy.privacy.accounting.ledger import ledger_failures
from dpproxy.privacy.accounting.releases import NewRelease, StoredRelease
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.groups import PublicInputs
from dpproxy.privacy.execute.locks import locked_snapshot
from dpproxy.privacy.execute.reading import Rules, private_read
from dpproxy.privacy.execute.release import make_release
from dpproxy.privacy.execute.rest import shown_cells, without_rest
from dpproxy.privacy.execute.upstream import Reader, Upstream
from dpproxy.privacy.mechanisms.accountant import Accountant
from dpproxy.privacy.mechanisms.earlier_bounds import BoundEstimate
from dpproxy.privacy.mechanisms.noise import Noise
from dpproxy.privacy.planning.by_day import day_key
from dpproxy.privacy.planning.definitions import private_tables
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.families import bound_families
from dpproxy.privacy.planning.releases import Plan
from dpproxy.privacy.planning.spec import ReleaseSpec
from dpproxy.privacy.sql.printer import ReleasedRows, Row
from dpproxy.threads import off_the_loop


class Attempts(Protocol):
    """Decides, from released values, how much of the price each attempt at the releases spends."""

    most: int

    def next_share(self, made: Mapping[str, NoisyRelease]) -> Fraction | None:
        """Given the last attempt's releases, which are none at first. None ends the attempts."""


@dataclass(frozen=True)
class Source:
    """Where and how new releases are read."""

    upstream: Upstream
    catalog: Catalog
    time_zone: str
    listed: Mapping[Domain, list[Row]]
    released: ReleasedRows
    new_noise: Callable[[], Noise]
    takes_bounds: bool
    """Whether searches for bounds start from the role's earlier ones."""
    attempts: Attempts | None = None


def estimates_of(kept: Mapping[str, KeptBound]) -> dict[str, BoundEstimate]:
    return {family: BoundEstimate(**each.estimate) for family, each in kept.items() if each.estimate}


class StatementReleases:
    def __init__(
        self, ledger: Connection, rules: Rules, role: str, text: str, plan: Plan, specs: Sequence[ReleaseSpec]
    ) -> None:
        self.ledger, self.rules, self.role, self.text, self.plan, self.specs = ledger, rules, role, text, plan, specs
        self.ids: dict[str, UUID] = {}
        self.stored: dict[str, StoredRelease] = {}
        self.made: dict[str, NoisyRelease] = {}
        self.receipt: Receipt | None = None
        """The latest, if anything was debited."""
        self.paid = Cost()
        self.balance_at_start: Balance | None = None
        self.before_debit: Callable[[], Awaitable[None]] | None = None
        self._with_rest: dict[str, NoisyRelease] = {}

    @property
    def new(self) -> list[ReleaseSpec]:
        return [spec for spec in self.specs if spec.name not in self.stored]

    def owed_for(self, spec: ReleaseSpec) -> Cost:
        stored = self.stored.get(spec.name)
        return spec.cost if stored is None else Cost() if stored.paid else stored.cost

    async def look_up(self, fresh: bool) -> None:
        """Find the stored releases, and give each of the others an id. Nothing is paid yet."""
        self.stored = {}
        for spec in self.specs:
            found = (
                None
                if fresh
                else await releases.find_release(self.ledger, self.role, self._key(spec), self.rules.reuse_for)
            )
            self.ids[spec.name] = found.id if found else uuid4()
            if found:
                self.stored[spec.name] = found

    def settle(self, name: str, release_id: UUID, release: NoisyRelease) -> None:
        """Take a release as given. Requires: it follows from what the role has paid for, and its id names just that."""
        self.specs = [spec for spec in self.specs if spec.name != name]
        self.stored.pop(name, None)
        self.ids[name], self.made[name] = release_id, release

    async def obtain(self, source: Source, fresh: bool) -> None:
        """Fill `made`, after `look_up`. Identical statements that race take turns, and so pay once."""
        waits = bool(self.new) and not fresh
        try:
            if waits:
                await releases.lock_questions(self.ledger, (spec.question for spec in self.new), self.rules.read_time)
                await self.look_up(fresh=False)
                self.balance_at_start = None  # whoever had the turn has paid
            self.made |= {name: shown_cells(each.payload) for name, each in self.stored.items()}
            unpaid = [spec for spec in self.specs if spec.name in self.stored and self.owed_for(spec)]
            for_stored = [self._debit(spec, self.owed_for(spec), cap_cost=Cost()) for spec in unpaid]
            if self.new:
                await self._make_new(source, for_stored)
            elif for_stored:
                await self._pay(for_stored)
            await self._keep_bounds([*unpaid, *self.new])
        finally:
            if waits and not self.ledger.closed:
                await releases.unlock_questions(self.ledger)

    async def can_afford(self) -> bool:
        """Whether the role's own budget can pay for all that is owed."""
        debits = [self._debit(spec, self.owed_for(spec), cap_cost=Cost()) for spec in self.specs]
        return can_afford(await self.balance(), debits)

    async def balance(self) -> Balance:
        """The role's, with the days that the statement reads."""
        if self.receipt and self.plan.days <= self.receipt.balance.on_days.keys():
            return self.receipt.balance
        if self.balance_at_start and not self.receipt:
            return self.balance_at_start
        return (await read_balances(self.ledger, [self.role], self.rules.budget_zone, self.plan.days))[self.role]

    async def earlier_bounds(self) -> dict[str, KeptBound]:
        """By family, those that the role has paid for and that the new releases could start from."""
        families = {family for spec in self.new for family in bound_families(spec).values()}
        return await read_bounds(self.ledger, self.role, families) if families and self.rules.reuse_for else {}

    async def _make_new(self, source: Source, for_stored: list[Debit]) -> None:
        kept = await self.earlier_bounds() if source.takes_bounds else {}
        inputs = PublicInputs(source.released, source.listed, estimates_of(kept), self.rules.max_groups)

        async with (
            source.upstream.reader(source.time_zone) as reader,
            locked_snapshot(reader, [spec.plan for spec in self.new], self.rules.lock_time),
        ):
            # Under the locks, as what they waited for may have been a migration.
            await reader.check_tables(source.catalog, self.plan.tables)
            if source.attempts:
                costs = await self._attempt_in_turn(source, source.attempts, reader, inputs, for_stored)
            else:
                costs = {spec.name: spec.cost for spec in self.new}
                debits = [*for_stored, *(self._debit(spec, spec.cost, spec.cost) for spec in self.new)]
                await self._read(self.new, await self._pay(debits), reader, inputs, source)
            # Outside the snapshot, to see today's definitions, but before a waiting migration gets the locks.
            async with source.upstream.reader(source.time_zone) as onlooker:
                await onlooker.check_tables(source.catalog, self.plan.tables)

        for spec in self.new:
            if self.rules.reuse_for or spec.is_view:
                bounds_from = {kept[family].release for family in bound_families(spec).values() if family in kept}
                await self._store(spec, costs[spec.name], list(bounds_from))

    async def _store(self, spec: ReleaseSpec, cost: Cost, bounds_from: list[UUID]) -> None:
        made = self._with_rest[spec.name]
        payload = await off_the_loop(len(made.groups) * len(made.sums), made.to_json)
        release = NewRelease(
            self.ids[spec.name],
            self._key(spec),
            cost,
            payload,
            spec.json,
            bounds_from,
            tables=[] if spec.target or spec.plan.feeds else private_tables(spec.plan),
            days=sorted(spec.plan.days),
            by_day=not spec.target and not spec.plan.feeds and day_key(spec.plan) is not None,
        )
        await releases.store_release(self.ledger, self.role, self.rules.budget_zone, release)

    async def _attempt_in_turn(
        self, source: Source, attempts: Attempts, reader: Reader, inputs: PublicInputs, for_stored: list[Debit]
    ) -> dict[str, Cost]:
        """Returns what each release has cost the role in all, which is at most its price.

        The role must be able to afford the whole price. The cap pays all of it at once: what the attempts really cost
        tells of their values, and other roles could read that off the cap's refusals.
        """
        spent = {spec.name: Cost() for spec in self.new}
        for attempt in range(attempts.most):
            share = attempts.next_share({spec.name: self.made[spec.name] for spec in self.new if attempt})
            if share is None:
                break
            parts, debits, reserve = [], [] if attempt else [*for_stored], []
            for spec in self.new:
                cost = spec.cost.part(share, round_down(spec.cost.delta / attempts.most))
                spent[spec.name] += cost
                assert spent[spec.name].loss <= spec.cost.loss, "the attempts would pass the price"
                parts.append(replace(spec, cost=cost))
                debits.append(self._debit(spec, cost, cap_cost=Cost() if attempt else spec.cost))
                reserve.append(self._debit(spec, spec.cost - spent[spec.name], cap_cost=Cost()))
            await self._read(parts, await self._pay(debits, reserve), reader, inputs, source)
        return spent

    async def _pay(self, debits: Sequence[Debit], reserve: Sequence[Debit] = ()) -> Receipt:
        entry = self.receipt.statement if self.receipt else self.text
        with ledger_failures():
            if self.before_debit:
                await self.before_debit()
            self.receipt = await debit(self.ledger, self.rules.budget_zone, self.role, entry, debits, reserve)
        self.paid += self.receipt.cost
        return self.receipt

    async def _read(
        self, specs: Sequence[ReleaseSpec], receipt: Receipt, reader: Reader, inputs: PublicInputs, source: Source
    ) -> None:
        """The only place where private rows are read."""
        async with private_read(self.ledger, self.role, self.rules):
            for spec in specs:
                accountant = Accountant(receipt, self.ids[spec.name], spec.plan.replaces, source.new_noise())
                self._with_rest[spec.name] = await make_release(spec, accountant, reader, inputs)
                self.made[spec.name] = without_rest(self._with_rest[spec.name])

    async def _keep_bounds(self, paid_for: Sequence[ReleaseSpec]) -> None:
        for spec in paid_for if self.rules.reuse_for else ():
            if estimates := self.made[spec.name].bound_estimates:
                await keep_bounds(self.ledger, self.role, self.ids[spec.name], estimates)

    def _key(self, spec: ReleaseSpec) -> str:
        return spec.key([self.ids[self.plan.served_by[name]] for name in spec.plan.feeds])

    def _debit(self, spec: ReleaseSpec, cost: Cost, cap_cost: Cost) -> Debit:
        is_new = spec.name not in self.stored
        return Debit(self.ids[spec.name], self._key(spec), cost, cap_cost, spec.plan.days, spec.plan.undated, is_new)
