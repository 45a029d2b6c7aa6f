"""One release, whole: the executor runs this value, EXPLAIN prints it, and its price and stored key come from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from uuid import UUID

from dpproxy.ir.catalog import Catalog
from dpproxy.ir.fingerprint import digest
from dpproxy.ir.nodes import Expr
from dpproxy.ir.serial import Codec
from dpproxy.privacy.accounting.costs import Cost
from dpproxy.privacy.mechanisms.clipping import Buckets
from dpproxy.privacy.mechanisms.keys import KeyRule, key_rule
from dpproxy.privacy.mechanisms.mechanism import Mechanism, mechanism_for
from dpproxy.privacy.planning import statistics
from dpproxy.privacy.planning.definitions import may_leave_rows_out
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.releases import Ranking, ReleasePlan
from dpproxy.privacy.planning.statistics import Centre, Measure

FORMAT = 4
"""Part of the key of each stored release. Raise it when a stored spec or its cells would mean something else."""


@dataclass(frozen=True, eq=False)
class ReleaseSpec:
    plan: ReleasePlan
    cost: Cost
    """What is debited. It also says which mechanism adds the noise."""
    definitions: str
    """A digest of what it takes from the policy and the catalog."""
    time_zone: str | None = None
    """The session's, if the plan depends on it."""
    feeds_keep_empty: bool | None = None
    """Whether the releases that feed it give their empty groups too, if it has any."""
    target: str | None = None
    """Under dp.max_error: the target and the role. The cost then tells of the value, so no other role may find it."""
    is_view: bool = False

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def mechanism(self) -> Mechanism:
        return mechanism_for(self.cost)

    @cached_property
    def question(self) -> str:
        """Everything that decides what it holds, but for the noisy values of the releases that feed it."""
        circumstances = (self.definitions, self.time_zone, self.feeds_keep_empty, self.target, self.is_view)
        return digest(FORMAT, self.name, self.plan.selected, self.cost, circumstances)

    def key(self, feeds: Sequence[UUID]) -> str:
        """What it is stored under."""
        return digest(self.question, list(feeds))

    @cached_property
    def usable(self) -> Cost:
        """What its mechanisms may spend, each of which protects adding or removing one unit."""
        return self.mechanism.for_replacement(self.cost) if self.plan.replaces else self.cost

    @cached_property
    def losses(self) -> dict[str, Fraction]:
        """By statistic. With `key_loss` they add up to the usable loss."""
        weights = {each.name: each.weight for each in self.plan.statistics}
        total = sum(weights.values())
        return {name: (self.usable.loss - self.key_loss) * weight / total for name, weight in weights.items()}

    @property
    def key_loss(self) -> Fraction:
        return self.usable.loss * self.plan.key_share

    def key_rule(self, values: Sequence[Expr], loss: Fraction) -> KeyRule:
        """For one of the plan's selections, which share delta equally."""
        return key_rule(self.mechanism, loss, self.usable.delta / self.plan.selections, self.plan.is_fixed(*values))

    def keeps_rest(self, domain: Domain) -> bool:
        """Whether rows whose keys the domain does not list go to hidden cells, so that groups can be added up later.

        Those rows use up their people's bounds, which for selected keys is worth it only in a view.
        """
        adds_up = all(isinstance(each, Measure | Centre) for each in self.plan.statistics) and bool(self.plan.measures)
        return (
            adds_up
            and not self.plan.ranking
            and may_leave_rows_out(self.plan, domain)
            and (self.is_view or not self.plan.selected)
        )

    def buckets(self, measure: Measure) -> Buckets:
        """The grid and the norm in which a person's contribution to the measure is bounded.

        With one group to a person the norms are equal, and L1 is quicker. Ranks and their counts are always in L1.
        """
        sizes_ranks = any(choice.size == measure.name for choice in self.plan.choices)
        return Buckets(measure.scale, 1 if self.plan.one_group or sizes_ranks else self.mechanism.norm)

    @cached_property
    def json(self) -> str:
        return _CODEC.dumps(self)

    @staticmethod
    def from_json(text: str, catalog: Catalog) -> "ReleaseSpec":
        """Raises LookupError if a table or a column that it reads is no longer exposed."""
        spec = _CODEC.loads(text, catalog)
        assert isinstance(spec, ReleaseSpec)
        return spec


_CODEC = Codec([ReleaseSpec, ReleasePlan, Ranking, Domain, Cost, *vars(statistics).values()])
