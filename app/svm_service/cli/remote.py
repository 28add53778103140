"""Commands about models. They are clients of a running service, unless they are given --save or --load."""

import csv
import inspect
import io
import json
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from pydantic import BaseModel
from tqdm.utils import CallbackIOWrapper

from svm_service.cli import display
from svm_service.cli.connection import (
    CHECK_FAILED,
    SOME_ROWS_FAILED,
    AsJson,
    Hours,
    Load,
    Note,
    Url,
    Version,
    connected,
    connected_or_loaded,
    number_or_alias,
    reporting_errors,
)
from svm_service.errors import counted
from svm_service.library.progress import progress_bar
from svm_service.schemas.options import (
    DEFAULT_MODEL,
    DEFAULT_URL,
    LIST_FIELDS,
    FeedbackOptions,
    Goal,
    ReadOptions,
    ScoringOptions,
    SegmentOptions,
    TrainOptions,
)

Command = Callable[..., None]
_MaybeModel = Annotated[str | None, typer.Option("--model", help="The model's name. Default: default.")]
_TABLE = typer.Argument(exists=True, dir_okay=False, allow_dash=True, help="A CSV or other table; - is standard input.")
ModelName = Annotated[str, typer.Option("--model", help="The model's name.")]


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
            kind = bool if is_switch else list[str] if name in LIST_FIELDS else str
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )

        @wraps(command)
        def joining_lists(**given: Any) -> None:
            """A list's flag may be repeated."""
            command(**given | {name: ",".join(given[name]) for name in LIST_FIELDS if given.get(name)})

        vars(joining_lists)["__signature__"] = inspect.Signature(parameters)
        joining_lists.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return joining_lists

    return add


@contextmanager
def _opened(path: Path, is_uploaded: bool = True) -> Iterator[IO[bytes]]:
    if path.is_file():
        with path.open("rb") as file, progress_bar() as show:
            size = path.stat().st_size or 1
            watched: Any = CallbackIOWrapper(lambda _: show("uploading", file.tell() / size), file)
            yield watched if is_uploaded else file
        return
    # An upload needs its length in advance, so a pipe is copied to a file first.
    with tempfile.TemporaryFile() as copy, sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        yield copy


@with_flags_for(TrainOptions)
def train(
    files: Annotated[list[Path] | None, _TABLE] = None,
    test_file: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="The held-out rows.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the job's end.")] = True,
    check: Annotated[bool, typer.Option("--check", help="Exit with 5 if the version was not promoted.")] = False,
    save: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Train here, with no service, into this file.")
    ] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Train a model on a table, which may be several files."""
    if not (files or options["path"]):
        raise typer.BadParameter("Give a FILE, or --path.")
    if check and not wait:
        raise typer.BadParameter("--check needs the job's end, so it cannot go with --no-wait.")
    if save:
        if check or not wait or not save.parent.is_dir():
            raise typer.BadParameter("--save needs a folder that exists, and cannot go with --check or --no-wait.")
        _train_here(files or [], save, as_json, test_file=test_file, **options)
        return
    with connected(url) as client:
        with _opened(files[0]) if files and len(files) == 1 else nullcontext(files or None) as table:
            job = client.train(table, wait=False, test_file=test_file, **options)
        if wait:
            try:
                with progress_bar() as show:
                    job = client.wait(job.id, lambda job: show(job.progress.stage, job.progress.fraction))
            except KeyboardInterrupt:
                typer.echo(f"The job goes on. To stop it: svm-service cancel {job.id}", err=True)
                raise
        display.show(job, as_json, display.job)
    if check and not job.activated:
        raise typer.Exit(CHECK_FAILED)


def _train_here(files: list[Path], path: Path, as_json: bool, /, **options: Any) -> None:
    from svm_service.library import training

    with reporting_errors(), warnings.catch_warnings(action="ignore", category=training.TrainingWarning):
        if path.exists() and any(map(path.samefile, filter(Path.exists, files))):
            raise typer.BadParameter("--save names the table itself.")
        with _opened(files[0], False) if len(files) == 1 else nullcontext(files) as table:
            model = training.train(table, **options)
        model.save(path)
        accuracy = model.served.model.summary()["accuracy"]
        display.show(model.describe(weights=as_json), as_json, partial(display.saved, path=path, accuracy=accuracy))


@with_flags_for(ScoringOptions)
def predict(
    file: Annotated[Path, _TABLE],
    model: _MaybeModel = None,
    version: Version = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's probability.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's contribution.")] = False,
    record: Annotated[bool, typer.Option(help="Whether the rows count for drift and feedback.")] = True,
    interval: Annotated[float | None, typer.Option(help="Regression: add an interval that covers this share.")] = None,
    top: Annotated[int | None, typer.Option(help="Add this many likeliest labels.")] = None,
    reasons: Annotated[int | None, typer.Option(help="Add this many columns that counted most for the answer.")] = None,
    load: Load = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Print a table with its predictions added."""
    options |= {"model": model, "version": version, "probabilities": probabilities, "explain": explain, "top": top}
    options |= {"record": record, "reasons": reasons}
    output_format = options.pop("output")
    with connected_or_loaded(url, load, model=model, version=version) as client, tempfile.TemporaryFile() as output:
        with _opened(file, not load) as table:
            scored = client.predict_csv(table, output, None if as_json else output_format, interval=interval, **options)
        output.seek(0)
        if not as_json:
            display.table_bytes(output)
            output.seek(0)
            display.warnings(scored.warnings)
        csv.field_size_limit(2**30)
        rows = csv.DictReader(io.TextIOWrapper(output, "utf-8-sig", newline=""), delimiter=scored.delimiter)
        if as_json:
            answers = list(map(display.as_prediction, rows))
            notices = [notice.model_dump() for notice in scored.warnings]
            reply = {"predictions": answers, "model": scored.model, "version": scored.version, "warnings": notices}
            typer.echo(json.dumps(reply, indent=2))
            failed = sum("error" in answer for answer in answers)
        else:
            failed = sum(bool(row["prediction_error"]) for row in rows) if scored.failed is None else scored.failed
    if failed:
        typer.echo(f"{counted(failed, 'row')} could not be scored. Each has its reason beside it.", err=True)
        raise typer.Exit(SOME_ROWS_FAILED)


@with_flags_for(ReadOptions)
def forecast(
    name: Annotated[str | None, typer.Argument(help="The model's name. Leave it out with --load.")] = None,
    file: Annotated[Path | None, _TABLE] = None,
    version: Version = None,
    horizon: Annotated[int | None, typer.Option(help="Fewer steps than it was trained for.")] = None,
    interval: Annotated[float | None, typer.Option(help="Add an interval that covers this share.")] = None,
    output: Annotated[str, typer.Option(metavar="csv|xlsx|parquet")] = "csv",
    load: Load = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Print the next steps of every series. FILE may hold later history, and the future of the known columns."""
    from svm_service.library.predictor import ReadingGuessed

    if load and name and not file:
        file = Path(name)
    options |= {"horizon": horizon, "interval": interval, "output": "json" if as_json else output}
    options |= {} if load else {"model": name or DEFAULT_MODEL, "version": version}
    with connected_or_loaded(url, load, version=version) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ReadingGuessed)
        with _opened(file, not load) if file else nullcontext() as table:
            display.table_bytes(io.BytesIO(client.forecast(table=table, **options)))
    for warning in caught:
        typer.secho(f"Warning: {warning.message}", err=True, fg="yellow")


@with_flags_for(SegmentOptions)
def accuracy(
    file: Annotated[Path | None, _TABLE] = None,
    model: _MaybeModel = None,
    version: Version = None,
    on: Annotated[str | None, typer.Option(metavar="held_out|feedback", help="Default: held_out.")] = None,
    hours: Hours = None,
    load: Load = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Score a model on its held-out rows, on its feedback, or on a labelled table."""
    choice = {"model": model, "version": version, "on": on, "hours": hours}
    with connected_or_loaded(url, load, **choice) as client:
        with _opened(file, not load) if file else nullcontext() as table:
            report = client.accuracy(table, **choice, **options)
        display.show(report, as_json, display.report)


def models(
    name: Annotated[str | None, typer.Argument(help="List this model's versions instead.")] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the models."""
    with connected(url) as client:
        if name is None:
            display.show({"items": client.models()}, as_json, display.models)
        else:
            display.show({"items": client.versions(name)}, as_json, display.versions)


def promote(name: str, version: str, note: Note = None, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Make a version the active one, or roll back to it."""
    with connected(url) as client:
        display.show(
            client.promote(name, number_or_alias(version), weights=as_json, note=note), as_json, display.promoted
        )


@with_flags_for(Goal)
def threshold(
    name: str,
    version: Version = None,
    activate: Annotated[str | None, typer.Option(metavar="always|never", help="Default: always.")] = None,
    note: Note = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Make a new version with another threshold, without a refit."""
    with connected(url) as client:
        description = client.threshold(name, weights=as_json, version=version, activate=activate, note=note, **options)
        display.show(description, as_json, display.threshold)


def delete(
    name: str,
    version: Annotated[int | None, typer.Option(help="By default, the whole model.")] = None,
    note: Note = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Delete a model, or one of its versions."""
    with connected(url) as client:
        client.delete(name, version, note)
    typer.echo(f"Deleted {name}." if version is None else f"Deleted version {version} of {name}.")


def export(
    name: str,
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write it.")],
    version: Version = None,
    format: Annotated[
        str | None, typer.Option(metavar="model|onnx|sql|scorecard", help="Default: by FILE's suffix, else model.")
    ] = None,
    dialect: Annotated[str | None, typer.Option(help="SQL: postgres, duckdb, sqlite, bigquery or snowflake.")] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="ONNX: add them as an output.")] = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Save a version as one file."""
    suffix = file.suffix.lower()[1:]
    output = suffix if suffix in ("csv", "xlsx", "parquet") else None
    format = format or ("scorecard" if output else suffix if suffix in ("onnx", "sql") else "model")
    options = {"format": format, "probabilities": probabilities, "dialect": dialect, "output": output}
    with connected(url) as client:
        file.write_bytes(client.export(name, version, **options))


def import_(
    name: str,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file from `export`.")],
    activate: Annotated[
        str | None, typer.Option(metavar="unless_broken|always|never", help="Default: unless_broken.")
    ] = None,
    note: Note = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Add a version from an exported file."""
    with connected(url) as client:
        description = client.import_model(name, file, activate=activate, weights=as_json, note=note)
        display.show(description, as_json, display.imported)


@with_flags_for(ReadOptions)
def drift(
    name: str,
    file: Annotated[Path | None, _TABLE] = None,
    version: Version = None,
    hours: Hours = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 5 if the model has drifted.")] = False,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Compare recent predictions, or a table, with training."""
    with connected(url) as client, _opened(file) if file else nullcontext() as table:
        report = client.drift(name, table, version=version, hours=hours, **options)
        display.show(report, as_json, display.drift)
    if check and report.drifted:
        raise typer.Exit(CHECK_FAILED)


@with_flags_for(ReadOptions)
def review(
    name: str,
    file: Annotated[Path | None, _TABLE] = None,
    version: Version = None,
    limit: Annotated[int, typer.Option(help="How many rows to list.")] = 100,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """List the training rows whose labels look wrong, or a table's rows that are most worth labelling."""
    with connected(url) as client, _opened(file) if file else nullcontext() as table:
        found = client.review(name, table, version=version, limit=limit, **options)
        display.show(found, as_json, display.picks if file else display.review)


@with_flags_for(FeedbackOptions)
def feedback(
    name: str,
    file: Annotated[Path | None, _TABLE] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Send a table of ids and their true labels, or count each version's feedback."""
    with connected(url) as client:
        if file is None:
            display.show(client.feedback_counts(name, **options), as_json, display.feedback_counts)
        else:
            with _opened(file) as table:
                display.show(client.feedback(name, table, **options), as_json, display.feedback)


def jobs(
    job_id: Annotated[str | None, typer.Argument(help="Show this job instead.")] = None,
    limit: Annotated[int, typer.Option(help="How many to list.")] = 20,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """List the latest jobs."""
    with connected(url) as client:
        if job_id is None:
            display.show(client.jobs(limit=limit), as_json, display.jobs)
        else:
            display.show(client.job(job_id), as_json, display.job)


def cancel(job_id: str, note: Note = None, url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """Stop a job."""
    with connected(url) as client:
        display.show(client.cancel(job_id, note), as_json, display.job)


COMMANDS = (
    train,
    predict,
    forecast,
    accuracy,
    models,
    promote,
    threshold,
    delete,
    export,
    import_,
    drift,
    feedback,
    review,
    jobs,
    cancel,
)
