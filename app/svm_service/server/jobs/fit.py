"""The child process that trains."""

import hashlib
import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import structlog

from svm_service.dataset.loaded import release_memory
from svm_service.errors import Unavailable
from svm_service.errors.codes import Errors
from svm_service.model.upgrade import NAMED_KINDS_ONLY
from svm_service.schemas import Comparison, JobProgress, Source
from svm_service.schemas.options import TrainOptions
from svm_service.scoring.any_model import AnyModel
from svm_service.server.jobs.child import Child, main, parts_at
from svm_service.server.jobs.messages import (
    NOT_QUICK,
    QUICK_LANE,
    FanOutRequest,
    FanOutState,
    FitOutput,
    FitRequest,
    Update,
)
from svm_service.server.settings import Settings
from svm_service.server.storage import model_file
from svm_service.server.storage.file_store import pass_key, upload_keys
from svm_service.svm.warm_up import warm_up_steps
from svm_service.training.passes.messages import Pass
from svm_service.training.passes.tasks import pack_request
from svm_service.training.pipeline import train
from svm_service.training.reading import Upload

_REPORT_SECONDS = 0.05
_QUICK_LANE_CPU_SECONDS = 1.0
_log = structlog.get_logger()


class _TooSlowForQuickLane(Exception):
    """A job has used up the processor time that the quick lane allows, and must move to the main lane."""


class _Fitter(Child):
    def __init__(self, settings: Settings, worker: Connection, lane: str) -> None:
        super().__init__(settings, worker, lane)
        self._cpu_seconds_allowed = _QUICK_LANE_CPU_SECONDS if lane == QUICK_LANE else math.inf
        self._stage = ""
        self._reported_at = 0.0
        self._cpu_time_at_start = 0.0
        # The most common job comes first. A job that arrives meanwhile runs before the remaining warm-ups.
        self._warm_ups = [self._warm_up_pipeline, *warm_up_steps()]
        if lane == QUICK_LANE:
            self._warm_ups.pop(0)()  # or loading the solver would use up the first job's time in the quick lane

    def prepare(self) -> None:
        while self._warm_ups and self.messages.empty():
            self._warm_ups.pop(0)()
            if not self._warm_ups:
                _log.info("solvers are warm")

    def work(self, request: FitRequest) -> Update:
        try:
            return Update(output=self._fit(request))
        except _TooSlowForQuickLane:
            return Update(failure=NOT_QUICK)

    def _warm_up_pipeline(self) -> None:
        rows = np.random.default_rng(0).standard_normal((60, 2))
        table = "x,z,label\n" + "".join(f"{x:.2f},{z:.2f},{x > z}\n" for x, z in rows)
        train(Upload(io.BytesIO(table.encode())), TrainOptions(), Settings.model_construct())

    def _fit(self, request: FitRequest) -> FitOutput:
        self._stage = ""
        self._cpu_time_at_start = time.process_time()
        self._report("reading", 0.0)
        options = request.training_options
        active, failed_comparison = self._load_active(request)
        table_key, test_key = upload_keys(request.job_id)
        test_upload = self.file_store.open(test_key) if "test_file" in request.options else nullcontext()
        opened = (
            nullcontext(parts_at(request, self.settings, self.file_store))
            if options.path
            else self.file_store.open(table_key)
        )
        with opened as table, test_upload as test_file:
            fan_out = partial(self._fan_out, request.job_id)
            named_kinds_only = NAMED_KINDS_ONLY in request.options
            upload = Upload(table, test_file, request.may_lack, fan_out, request.overruns, named_kinds_only)
            trained = train(upload, options, self.limits_for(request), self._report, active)
        trained.model.facts.source = Source(file=request.file, job=request.job_id, note=options.note)
        self._report("saving", 0.99)
        key, sha256 = model_file.save(self.file_store, request.job_id, trained.model)
        comparison = trained.comparison or (failed_comparison if options.is_compared else None)
        return FitOutput(
            key=key,
            sha256=sha256,
            summary=trained.model.summary(),
            warnings=trained.warnings,
            comparison=comparison,
            choices=trained.model.facts.choices,
        )

    def _fan_out(
        self, job_id: str, request: Pass, arrays: dict[str, Any], progress: Callable[[float], None]
    ) -> Iterator[bytes]:
        """Have the workers run a pass. What they find stays until the job ends, so that no later try repeats it."""
        if self.lane == QUICK_LANE:
            raise _TooSlowForQuickLane
        # The model's file tells how long its fit took, and so differs between tries. Its gist is in the rest.
        asked = pack_request(request, {name: array for name, array in arrays.items() if name != "model"})
        digest = hashlib.sha256(asked).hexdigest()[:16]
        keys = [pass_key(job_id, digest, task) for task in range(len(request.tasks))]
        stored = self.file_store.passes_of(job_id)
        if missing := [task for task, key in enumerate(keys) if key not in stored]:
            self.file_store.put(pass_key(job_id, digest), pack_request(request, arrays))
            release_memory()
            self.send(Update(fan_out=FanOutRequest(digest=digest, tasks=missing)))
            while (state := FanOutState.model_validate_json(self.messages.get())).done < len(missing):
                if state.failure:
                    raise state.failure.as_error()
                progress(1 - (len(missing) - state.done) / len(keys))
        for key in keys:
            with self.file_store.open(key) as found:
                yield found.read()

    def _load_active(self, request: FitRequest) -> tuple[tuple[int, AnyModel] | None, Comparison | None]:
        """The active version to compare with, or else a failed comparison that says why it could not be loaded.

        Both are None if no version is active.
        """
        if request.active is None:
            return None, None
        try:
            return (request.active.version, model_file.load(self.file_store, request.active)), None
        except Unavailable as error:
            if error.code == Errors.storage_unavailable.name:
                raise
            detail = f"Could not compare. {error.detail}"
            return None, Comparison(promoted=False, active_version=request.active.version, detail=detail)

    def _report(self, stage: str, fraction: float) -> None:
        if stage != self._stage or time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._stage = stage
            self._reported_at = time.monotonic()
            self.send(Update(progress=JobProgress(stage=stage, fraction=fraction)))
            if time.process_time() - self._cpu_time_at_start > self._cpu_seconds_allowed:
                raise _TooSlowForQuickLane


if __name__ == "__main__":
    main(_Fitter)
