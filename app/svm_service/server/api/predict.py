"""POST /predict, and /accuracy."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache, partial
from typing import IO, Annotated, Any
from urllib.parse import parse_qsl, unquote_plus

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter
from starlette.types import Receive

from svm_service.errors import BadData
from svm_service.errors.codes import Errors
from svm_service.limits import Cancellation
from svm_service.schemas import AnyReport, Notice, Prediction, Predictions
from svm_service.schemas.options import ModelChoice, PredictOptions
from svm_service.scoring import files, predictions
from svm_service.scoring.any_model import for_rows
from svm_service.scoring.predictions import JsonOptions, checked_id
from svm_service.scoring.served import BYTES_PER_CELL, ServedModel, uncompressed_size
from svm_service.scoring.served_forecast import ServedForecast
from svm_service.server.api import openapi
from svm_service.server.api.admission import DEAR, LOOKUP, AdmittedRoute
from svm_service.server.api.bodies import (
    as_fields,
    parse_json,
    read_body,
    rows_with_constants,
    uploaded_table,
    validated,
)
from svm_service.server.api.context import CallerDep, Context, ContextDep
from svm_service.server.api.inputs import AccuracyChoice, AccuracyOptions, Batch, Cell, IrisFeatures, Vector
from svm_service.server.callers import Caller
from svm_service.server.services.recorder import Recorder
from svm_service.server.services.shadow import JsonRequest, TableListener

router = APIRouter(route_class=AdmittedRoute, tags=["Predicting"])
NEVER_CANCELLED = Cancellation()
_ID = re.compile(rb"(?:^|&)id=([^&]+)")
INLINE_SECONDS = 0.005  # shorter work runs on the event loop, because a thread would cost more
_MAX_HEADER_BYTES = 3000  # proxies allow little more than 4 kB for all headers
_FLOWER = {"sepal_length": 5.1, "sepal_width": 3.5, "petal_length": 1.4, "petal_width": 0.2}
_NAMED_ROW = {"type": "object", "title": "Columns by name", "additionalProperties": TypeAdapter(Cell).json_schema()}
_BODY_SCHEMAS = [openapi.reference(IrisFeatures), openapi.reference(Vector), openapi.reference(Batch)]
_JSON_CONTENT = openapi.json_body(
    {"anyOf": [*_BODY_SCHEMAS, _NAMED_ROW]},
    flower=_FLOWER,
    vector={"features": [*_FLOWER.values()]},
    batch={"instances": [_FLOWER, [7.0, 3.2, 4.7, 1.4]]},
)["requestBody"]["content"]
TABLE_CONTENT = {"text/csv": {"schema": {"type": "string"}}, openapi.XLSX: {}, openapi.PARQUET: {}}


@lru_cache(maxsize=256)
def _options(query: bytes) -> tuple[PredictOptions, JsonOptions]:
    options = validated(PredictOptions, as_fields(parse_qsl(query.decode(errors="replace"))))
    if options.id_column or options.id:
        raise Errors.invalid_id(
            'Give one `id` for one JSON row, "ids" beside `instances`, or a table\'s id_column.',
            options=["id", "id_column"],
        )
    return options, JsonOptions.of(options, options.extras)


async def answer_json(
    context: Context, caller: Caller, query: bytes, receive: Receive, headers: dict[bytes, bytes]
) -> list[bytes]:
    """Answer a JSON POST /predict, and return the reply in parts. The gate calls this directly."""
    row_id = None
    if b"id=" in query and (match := _ID.search(query)):  # removed, so that the parsed query can be cached
        text = match[1].decode(errors="replace")
        row_id = checked_id(unquote_plus(text) if "%" in text or "+" in text else text, "")
        query = query[: match.start()] + query[match.end() :]
    options, json_options = _options(query)
    caller.check_sees(options.model)
    models = context.models
    body = await read_body(receive, headers.get(b"content-length"), context.settings)
    served = models.in_memory(options.model, options.version)
    if not (isinstance(served, ServedModel) and models.is_surely_meant(served, options)):
        served = for_rows(await models.chosen(options, caller))
    recorder = context.recorder if options.record else None
    seconds = served.costs.seconds(len(body), json_options.extras)
    if seconds < INLINE_SECONDS:
        return _answer(context, served, body, json_options, recorder, row_id, NEVER_CANCELLED)
    work = partial(_answer, context, served, body, json_options, recorder, row_id)
    return await context.threads.run_cancellable(work, seconds, receive)


def _answer(
    context: Context,
    served: ServedModel,
    body: bytes,
    options: JsonOptions,
    recorder: Recorder | None,
    row_id: str | None,
    cancellation: Cancellation,
) -> list[bytes]:
    settings = context.settings
    try:
        fields = parse_json(body, settings)
        reply, rows = predictions.predict(
            served, fields, options, settings.max_batch_rows, cancellation, recorder, row_id
        )
    except BadData as error:
        # Python's json writes a missing value as NaN, which fails in the parser, before any row is read and counted.
        if recorder and error.code == Errors.not_finite.name:
            recorder.record_failures(served, served.reader.failures_in(rows_with_constants(body), options.style))
        raise
    if served.shadow and recorder:
        context.shadow.offer(served, JsonRequest(fields, options.style, row_id), len(body) // BYTES_PER_CELL)
    context.metrics.count_predictions(served.name, rows)
    return reply


async def _table(request: Request, context: ContextDep) -> AsyncIterator[tuple[IO[bytes], PredictOptions]]:
    # A dependency, so that the file stays open until the last row is sent.
    async with uploaded_table(request, PredictOptions, context.settings) as upload:
        yield upload.file, upload.options


@router.post(
    "/predict",
    response_model=Prediction | Predictions,
    responses={200: {"content": TABLE_CONTENT}},
    openapi_extra=openapi.table_body(PredictOptions, PredictOptions.model_fields, **_JSON_CONTENT),
)
async def predict(
    request: Request,
    context: ContextDep,
    caller: CallerDep,
    upload: Annotated[tuple[IO[bytes], PredictOptions], Depends(_table)],
) -> StreamingResponse:
    """Answer for one row, a batch or a table. A table comes back with the predictions added."""
    file, options = upload
    caller.check_sees(options.model)
    served = for_rows(await context.models.chosen(options, caller))
    if options.id:
        raise Errors.invalid_id("`id` is for one JSON row. For a table, give `id_column`.", options=["id", "id_column"])
    listener = TableListener(context.recorder, context.shadow, served) if options.record else None
    work = partial(
        files.score, served, file, options, options.extras, context.settings.request_limits, listener=listener
    )
    seconds = served.costs.seconds(uncompressed_size(file), options.extras)
    scoring = await context.threads.run_cancellable(work, seconds, request.receive)
    scored = scoring.file

    def blocks() -> Iterator[bytes]:
        yield from scoring.blocks
        context.metrics.count_predictions(served.name, scored.rows)

    headers = {
        "X-Model": served.name,
        "X-Model-Version": str(served.version),
        "X-Warnings": as_header(scored.notices),
        "X-Delimiter": json.dumps(scored.writer.delimiter),
    }
    if scoring.is_done:
        headers["X-Rows"] = json.dumps({"total": scored.rows, "failed": scored.failed, "warned": scored.warned})
    return StreamingResponse(
        context.threads.stream(blocks(), LOOKUP if scoring.is_done else seconds),
        media_type=scored.writer.media_type,
        headers=headers,
    )


def as_header(notices: list[Notice]) -> str:
    """The warnings as JSON for X-Warnings, less those that do not fit."""
    shown = [notice.model_dump() for notice in notices[:30]]
    while len(text := json.dumps(shown)) > _MAX_HEADER_BYTES:
        shown.pop()
    return text


@router.get("/accuracy", response_model=AnyReport)
async def held_out_accuracy(
    request: Request, context: ContextDep, caller: CallerDep, choice: Annotated[AccuracyChoice, Query()]
) -> Any:
    """The score on the rows that training held out, or on predictions that have had feedback."""
    caller.check_sees(choice.model)
    if "model" not in request.query_params:
        choice.model_fields_set.discard("model")  # FastAPI passes a default as if it were given
    served = await context.models.chosen(choice, caller)
    if choice.on == "feedback":
        return await context.threads.run(
            partial(context.monitoring.accuracy, for_rows(served), choice.positive, *choice.period), DEAR
        )
    return served.held_out_report()


@router.post(
    "/accuracy", response_model=AnyReport, openapi_extra=openapi.table_body(AccuracyOptions, ModelChoice.model_fields)
)
async def accuracy_on_a_file(request: Request, context: ContextDep, caller: CallerDep) -> Any:
    """The score on a labelled table."""
    async with uploaded_table(request, AccuracyOptions, context.settings) as (file, options, *_):
        caller.check_sees(options.model)
        served = await context.models.chosen(options, caller)
        if isinstance(served, ServedForecast):
            work = partial(served.evaluate, file, options, context.settings.request_limits)
            return await context.threads.run_cancellable(work, served.seconds(file), request.receive)
        work = partial(files.evaluate, served, file, options, context.settings.request_limits)
        seconds = served.costs.seconds(uncompressed_size(file), served.model.task.report_extras)
        return await context.threads.run_cancellable(work, seconds, request.receive)
