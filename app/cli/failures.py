"""One line and an exit code in place of a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from app.codes.errors import LocalErrors
from app.errors import ServiceError

# Exit codes. Typer uses 2 for a usage error.
REFUSED = 1
UNREACHABLE = 3
SOME_ROWS_FAILED = 4
CHECK_FAILED = 5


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


def printable(text: str) -> str:
    """The text with control characters escaped, so that a name from a file cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
