"""Reading a table of ids and their true labels."""

from typing import IO

from svm_service.cells.missing import is_missing
from svm_service.cells.names import match_names
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.features.column import CustomMissing
from svm_service.limits import Cancellation, TableLimits
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.schemas.options import FeedbackOptions
from svm_service.scoring.predictions import add_label
from svm_service.tables.formats import open_table
from svm_service.tables.table import Hints

_MAX_ROWS = 1_000_000


def read_labels(
    model: Model, file: IO[bytes], options: FeedbackOptions, limits: TableLimits, cancellation: Cancellation
) -> tuple[dict[str, str], list[Notice]]:
    """A row with no label yet is passed over."""

    def is_header(cells: list[str]) -> bool | None:
        return match_names([options.id_column], cells)[0] is not None or None

    hints = Hints(is_header, model.facts.options["decimal"])
    table = open_table(file, options, limits, hints, model.facts.usual_encoding, cancellation)
    id_place, label_place = _places(model, table.names, options)
    table.require([id_place, label_place])
    missing = CustomMissing(model.encoder.missing + table.style.missing)
    labels: dict[str, str] = {}
    for batch in table.data_batches():
        decimal = batch.style.of_column(label_place).decimal or "."
        ids = batch.cells(id_place)
        found = missing.blank(batch.cells(label_place), decimal)
        texts = model.task.feedback_texts(found.values, decimal)
        has_label = [text in model.task.labels or not is_missing(text) for text in texts]
        for row, (id_code, code) in enumerate(zip(ids.codes.tolist(), found.codes.tolist(), strict=True)):
            if has_label[code]:
                add_label(labels, ids.values[id_code], texts[code], batch.location(row))
        if len(labels) > _MAX_ROWS:
            raise Errors.batch_too_large(f"Send at most {_MAX_ROWS:,} labels at a time.")
    return labels, table.notices


def _places(model: Model, names: list[str], options: FeedbackOptions) -> tuple[int, int]:
    """Of the ids and of the labels."""
    usual = ["label", "value", *["labels"] * model.task.takes_lists]
    usual = [name for name in usual if match_names([name], model.encoder.names) == [None]]
    wanted = [options.target] if options.target else [*usual, model.facts.target]
    (id_place,) = match_names([options.id_column], names)
    found = sorted({place for name in wanted if (place := match_names([name], names)[0]) is not None} - {id_place})
    if id_place is None or not found:
        raise Errors.missing_column(
            f"Feedback needs the columns {options.id_column!r} and {wanted[0]!r}, or `id_column` and `target`. "
            f"The file has {quoted(names, 30)}.",
            columns=[options.id_column, wanted[0]],
            options=["id_column", "target"],
        )
    if len(found) > 1:
        detail = f"Any of {quoted([names[place] for place in found])} could hold the labels. Name one in `target`."
        raise Errors.ambiguous_target(detail, columns=[names[place] for place in found])
    return id_place, found[0]
