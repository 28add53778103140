"""A table of ids and their true labels."""

from typing import IO

from app.errors import BadData, TooLarge, quoted
from app.leash import Leash
from app.model.batch import text_of
from app.model.columns.column import read_number
from app.model.ids import checked_id, checked_label
from app.model.model import Model
from app.model.names import is_gap, match_names
from app.options import FeedbackOptions
from app.settings import TableLimits
from app.tables.formats import open_table
from app.tables.table import Hints

_MOST_ROWS = 1_000_000


def read_labels(
    model: Model, file: IO[bytes], options: FeedbackOptions, limits: TableLimits, leash: Leash
) -> dict[str, str]:
    """A later row replaces an earlier one. A row with no label yet is passed over."""
    label_names = [options.target] if options.target else ["label", "value", model.facts.target]
    hints = Hints(lambda cells: match_names([options.id_column], cells)[0] is not None or None)
    table = open_table(file, options, limits, hints, leash=leash)
    id_place, *places = (match_names([name], table.names)[0] for name in [options.id_column, *label_names])
    label_place = next((place for place in places if place not in (None, id_place)), None)
    if id_place is None or label_place is None:
        raise BadData(
            "missing_column",
            f"Feedback needs the columns {options.id_column!r} and {label_names[0]!r}, or `id_column` and `target`. "
            f"The file has {quoted(table.names, 30)}.",
        )
    labels = {}
    for batch in table.sound_batches():
        ids = batch.cells(id_place)
        found = batch.cells(label_place)
        texts = list(map(text_of, found.values))
        if not model.task.labels:
            decimal = batch.style.of_column(label_place).decimal or "."
            numbers = (read_number(cell, decimal, getattr(model.task, "unit", "")) for cell in found.values)
            texts = [text if number is None else text_of(number) for text, number in zip(texts, numbers, strict=True)]
        has_label = [text in model.task.labels or not is_gap(text) for text in texts]
        for row, (id_code, code) in enumerate(zip(ids.codes.tolist(), found.codes.tolist(), strict=True)):
            if has_label[code]:
                labels[checked_id(ids.values[id_code], batch.where(row))] = checked_label(texts[code], batch.where(row))
        if len(labels) > _MOST_ROWS:
            raise TooLarge("batch_too_large", f"Send at most {_MOST_ROWS:,} labels at a time.")
    return labels
