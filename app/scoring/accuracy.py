"""A model's report on a labelled file, which is read a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.arrays import Ints, rows_with_nan
from app.cells.batch import Batch
from app.cells.custom_gaps import CustomGaps
from app.cells.name_hints import label_rank
from app.cells.numbers import LARGEST
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.encoder import Failures, Rows
from app.columns.input_warnings import InputWarnings
from app.errors import counted, quoted
from app.model.model import Model
from app.options import LabelOptions
from app.schemas import Measured, Notice
from app.scoring.binding import Binding
from app.scoring.breakdown import MAX_CELLS, break_down, segment_places
from app.tables.lookup import find_column
from app.tasks.metrics import Results, Tally
from app.tasks.registry import reporter_of, target_of
from app.tasks.target import Targets, no_targets, skip_notices
from app.tasks.task import unused_positive_notices
from app.tasks.totals_row import totals_notice, totals_row


class Usable(NamedTuple):
    rows: Rows
    y: Targets
    places: Ints  # in their batch
    failures: Failures  # of the other rows
    by: NDArray[Any]  # rows x the cells of the binding's `by`

    def results(self, model: Model, with_confidence: bool = False) -> Iterator[Results]:
        done = 0
        for results in model.results(self.rows, self.y, with_confidence):
            count = len(results["truth"])
            yield results | {"by": self.by[done : done + count]}
            done += count


class LabelledRows:
    """Reads rows with their targets, and counts those that cannot be used."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._target = target_of(binding.model.task)
        self._input_warnings = InputWarnings(binding.model.encoder)
        self._missing = CustomGaps(binding.model.encoder.missing + binding.table.style.missing)
        self.unknown_labels: list[str] = []
        self._unlabelled = 0
        self.failed = 0
        self._first_unlabelled = ""
        self.first_failure = ""
        self.broken = 0  # those of the failed rows that could not even be split into cells
        self._totals: list[Notice] = []
        binding.table.require([] if binding.target is None else [binding.target])

    def batches(self) -> Iterator[Batch]:
        """The table's rows of data. A row of the wrong length counts as failed."""

        def count(sentence: str) -> None:
            self.failed += 1
            self.broken += 1
            self.first_failure = self.first_failure or sentence

        return self._binding.table.data_batches(count)

    def read_all(self, batches: Iterable[Batch]) -> Iterator[Usable]:
        """The usable rows of each batch, less a first or last row that totals the rest. The order may change."""
        targets = []
        ends: list[tuple[Batch, Usable]] = []  # they wait until it is known whether one holds a total
        for batch in batches:
            if not len((usable := self.read(batch)).y):
                continue
            if not self._target.may_have_totals_row:
                yield usable
                continue
            targets.append(usable.y)
            ends.append((batch, usable))
            if len(ends) > 2:
                yield ends.pop(1)[1]
        if ends and (total := totals_row(np.concatenate(targets))) is not None:
            end, kept = (0, slice(1, None)) if total == 0 else (-1, slice(-1))
            batch, (rows, y, places, failures, by) = ends[end]
            self._totals = [totals_notice(batch.location(int(places[end])), self._target_name, y[end])]
            ends[end] = batch, Usable(rows.take(kept), y[kept], places[kept], failures, by[kept])
        yield from (usable for _, usable in ends if len(usable.y))

    def read_whole(self, batch: Batch) -> Usable:
        """The usable rows of a batch that holds the whole table. Raises if too few are usable."""
        found = list(self.read_all([batch]))
        self.check_enough_usable(sum(len(usable.y) for usable in found))
        return found[0]

    def read(self, batch: Batch) -> Usable:
        binding = self._binding
        y = no_targets(len(batch)) if binding.target is None else self._targets(batch, binding.target)
        rows = binding.read(batch)
        is_usable = ~rows_with_nan(y)
        if not is_usable.all():
            self._unlabelled += int((~is_usable).sum())
            self._first_unlabelled = self._first_unlabelled or batch.location(int(is_usable.argmin()))
        if failed := sorted(row for row in rows.errors if is_usable[row]):
            self.failed += len(failed)
            self.first_failure = self.first_failure or batch.about_row(failed[0], rows.errors[failed[0]][0].message)
            is_usable[failed] = False
        self._input_warnings.add(rows, batch, binding.features, is_usable)
        usable = np.flatnonzero(is_usable)
        failures = list(map(rows.failed_columns, failed))
        return Usable(
            rows if is_usable.all() else rows.take(usable), y[usable], usable, failures, self._by(batch, usable)
        )

    def _targets(self, batch: Batch, place: int) -> Targets:
        style = batch.style.of_column(place)

        def from_cells(rows: Ints | None) -> Targets:
            return self._target.read(
                self._missing.blank(batch.cells(place, rows), style.decimal), style, self.unknown_labels
            )

        if self._target.column_type != "number" or self._missing.numbers:
            return from_cells(None)
        y = batch.numbers([place])[:, 0]
        if len(unread := np.flatnonzero(~(np.abs(y) <= LARGEST))):
            y[unread] = from_cells(unread)
        return y

    def _by(self, batch: Batch, rows: Ints) -> NDArray[Any]:
        found = np.empty((len(rows), len(self._binding.by)), dtype=object)
        for k, place in enumerate(self._binding.by):
            values, codes = self._missing.blank(batch.cells(place), batch.style.of_column(place).decimal)
            found[:, k] = np.fromiter(values, object, len(values))[codes[rows]]
        return found

    @property
    def _target_name(self) -> str:
        return self._binding.table.names[self._binding.target or 0]

    def notices(self) -> list[Notice]:
        notices = self._totals + skip_notices(self._unlabelled, self._first_unlabelled, self._target_name)
        if self.failed:
            message = f"Left out {counted(self.failed, 'row')} that cannot be scored. {self.first_failure}"
            notices.append(Warnings.rows_failed(message))
        return notices + self._input_warnings.notices()

    def check_enough_usable(self, count: int) -> None:
        if self.failed > count:
            code = Errors.broken_row if self.broken > self.failed / 2 else Errors.not_a_number
            raise code(f"Most rows cannot be scored. {self.first_failure}")
        if not count:
            found = f"holds only {quoted(self.unknown_labels)}" if self.unknown_labels else "is empty"
            raise Errors.no_labels(
                f"{self._target_name!r} {found}, so there is nothing to compare with.", columns=[self._target_name]
            )


def with_target(binding: Binding, options: LabelOptions) -> Binding:
    model = binding.model
    table = binding.table
    for notice in unused_positive_notices(model.task, options.positive):
        table.add_notice(notice)
    binding = replace(binding, model=replace(model, task=model.task.with_positive(options.positive)))
    if options.target:
        return replace(binding, target=find_column(table.names, options.target, "target"))
    if binding.target is not None or not target_of(model.task).is_required:
        return binding
    # The label under another name: a usual one, or the only column that is not a feature.
    spare = sorted(set(range(len(table.names))) - set(binding.features))
    likely = [place for place in spare if label_rank(table.names[place]) is not None] or spare
    if len(likely) != 1:
        detail = f"The file has no label column {model.facts.target!r}. Add it, or give `target`."
        raise Errors.missing_column(detail, columns=[model.facts.target], options=["target"])
    table.add_notice(
        Warnings.target_guessed(f"Took {table.names[likely[0]]!r} as the label.", columns=[table.names[likely[0]]])
    )
    return replace(binding, target=likely[0])


def evaluate(binding: Binding, by: str | None) -> Measured:
    binding = replace(binding, by=segment_places(binding.table, by))
    model = binding.model
    labelled = LabelledRows(binding)
    reporter = reporter_of(model.task)
    tally = Tally(reporter.totals, MAX_CELLS // max(len(binding.by), 1))
    for usable in labelled.read_all(labelled.batches()):
        for results in usable.results(model):
            tally.add(results)
    labelled.check_enough_usable(tally.rows)
    scores = reporter.report(tally, labelled.unknown_labels)
    break_down(scores, binding, tally.sample)
    scores.warnings[:0] = binding.table.notices + labelled.notices()
    return scores
