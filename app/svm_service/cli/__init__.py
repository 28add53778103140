"""The `svm-service` command. Commands import what they need when they run, so that --help is instant."""

from typing import Annotated

import typer

from svm_service import __version__
from svm_service.cli import local, remote, teams

cli = typer.Typer(
    help="Post a table, and get a support vector machine that is solved to a certified optimum and already served.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # boxes leave too little room for the training options
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"svm-service {__version__}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


for command in (*local.COMMANDS, *remote.COMMANDS, *teams.COMMANDS):
    cli.command(command.__name__.strip("_"))(command)
