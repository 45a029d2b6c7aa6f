"""One statement's releases, from their price to their noisy cells: stored, derived or new."""

import asyncio
from dataclasses import replace
from fractions import Fraction

from dpproxy.admin.history import Entry
from dpproxy.engine.compiler import Compiled
from dpproxy.engine.deriving import Derivations, StatementDeriver
from dpproxy.engine.price import specs_at
from dpproxy.engine.prospects import refuse_if_hopeless
from dpproxy.engine.request import Request
from dpproxy.engine.services import Services
from dpproxy.engine.stored_rankings import use_rankings
from dpproxy.pool import Connection
from dpproxy.postprocess.estimates import rows_of_releases
from dpproxy.postprocess.target import TowardsTarget
from dpproxy.privacy.accounting.budgets import Balance, Role
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.execute.statement import Source, StatementReleases

_SEARCHES_ALONE = Fraction(1, 2)
"""From this dp.epsilon up a statement finds its own bounds, so that any other role can share its releases."""


class Releasing:
    def __init__(
        self, services: Services, ledger: Connection, request: Request, compiled: Compiled, role: Role, price: Cost
    ) -> None:
        self.services, self.request, self.compiled, self.role, self.price = services, request, compiled, role, price
        specs, rules = specs_at(price, request, compiled), compiled.generation.rules
        self.releases = StatementReleases(ledger, rules, role.name, request.question.text, compiled.plan, specs)
        self._deriver = StatementDeriver(services.deriver, self.releases, request, compiled)

    @property
    def derivations(self) -> Derivations:
        return self._deriver.found

    async def look_up(self) -> None:
        """Find what is stored and what can be derived. Nothing is paid yet, so EXPLAIN can stop here."""
        await self.releases.look_up(self.request.settings.fresh)
        await self._deriver.settle()
        if not self.derivations.rest:
            await use_rankings(self.releases, self.compiled.sizes, self.request.settings.fresh)

    async def refuse_if_hopeless(self) -> None:
        """dp.fresh is the way to insist."""
        if not self.request.settings.fresh:
            catalog, keep_empty = self.compiled.generation.catalog, self.request.question.keep_empty
            await refuse_if_hopeless(self.releases, catalog, self.compiled.sizes, keep_empty)

    async def as_view(self, text: str) -> None:
        """In place of `look_up`, for the releases of a materialized view."""
        self.releases.specs, self.releases.text = [replace(spec, is_view=True) for spec in self.releases.specs], text
        await self.releases.look_up(fresh=True)

    async def obtain_in_turn(self, entry: Entry, waiting: asyncio.Timeout) -> Balance:
        """For a statement that reads private rows, and so must queue."""
        queue_time = self.compiled.generation.policy.limits.queue_time
        slot = self.services.private_reads.slot(self.role.name, queue_time)
        async with slot, self.services.ledger(long_visit=True) as ledger:
            return await self.obtain(ledger, entry, waiting)

    async def obtain(self, ledger: Connection, entry: Entry, waiting: asyncio.Timeout) -> Balance:
        """Pay for the releases and make the new ones.

        `waiting` is the analyst's statement_timeout. It ends with the debit, as it would then time a read exactly.
        """
        releases, watermark = self.releases, self.services.watermark

        async def before_debit() -> None:
            await watermark.check(ledger)
            waiting.reschedule(None)

        releases.ledger, releases.before_debit = ledger, before_debit
        try:
            await releases.obtain(self._source(), self.request.settings.fresh)
        finally:
            if releases.receipt:
                entry.debited = releases.receipt.statement
                watermark.note(releases.receipt.turn)
        self._deriver.complete()
        return await releases.balance()

    def _source(self) -> Source:
        settings, question, plan, new = (
            self.request.settings,
            self.request.question,
            self.releases.plan,
            self.releases.new,
        )
        attempts = None
        if settings.max_error and new and new[0].target:
            least = Cost.at_price(self.role.budget.accounting, self.role.budget.min_query_epsilon or Fraction(0))
            attempts = TowardsTarget(plan, settings.max_error, new[0].mechanism, least.loss / self.price.loss)
        return Source(
            self.services.upstream,
            self.compiled.generation.catalog,
            question.reading.time_zone,
            self.compiled.listed,
            rows_of_releases(plan, self.releases.made, question.keep_empty),
            self.services.new_noise,
            takes_bounds=not settings.fresh and self.price.price < _SEARCHES_ALONE,
            attempts=attempts,
        )
