"""Long work for a request: in a thread, a few at a time, and only while its caller waits."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.types import Receive

from app.leash import Leash
from app.settings import MB

_ROOM = 150 * MB
Result = TypeVar("Result")


async def while_caller_waits(work: Callable[[Leash], Result], receive: Receive, limiter: CapacityLimiter) -> Result:
    """The request's body must have been read."""
    leash = Leash(_ROOM)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        leash.is_abandoned = True

    watcher = asyncio.ensure_future(watch())
    try:
        return await to_thread.run_sync(work, leash, limiter=limiter)
    finally:
        watcher.cancel()
