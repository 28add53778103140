"""A model's report on a labelled file, which is read a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.errors import BadData, counted, quoted
from app.model.batch import Batch
from app.model.columns.column import Missing
from app.model.doubts import Doubts
from app.model.encoder import Rows
from app.model.matrix import Floats, Ints
from app.model.tasks.regression import Regression, totals_notice, totals_row
from app.model.vocabulary import label_rank
from app.options import LabelOptions
from app.schemas import Measured, Notice
from app.tables.binding import Binding
from app.tables.dataset import skipped_notices
from app.tables.lookup import find_column


class Usable(NamedTuple):
    rows: Rows
    y: Floats
    places: Ints  # in their batch


class LabelledRows:
    """Reads rows with their targets, and counts those that cannot be used."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._doubts = Doubts(binding.model.encoder)
        self._missing = Missing(binding.model.encoder.missing + binding.table.style.missing)
        self.strangers: list[str] = []
        self._unlabelled = 0
        self.failed = 0
        self._first_unlabelled = ""
        self.first_failure = ""
        self._totals: list[Notice] = []

    def read_all(self, batches: Iterable[Batch]) -> Iterator[Usable]:
        """Those that have usable rows, in any order."""
        can_add_up = isinstance(self._binding.model.task, Regression)
        targets = []
        ends: list[tuple[Batch, Usable]] = []  # they wait until it is known whether one holds a total
        for batch in batches:
            if not len((usable := self.read(batch)).y):
                continue
            if not can_add_up:
                yield usable
                continue
            targets.append(usable.y)
            ends.append((batch, usable))
            if len(ends) > 2:
                yield ends.pop(1)[1]
        if ends and (total := totals_row(np.concatenate(targets))) is not None:
            end, kept = (0, slice(1, None)) if total == 0 else (-1, slice(-1))
            batch, (rows, y, places) = ends[end]
            self._totals = [totals_notice(batch.where(int(places[end])), self._target_name, y[end])]
            ends[end] = batch, Usable(rows.take(kept), y[kept], places[kept])
        yield from (usable for _, usable in ends if len(usable.y))

    def read_whole(self, batch: Batch) -> Usable:
        """For a batch that is all there is. It must have some usable rows."""
        found = list(self.read_all([batch]))
        self.check_some(sum(len(usable.y) for usable in found))
        return found[0]

    def read(self, batch: Batch) -> Usable:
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
            self.failed += len(failed)
            self.first_failure = self.first_failure or batch.where(failed[0]) + rows.errors[failed[0]].fault
            is_usable[failed] = False
        self._doubts.add(rows, batch, binding.features, is_usable)
        usable = np.flatnonzero(is_usable)
        return Usable(rows if is_usable.all() else rows.take(usable), y[usable], usable)

    @property
    def _target_name(self) -> str:
        return self._binding.table.names[self._binding.target or 0]

    def notices(self) -> list[Notice]:
        notices = self._totals + skipped_notices(self._unlabelled, self._first_unlabelled, self._target_name)
        if self.failed:
            message = f"Left out {counted(self.failed, 'row')} that cannot be scored. {self.first_failure}"
            notices.append(Notice(code="rows_failed", message=message))
        return notices + self._doubts.notices()

    def check_some(self, count: int) -> None:
        if self.failed > count:
            raise BadData("not_a_number", f"Most rows cannot be scored. {self.first_failure}")
        if not count:
            found = f"holds only {quoted(self.strangers)}" if self.strangers else "is empty"
            raise BadData("no_labels", f"{self._target_name!r} {found}, so there is nothing to compare with.")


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
    for rows, y, _ in labelled.read_all(batches):
        for evidence in model.evidence(rows, y):
            tally.add(evidence)
    labelled.check_some(tally.rows)
    scores = model.task.report(tally, labelled.strangers)
    scores.warnings[:0] = binding.table.notices + labelled.notices()
    return scores
