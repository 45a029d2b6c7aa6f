"""A release once it is made: its groups and noisy statistics, as the ledger stores them. All of it is public."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from dpproxy.privacy.execute.occupancy import occupied_groups
from dpproxy.privacy.mechanisms.clipping import NoisySums
from dpproxy.privacy.mechanisms.mechanism import MECHANISMS
from dpproxy.privacy.mechanisms.tails import Clipped, Gauge, Tail
from dpproxy.privacy.sql.printer import Row


@dataclass(frozen=True)
class NoisyRelease:
    key_names: list[str]
    groups: list[Row]
    sums: dict[str, NoisySums]
    choices: dict[str, list[str | None]] = field(default_factory=dict)
    rank_margins: dict[str, float] = field(default_factory=dict)
    """For each quantile: the part of a typical group's rows that its rank may be off by."""
    has_public_keys: bool = False
    people_per_key: int | None = None
    """If keys were selected: about how many people a key needed."""
    bound_estimates: dict[str, dict[str, float] | None] = field(default_factory=dict)
    """By family of measures: what is known of its bound after this release's search."""
    rank_shifts: dict[str, float] = field(default_factory=dict)
    """For each quantile: the most that a group's rank was aimed nearer the median than was asked."""

    def to_json(self) -> str:
        return json.dumps(self, default=_plain, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> "NoisyRelease":
        data = json.loads(text)
        data["groups"] = list(map(tuple, data["groups"]))
        data["sums"] = {name: _read_sums(each) for name, each in data["sums"].items()}
        return NoisyRelease(**data)

    @property
    def left_out(self) -> int:
        """How many groups are not occupied, but for those with a NULL key, which seldom are."""
        return sum(None not in self.groups[group] for group in set(range(len(self.groups))) - set(self.occupied))

    @cached_property
    def occupied(self) -> list[int]:
        return occupied_groups(list(self.sums.values()) if self.has_public_keys else [], self.groups)


def _plain(value: Any) -> Any:
    return {each.name: getattr(value, each.name) for each in fields(value)} if is_dataclass(value) else str(value)


def _read_sums(data: dict[str, Any]) -> NoisySums:
    data |= {name: Fraction(data[name]) for name in ("noise", "bound", "shift")}
    data["values"] = list(map(Fraction, data["values"]))
    data["mechanism"] = MECHANISMS[data["mechanism"]]
    data["clipped"] = data["clipped"] and _read_clipped(data["clipped"])
    return NoisySums(**data)


def _read_clipped(data: dict[str, Any]) -> Clipped:
    if "tail" not in data:
        sizes = (data["likely"], data["least"], data["most"])
        return Clipped(data["kept"], data["groups"], data["one_signed"], sizes=sizes)
    tail, gauge = data["tail"], data["tail"]["gauge"]
    tail["gauge"] = gauge and Gauge(tuple(gauge["people"]), gauge["scale"])
    data["tail"] = Tail(**tail)
    return Clipped(**data)
