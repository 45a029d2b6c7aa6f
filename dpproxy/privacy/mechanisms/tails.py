"""What is known of the people above a clipping bound. All of it is released, and `postprocess/cut_off.py` reads it."""

import math
from dataclasses import dataclass

USUAL_WEIGHT, _HEAVIEST = 0.4, 0.55


@dataclass(frozen=True)
class Gauge:
    """Noisy numbers of people near ..., a quarter of the bound, half of it, the bound, and twice the bound or more."""

    people: tuple[float, ...]
    scale: float


@dataclass(frozen=True)
class Tail:
    """A search aimed to end among `density` people to each factor of e, and its bound was then raised by e^rise."""

    density: float
    evidence: float
    """That density times the search's epsilon. The larger it is, the nearer the search came to its aim."""
    weight: float = USUAL_WEIGHT
    """Below there, people were e times fewer for each factor of e^weight: 1 / index, for a Pareto tail."""
    rise: float = 0
    gauge: Gauge | None = None

    @property
    def rough_excess(self) -> float:
        """What lies above the bound, in bounds, as far as the search alone tells."""
        weight = min(max(self.weight, 0.05), _HEAVIEST)
        return self.density * weight * math.exp(-self.rise / weight) * weight / (1 - weight)


@dataclass(frozen=True)
class Clipped:
    """How all of a measure's groups together were clipped."""

    kept: float
    """The sizes of the released values, added up."""
    groups: int
    one_signed: bool
    """Whether all that was cut off is known to have the sign of what was kept."""
    is_square: bool = False
    unit: float = 0
    """What the values lose for each bound that a person's norm loses."""
    tail: Tail | None = None
    sizes: tuple[float, float, float] | None = None
    """A release that was stored without a tail has the likeliest loss instead, and the ends of its interval."""
