"""What a session remembers of its prepared statements or portals, within a fixed memory."""

from typing import Generic, TypeVar

from dpproxy.errors import past_limit

Item = TypeVar("Item")
MAX_BYTES, ITEM_BYTES = 16 * 2**20, 2048
_NAME_BYTES = 63  # PostgreSQL ignores the rest of a name


class Shelf(Generic[Item]):
    def __init__(self, what: str, hint: str) -> None:
        self.what, self.hint = what, hint
        self._items: dict[bytes, tuple[Item, int]] = {}
        self._bytes = 0

    def __contains__(self, name: bytes) -> bool:
        return name[:_NAME_BYTES] in self._items

    def get(self, name: bytes) -> Item | None:
        return self._items[name[:_NAME_BYTES]][0] if name in self else None

    def check_room(self) -> None:
        """To be called before the mirror is asked: once that has succeeded it is too late to refuse."""
        if self._bytes >= MAX_BYTES:
            raise past_limit(f"the session has too many {self.what}", self.hint)

    def put(self, name: bytes, item: Item, size: int) -> None:
        self.pop(name)
        self._items[name[:_NAME_BYTES]] = item, size + ITEM_BYTES
        self._bytes += size + ITEM_BYTES

    def pop(self, name: bytes) -> Item | None:
        item, size = self._items.pop(name[:_NAME_BYTES], (None, 0))
        self._bytes -= size
        return item

    def clear(self) -> None:
        self._items.clear()
        self._bytes = 0
