"""Where the parts are wired together. `uvicorn app.main:app` serves the result."""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from filelock import FileLock
from starlette.exceptions import HTTPException

from svm_service import __version__
from svm_service.errors import ServiceError, Unavailable
from svm_service.server import logs
from svm_service.server.api import (
    forecasts,
    inference,
    jobs,
    models,
    monitoring,
    openapi,
    predict,
    problems,
    reviews,
    site,
    teams,
)
from svm_service.server.api.access import KEY_POLL_SECONDS, Access
from svm_service.server.api.admission import Admission
from svm_service.server.api.context import Context
from svm_service.server.api.gate import Gate
from svm_service.server.api.metrics import DriftGauges, Metrics
from svm_service.server.callers import SERVICE
from svm_service.server.jobs.ledger import Ledger
from svm_service.server.jobs.queue import Queue
from svm_service.server.jobs.supervisor import Supervisor
from svm_service.server.logs import repeat
from svm_service.server.services.jobs import EXAMPLES, JobService
from svm_service.server.services.models import ModelService
from svm_service.server.services.monitoring import MonitoringService
from svm_service.server.services.recorder import Recorder
from svm_service.server.services.shadow import Shadow
from svm_service.server.services.versions import VersionService
from svm_service.server.settings import Settings
from svm_service.server.storage.data_folder import prepare_data_folder
from svm_service.server.storage.database import Database
from svm_service.server.storage.file_store import FileStore
from svm_service.server.storage.history import History
from svm_service.server.storage.keys import Keys
from svm_service.server.storage.registry import Registry
from svm_service.server.storage.traffic import Purger, Traffic

_POLL_SECONDS = 0.25
_PURGE_SECONDS = 5
_DEMO_SECONDS = 120
# A small request takes the interpreter lock several times, and by default would wait 5 ms each time beside a dear one.
_SWITCH_SECONDS = 5e-5
_log = structlog.get_logger()


def create_app(settings: Settings | None = None) -> FastAPI:
    """Build the app. It touches neither disk nor database until it starts."""
    settings = settings or Settings()
    app = FastAPIOffline(
        title="svm-service",
        version=__version__,
        summary="Post a table, and get a support vector machine at a certified optimum, honestly scored and served.",
        redoc_url=None,
        root_path=settings.root_path,
        static_url="/docs-files",
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=lambda app: _lifespan(app, settings),
        exception_handlers={HTTPException: _handle_error, RequestValidationError: _handle_error},
    )
    for routes in (jobs, predict, forecasts, models, monitoring, reviews, teams, inference, site):
        app.include_router(routes.router)
    app.include_router(models.import_router)
    app.mount("/static", StaticFiles(directory=site.WEB))
    app.mount("/examples", StaticFiles(directory=EXAMPLES))
    app.add_middleware(Gate, settings=settings, state=app.state, router=app.router)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.openapi = cache(lambda: openapi.describe(app))  # type: ignore[method-assign]
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    return problems.respond(error, request.scope)


@asynccontextmanager
async def _lifespan(app: FastAPI, settings: Settings) -> AsyncIterator[None]:
    logs.configure(settings.log_level)
    _end_with_parent()
    os.environ["SVM_TEXT_ENCODER"] = settings.text_encoder  # models read the environment, as they also run embedded
    prepare_data_folder(settings.data_dir)
    sys.setswitchinterval(_SWITCH_SECONDS)
    database = Database(settings)
    file_store = FileStore(settings)
    queue = Queue(database, settings)
    ledger = Ledger(database, queue, settings)
    await asyncio.to_thread(queue.migrate)
    model_service = ModelService(Registry(database), file_store, settings)
    purger = Purger(database, settings.feedback_days)
    job_service = JobService(ledger, database, file_store, model_service, purger, settings)
    database.set_revision_listener(model_service.on_revision)
    traffic = Traffic(database, settings.feedback_days)
    recorder = Recorder(traffic)
    monitoring_service = MonitoringService(model_service, traffic, recorder)
    drift_gauges = DriftGauges(monitoring_service)
    shadow = Shadow(model_service, traffic, recorder)
    keys = Keys(database)
    await asyncio.to_thread(keys.refresh)  # before the first request, or the service would seem to have none
    app.state.context = Context(
        settings=settings,
        models=model_service,
        jobs=job_service,
        versions=VersionService(model_service, ledger, file_store),
        recorder=recorder,
        monitoring=monitoring_service,
        shadow=shadow,
        access=Access(settings, keys),
        keys=keys,
        history=History(database),
        metrics=Metrics(ledger, database, drift_gauges),
        threads=Admission(),
    )
    supervisor = Supervisor(settings) if settings.worker else None
    stopping = threading.Event()
    repeat(model_service.refresh, _POLL_SECONDS, stopping)
    repeat(keys.refresh, KEY_POLL_SECONDS, stopping)
    repeat(purger.purge, _PURGE_SECONDS, stopping)
    drift_gauges.start(stopping)
    recorder.start(stopping)
    shadow.start(stopping)
    try:
        if settings.demo:
            await _train_demo(job_service, settings)
        # A batch makes thousands of short-lived lists, and each GC pass would walk every imported module.
        gc.collect()
        gc.freeze()
        yield
    finally:
        stopping.set()
        with suppress(Unavailable):
            await asyncio.to_thread(recorder.flush)
        if supervisor:
            await asyncio.to_thread(supervisor.stop)
        database.engine.dispose()


async def _train_demo(job_service: JobService, settings: Settings) -> None:
    """Train the iris demo before serving begins, so that the first request finds a model."""
    with suppress(ServiceError):
        with FileLock(settings.run_dir / "demo.lock"):
            job = job_service.submit_demo()
        if job and settings.worker:
            _log.info("training the iris demo; the first start also compiles the solver")
            await job_service.wait(job.id, _DEMO_SECONDS, SERVICE)


def _end_with_parent() -> None:
    """Stop this process when its parent ends. uvicorn's API processes would outlive a killed parent."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, daemon=True).start()


app = create_app()
