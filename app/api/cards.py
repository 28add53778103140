"""What a version's file needs: the effect of each column, and the card."""

from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse

from app.api.context import CallerDep, ContextDep
from app.api.inputs import VersionChoice
from app.api.models import Name, only_known_parameters
from app.card import document
from app.schemas import Effects
from app.services.descriptions import description_of

router = APIRouter(prefix="/models", tags=["Models"], dependencies=[Depends(only_known_parameters)])
_SECONDS_A_COLUMN = 0.4  # at most, as the rows are chosen to fit
_MAX_CHANGES = 200


@router.get("/{name}/effects")
async def effects(
    context: ContextDep,
    name: Name,
    column: Annotated[str, Query(description="One of the model's features.")],
    version: VersionChoice | None = None,
) -> Effects:
    """How the answer moves with one column, while the others stay as they are."""
    served = await context.models.get(name, version)
    return await context.threads.run(partial(served.effects, column), _SECONDS_A_COLUMN)


@router.get("/{name}/card", response_class=HTMLResponse)
async def card(
    context: ContextDep, caller: CallerDep, name: Name, version: VersionChoice | None = None
) -> HTMLResponse:
    """One document about a version, which needs nothing else to open or print. It holds no training row."""
    found, served = await to_thread.run_sync(context.models.find, (name, version))
    changes = await to_thread.run_sync(context.history.list, caller, name, None, _MAX_CHANGES, 0)

    def write() -> str:
        return document.write(description_of(served, found, []), served.model, changes)

    text = await context.threads.run(write, _SECONDS_A_COLUMN * document.MAX_EFFECTS)
    return HTMLResponse(text, headers={"Content-Security-Policy": document.CONTENT_SECURITY_POLICY})
