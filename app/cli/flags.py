"""Command-line flags made from the fields of a request."""

import inspect
from collections.abc import Callable
from typing import Annotated

import typer
from pydantic import BaseModel

Command = Callable[..., None]


def with_flags_for(options: type[BaseModel]) -> Callable[[Command], Command]:
    """Give a command one flag for each field, in its **options. The service checks their values."""

    def add(command: Command) -> Command:
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for name, field in options.model_fields.items():
            flag = name.replace("_", "-")
            is_switch = field.annotation in (bool, bool | None)
            choices = [choice for choice in getattr(field.annotation, "__args__", ()) if isinstance(choice, str)]
            option = typer.Option(
                f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
                help=field.description if field.default is None else f"{field.description} Default: {field.default}.",
                metavar=None if is_switch else "|".join(choices) or "VALUE",
            )
            annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return add
