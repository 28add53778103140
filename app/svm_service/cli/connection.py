"""What the commands share: their connection to a service, and one line with an exit code in place of a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from svm_service.errors import ServiceError, printable
from svm_service.errors.codes import LocalErrors

if TYPE_CHECKING:
    from svm_service.client import Client
    from svm_service.library.model import EmbeddedModel

# Exit codes. Typer uses 2 for a usage error.
REFUSED = 1
UNREACHABLE = 3
SOME_ROWS_FAILED = 4
CHECK_FAILED = 5
Url = Annotated[str, typer.Option(envvar="SVM_URL", help="The service. Its key is taken from SVM_API_KEY.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Hours = Annotated[float | None, typer.Option(help="How far back to look.")]
Version = Annotated[str | None, typer.Option(help="A number or an alias; by default, the active one.")]
Load = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A model file to use, with no service.")]
Note = Annotated[str | None, typer.Option(help="Free text, kept in the history.")]


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        typer.echo(f"Error: {printable(error.detail)} [{error.code}]", err=True)
        raise typer.Exit(UNREACHABLE if error.code == LocalErrors.unreachable.name else REFUSED) from None
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(REFUSED) from None
    except OSError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(REFUSED) from None


def number_or_alias(version: str) -> int | str:
    """For a JSON body, in which a number is not text."""
    return int(version) if version.isdecimal() else version


@contextmanager
def connected(url: str) -> Iterator["Client"]:
    from httpx import InvalidURL

    from svm_service.client import Client

    with reporting_errors():
        try:
            with Client(url) as client:
                yield client
        except InvalidURL as error:
            raise LocalErrors.invalid_url(f"{url!r} is not a URL: {error}.") from None


@contextmanager
def connected_or_loaded(url: str, path: Path | None, **of_a_service: Any) -> Iterator["Client | EmbeddedModel"]:
    """`of_a_service` are the command's options that a model file has no use for."""
    if path is None:
        with connected(url) as client:
            yield client
        return
    if given := [name for name, value in of_a_service.items() if value is not None]:
        raise typer.BadParameter(f"--{given[0]} is for a service, so it cannot go with --load.")
    from svm_service.library.model import load

    with reporting_errors():
        yield load(path)
