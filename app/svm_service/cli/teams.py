"""Commands for a shared service: keys, aliases, the history, and what a version's file needs."""

from pathlib import Path
from typing import Annotated

import typer

from svm_service.cli import display
from svm_service.cli.connection import AsJson, Hours, Note, Url, Version, connected, number_or_alias
from svm_service.errors import printable
from svm_service.schemas.options import DEFAULT_URL


def keys(
    action: Annotated[str, typer.Argument(metavar="[list|create|revoke]")] = "list",
    name: Annotated[str | None, typer.Argument(help="The key's name.")] = None,
    role: Annotated[str | None, typer.Option(metavar="predict|read|write|admin")] = None,
    models: Annotated[str, typer.Option(help="Comma-separated names, in which * stands for any text.")] = "*",
    paths: Annotated[str | None, typer.Option(help="Comma-separated folders that it may train on, or *.")] = None,
    note: Note = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the keys, or create or revoke one."""
    with connected(url) as client:
        if action == "list" and name is None:
            found = client.keys()
            rows = [(key.name, key.role, ", ".join(key.models), display.local_time(key.created_at)) for key in found]
            display.listing({"items": found}, as_json, ["key", "role", "models", "made"], rows, "No named keys.")
        elif action == "create" and name and role:
            display.show(
                client.create_key(name, role, models, note, paths or ()), as_json, lambda made: typer.echo(made.key)
            )
            typer.echo("Keep this key now: it is not shown again.", err=True)
        elif action == "revoke" and name:
            client.revoke_key(name, note)
            typer.echo(f"Revoked {name}.")
        else:
            raise typer.BadParameter("Give `keys`, `keys create NAME --role ROLE` or `keys revoke NAME`.")


def history(
    name: Annotated[str | None, typer.Argument(help="Only this model's changes.")] = None,
    limit: Annotated[int, typer.Option(help="How many to list.")] = 20,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List who changed what, newest first."""
    with connected(url) as client:
        page = client.history(name, limit=limit)
    rows = [
        (display.local_time(event.at), event.actor, event.model, event.version, event.detail, event.note)
        for event in page.items
    ]
    display.listing(page, as_json, ["when", "who", "model", "version", "change", "note"], rows, "No changes yet.")


def alias(
    name: str,
    alias: str,
    version: Annotated[str | None, typer.Argument(help="A number, or another alias.")] = None,
    remove: Annotated[bool, typer.Option("--remove", "--delete", help="Remove the alias instead.")] = False,
    note: Note = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Name a version, such as staging or shadow."""
    if remove == (version is not None):
        raise typer.BadParameter("Give either a VERSION or --remove.")
    with connected(url) as client:
        if version is None:
            client.remove_alias(name, alias, note)
            typer.echo(f"Removed the alias {alias} of {name}.")
        else:
            named = client.set_alias(name, alias, number_or_alias(version), note)
            display.show(named, as_json, lambda _: typer.echo(f"Version {named.version} of {name} is {named.alias}."))
            display.warnings([] if as_json else named.warnings)


def shadow(name: str, hours: Hours = None, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Compare the shadow with the active version, on live requests."""
    with connected(url) as client:
        display.show(client.shadow(name, hours=hours), as_json, lambda report: typer.echo(printable(report.detail)))


def effects(name: str, column: str, version: Version = None, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Show how the answer moves with one column."""
    with connected(url) as client:
        found = client.effects(name, column, version=version)
    rows = [(value, f"{effect:.4g}") for value, effect in zip(found.values, found.effects, strict=True)]
    display.listing(found, as_json, [found.column, found.measure + f" of {found.label}" * bool(found.label)], rows)


def card(
    name: str,
    file: Annotated[Path | None, typer.Argument(dir_okay=False, help="By default, standard output.")] = None,
    version: Version = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Save one printable HTML document about a version."""
    with connected(url) as client:
        document = client.card(name, version).encode()
        if file:
            file.write_bytes(document)
        else:
            typer.echo(document, nl=False)


COMMANDS = (alias, shadow, effects, card, history, keys)
