"""Work on uploaded tables. pyarrow is imported on first use, so a process that serves only JSON stays small."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

from app.errors import counted
from app.leash import Leash
from app.model import drift
from app.model.model import Model
from app.model.tasks.task import Asked
from app.options import ColumnOptions, FeedbackOptions, LabelOptions, ReadOptions, ScoringOptions
from app.schemas import Drift, Notice, Preview
from app.services.served import Served
from app.settings import MB, TableLimits

if TYPE_CHECKING:
    from app.tables.scoring import ScoredFile, Watcher

_HELD_BACK = 8 * MB


@dataclass(frozen=True)
class Scoring:
    file: "ScoredFile"
    blocks: Iterator[bytes]
    is_done: bool  # whether every row is already scored


def preview(file: IO[bytes], options: ColumnOptions, limits: TableLimits, leash: Leash) -> Preview:
    from app.tables.preview import preview_of

    return preview_of(file, options, limits, leash)


def evaluate(served: Served, file: IO[bytes], options: LabelOptions, limits: TableLimits, leash: Leash) -> Any:
    from app.tables import accuracy, binding

    bound = accuracy.with_target(binding.open_for(served.model, file, options, limits, leash), options)
    return served.identity | accuracy.evaluate(bound, bound.table.sound_batches()).model_dump()


def feedback_labels(
    served: Served, file: IO[bytes], options: FeedbackOptions, limits: TableLimits, leash: Leash
) -> tuple[dict[str, str], list[Notice]]:
    from app.tables import feedback

    return feedback.read_labels(served.model, file, options, limits, leash)


def drift_of(served: Served, file: IO[bytes], options: ReadOptions, limits: TableLimits, leash: Leash) -> Drift:
    from app.tables import accuracy, binding

    model = served.model
    bound = replace(binding.open_for(model, file, options, limits, leash), target=None)
    reader = accuracy.LabelledRows(bound)
    counts: Any = 0
    total = 0
    for batch in bound.table.sound_batches() if model.baseline else ():
        rows, _, _ = reader.read(batch)
        for some, answers in model.answer_in_blocks(rows, Asked()):
            counts += drift.count(model, rows.take(some), answers)
        total += len(rows)
    report = Drift(**served.identity, **drift.compare(model, counts, total))
    report.warnings = bound.table.notices + reader.notices()
    if reader.failed:
        report.detail += f" That leaves out {counted(reader.failed, 'row')} that cannot be read. {reader.first_failure}"
    return report


def outgrown_overrides(model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits) -> set[str]:
    from app.tables import binding

    return binding.outgrown_overrides(model, file, options, limits)


def score(
    served: Served,
    file: IO[bytes],
    options: ScoringOptions,
    asked: Asked,
    limits: TableLimits,
    leash: Leash,
    watcher: "Watcher | None" = None,
) -> Scoring:
    """The start of the reply is held back, so that a short file's errors and counts come before its first byte."""
    from app.tables import binding, scoring

    bound = binding.open_for(served.model, file, options, limits, leash)
    scored = scoring.ScoredFile(bound, options, asked, watcher)
    blocks = iter(scored)
    first = []
    size = 0
    for block in blocks:
        first.append(block)
        size += len(block)
        if size > _HELD_BACK:
            return Scoring(scored, chain(first, blocks), is_done=options.output != "csv")
    return Scoring(scored, iter(first), is_done=True)
