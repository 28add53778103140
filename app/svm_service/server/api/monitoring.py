"""Drift and feedback."""

import asyncio
from functools import partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Query, Request

from svm_service.errors.codes import Errors
from svm_service.schemas import Drift, FeedbackCounts, FeedbackResult
from svm_service.schemas.options import FeedbackOptions, VersionChoice
from svm_service.scoring import files, predictions
from svm_service.scoring.predictions import add_label
from svm_service.scoring.served import SECONDS_PER_BYTE, reading_seconds, uncompressed_size
from svm_service.server.api import openapi
from svm_service.server.api.admission import LOOKUP, AdmittedRoute
from svm_service.server.api.bodies import TABLE_TYPES, parse_json, read_body, uploaded_table
from svm_service.server.api.context import ContextDep
from svm_service.server.api.inputs import DriftOptions, Feedback
from svm_service.server.api.models import Name, only_known_parameters
from svm_service.server.services.recorder import FLUSH_SECONDS
from svm_service.server.settings import Settings

router = APIRouter(route_class=AdmittedRoute, prefix="/models", tags=["Watching"])
_SECONDS_A_LABEL = 3e-5
Hours = Annotated[float, Query(gt=0, le=100_000, description="How far back to look.")]
_ITEMS = openapi.json_body(openapi.reference(Feedback), one={"items": [{"id": "flower-1", "label": "Iris-setosa"}]})


@router.get("/{name}/drift", dependencies=[Depends(only_known_parameters)])
def recent_drift(context: ContextDep, name: Name, version: VersionChoice | None = None, hours: Hours = 24) -> Drift:
    """Recent inputs and predictions, against those of training."""
    return context.monitoring.drift(context.models.served(name, version), hours)


@router.post("/{name}/drift", openapi_extra=openapi.table_body(DriftOptions, ["version"]))
async def drift_of_a_file(request: Request, context: ContextDep, name: Name) -> Drift:
    """A table's rows and their predictions, against those of training. Nothing is recorded."""
    async with uploaded_table(request, DriftOptions, context.settings) as upload:
        served = await context.models.get(name, upload.options.version)
        work = partial(files.drift_of, served, upload.file, upload.options, context.settings.request_limits)
        seconds = served.costs.seconds(uncompressed_size(upload.file), predictions.PLAIN)
        return await context.threads.run_cancellable(work, seconds, request.receive)


@router.get("/{name}/feedback", dependencies=[Depends(only_known_parameters)])
def feedback_counts(context: ContextDep, name: Name) -> FeedbackCounts:
    """Which versions' predictions have had feedback. /accuracy?on=feedback scores them."""
    return context.monitoring.feedback_counts(name)


@router.post("/{name}/feedback", openapi_extra=openapi.table_body(FeedbackOptions, **_ITEMS["requestBody"]["content"]))
async def feedback(
    request: Request,
    context: ContextDep,
    name: Name,
    replace: Annotated[bool, Query(description=FeedbackOptions.model_fields["replace"].description)] = False,
) -> FeedbackResult:
    """The true labels of predictions that were made with an id."""
    run = context.threads.run
    served = await run(partial(context.monitoring.active_or_latest, name), LOOKUP)
    if request.headers.get("content-type", "").lower().encode().startswith(TABLE_TYPES):
        async with uploaded_table(request, FeedbackOptions, context.settings) as upload:
            replace = upload.options.replace
            work = partial(files.feedback_labels, served, upload.file, upload.options, context.settings.request_limits)
            labels, notices = await context.threads.run_cancellable(work, reading_seconds(upload.file), request.receive)
    else:
        await only_known_parameters(request)
        body = await read_body(request.receive, request.headers.get("content-length"), context.settings)
        read = partial(_labels_in, body, context.settings, served.model.task.takes_lists)
        labels, notices = await run(read, 10 * SECONDS_PER_BYTE * len(body)), []
    # It first stores the answers that wait, and those may be many.
    seconds = _SECONDS_A_LABEL * (len(labels) + context.recorder.waiting_answers(name))
    seconds = LOOKUP if seconds < 0.01 else seconds
    labelling = await run(partial(context.monitoring.feedback, served, labels, notices), seconds)
    if labelling.unknown:
        await asyncio.sleep(2 * FLUSH_SECONDS)  # another process may not have stored them yet
        await run(labelling.match, seconds)
    return await run(partial(labelling.store, replace), seconds)


def _labels_in(body: bytes, settings: Settings, takes_lists: bool) -> dict[str, str]:
    fields: Any = parse_json(body, settings)
    if type(fields) is not dict or list(fields) != ["items"] or type(fields["items"]) is not list:
        raise Errors.invalid_body('Send {"items": [{"id": ID, "label": LABEL}, ...]}, or a table of those columns.')
    predictions.check_batch(len(fields["items"]), settings.max_batch_rows)
    labels: dict[str, str] = {}
    for number, item in enumerate(fields["items"]):
        location = f"items[{number}]"
        if type(item) is not dict or item.keys() not in ({"id", "label"}, {"id", "value"}, {"id", "labels"}):
            raise Errors.invalid_body(
                f"{location}: Give `id`, and `label`, `labels` or for regression `value`.", options=["id"]
            )
        (label,) = (value for name, value in item.items() if name != "id")
        if takes_lists and (type(label) is list or label == ""):
            label = orjson.dumps(label or []).decode()
        add_label(labels, item["id"], label, location)
    return labels
