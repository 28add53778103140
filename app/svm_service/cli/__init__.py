"""The `svm-service` command. Commands import what they need when they run, so that --help is instant."""

import typer

from svm_service.cli import local, remote, teams

cli = typer.Typer(
    help="Post a table, and get a support vector machine that is provably optimal, honestly scored and already served.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # boxes leave too little room for the training options
)
for command in (*local.COMMANDS, *remote.COMMANDS, *teams.COMMANDS):
    cli.command(command.__name__.strip("_"))(command)
