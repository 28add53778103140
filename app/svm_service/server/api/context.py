"""What a running service hands to its routes, and the threads that take their slow work in order of cost."""

import asyncio
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request
from starlette.types import Receive

from svm_service.limits import Cancellation
from svm_service.server.api.access import Access
from svm_service.server.api.metrics import Metrics
from svm_service.server.callers import Caller
from svm_service.server.services.jobs import JobService
from svm_service.server.services.models import ModelService
from svm_service.server.services.monitoring import MonitoringService
from svm_service.server.services.recorder import Recorder
from svm_service.server.services.shadow import Shadow
from svm_service.server.services.versions import VersionService
from svm_service.server.settings import Settings
from svm_service.server.storage.history import History
from svm_service.server.storage.keys import Keys

# The boundaries between the queues, in estimated seconds.
_QUEUE_BOUNDS = (0.05, 0.5, 5.0)
_THREADS_PER_QUEUE = 2
Result = TypeVar("Result")


class WorkThreads:
    def __init__(self) -> None:
        self._queues = [CapacityLimiter(_THREADS_PER_QUEUE) for _ in range(len(_QUEUE_BOUNDS) + 1)]

    async def run(self, work: Callable[[], Result], seconds: float) -> Result:
        """Run `work` in a thread. `seconds` is an estimate from `svm_service.scoring.served`."""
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


@dataclass(frozen=True)
class Context:
    settings: Settings
    models: ModelService
    jobs: JobService
    versions: VersionService
    recorder: Recorder
    monitoring: MonitoringService
    shadow: Shadow
    access: Access
    keys: Keys
    history: History
    metrics: Metrics
    threads: WorkThreads


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]  # set by the gate
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]

ContextDep = Annotated[Context, Depends(_context)]
