"""Keys, and the history of changes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from app.api import openapi
from app.api.bodies import validated
from app.api.context import CallerDep, ContextDep
from app.api.inputs import HistoryFilter, KeyRequest, NoteField, Paging
from app.api.models import JsonBody, only_known_parameters
from app.schemas import Change, Key, NewKey, Page

router = APIRouter(tags=["Teams"], dependencies=[Depends(only_known_parameters)])
_EXAMPLE = {"name": "checkout", "role": "predict", "models": ["sales-*"]}


@router.post("/keys", status_code=201, openapi_extra=openapi.json_body(openapi.reference(KeyRequest), app=_EXAMPLE))
def create_key(
    context: ContextDep, caller: CallerDep, body: JsonBody, response: Response, note: NoteField = None
) -> NewKey:
    """Only this reply holds the key."""
    wanted = validated(KeyRequest, body)
    response.headers["Cache-Control"] = "no-store"
    return context.keys.create(
        wanted.name, wanted.role, wanted.models, wanted.paths, caller.author(wanted.note or note)
    )


@router.get("/keys")
def list_keys(context: ContextDep, paging: Annotated[Paging, Query()]) -> Page[Key]:
    return context.keys.page(paging.limit, paging.offset)


@router.delete("/keys/{name}", status_code=204)
def revoke_key(context: ContextDep, caller: CallerDep, name: str, note: NoteField = None) -> None:
    context.keys.revoke(name, caller.author(note), keeps_an_admin=not context.settings.api_key)


@router.get("/history")
def history(context: ContextDep, caller: CallerDep, query: Annotated[HistoryFilter, Query()]) -> Page[Change]:
    """Who changed what, newest first."""
    return context.history.list(caller, query.model, query.version, query.limit, query.offset)
