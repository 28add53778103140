"""Labels that look wrong, and rows that are worth labelling."""

from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request

from app.api import openapi
from app.api.bodies import uploaded_table
from app.api.context import ContextDep
from app.api.inputs import PickOptions, ReviewChoice
from app.api.models import Name, only_known_parameters
from app.schemas import Picks, Review
from app.services import files, predictions
from app.services.costs import uncompressed_size

router = APIRouter(prefix="/models", tags=["Labels"])


@router.get("/{name}/review", dependencies=[Depends(only_known_parameters)])
async def suspect_labels(context: ContextDep, name: Name, choice: Annotated[ReviewChoice, Query()]) -> Review:
    """The training rows whose labels look wrong, worst first."""
    served = await context.models.get(name, choice.version)
    return await to_thread.run_sync(served.review, choice.limit, choice.offset)


@router.post("/{name}/review", openapi_extra=openapi.table_body(PickOptions, ["version", "limit"]))
async def rows_to_label(request: Request, context: ContextDep, name: Name) -> Picks:
    """The rows of a table whose labels would teach the model most. Nothing is recorded."""
    async with uploaded_table(request, PickOptions, context.settings) as (file, options, *_):
        served = await context.models.get(name, options.version)
        work = partial(files.rows_to_label, served, file, options, options.limit, context.settings.request_limits)
        seconds = served.costs.seconds(uncompressed_size(file), predictions.PLAIN)
        return await context.threads.run_cancellable(work, seconds, request.receive)
