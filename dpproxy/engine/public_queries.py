"""Running queries that read no private table. A dashboard's tiles share their filters, and so many of these."""

from collections import OrderedDict

from dpproxy.privacy.execute.upstream import Upstream
from dpproxy.privacy.sql.printer import Row

_MOST_KEPT, _MOST_CHARACTERS = 500, 20_000


class PublicQueries:
    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self._kept: OrderedDict[tuple[str, str], list[Row]] = OrderedDict()

    async def rows(self, sql: str, time_zone: str, is_constant: bool) -> list[Row]:
        """A query that reads no table at all always gives the same rows, so a short result is kept."""
        key = sql, time_zone
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        async with self.upstream.reader(time_zone, public=True) as reader:
            rows = await reader.rows(sql)
        if is_constant and len(sql) + characters_in(rows[:_MOST_CHARACTERS]) <= _MOST_CHARACTERS:
            self._kept[key] = rows
            if len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
        return rows


def characters_in(rows: list[Row]) -> int:
    """Each value counts for at least one."""
    return sum(len(value or "") + 1 for row in rows for value in row)
