"""Work whose length an analyst chooses, kept off the event loop and off the threads that plan."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
_QUICK_BYTES = 20_000
_THREADS = ThreadPoolExecutor(2, "long text")


async def scan(size: int, work: Callable[[], Result]) -> Result:
    """Run work that takes time in proportion to a text of this size."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work) if size > _QUICK_BYTES else work()
