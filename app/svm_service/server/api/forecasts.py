"""Forecasts, and a series to draw."""

import os
from functools import partial
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse

from svm_service.schemas import Forecasts, SeriesView
from svm_service.schemas.options import ForecastOptions, VersionChoice
from svm_service.scoring.any_model import for_series
from svm_service.server.api import openapi
from svm_service.server.api.admission import AdmittedRoute
from svm_service.server.api.bodies import uploaded_table
from svm_service.server.api.context import CallerDep, ContextDep
from svm_service.server.api.models import Name, only_known_parameters
from svm_service.server.api.predict import TABLE_CONTENT, as_header

router = APIRouter(route_class=AdmittedRoute, prefix="/models", tags=["Predicting"])


@router.post(
    "/{name}/forecast",
    response_model=Forecasts,
    responses={200: {"content": TABLE_CONTENT}},
    openapi_extra=openapi.table_body(ForecastOptions, ["version", "horizon", "interval", "output"], is_optional=True),
)
async def forecast(request: Request, context: ContextDep, name: Name) -> StreamingResponse:
    """The next steps of every series. A file may hold later history, and future rows with the `known` columns."""
    async with uploaded_table(request, ForecastOptions, context.settings, is_optional=True) as (upload, options, *_):
        served = for_series(await context.models.get_any(name, options.version))
        file = upload if upload.seek(0, os.SEEK_END) else None
        seconds = served.seconds(file)
        work = partial(served.forecast, file, options, context.settings.request_limits)
        reply = await context.threads.run_cancellable(work, seconds, request.receive)
    first = await context.threads.run(partial(next, reply.blocks), seconds)  # so that an error comes before the reply
    context.metrics.count_predictions(served.name, 1)
    headers = {"X-Model": served.name, "X-Model-Version": str(served.version), "X-Warnings": as_header(reply.notices)}
    blocks = context.threads.stream(chain([first], reply.blocks), seconds)
    return StreamingResponse(blocks, media_type=reply.media_type, headers=headers)


@router.get("/{name}/series", dependencies=[Depends(only_known_parameters)])
async def series(
    context: ContextDep,
    caller: CallerDep,
    name: Name,
    search: Annotated[str, Query(max_length=1000, description="A series' name, or a part of it.")] = "",
    version: VersionChoice | None = None,
) -> SeriesView:
    """The recent past of one series, and its forecast with a 90% interval."""
    caller.check_may_see_rows("The past of a series is training data")
    served = for_series(await context.models.get_any(name, version))
    return await context.threads.run(partial(served.view, search), served.seconds(None))
