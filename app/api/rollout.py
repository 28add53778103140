"""Aliases, and the shadow beside the active version."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path

from app.api import openapi
from app.api.bodies import validated
from app.api.context import CallerDep, ContextDep
from app.api.inputs import NoteField, Promotion
from app.api.models import JsonBody, Name, only_known_parameters
from app.api.monitoring import Hours
from app.codes.errors import Errors
from app.options import ACTIVE, ALIAS_PATTERN, SHADOW
from app.schemas import Alias, Shadowing

router = APIRouter(prefix="/models", tags=["Rolling out"], dependencies=[Depends(only_known_parameters)])
AliasName = Annotated[str, Path(pattern=ALIAS_PATTERN, examples=["staging"])]


@router.put(
    "/{name}/aliases/{alias}", openapi_extra=openapi.json_body(openapi.reference(Promotion), first={"version": 1})
)
def set_alias(
    context: ContextDep, caller: CallerDep, name: Name, alias: AliasName, body: JsonBody, note: NoteField = None
) -> Alias:
    """Name a version, or move a name to it. The one named `shadow` also answers live requests, unseen."""
    if alias.lower() == ACTIVE:
        raise Errors.invalid_option("`active` always means the active version. PUT /models/NAME/active changes that.")
    change = validated(Promotion, body)
    return context.models.set_alias(name, alias.lower(), change.version, caller.author(change.note or note))


@router.delete("/{name}/aliases/{alias}", status_code=204)
def remove_alias(context: ContextDep, caller: CallerDep, name: Name, alias: AliasName, note: NoteField = None) -> None:
    context.models.registry.remove_alias(name, alias.lower(), caller.author(note))


@router.get("/{name}/shadow")
def shadow_beside_active(context: ContextDep, name: Name, hours: Hours = 100_000) -> Shadowing:
    """How often the shadow agrees with the active version, and how each does on the same feedback."""
    active = context.models.served(name)
    shadow = context.models.served(name, SHADOW)
    context.shadow.catch_up(name)
    return context.monitoring.shadowing(active, shadow, hours)
