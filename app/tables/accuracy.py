"""A model's report on a labelled file, which is read a batch at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from app.errors import BadData, counted, quoted
from app.model.batch import Batch
from app.model.columns.column import Missing
from app.model.encoder import Doubts, Rows
from app.model.matrix import Floats, Ints
from app.model.vocabulary import label_rank
from app.options import LabelOptions
from app.schemas import Measured, Notice
from app.tables.binding import Binding
from app.tables.dataset import skipped_notices
from app.tables.roles import find_column


class LabelledRows:
    """Reads rows with their targets, and counts those that cannot be used."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._doubts = Doubts(binding.model.encoder)
        self._missing = Missing(binding.model.encoder.missing + binding.table.style.missing)
        self.strangers: list[str] = []
        self._unlabelled = 0
        self._failed = 0
        self._first_unlabelled = ""
        self.first_failure = ""

    def read(self, batch: Batch) -> tuple[Rows, Floats, Ints]:
        """The usable rows, their targets, and their places in the batch."""
        binding = self._binding
        y = np.full(len(batch), -1.0)
        if binding.target is not None:
            style = batch.style.of_column(binding.target)
            cells = self._missing.blank(batch.cells(binding.target), style.decimal)
            y = binding.model.task.read_targets(cells, style, self.strangers)
        rows = binding.read(batch)
        is_usable = ~np.isnan(y)
        if not is_usable.all():
            self._unlabelled += int((~is_usable).sum())
            self._first_unlabelled = self._first_unlabelled or batch.where(int(is_usable.argmin()))
        if failed := sorted(row for row in rows.errors if is_usable[row]):
            self._failed += len(failed)
            self.first_failure = self.first_failure or batch.where(failed[0]) + rows.errors[failed[0]].fault
            is_usable[failed] = False
        self._doubts.add(rows, batch, binding.features, is_usable)
        usable = np.flatnonzero(is_usable)
        return rows if is_usable.all() else rows.take(usable), y[usable], usable

    def notices(self) -> list[Notice]:
        binding = self._binding
        notices = skipped_notices(self._unlabelled, self._first_unlabelled, binding.table.names[binding.target or 0])
        if self._failed:
            message = f"Left out {counted(self._failed, 'row')} that cannot be scored. {self.first_failure}"
            notices.append(Notice(code="rows_failed", message=message))
        return notices + self._doubts.notices()

    def check_some(self, count: int) -> None:
        if self._failed > count:
            raise BadData("not_a_number", f"Most rows cannot be scored. {self.first_failure}")
        if not count:
            name = self._binding.table.names[self._binding.target or 0]
            found = f"holds only {quoted(self.strangers)}" if self.strangers else "is empty"
            raise BadData("no_labels", f"{name!r} {found}, so there is nothing to compare with.")


def with_target(binding: Binding, options: LabelOptions) -> Binding:
    model = binding.model
    table = binding.table
    binding = replace(binding, model=replace(model, task=model.task.about(options.positive)))
    if options.target:
        return replace(binding, target=find_column(table.names, options.target, "target"))
    if binding.target is not None or not model.task.needs_target:
        return binding
    # The label under another name: a usual one, or the only column that is not a feature.
    spare = sorted(set(range(len(table.names))) - set(binding.features))
    likely = [place for place in spare if label_rank(table.names[place]) is not None] or spare
    if len(likely) != 1:
        detail = f"The file has no label column {model.facts.target!r}. Add it, or give `target`."
        raise BadData("missing_column", detail)
    table.note(Notice(code="target_guessed", message=f"Took {table.names[likely[0]]!r} as the label."))
    return replace(binding, target=likely[0])


def evaluate(binding: Binding, batches: Iterator[Batch]) -> Measured:
    model = binding.model
    labelled = LabelledRows(binding)
    tally = model.new_tally()
    for batch in batches:
        rows, y, _ = labelled.read(batch)
        for evidence in model.evidence(rows, y):
            tally.add(evidence)
    labelled.check_some(tally.rows)
    scores = model.task.report(tally, labelled.strangers)
    scores.warnings[:0] = binding.table.notices + labelled.notices()
    return scores
