"""Models and their versions."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Depends, Path, Query, Request, Response

from app.api import openapi
from app.api.bodies import parse_json, read_body, validated
from app.api.context import Service
from app.api.inputs import Paging, Promotion, VersionNumber
from app.errors import BadData, Conflict, quoted
from app.schemas import Description, ModelSummary, Page, Plot, VersionSummary
from app.services.models import Served


async def _only_known_parameters(request: Request) -> None:
    """A mistyped or misplaced ?version= must not fall back to the active version, or delete them all."""
    parameters = request.scope["route"].dependant.query_params
    known = [name for p in parameters for name in getattr(p.field_info.annotation, "model_fields", [p.name])]
    if unknown := [name for name in request.query_params if name not in known]:
        takes = quoted(known) or "none; a version is deleted at /models/NAME/versions/VERSION"
        raise BadData("invalid_option", f"{quoted(unknown)} is not a query parameter here. This route takes {takes}.")


router = APIRouter(prefix="/models", tags=["Models"], dependencies=[Depends(_only_known_parameters)])
Name = Annotated[str, Path(examples=["default"])]
_BYTES = "application/octet-stream"


@router.get("")
def list_models(service: Service, paging: Annotated[Paging, Query()]) -> Page[ModelSummary]:
    page = service.models.registry.list_models(paging.limit, paging.offset)
    service.models.catch_up()
    return page


@router.get("/{name}")
def describe_model(service: Service, name: Name, version: VersionNumber | None = None) -> Description:
    """How it was read and trained, its certificate, and for a linear model W and b in the file's own units."""
    return service.models.describe(name, version)


@router.delete("/{name}", status_code=204)
def delete_model(service: Service, name: Name) -> None:
    service.jobs.delete(name, None)


@router.get("/{name}/versions")
def list_versions(service: Service, name: Name, paging: Annotated[Paging, Query()]) -> Page[VersionSummary]:
    """Oldest first."""
    page = service.models.registry.list_versions(name, paging.limit, paging.offset)
    service.models.catch_up()
    return page


@router.delete("/{name}/versions/{version}", status_code=204)
def delete_version(service: Service, name: Name, version: int) -> None:
    service.jobs.delete(name, version)


@router.put("/{name}/active", openapi_extra=openapi.json_body(openapi.reference(Promotion), first={"version": 1}))
async def promote(request: Request, service: Service, name: Name) -> Description:
    """Promote a version, or roll back to one."""
    body = await read_body(request.receive, request.headers.get("content-length"), service.settings)
    version = validated(Promotion, parse_json(body, service.settings)).version
    await to_thread.run_sync(service.models.promote, name, version)
    return await to_thread.run_sync(service.models.describe, name, version)


@router.get("/{name}/schema")
async def row_schema(service: Service, name: Name, version: VersionNumber | None = None) -> dict[str, Any]:
    """The JSON Schema of one row, with an example."""
    served = await service.models.get(name, version)
    return {"title": f"A row for version {served.version} of {name}"} | served.model.row_schema()


@router.get("/{name}/plot")
async def plot(
    service: Service,
    name: Name,
    version: VersionNumber | None = None,
    first: str | None = None,
    second: str | None = None,
) -> Plot:
    """Sample training rows of the classes `first` and `second`, projected so that the boundary is a straight line."""
    return await to_thread.run_sync((await service.models.get(name, version)).plot, first, second)


@router.get("/{name}/export", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def export(
    service: Service, name: Name, version: VersionNumber | None = None, format: Literal["onnx"] = "onnx"
) -> Response:
    """The model with its preprocessing."""
    served = await service.models.get(name, version)
    headers = {"Content-Disposition": f'attachment; filename="{served.name}-{served.version}.{format}"'}
    return Response(await to_thread.run_sync(_to_onnx, served), headers=headers, media_type=_BYTES)


def _to_onnx(served: Served) -> bytes:
    if find_spec("onnx") is None:
        raise Conflict("onnx_not_installed", "The server lacks the onnx package. Install svm-service[onnx] there.")
    from app.services.export import to_onnx

    return to_onnx(served.model, served.name)
