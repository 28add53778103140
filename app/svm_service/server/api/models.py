"""Models and their versions."""

import os
from functools import partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.schemas import Description, ModelSummary, Notice, Page, Plot, VersionSummary
from svm_service.schemas.options import NAME_PATTERN, ExportOptions, VersionChoice, VersionRef
from svm_service.scoring.any_model import holds_rows
from svm_service.scoring.exports import write_export
from svm_service.scoring.served import SECONDS_PER_BYTE, reading_seconds
from svm_service.server.api import openapi
from svm_service.server.api.admission import DEAR, LOOKUP, AdmittedRoute, lookup
from svm_service.server.api.bodies import parse_json, read_body, uploaded_table, validated
from svm_service.server.api.context import CallerDep, Context, ContextDep
from svm_service.server.api.inputs import ImportOptions, NoteField, Paging, Promotion, ThresholdChange
from svm_service.server.callers import Caller
from svm_service.server.services.models import describe


async def only_known_parameters(request: Request) -> None:
    """Reject unknown query parameters.

    A mistyped or misplaced ?version= must not fall back to the active version, or delete them all.
    """
    parameters = request.scope["route"].dependant.query_params
    known = [name for p in parameters for name in getattr(p.field_info.annotation, "model_fields", [p.name])]
    if unknown := [name for name in request.query_params if name not in known]:
        advice = "; a version is deleted at /models/NAME/versions/VERSION" * (request.method == "DELETE")
        takes = f"{quoted(known) or 'none'}{advice * ('version' in unknown)}"
        raise Errors.invalid_option(
            f"{quoted(unknown)} is not a query parameter here. This route takes {takes}.",
            options=[name[:60] for name in unknown[:8]],
        )


router = APIRouter(
    route_class=AdmittedRoute, prefix="/models", tags=["Models"], dependencies=[Depends(only_known_parameters)]
)
import_router = APIRouter(
    route_class=AdmittedRoute, prefix="/models", tags=["Models"]
)  # it validates its query along with its form
Name = Annotated[str, Path(examples=["default"])]
Weights = Annotated[bool, Query(description="Whether to include W and its companions.")]
_SECONDS_PER_EXPORTED_BYTE = 2e-8
_BYTES = "application/octet-stream"


@router.get("")
@lookup
def list_models(context: ContextDep, caller: CallerDep, paging: Annotated[Paging, Query()]) -> Page[ModelSummary]:
    return context.models.registry.list_models(caller, paging.limit, paging.offset)


@router.get("/{name}", response_model=Description)
async def describe_model(
    context: ContextDep, caller: CallerDep, name: Name, version: VersionChoice | None = None, weights: Weights = True
) -> Response:
    """How it was read and trained, its certificate, and for a linear model W and b in the file's own units."""
    return await _description(context, caller, name, version, weights, [])


async def _description(
    context: Context, caller: Caller, name: str, version: VersionRef, weights: bool, notices: list[Notice]
) -> Response:
    await context.models.get_any(name, version)
    found, served = await context.threads.run(partial(context.models.find, (name, version)), LOOKUP)
    seconds = served.describing_seconds
    pieces = describe(served, found, weights, notices, caller.may_see_rows)
    first = await context.threads.run(partial(next, pieces), seconds)  # so that an error comes before the reply begins
    rest = context.threads.stream(chain([first], pieces), served.describing_seconds)
    return StreamingResponse(rest, media_type="application/json")


@router.delete("/{name}", status_code=204)
def delete_model(context: ContextDep, caller: CallerDep, name: Name, note: NoteField = None) -> None:
    context.jobs.delete(name, None, caller.author(note))


@router.get("/{name}/versions")
@lookup
def list_versions(context: ContextDep, name: Name, paging: Annotated[Paging, Query()]) -> Page[VersionSummary]:
    """Oldest first."""
    return context.models.registry.list_versions(name, paging.limit, paging.offset)


@router.delete("/{name}/versions/{version}", status_code=204)
def delete_version(context: ContextDep, caller: CallerDep, name: Name, version: int, note: NoteField = None) -> None:
    context.jobs.delete(name, version, caller.author(note))


async def _json_body(request: Request, context: ContextDep) -> Any:
    body = await read_body(request.receive, request.headers.get("content-length"), context.settings)
    return await context.threads.run(partial(parse_json, body, context.settings), SECONDS_PER_BYTE * len(body))


JsonBody = Annotated[Any, Depends(_json_body)]


@router.put(
    "/{name}/active",
    response_model=Description,
    openapi_extra=openapi.json_body(openapi.reference(Promotion), first={"version": 1}),
)
async def promote(
    context: ContextDep, caller: CallerDep, name: Name, body: JsonBody, weights: Weights = True, note: NoteField = None
) -> Response:
    """Promote a version, or roll back to one."""
    promotion = validated(Promotion, body)
    work = partial(context.models.promote, name, promotion.version, caller.author(promotion.note or note))
    # A rollback must not wait behind reports.
    return await _description(context, caller, name, await context.threads.run(work, LOOKUP), weights, [])


@router.post(
    "/{name}/threshold",
    response_model=Description,
    openapi_extra=openapi.json_body(openapi.reference(ThresholdChange), recall={"min_recall": 0.8}),
)
async def move_threshold(
    context: ContextDep, caller: CallerDep, name: Name, body: JsonBody, weights: Weights = True, note: NoteField = None
) -> Response:
    """Make a new version with another threshold, without a refit."""
    change = validated(ThresholdChange, body)
    activate = change.activate in ("always", True)
    work = partial(
        context.versions.move_threshold, name, change.version, change, activate, caller.author(change.note or note)
    )
    return await _description(context, caller, name, await context.threads.run(work, DEAR), weights, [])


@router.get("/{name}/schema")
async def row_schema(
    context: ContextDep, caller: CallerDep, name: Name, version: VersionChoice | None = None
) -> dict[str, Any]:
    """The JSON Schema of one row, with an example."""
    served = await context.models.get(name, version)
    schema = await context.threads.run(partial(served.model.row_schema, caller.role), served.costs.describing(False))
    return {"title": f"A row for version {served.version} of {name}", "target": served.model.facts.target} | schema


@router.get("/{name}/plot")
async def plot(
    context: ContextDep,
    caller: CallerDep,
    name: Name,
    version: VersionChoice | None = None,
    first: str | None = None,
    second: str | None = None,
) -> Plot:
    """Sample training rows of the classes `first` and `second`, projected so that the boundary is a straight line."""
    caller.check_may_see_rows("A plot shows training rows")
    served = await context.models.get(name, version)
    return await context.threads.run(partial(served.plot, first, second), served.costs.describing(True))


@router.get("/{name}/export", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def export(
    context: ContextDep, caller: CallerDep, name: Name, options: Annotated[ExportOptions, Query()]
) -> Response:
    """As ONNX with its preprocessing, as SQL, as a scorecard, or as one file that holds the whole version."""
    served = await context.models.get_any(name, options.version)
    if holds_rows(served.model) and options.format in ("model", "onnx"):
        caller.check_may_see_rows("This version answers from some of its training rows, so its export holds them")
    file = SpooledTemporaryFile(8 * MB)  # noqa: SIM115 - closed when it has been sent
    work = partial(context.versions.export, name, served.version, file, may_see_rows=caller.may_see_rows)
    if options.format != "model":
        work = partial(write_export, served, options, file, caller.may_see_rows)
    await context.threads.run(work, DEAR + _SECONDS_PER_EXPORTED_BYTE * served.size)
    headers = {
        "Content-Disposition": f'attachment; filename="{served.name}-{served.version}.{options.suffix}"',
        "Content-Length": str(file.seek(0, os.SEEK_END)),
    }
    file.seek(0)
    blocks = context.threads.stream(iter(partial(file.read, MB), b""), LOOKUP)
    return StreamingResponse(blocks, headers=headers, media_type=_BYTES, background=BackgroundTask(file.close))


@import_router.post(
    "/{name}/import", response_model=Description, openapi_extra=openapi.model_file_body(ImportOptions, ["weights"])
)
async def import_version(
    request: Request, context: ContextDep, caller: CallerDep, name: Annotated[str, Path(pattern=NAME_PATTERN)]
) -> Response:
    """Add a version from a file that `export?format=model` gave."""
    async with uploaded_table(request, ImportOptions, context.settings) as (file, options, *_):
        max_bytes = int(context.settings.max_upload_mb * MB)
        rule = options.activate if isinstance(options.activate, str) else "always" if options.activate else "never"
        work = partial(context.versions.import_file, name, file, max_bytes, rule, caller.author(options.note))
        version, notices = await context.threads.run(work, reading_seconds(file))
    return await _description(context, caller, name, version, options.weights, notices)
