"""What a running service hands to its routes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from svm_service.server.api.access import Access
from svm_service.server.api.admission import Admission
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
    threads: Admission


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]  # set by the gate
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]

ContextDep = Annotated[Context, Depends(_context)]
