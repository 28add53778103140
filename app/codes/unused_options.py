"""The warning for an option that was given and had no effect."""

from collections.abc import Iterable

from pydantic import BaseModel

from app.codes.warnings import Warnings
from app.errors import Options, advised_values
from app.schemas import Notice


def unused_notices(options: BaseModel, names: Iterable[str], reason: str, advice: Options = ()) -> list[Notice]:
    """One warning, if any of those options differs from its default. Forms send defaults that nobody chose."""
    fields = type(options).model_fields
    unused = [name for name in names if getattr(options, name) != fields[name].default]
    return [unused_notice(unused, reason, advice)] if unused else []


def unused_notice(names: list[str], reason: str, advice: Options = ()) -> Notice:
    listed = ", ".join(f"`{name}`" for name in names)
    message = f"{listed} {'was' if len(names) == 1 else 'were'} not used: {reason}."
    return Warnings.option_unused(message, options=advised_values(names) | advised_values(advice))


def unrecorded_ids_notice(name: str) -> Notice:
    return unused_notice([name], "these predictions are not recorded, so they can get no feedback", ["record"])
