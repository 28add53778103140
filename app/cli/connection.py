"""What the commands that are clients of a service share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.failures import reporting_errors
from app.codes.errors import LocalErrors

if TYPE_CHECKING:
    from app.client import Client

Url = Annotated[str, typer.Option(envvar="SVM_URL", help="The service. Its key is taken from SVM_API_KEY.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Hours = Annotated[float | None, typer.Option(help="How far back to look.")]
Version = Annotated[str | None, typer.Option(help="A number or an alias; by default, the active one.")]
Note = Annotated[str | None, typer.Option(help="Free text, kept in the history.")]


def number_or_alias(version: str) -> int | str:
    """For a JSON body, in which a number is not text."""
    return int(version) if version.isdecimal() else version


@contextmanager
def connected(url: str) -> Iterator["Client"]:
    from httpx import InvalidURL

    from app.client import Client

    with reporting_errors():
        try:
            with Client(url) as client:
                yield client
        except InvalidURL as error:
            raise LocalErrors.invalid_url(f"{url!r} is not a URL: {error}.") from None
