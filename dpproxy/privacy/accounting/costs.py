"""What a release costs, under either way of accounting."""

from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from dpproxy.amounts import root_down


class Accounting(StrEnum):
    SUM = "sum"
    """Laplace noise, with epsilons added up (basic composition)."""
    ZCDP = "zcdp"
    """Gaussian noise, with rhos added up (zero-concentrated DP; Bun and Steinke 2016)."""


@dataclass(frozen=True)
class Cost:
    """A Laplace release costs an epsilon and a Gaussian one a rho. Either costs a delta too if it selects keys."""

    epsilon: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)
    rho: Fraction = Fraction(0)

    @staticmethod
    def at_price(accounting: Accounting, epsilon: Fraction, delta: Fraction = Fraction(0)) -> "Cost":
        """The cost of a statement under these values of dp.epsilon and dp.delta."""
        cost = Cost(epsilon, delta)
        return cost.concentrated if accounting is Accounting.ZCDP else cost

    @property
    def price(self) -> Fraction:
        """The dp.epsilon that costs this much."""
        return self.epsilon + root_down(2 * self.rho) if self.rho else self.epsilon

    @property
    def loss(self) -> Fraction:
        """The epsilon or the rho, whichever it has."""
        assert not (self.epsilon and self.rho)
        return self.epsilon or self.rho

    @property
    def concentrated(self) -> "Cost":
        """The same under zCDP: an (epsilon, delta)-DP release is delta-approximately (epsilon^2 / 2)-zCDP."""
        return Cost(delta=self.delta, rho=self.rho + self.epsilon**2 / 2)

    def part(self, share: Fraction, delta: Fraction) -> "Cost":
        """That share of the loss, with that delta."""
        return Cost(self.epsilon * share, delta, self.rho * share)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.epsilon + other.epsilon, self.delta + other.delta, self.rho + other.rho)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.epsilon - other.epsilon, self.delta - other.delta, self.rho - other.rho)

    def __bool__(self) -> bool:
        return bool(self.epsilon or self.delta or self.rho)
