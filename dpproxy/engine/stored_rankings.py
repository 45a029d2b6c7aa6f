"""Putting rankings in the place of a statement's full releases, unless a stored release answers it.

Only public facts and releases that the role has paid for are used, and no private row is read.
"""

from collections.abc import Mapping
from dataclasses import replace

from dpproxy.privacy.accounting.releases import StoredRelease
from dpproxy.privacy.accounting.sources import read_by_key
from dpproxy.privacy.execute.cells import NoisyRelease
from dpproxy.privacy.execute.rest import shown_cells
from dpproxy.privacy.execute.statement import StatementReleases
from dpproxy.privacy.planning.domains import Domain
from dpproxy.privacy.planning.rankings import LONGEST_RANKING, useful_rankings, with_ranking
from dpproxy.privacy.planning.releases import Ranking
from dpproxy.privacy.planning.spec import ReleaseSpec

_FULL_FROM = 10
"""From this epsilon up, noise no longer hides the largest groups of a full release."""


async def use_rankings(releases: StatementReleases, sizes: Mapping[Domain, int], fresh: bool) -> None:
    """After `releases.look_up`. Changes their plan and specs, and looks them up again."""
    for name, wanted in useful_rankings(releases.plan, sizes).items():
        full = next((spec for spec in releases.specs if spec.name == name), None)
        if full is None or full.is_view or full.cost.price >= _FULL_FROM or _has_rows(releases.stored.get(name)):
            continue
        ranking = wanted if fresh else await _stored_ranking(releases, full, wanted) or wanted
        releases.plan, ranked = with_ranking(releases.plan, full.plan, ranking)
        releases.specs = [replace(full, plan=ranked) if spec is full else spec for spec in releases.specs]
        del releases.ids[name]
        await releases.look_up(fresh)


def _has_rows(stored: StoredRelease | None) -> bool:
    """Only for a role that has paid may anything depend on that."""
    return bool(stored and stored.paid and shown_cells(stored.payload).occupied)


async def _stored_ranking(releases: StatementReleases, full: ReleaseSpec, wanted: Ranking) -> Ranking | None:
    """The shortest that the role has paid for and that has all the groups that the wanted one would have.

    A shorter one does if it ran out of keys, or became a full release.
    """
    feeds = [releases.ids[releases.plan.served_by[name]] for name in full.plan.feeds]
    rankings = (replace(wanted, length=length) for length in range(1, LONGEST_RANKING + 1))
    by_key = {replace(full, plan=replace(full.plan, ranking=each)).key(feeds): each for each in rankings}
    payloads = await read_by_key(releases.ledger, releases.role, by_key, releases.rules.reuse_for)
    paid_for = {by_key[key]: payload for key, payload in payloads.items()}
    for ranking in sorted(paid_for, key=lambda each: (each.length < wanted.length, each.length)):
        if ranking.length >= wanted.length or len(NoisyRelease.from_json(paid_for[ranking]).groups) != ranking.length:
            return ranking
    return None
