"""Long work for a request: in a thread, a few at a time, and only while its caller waits."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.types import Receive

from app.cancellation import Cancellation

Result = TypeVar("Result")


async def while_caller_waits(
    work: Callable[[Cancellation], Result], receive: Receive, limiter: CapacityLimiter
) -> Result:
    """The request's body must have been read."""
    cancellation = Cancellation()

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        cancellation.is_cancelled = True

    watcher = asyncio.ensure_future(watch())
    try:
        return await to_thread.run_sync(work, cancellation, limiter=limiter)
    finally:
        watcher.cancel()
