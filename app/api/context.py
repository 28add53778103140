"""What a running service hands to its routes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from app.api.metrics import Metrics
from app.api.work import WorkThreads
from app.services.jobs import JobService
from app.services.models import ModelService
from app.services.monitoring import MonitoringService
from app.services.recorder import Recorder
from app.services.versions import VersionService
from app.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    models: ModelService
    jobs: JobService
    versions: VersionService
    recorder: Recorder
    monitoring: MonitoringService
    metrics: Metrics
    threads: WorkThreads


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


ContextDep = Annotated[Context, Depends(_context)]
