"""Work on uploaded tables. pyarrow is imported on first use, so a process that serves only JSON stays small."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

from svm_service.errors import counted
from svm_service.limits import MB, Cancellation, TableLimits
from svm_service.model.model import Model
from svm_service.schemas import Drift, Notice, Pick, Picks
from svm_service.schemas.options import Extras, FeedbackOptions, ReadOptions, ScoringOptions, SegmentOptions
from svm_service.scoring import drift
from svm_service.scoring.drift import DriftCounts
from svm_service.scoring.served import ServedModel

if TYPE_CHECKING:
    from svm_service.scoring.scored_file import ScoredFile, ScoringListener

_HELD_BACK = 8 * MB


@dataclass(frozen=True)
class Scoring:
    file: "ScoredFile"
    blocks: Iterator[bytes]
    is_done: bool  # whether every row is already scored


def evaluate(
    served: ServedModel, file: IO[bytes], options: SegmentOptions, limits: TableLimits, cancellation: Cancellation
) -> Any:
    from svm_service.scoring import accuracy, binding

    bound = accuracy.with_target(binding.open_for(served.model, file, options, limits, cancellation), options)
    return served.identity | accuracy.evaluate(bound, options.by).model_dump()


def feedback_labels(
    served: ServedModel, file: IO[bytes], options: FeedbackOptions, limits: TableLimits, cancellation: Cancellation
) -> tuple[dict[str, str], list[Notice]]:
    from svm_service.scoring import feedback

    return feedback.read_labels(served.model, file, options, limits, cancellation)


def drift_of(
    served: ServedModel, file: IO[bytes], options: ReadOptions, limits: TableLimits, cancellation: Cancellation
) -> Drift:
    from svm_service.scoring import accuracy, binding

    model = served.model
    bound = replace(binding.open_for(model, file, options, limits, cancellation), target=None)
    reader = accuracy.LabelledRows(bound)
    counts = DriftCounts.empty(model)
    for batch in reader.batches() if model.baseline else ():
        rows, _, _, failures, _ = reader.read(batch)
        for some, answers in model.predict(rows, Extras()):
            counts += DriftCounts.of_answered(model, rows.take(some), answers)
        counts += DriftCounts.of_failed(model, failures)
    counts += DriftCounts.of_failed(model, [[]] * reader.broken)
    report = Drift(**served.identity, **drift.compare(model, counts))
    report.warnings = bound.table.notices + reader.notices()
    if reader.failed:
        report.detail += f" That leaves out {counted(reader.failed, 'row')} that cannot be read. {reader.first_failure}"
    return report


def rows_to_label(
    served: ServedModel,
    file: IO[bytes],
    options: ReadOptions,
    limit: int,
    limits: TableLimits,
    cancellation: Cancellation,
) -> Picks:
    from svm_service.scoring import binding, picking

    rows, checked, notices = picking.pick_rows(
        binding.open_for(served.model, file, options, limits, cancellation), limit
    )
    return Picks(**served.identity, items=[Pick(row=row + 1) for row in rows], checked=checked, warnings=notices)


def unsuitable_read_options(model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits) -> set[str]:
    from svm_service.scoring import binding

    return binding.unsuitable_read_options(model, file, options, limits)


def score(
    served: ServedModel,
    file: IO[bytes],
    options: ScoringOptions,
    extras: Extras,
    limits: TableLimits,
    cancellation: Cancellation,
    listener: "ScoringListener | None" = None,
) -> Scoring:
    """The start of the reply is held back, so that a short file's errors and counts come before its first byte."""
    from svm_service.scoring import binding
    from svm_service.scoring.scored_file import ScoredFile

    bound = binding.open_for(served.model, file, options, limits, cancellation)
    scored = ScoredFile(bound, options, extras, listener)
    blocks = iter(scored)
    first = []
    size = 0
    for block in blocks:
        first.append(block)
        size += len(block)
        if size > _HELD_BACK:
            return Scoring(scored, chain(first, blocks), is_done=options.output != "csv")
    return Scoring(scored, iter(first), is_done=True)
