"""The one way to a thread. Work waits only for other work of about its own cost, and no route can go round that."""

import asyncio
import inspect
import math
from bisect import bisect
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial, wraps
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi.routing import APIRoute
from starlette.types import Receive

from svm_service.limits import Cancellation

Result = TypeVar("Result")
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
# Costs, in estimated seconds.
LOOKUP = 0.0  # a few rows of the database, for which a thread mostly waits
DEAR = 1.0  # whatever grows with a model or its traffic
_BOUNDS = (1e-9, 0.05, 0.5, 5.0)  # between the queues
_THREADS = (12, 2, 2, 2, 2)
_PATIENCE = 2.0  # times its queue's bound, after which work has proved to belong in the next


class Admission:
    def __init__(self) -> None:
        self.queues = [CapacityLimiter(threads) for threads in _THREADS]
        self._unlimited = CapacityLimiter(math.inf)

    async def run(self, work: Callable[[], Result], seconds: float) -> Result:
        return await to_thread.run_sync(work, limiter=self.queues[bisect(_BOUNDS, seconds)])

    async def run_cancellable(self, work: Callable[[Cancellation], Result], seconds: float, receive: Receive) -> Result:
        """The work ends if its caller leaves, and moves to a later queue if it outlasts its estimate.

        The request's body must already have been read.
        """
        cancellation = Cancellation()
        place = max(1, bisect(_BOUNDS, seconds))

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            cancellation.is_cancelled = True
            cancellation.may_go_on.set()

        def begin() -> Result:
            cancellation.check()
            return work(cancellation)

        watcher = asyncio.ensure_future(watch())
        running = None
        try:
            while True:
                async with self.queues[place]:
                    cancellation.may_go_on.set()
                    running = running or asyncio.ensure_future(to_thread.run_sync(begin, limiter=self._unlimited))
                    patience = _PATIENCE * _BOUNDS[place] if place < len(_BOUNDS) else None
                    await asyncio.wait([running], timeout=patience)
                    if running.done():
                        return running.result()
                    if not cancellation.is_cancelled:
                        cancellation.may_go_on.clear()
                place += 1
        finally:
            watcher.cancel()
            cancellation.is_cancelled = not (running and running.done())
            cancellation.may_go_on.set()

    async def stream(self, blocks: Iterator[bytes], seconds: float) -> AsyncIterator[bytes]:
        """Each block is admitted by itself, so a caller who reads slowly holds no thread."""
        while (block := await self.run(partial(next, blocks, None), seconds)) is not None:
            yield block


def lookup(endpoint: Endpoint) -> Endpoint:
    """Marks a blocking route that takes only a few rows of the database. Any other counts as dear."""
    endpoint.seconds = LOOKUP  # type: ignore[attr-defined]
    return endpoint


class AdmittedRoute(APIRoute):
    """FastAPI would run a blocking route in one pool with all others. Such a route must take the `context`."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @wraps(endpoint)
        async def admitted(**arguments: Any) -> Any:
            seconds = getattr(endpoint, "seconds", DEAR)
            return await arguments["context"].threads.run(partial(endpoint, **arguments), seconds)

        super().__init__(path, endpoint if inspect.iscoroutinefunction(endpoint) else admitted, **options)
