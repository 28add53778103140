"""Commands that are clients of a running service."""

import csv
import inspect
import io
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer
from pydantic import BaseModel

from app.cli import display
from app.cli.failures import SOME_ROWS_FAILED, reported
from app.errors import BadData, counted
from app.options import DEFAULT_MODEL, DEFAULT_URL, LabelOptions, ReadOptions, TrainOptions

if TYPE_CHECKING:
    from app.client import Client

Command = Callable[..., None]
_TABLE = typer.Argument(exists=True, dir_okay=False, allow_dash=True, help="A CSV or other table; - is standard input.")
Url = Annotated[str, typer.Option(envvar="SVM_URL", help="The service. Its key is taken from SVM_API_KEY.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelName = Annotated[str, typer.Option("--model", help="The model's name.")]
Version = Annotated[int | None, typer.Option(help="By default, the active one.")]


def _with_flags_for(options: type[BaseModel]) -> Callable[[Command], Command]:
    """Give a command one flag for each field, in its **options. The service checks their values."""

    def add(command: Command) -> Command:
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for name, field in options.model_fields.items():
            flag, is_switch = name.replace("_", "-"), field.annotation in (bool, bool | None)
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


@contextmanager
def _connected(url: str) -> Iterator["Client"]:
    from httpx import InvalidURL

    from app.client import Client

    with reported():
        try:
            with Client(url) as client:
                yield client
        except InvalidURL as error:
            raise BadData("invalid_url", f"{url!r} is not a URL: {error}.") from None


@contextmanager
def _sending(path: Path) -> Iterator[IO[bytes]]:
    if path.is_file():
        with display.progress() as bars, bars.open(path, "rb", description="uploading") as file:
            yield file
        return
    # A pipe has no length to announce.
    with tempfile.TemporaryFile() as copy, sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        yield copy


@_with_flags_for(TrainOptions)
def train(
    file: Annotated[Path, _TABLE],
    wait: Annotated[bool, typer.Option(help="Wait for the job's end.")] = True,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Train a model on a table."""
    with _connected(url) as client:
        with _sending(file) as table:
            job = client.train(table, wait=False, **options)
        if wait:
            try:
                with display.job_progress() as show:
                    job = client.wait(job.id, show)
            except KeyboardInterrupt:
                typer.echo(f"The job goes on. To stop it: svm-service cancel {job.id}", err=True)
                raise
        display.show(job, as_json, display.job)


@_with_flags_for(ReadOptions)
def predict(
    file: Annotated[Path, _TABLE],
    model: ModelName = DEFAULT_MODEL,
    version: Version = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's probability.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's contribution.")] = False,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Print a table with its predictions added, as CSV."""
    options |= {"model": model, "version": version, "probabilities": probabilities, "explain": explain}
    with _connected(url) as client, tempfile.TemporaryFile() as output:
        with _sending(file) as table:
            scored = client.predict_csv(table, output, **options)
        output.seek(0)
        if not as_json:
            shutil.copyfileobj(output, sys.stdout.buffer)
            sys.stdout.flush()
            output.seek(0)
        csv.field_size_limit(2**30)
        rows = csv.DictReader(io.TextIOWrapper(output, "utf-8", newline=""), delimiter=scored.delimiter)
        if as_json:
            answers = list(map(_prediction, rows))
            notices = [notice.model_dump() for notice in scored.warnings]
            reply = {"predictions": answers, "model": scored.model, "version": scored.version, "warnings": notices}
            typer.echo(json.dumps(reply, indent=2))
            failed = sum("error" in answer for answer in answers)
        else:
            display.warnings(scored.warnings)
            failed = sum(bool(row["prediction_error"]) for row in rows)
    if failed:
        typer.echo(f"{counted(failed, 'row')} could not be scored. Each has its reason beside it.", err=True)
        raise typer.Exit(SOME_ROWS_FAILED)


def _prediction(row: dict[str, str]) -> dict[str, Any]:
    """A scored CSV row in the shape of a JSON prediction."""
    from app.client import unguarded

    if row["prediction_error"]:
        return {"label": None, "score": None, "error": row["prediction_error"]}
    names = list(row)
    figures = {name: float(row[name].replace(",", ".")) for name in names[names.index("predicted_score") : -2]}

    def group(prefix: str) -> dict[str, float]:
        return {name.removeprefix(prefix): value for name, value in figures.items() if name.startswith(prefix)}

    explanation = {"base": figures.get("explanation_base"), "contributions": group("contribution_")}
    extras = {
        "probabilities": group("probability_"),
        "explanation": explanation["contributions"] and explanation,
        "warning": row["prediction_warning"],
    }
    return {"label": unguarded(row["predicted_label"]), "score": figures["predicted_score"]} | {
        k: v for k, v in extras.items() if v
    }


@_with_flags_for(LabelOptions)
def accuracy(
    file: Annotated[Path | None, _TABLE] = None,
    model: ModelName = DEFAULT_MODEL,
    version: Version = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Score a model on its held-out rows, or on a labelled table."""
    with _connected(url) as client:
        if file is None:
            report = client.accuracy(model=model, version=version, **options)
        else:
            with _sending(file) as table:
                report = client.accuracy(table, model=model, version=version, **options)
        display.show(report, as_json, display.report)


def models(
    name: Annotated[str | None, typer.Argument(help="List this model's versions instead.")] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the models."""
    with _connected(url) as client:
        if name is None:
            display.show({"items": client.models()}, as_json, display.models)
        else:
            display.show({"items": client.versions(name)}, as_json, display.versions)


def promote(name: str, version: int, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Make a version the active one, or roll back to it."""
    with _connected(url) as client:
        display.show(client.promote(name, version), as_json, display.promoted)


def jobs(
    job_id: Annotated[str | None, typer.Argument(help="Show this job instead.")] = None,
    limit: Annotated[int, typer.Option(help="How many to list.")] = 20,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the latest jobs."""
    with _connected(url) as client:
        if job_id is None:
            display.show(client.jobs(limit=limit), as_json, display.jobs)
        else:
            display.show(client.job(job_id), as_json, display.job)


def cancel(job_id: str, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Stop a job."""
    with _connected(url) as client:
        display.show(client.cancel(job_id), as_json, display.job)


COMMANDS = (train, predict, accuracy, models, promote, jobs, cancel)
