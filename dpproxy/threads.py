"""Keeping long computations off the event loop, where they would hold up every session."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
_FEW_ITEMS = 500


async def off_the_loop(items: int, work: Callable[[], Result]) -> Result:
    """For work that takes microseconds for each item. With few, handing it to a thread would take longer."""
    return await asyncio.to_thread(work) if items > _FEW_ITEMS else work()
