"""One limit of (epsilon, delta), what has been spent against it, and what is left. No I/O.

Guarantees: all the releases that `Account.left` could afford, each chosen after seeing the others, are together
(epsilon, delta)-DP. That fixed limit is the promise; a running total is for display.

Why. Under `sum`, epsilons and deltas add up, also when they are chosen adaptively (Rogers and others 2016). Under
`zcdp`, whatever was summed before is first taken off the limits. Half of the remaining delta converts the remaining
epsilon to a limit on rho, and the other half limits the deltas of key selections. Releases whose rhos and deltas stay
within those two are approximately zCDP for the limits (Whitehouse and others 2023), so the zCDP phase is one mechanism
that is DP for the remainder, and it adds to the summed phase. There is no way back, because what zCDP has spent has no
epsilon short of its limit's.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from dpproxy.privacy.accounting.conversion import epsilon_of, largest_rho
from dpproxy.privacy.accounting.costs import Accounting, Cost

_NOTHING = Fraction(0)
_DELTA_WITHOUT_LIMIT = Fraction(1, 10**6)
"""At which rho is shown as an epsilon, where no limit gives a delta."""


@dataclass(frozen=True)
class Spending:
    summed: Cost = field(default_factory=Cost)
    """Epsilon and delta, spent with costs added."""
    concentrated: Cost = field(default_factory=Cost)
    """Rho and delta, spent under zCDP."""

    @staticmethod
    def of(cost: Cost, accounting: Accounting) -> "Spending":
        """Requires: the cost is that of one release, or of one attempt at it."""
        if accounting is Accounting.ZCDP or cost.rho:
            return Spending(concentrated=cost.concentrated)
        return Spending(summed=cost)

    @property
    def total(self) -> Cost:
        return self.summed + self.concentrated

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(self.summed + other.summed, self.concentrated + other.concentrated)

    def __bool__(self) -> bool:
        return bool(self.summed or self.concentrated)


@dataclass(frozen=True)
class Account:
    """A role's or the cap's main budget, or their budget for one day of data. A missing limit counts as 0 here."""

    accounting: Accounting
    epsilon: Fraction | None
    delta: Fraction | None
    spending: Spending = field(default_factory=Spending)

    @cached_property
    def left(self) -> Cost:
        """What may still be spent: an epsilon under `sum`, a rho under `zcdp`, and a delta for selecting keys."""
        epsilon, delta = self._less_summed
        spent = self.spending.concentrated
        if self.accounting is Accounting.SUM:
            return Cost() if spent else Cost(epsilon, delta)
        rho = largest_rho(epsilon, delta / 2)
        return Cost(delta=max(delta / 2 - spent.delta, _NOTHING), rho=max(rho - spent.rho, _NOTHING))

    @cached_property
    def whole(self) -> Cost:
        """What would be left if nothing were spent."""
        return Account(self.accounting, self.epsilon, self.delta).left

    @property
    def share_left(self) -> Fraction:
        return self.left.loss / self.whole.loss if self.whole.loss else _NOTHING

    def statements_left(self, epsilon: Fraction) -> int:
        """At that dp.epsilon."""
        return self.left.loss // Cost.at_price(self.accounting, epsilon).loss

    def after(self, spending: Spending) -> "Account":
        total = self.spending + spending if self.spending else spending
        return Account(self.accounting, self.epsilon, self.delta, total)

    @property
    def shown_spent(self) -> Cost:
        """What is spent as an epsilon and a delta, for display."""
        summed, concentrated = self.spending.summed, self.spending.concentrated
        if not concentrated:
            return summed
        epsilon_limit, delta_limit = self._less_summed
        for_conversion = delta_limit / 2 or _DELTA_WITHOUT_LIMIT
        epsilon = epsilon_of(concentrated.rho, for_conversion)
        if concentrated.rho <= largest_rho(epsilon_limit, for_conversion):
            epsilon = min(epsilon, epsilon_limit)  # both conversions are rounded
        return summed + Cost(epsilon, for_conversion + concentrated.delta)

    @property
    def shown_left(self) -> Cost:
        spent = self.shown_spent
        return Cost(_less(self.epsilon, spent.epsilon), _less(self.delta, spent.delta))

    @property
    def _less_summed(self) -> tuple[Fraction, Fraction]:
        summed = self.spending.summed
        return _less(self.epsilon, summed.epsilon), _less(self.delta, summed.delta)


def _less(limit: Fraction | None, spent: Fraction) -> Fraction:
    return max((limit or _NOTHING) - spent, _NOTHING)
