"""A shared service: aliases, the shadow, keys, and the history of changes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response

from svm_service.errors.codes import Errors
from svm_service.schemas import Alias, Change, Key, NewKey, Page, Shadowing
from svm_service.schemas.options import ACTIVE, ALIAS_PATTERN, SHADOW
from svm_service.server.api import openapi
from svm_service.server.api.admission import AdmittedRoute, lookup
from svm_service.server.api.bodies import validated
from svm_service.server.api.context import CallerDep, ContextDep
from svm_service.server.api.inputs import HistoryFilter, KeyRequest, NoteField, Paging, Promotion
from svm_service.server.api.models import JsonBody, Name, only_known_parameters
from svm_service.server.api.monitoring import Hours

AliasName = Annotated[str, Path(pattern=ALIAS_PATTERN, examples=["staging"])]
router = APIRouter(route_class=AdmittedRoute, tags=["Teams"], dependencies=[Depends(only_known_parameters)])
_EXAMPLE = {"name": "checkout", "role": "predict", "models": ["sales-*"]}


@router.put(
    "/models/{name}/aliases/{alias}",
    openapi_extra=openapi.json_body(openapi.reference(Promotion), first={"version": 1}),
)
@lookup
def set_alias(
    context: ContextDep, caller: CallerDep, name: Name, alias: AliasName, body: JsonBody, note: NoteField = None
) -> Alias:
    """Name a version, or move a name to it. The one named `shadow` also answers live requests, unseen."""
    if alias.lower() == ACTIVE:
        raise Errors.invalid_option("`active` always means the active version. PUT /models/NAME/active changes that.")
    change = validated(Promotion, body)
    return context.models.set_alias(name, alias.lower(), change.version, caller.author(change.note or note))


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
@lookup
def remove_alias(context: ContextDep, caller: CallerDep, name: Name, alias: AliasName, note: NoteField = None) -> None:
    context.models.registry.remove_alias(name, alias.lower(), caller.author(note))


@router.get("/models/{name}/shadow")
def shadow_beside_active(context: ContextDep, name: Name, hours: Hours = 100_000) -> Shadowing:
    """How often the shadow agrees with the active version, and how each does on the same feedback."""
    active = context.models.served(name)
    shadow = context.models.served(name, SHADOW)
    context.shadow.catch_up(name)
    return context.monitoring.shadowing(active, shadow, hours)


@router.post("/keys", status_code=201, openapi_extra=openapi.json_body(openapi.reference(KeyRequest), app=_EXAMPLE))
@lookup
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
@lookup
def list_keys(context: ContextDep, paging: Annotated[Paging, Query()]) -> Page[Key]:
    return context.keys.page(paging.limit, paging.offset)


@router.delete("/keys/{name}", status_code=204)
@lookup
def revoke_key(context: ContextDep, caller: CallerDep, name: str, note: NoteField = None) -> None:
    context.keys.revoke(name, caller.author(note), keeps_an_admin=not context.settings.api_key)


@router.get("/history")
@lookup
def history(context: ContextDep, caller: CallerDep, query: Annotated[HistoryFilter, Query()]) -> Page[Change]:
    """Who changed what, newest first."""
    return context.history.list(caller, query.model, query.version, query.limit, query.offset)
