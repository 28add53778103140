"""Threads for requests' slow work. It is queued by estimated cost, so that short work never waits behind long."""

import asyncio
from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.types import Receive

from app.cancellation import Cancellation

# The boundaries between the queues, in estimated seconds.
_QUEUE_BOUNDS = (0.05, 0.5, 5.0)
_THREADS_PER_QUEUE = 2
Result = TypeVar("Result")


class WorkThreads:
    def __init__(self) -> None:
        self._queues = [CapacityLimiter(_THREADS_PER_QUEUE) for _ in range(len(_QUEUE_BOUNDS) + 1)]

    async def run(self, work: Callable[[], Result], seconds: float) -> Result:
        """Run `work` in a thread. `seconds` is an estimate from `app.services.costs`."""
        return await to_thread.run_sync(work, limiter=self._queues[bisect(_QUEUE_BOUNDS, seconds)])

    async def run_cancellable(self, work: Callable[[Cancellation], Result], seconds: float, receive: Receive) -> Result:
        """As `run`, but cancelled if the client disconnects. The request's body must already have been read."""
        cancellation = Cancellation()

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            cancellation.is_cancelled = True

        watcher = asyncio.ensure_future(watch())
        try:
            return await self.run(partial(work, cancellation), seconds)
        finally:
            watcher.cancel()
