"""What a running service hands to its routes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from app.api.access import Access
from app.api.metrics import Metrics
from app.api.work import WorkThreads
from app.callers import Caller
from app.services.jobs import JobService
from app.services.models import ModelService
from app.services.monitoring import MonitoringService
from app.services.recorder import Recorder
from app.services.shadow import Shadow
from app.services.versions import VersionService
from app.settings import Settings
from app.storage.history import History
from app.storage.keys import Keys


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
