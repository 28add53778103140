"""POST /predict, and /accuracy."""

import json
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache
from typing import IO, Annotated
from urllib.parse import parse_qsl

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive

from app.api import openapi
from app.api.bodies import as_fields, parse_json, read_body, uploaded_table, validated
from app.api.context import Context, Service
from app.api.inputs import AccuracyOptions, Batch, IrisFeatures, ModelChoice, PredictOptions, Vector
from app.schemas import Prediction, Predictions, Report
from app.services import files, predictions
from app.services.models import Served

router = APIRouter(tags=["Predicting"])
_INLINE_BYTES, _INLINE_WORK = 2**18, 5_000_000
_FLOWER = {"sepal_length": 5.1, "sepal_width": 3.5, "petal_length": 1.4, "petal_width": 0.2}
_SHAPES = [openapi.reference(IrisFeatures), openapi.reference(Vector), openapi.reference(Batch)]
_ROWS = openapi.json_body(
    {"anyOf": [*_SHAPES, {"type": "object", "title": "Columns by name"}]},
    flower=_FLOWER,
    vector={"features": [*_FLOWER.values()]},
    batch={"instances": [_FLOWER, [7.0, 3.2, 4.7, 1.4]]},
)["requestBody"]["content"]


def is_quick(served: Served, body: bytes) -> bool:
    """Whether to answer on the event loop. A thread costs more than a small request does."""
    rows = 1 + len(body) // (4 * len(served.model.encoder.names))
    return len(body) < _INLINE_BYTES and rows * served.work_per_row < _INLINE_WORK


@lru_cache(maxsize=256)
def _options(query: bytes) -> PredictOptions:
    return validated(PredictOptions, as_fields(parse_qsl(query.decode(errors="replace"))))


async def answer_json(context: Context, query: bytes, receive: Receive, length: bytes | None) -> bytes:
    """The JSON forms of POST /predict. The gate calls this directly."""
    options, models = _options(query), context.models
    body = await read_body(receive, length, context.settings)
    name, version = options.model, options.version
    served = models.in_memory(name, version) or await models.to_answer_with(name, version)
    if is_quick(served, body):
        return _answer(context, served, body, options)
    return await to_thread.run_sync(_answer, context, served, body, options, limiter=context.big_batches)


def _answer(context: Context, served: Served, body: bytes, options: PredictOptions) -> bytes:
    settings = context.settings
    asked = parse_json(body, settings)
    reply, rows = predictions.predict(served, asked, options.probabilities, options.explain, settings.max_batch_rows)
    context.metrics.count_predictions(served.name, rows)
    return reply


async def _table(request: Request, service: Service) -> AsyncIterator[tuple[IO[bytes], PredictOptions]]:
    # A dependency, so that the file stays open until the last row is sent.
    async with uploaded_table(request, PredictOptions, service.settings) as upload:
        yield upload


@router.post(
    "/predict",
    response_model=Prediction | Predictions,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
    openapi_extra=openapi.table_body(PredictOptions, PredictOptions.model_fields, **_ROWS),
)
async def predict(
    service: Service, upload: Annotated[tuple[IO[bytes], PredictOptions], Depends(_table)]
) -> StreamingResponse:
    """Classify one row, a batch or a CSV. A CSV comes back with `predicted_label` and `predicted_score` added."""
    file, options = upload
    served = await service.models.to_answer_with(options.model, options.version)
    scored = await to_thread.run_sync(
        files.score, served, file, options, service.settings, options.probabilities, options.explain
    )

    def blocks() -> Iterator[bytes]:
        yield from scored
        service.metrics.count_predictions(served.name, scored.rows)

    headers = {"X-Model": served.name, "X-Model-Version": str(served.version)}
    headers["X-Warnings"] = json.dumps([notice.model_dump() for notice in scored.layout.notices])
    headers["X-Delimiter"] = json.dumps(scored.delimiter)
    return StreamingResponse(blocks(), media_type="text/csv", headers=headers)


@router.get("/accuracy")
async def held_out_accuracy(service: Service, choice: Annotated[ModelChoice, Query()]) -> Report:
    """The score on the rows that training held out."""
    return (await service.models.to_answer_with(choice.model, choice.version)).held_out_report()


@router.post("/accuracy", openapi_extra=openapi.table_body(AccuracyOptions, ModelChoice.model_fields))
async def accuracy_on_a_file(request: Request, service: Service) -> Report:
    """The score on a labelled CSV."""
    async with uploaded_table(request, AccuracyOptions, service.settings) as (file, options):
        served = await service.models.to_answer_with(options.model, options.version)
        return await to_thread.run_sync(
            files.evaluate, served, file, options, service.settings, limiter=service.table_readers
        )
