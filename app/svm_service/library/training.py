"""Training in the caller's own process, by the pipeline that a job runs."""

import gc
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from numba.core import event

from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.library.inputs import file_name, opened_table, validated
from svm_service.library.model import LIMITS, EmbeddedModel
from svm_service.library.predictor import warn
from svm_service.library.progress import progress_bar
from svm_service.limits import Cancellation
from svm_service.schemas import Source
from svm_service.schemas.options import TrainOptions
from svm_service.scoring.any_model import AnyModel
from svm_service.svm.threads import one_blas_thread
from svm_service.training import pipeline
from svm_service.training.budget import StageListener
from svm_service.training.reading import Upload

SERVING_OPTIONS = ("activate", "like", "unset", "path")
_WATCH_SECONDS = 0.1


class TrainingWarning(UserWarning):
    """Something that a user should know of a model. Its description lists these under `warnings`."""


class _CompilerNotice(event.Listener):  # type: ignore[misc]
    """numba tells it only of loops that it does not find in its cache."""

    has_compiled = False

    def on_start(self, event: Any) -> None:
        if not self.has_compiled:
            print("Compiling the solvers for this machine. That happens once, and can take a minute.", file=sys.stderr)
        self.has_compiled = True

    def on_end(self, event: Any) -> None:
        pass


def train(table: Any, target: str | None = None, *, test_file: Any = None, **options: Any) -> EmbeddedModel:
    """Fit and score a model, with no server. The options are the fields of `POST /train`.

    A table is a pandas, Polars or Arrow table, the path of a file or folder, or a list of those as its parts.
    """
    if serving := [name for name in SERVING_OPTIONS if options.get(name) is not None]:
        raise Errors.invalid_option(f"`{serving[0]}` is for a service, and this trains without one.", options=serving)
    with ExitStack() as stack:
        file, options = stack.enter_context(opened_table(table, options | {"target": target}))
        request = validated(TrainOptions, options)
        upload = Upload(file, None if test_file is None else stack.enter_context(opened_table(test_file, {}))[0])
        stack.enter_context(event.install_listener("numba:compile", compiler := _CompilerNotice()))
        model = _watched(partial(_fit, upload, request), request.time_limit)
        if compiler.has_compiled and any(notice.code == Warnings.budget_cut.name for notice in model.facts.warnings):
            model = _watched(partial(_fit, upload, request), request.time_limit)  # the compiler used up the budget
    _collect_once()
    model.facts.source = Source(file=file_name(file) or None, note=request.note)
    for notice in model.facts.warnings:
        warn(notice.message, TrainingWarning)
    return EmbeddedModel(model, datetime.now(UTC))


@cache
def _collect_once() -> None:
    """Loading the solvers leaves Python a full collection to do, which would take four times as long as a small fit."""
    gc.collect()


def _fit(upload: Upload, request: TrainOptions, report: StageListener) -> AnyModel:
    with one_blas_thread():  # as in a worker, or sums would round differently
        return pipeline.train(upload, request, LIMITS, report).model


def _watched(fit: Callable[[StageListener], AnyModel], time_limit: float) -> AnyModel:
    """In another thread, since a compiled loop does not hear Ctrl-C. A fit that is given up ends at its next report."""
    cancellation = Cancellation()
    latest = ("reading", 0.0)

    def report(stage: str, fraction: float) -> None:
        nonlocal latest
        cancellation.check()
        latest = stage, fraction

    deadline = time.monotonic() + time_limit
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(fit, report)
        with progress_bar() as show:
            while not wait([future], _WATCH_SECONDS).done:
                if time.monotonic() > deadline:
                    raise Errors.time_limit(
                        f"The fit took over {time_limit:g} s. Raise `time_limit`, or give `budget`."
                    )
                show(*latest)
        return future.result()
    finally:
        cancellation.is_cancelled = True
        pool.shutdown(wait=False)
