"""Replies as text for people. Results go to standard output; progress and warnings to standard error."""

import shutil
import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import IO, Any, TypeVar

import typer
from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from svm_service.errors import printable, quoted
from svm_service.errors.warnings import Warnings
from svm_service.schemas import (
    AnyReport,
    ClassScore,
    Description,
    Drift,
    FeedbackCounts,
    FeedbackResult,
    ForecastReport,
    Job,
    Label,
    ModelSummary,
    MultilabelReport,
    Notice,
    Page,
    Picks,
    Report,
    Review,
    Segment,
    VersionSummary,
)
from svm_service.schemas.reports import FIGURES

Reply = TypeVar("Reply")
_MAX_CLASSES_IN_MATRIX = 12
_TIME_FORMAT = "%Y-%m-%d %H:%M"


def show(reply: Reply, as_json: bool, as_text: Callable[[Reply], None]) -> None:
    if as_json:
        typer.echo(printable(to_json(reply, indent=2).decode(), keep="\n"))  # the escapes are JSON's own
    else:
        as_text(reply)


def listing(reply: Any, as_json: bool, headings: list[str], rows: list[Any], if_empty: str = "") -> None:
    show(reply, as_json, lambda _: _table(headings, rows, if_empty))


def table_bytes(file: IO[bytes]) -> None:
    if sys.stdout.isatty():
        sys.stdout.writelines(printable(line.decode(errors="replace").rstrip("\r\n"), "\t") + "\n" for line in file)
    else:
        shutil.copyfileobj(file, sys.stdout.buffer)
    sys.stdout.flush()


def warnings(notices: Iterable[Notice]) -> None:
    for notice in notices:
        typer.secho(f"Warning: {printable(notice.message)}", err=True, fg="yellow")


def job(job: Job) -> None:
    if job.status != "succeeded":
        typer.echo(f"Job {job.id}: {job.status}. {printable(job.error.detail) if job.error else ''}".rstrip())
        return
    typer.secho(
        f"Trained version {job.version} of {job.model}; it is {'' if job.activated else 'not '}active.", bold=True
    )
    _outcome(job, job.accuracy)
    if job.comparison and job.activated:
        typer.echo(printable(job.comparison.detail))
    # The warning `not_promoted` repeats the reasons that held it back.
    is_repeated = (
        not job.activated
        and job.comparison
        and all(reason in job.comparison.detail for reason in job.comparison.reasons)
    )
    warnings(notice for notice in job.warnings if not (is_repeated and notice.code == Warnings.suspect_table.name))


def saved(description: Description, path: Path, accuracy: float | None) -> None:
    typer.secho(f"Trained on {description.rows.train:,} rows, and saved as {printable(str(path))}.", bold=True)
    _outcome(description, accuracy)
    warnings(description.warnings)


def _outcome(trained: Job | Description, accuracy: float | None) -> None:
    if accuracy is not None:
        typer.echo(f"Held-out accuracy: {accuracy:.1%}")
    if trained.metric != "accuracy" and trained.metric_value is not None:
        typer.echo(f"Held-out {trained.metric}: {trained.metric_value:.4g}")
    for choice in trained.choices or ():
        typer.echo(printable(choice))


def promoted(description: Description) -> None:
    typer.echo(f"Version {description.version} of {description.model} is active.")


def imported(description: Description) -> None:
    state = "active" if description.active else "not active"
    typer.echo(f"Imported as version {description.version} of {description.model}; it is {state}.")
    warnings(notice for notice in description.warnings if notice.code == Warnings.breaking_change.name)


def drift(report: Drift) -> None:
    failed = f", and {report.failed:,} that failed" * bool(report.failed)
    typer.secho(f"{report.model}, version {report.version}: {report.rows:,} rows{failed}", bold=True)
    typer.echo(printable(report.detail))
    if report.predictions:
        shifts = [*report.columns[:20], report.predictions]
        _table(["column", "distance", "moved"], [(s.name, f"{s.distance:.3f}", "yes" * s.drifted) for s in shifts])
    warnings(report.warnings)


def feedback(result: FeedbackResult) -> None:
    named = f": {printable(quoted(result.unknown_ids))}" * bool(result.unknown)
    typer.echo(f"{result.matched:,} matched, {result.unknown:,} unknown{named}.")
    warnings(result.warnings)


def feedback_counts(counts: FeedbackCounts) -> None:
    rows = [(count.version, count.total) for count in counts.versions]
    _table(["version", "predictions with feedback"], rows, "No feedback yet. To send some, give a FILE.")


def threshold(description: Description) -> None:
    state = "active" if description.active else "not active"
    does = []
    if description.threshold is not None:
        does.append(f"flags {printable(repr(description.positive))} from a probability of {description.threshold:.3g}")
    if description.sure_precision:
        does.append(f"is sure where {100 * description.sure_precision:g}% of its answers are right")
    typer.echo(f"Version {description.version} of {description.model} {' and '.join(does)}; it is {state}.")


def review(found: Review) -> None:
    def text(label: Label) -> str:
        return "; ".join(label) if isinstance(label, list) else f"{label:.6g}" if isinstance(label, float) else label

    rows = [
        (item.row, item.place or "", item.id or "", text(item.label), text(item.suggested), f"{item.confidence:.1%}")
        for item in found.items
    ]
    headings = ["row", "place", found.id_column or "id", "label", "suggested", "confidence"]
    _table(headings, rows, "No label looks wrong.")
    typer.echo(f"{found.total:,} of {found.checked:,} rows are listed for review.", err=True)


def picks(found: Picks) -> None:
    typer.echo("\n".join(str(item.row) for item in found.items))
    warnings(found.warnings)


def report(report: AnyReport) -> None:
    if isinstance(report, Report):
        _classification_report(report)
    else:
        typer.secho(f"{report.model}, version {report.version}: {report.task}, {report.total:,} rows", bold=True)
    if isinstance(report, MultilabelReport):
        _per_class(report.per_class)
    figures = {name: dict(report).get(name) for name in FIGURES}
    if isinstance(report, ForecastReport):
        steps = [(s.step, *(f"{it:.4g}" for it in (s.mase, s.baseline, s.mae, s.coverage))) for s in report.by_step]
        _table(["step", "mase", "seasonal naive", "mae", "coverage"], steps)
    guess = "the seasonal naive forecast" if isinstance(report, ForecastReport) else "guessing"
    figures[f"{report.metric} of {guess}"] = report.metric_baseline
    figures[f"{report.metric} on groups that training saw"] = report.known_groups_value
    if folds := report.cross_validation:
        figures[f"{folds.metric} over {folds.folds} folds"] = (
            folds.accuracy if folds.metric_value is None else folds.metric_value
        )
        figures["its standard deviation"] = folds.std
    _table(["measure", "value"], [(name, f"{value:.6g}") for name, value in figures.items() if value is not None])
    if report.metric_interval and report.metric != "accuracy":
        low, high = report.metric_interval
        typer.echo(f"The 95% interval of its {report.metric} is {low:.4g} to {high:.4g}.")
    if report.segments:
        headings = ["column", "value", "rows", report.metric or "", "95% interval", "worse"]
        _table(headings, list(map(_segment, report.segments)))
    if report.scored_fit:
        typer.echo(report.scored_fit.detail)
    warnings(report.warnings)


def _segment(segment: Segment) -> tuple[Any, ...]:
    value = None if segment.metric_value is None else f"{segment.metric_value:.4g}"
    interval = segment.interval and " to ".join(f"{end:.4g}" for end in segment.interval)
    return segment.column, segment.value, segment.total, value, interval, "yes" * segment.worse


def _classification_report(report: Report) -> None:
    low, high = report.interval
    typer.secho(f"{report.model}, version {report.version}: accuracy {report.accuracy:.1%}", bold=True)
    typer.echo(f"{report.correct:,} of {report.total:,} rows right; 95% interval {low:.1%} to {high:.1%}")
    typer.echo(f"Baseline {report.baseline:.1%}; balanced accuracy {report.balanced_accuracy:.1%}")
    _per_class(report.per_class)
    if len(report.classes) <= _MAX_CLASSES_IN_MATRIX:
        counts = zip(report.classes, report.confusion, strict=True)
        _table(["true \\ predicted", *report.classes], [(name, *row) for name, row in counts])


def _per_class(scores: dict[str, ClassScore]) -> None:
    rows = [(name, f"{s.precision:.3f}", f"{s.recall:.3f}", f"{s.f1:.3f}", s.support) for name, s in scores.items()]
    _table(["class", "precision", "recall", "f1", "rows"], rows)


def models(page: dict[str, list[ModelSummary]]) -> None:
    rows = [(model.model, model.active_version, model.versions) for model in page["items"]]
    _table(["model", "active version", "versions"], rows, "No models yet. Train one with `svm-service train FILE`.")


def versions(page: dict[str, list[VersionSummary]]) -> None:
    rows = [
        (_with_names(v), v.kernel, f"{v.C:g}", v.train_rows, _score(v), local_time(v.created_at)) for v in page["items"]
    ]
    _table(["version", "kernel", "C", "rows", "score", "trained"], rows)


def jobs(page: Page[Job]) -> None:
    def outcome(job: Job) -> str:
        return (
            job.error.code if job.error else f"version {job.version}" if job.version else f"{job.progress.fraction:.0%}"
        )

    _table(
        ["job", "model", "status", "outcome"], [(j.id, j.model, j.status, outcome(j)) for j in page.items], "No jobs."
    )


def _with_names(version: VersionSummary) -> str:
    names = ["active"] * version.active + version.aliases
    return f"{version.version} ({', '.join(names)})" if names else str(version.version)


def _score(version: VersionSummary) -> str | None:
    return None if version.metric_value is None else f"{version.metric} {version.metric_value:.4g}"


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime(_TIME_FORMAT)


def _table(headings: list[str], rows: list[Any], if_empty: str = "") -> None:
    if not rows:
        typer.echo(if_empty)
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    # Cells are wrapped in Text, so that rich does not read brackets in a name as markup.
    for place, heading in enumerate(headings):
        table.add_column(Text(printable(heading)), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)


def as_prediction(row: dict[str, str]) -> dict[str, Any]:
    """A scored CSV row in the shape of a JSON prediction."""
    from svm_service.library.predictor import added_from, holds_numbers, unguarded

    added = list(row)[added_from(list(row)) :]
    if row["prediction_error"]:
        empty = {name.removeprefix("predicted_"): None for name in added if name.startswith("predicted_")}
        return empty | {"error": row["prediction_error"]}
    numbers = {name: float(row[name].replace(",", ".")) for name in added if holds_numbers(name)}

    def with_prefix(prefix: str) -> dict[str, float]:
        return {name.removeprefix(prefix): value for name, value in numbers.items() if name.startswith(prefix)}

    explanation = {"base": numbers.get("explanation_base"), "contributions": with_prefix("contribution_")}
    label: dict[str, Any] = {"label": unguarded(row["predicted_label"])} if "predicted_label" in added else {}
    if "predicted_labels" in added:
        label["labels"] = unguarded(row["predicted_labels"])
    if "predicted_sure" in added:
        label["sure"] = row["predicted_sure"] == "true"
    extras = {
        "probabilities": with_prefix("probability_"),
        "top": [{"label": unguarded(row[name])} for name in added if name.startswith("top_")],
        "reasons": [unguarded(row[name]) for name in added if name.startswith("reason_") and row[name]],
        "interval": list(with_prefix("interval_").values()),
        "explanation": explanation["contributions"] and explanation,
        "warning": row["prediction_warning"],
    }
    return label | with_prefix("predicted_") | {name: value for name, value in extras.items() if value}
