"""Looking into a version: each column's effect, the card, labels that look wrong, and rows worth labelling."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from svm_service.card import CONTENT_SECURITY_POLICY, write_card
from svm_service.limits import Cancellation
from svm_service.schemas import Effects, Picks, Review
from svm_service.schemas.options import VersionChoice
from svm_service.scoring import files, predictions
from svm_service.scoring.served import uncompressed_size
from svm_service.server.api import openapi
from svm_service.server.api.admission import AdmittedRoute
from svm_service.server.api.bodies import uploaded_table
from svm_service.server.api.context import CallerDep, ContextDep
from svm_service.server.api.inputs import PickOptions, ReviewChoice
from svm_service.server.api.models import Name, only_known_parameters
from svm_service.server.services.models import description_of

_SECONDS_A_COLUMN = 0.1
_MAX_CHANGES = 200
router = APIRouter(route_class=AdmittedRoute, prefix="/models", tags=["Looking into a model"])


@router.get("/{name}/effects", dependencies=[Depends(only_known_parameters)])
async def effects(
    request: Request,
    context: ContextDep,
    name: Name,
    column: Annotated[str, Query(description="One of the model's features.")],
    version: VersionChoice | None = None,
) -> Effects:
    """How the answer moves with one column, while the others stay as they are."""
    served = await context.models.get(name, version)
    return await context.threads.run_cancellable(partial(served.effects, column), _SECONDS_A_COLUMN, request.receive)


@router.get("/{name}/card", response_class=HTMLResponse, dependencies=[Depends(only_known_parameters)])
async def card(
    request: Request, context: ContextDep, caller: CallerDep, name: Name, version: VersionChoice | None = None
) -> HTMLResponse:
    """One document about a version, which needs nothing else to open or print. It holds no training row."""

    def write(cancellation: Cancellation) -> str:
        found, served = context.models.find((name, version))
        changes = context.history.list(caller, name, None, _MAX_CHANGES, 0)
        return write_card(description_of(served, found, []), served, changes, cancellation)

    text = await context.threads.run_cancellable(write, _SECONDS_A_COLUMN, request.receive)
    return HTMLResponse(text, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})


@router.get("/{name}/review", dependencies=[Depends(only_known_parameters)])
async def suspect_labels(
    context: ContextDep, caller: CallerDep, name: Name, choice: Annotated[ReviewChoice, Query()]
) -> Review:
    """The training rows whose labels look wrong, worst first."""
    served = await context.models.get(name, choice.version)
    work = partial(served.review, choice.limit, choice.offset, caller.may_see_rows)
    return await context.threads.run(work, _SECONDS_A_COLUMN)


@router.post("/{name}/review", openapi_extra=openapi.table_body(PickOptions, ["version", "limit"]))
async def rows_to_label(request: Request, context: ContextDep, name: Name) -> Picks:
    """The rows of a table whose labels would teach the model most. Nothing is recorded."""
    async with uploaded_table(request, PickOptions, context.settings) as (file, options, *_):
        served = await context.models.get(name, options.version)
        work = partial(files.rows_to_label, served, file, options, options.limit, context.settings.request_limits)
        seconds = served.costs.seconds(uncompressed_size(file), predictions.PLAIN)
        return await context.threads.run_cancellable(work, seconds, request.receive)
