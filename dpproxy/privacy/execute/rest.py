"""The hidden cells that hold the rows whose keys are on no list. They show whether a sum over groups is the total."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.sql.rows import REST

_SHORT_CHARACTERS = 10_000


def shown_cells(payload: str) -> NoisyRelease:
    """A stored release without its hidden cells. Short ones are kept in memory, as dashboards repeat them."""
    return (_read_short if len(payload) <= _SHORT_CHARACTERS else _read)(payload)


def _read(payload: str) -> NoisyRelease:
    return without_rest(NoisyRelease.from_json(payload))


_read_short = lru_cache(maxsize=256)(_read)


def without_rest(release: NoisyRelease) -> NoisyRelease:
    shown = [number for number, keys in enumerate(release.groups) if REST not in keys]
    return release if len(shown) == len(release.groups) else only_groups(release, shown)


def only_groups(release: NoisyRelease, numbers: Sequence[int]) -> NoisyRelease:
    def narrowed(value: Any) -> Any:
        """Within a statistic, every list has one item for each group."""
        if isinstance(value, list):
            return [value[number] for number in numbers]
        lists = (each.name for each in fields(value) if isinstance(getattr(value, each.name), list))
        return replace(value, **{name: narrowed(getattr(value, name)) for name in lists})

    return replace(
        release,
        groups=narrowed(release.groups),
        sums={name: narrowed(sums) for name, sums in release.sums.items()},
        choices={name: narrowed(values) for name, values in release.choices.items()},
    )
