"""A model's report on a labelled file, which is read a batch at a time, and its breakdown by some columns."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.cells import dates
from svm_service.cells.batch import Batch, ListBatch, Style
from svm_service.cells.names import label_rank, suggests_code, suggests_identifier
from svm_service.cells.numbers import LARGEST
from svm_service.errors import BadData, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.category import Category
from svm_service.features.column import Column, CustomMissing
from svm_service.features.date import Date, read_dates
from svm_service.features.encoder import Failures, InputWarnings, Rows, duplicate_probabilities, fingerprints
from svm_service.model.model import Model
from svm_service.schemas import Measured, Notice
from svm_service.schemas.options import LabelOptions
from svm_service.scoring.binding import Binding
from svm_service.svm.arrays import Flags, Floats, Ints, rows_with_nan
from svm_service.tables.table import Table, find_column, listed_columns
from svm_service.tasks.metrics import Results, Tally, subset
from svm_service.tasks.segments import add_segments, report_of
from svm_service.tasks.targets import Targets, no_targets, skip_notices, totals_notice, totals_row
from svm_service.tasks.task import unused_positive_notices

MAX_CELLS = 2_000_000  # of those columns that are held; past it, the segments come from a sample
_MAX_COLUMNS = 10
_MAX_VALUES = 100
_FEW_NUMBERS = 24  # up to so many are each a segment, as are the hours of a day
_RANGES = 5
_NO_CHANCE = 0.05
_SURELY_COPIES = 0.15
_CELLS_FOR_CHANCE = 200_000
_LONGEST_VALUE = 100
_MISSING = "(missing)"
_OTHER = "(other)"


def segment_places(table: Table, by: str | None) -> tuple[int, ...]:
    places = tuple(dict.fromkeys(listed_columns(table.names, by, "by")))
    if len(places) > _MAX_COLUMNS:
        raise Errors.invalid_option(f"`by` takes up to {_MAX_COLUMNS} columns, not {len(places)}.", options=["by"])
    if table.label_place is not None and set(places) - {table.label_place}:
        raise Errors.invalid_option("`by` cannot name the columns of a LIBSVM file.", options=["by"])
    table.require(places)
    return places


def break_down(report: Measured, binding: Binding, results: Results, groups: Ints | None = None) -> None:
    """Add `segments` to the report. In `results`, the cells under "by" give way to each row's segments."""
    cells = results.pop("by")
    categories = {feature.name for feature in binding.model.encoder.features if isinstance(feature, Category)}
    names: list[tuple[str, str]] = []
    results["segments"] = np.empty(cells.shape, dtype=np.int16)
    for k, place in enumerate(binding.by):
        name = binding.table.names[place]
        column = _column_of(cells[:, k].tolist(), name, binding.table.style.of_column(place))
        values, codes = _segments_of(column, is_category=name in categories)
        results["segments"][:, k] = len(names) + codes
        names += [(name, value[:_LONGEST_VALUE]) for value in values]
    if names:
        add_segments(report, binding.model.task, results, names, groups)


def _column_of(cells: list[object], name: str, style: Style) -> Column:
    batch = ListBatch(cells, 1, str)
    batch.style = replace(style, decimal_by_column={})
    return Column(batch, 0, name, name, batch.numbers([0])[:, 0])


def _segments_of(column: Column, is_category: bool) -> tuple[list[str], Ints]:
    """The segments' names, and each row's place among them."""
    found = None
    if not is_category and column.distinct > _FEW_NUMBERS:
        if Date.recognises(column):
            found = _periods(column)
        if not found and column.is_numbers and not (suggests_code(column.name) or suggests_identifier(column.name)):
            found = _ranges(column.values)
    values, codes = found or _levels(column)
    if codes.min() < 0:
        return [*values, _MISSING], np.where(codes < 0, len(values), codes)
    return values, codes


def _levels(column: Column) -> tuple[list[str], Ints]:
    """The commonest values, in order."""
    levels = column.levels
    names = [name.removesuffix(".0") for name in levels.names] if column.is_numbers else levels.names
    counts = np.bincount(levels.codes + 1, minlength=len(names) + 1)[1:]
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MAX_VALUES])
    if column.is_numbers:
        numbers = np.full(len(names) + 1, np.nan)
        numbers[levels.codes] = column.values
        kept = kept[np.argsort(numbers[kept], kind="stable")]
    places = np.append(np.full(len(names), len(kept)), -1)
    places[kept] = np.arange(len(kept))
    return [names[code] for code in kept] + [_OTHER] * (len(kept) < len(names)), places[levels.codes]


def _ranges(values: Floats) -> tuple[list[str], Ints]:
    """About equally full. Rows of one value stay together."""
    is_known = ~np.isnan(values)
    edges = np.unique(np.quantile(values[is_known], np.arange(1, _RANGES) / _RANGES, method="lower"))
    codes = np.where(is_known, np.searchsorted(edges, values), -1)
    parts = [values[codes == code] for code in range(codes.max() + 1)]
    return [" to ".join(dict.fromkeys(f"{end:.10g}" for end in (part.min(), part.max()))) for part in parts], codes


def _periods(column: Column) -> tuple[list[str], Ints] | None:
    """Years, months, days or hours: whichever makes some dozens at most."""
    try:
        seconds = read_dates(column).seconds
    except BadData:
        return None
    is_known = ~np.isnan(seconds)
    days = np.ptp(seconds[is_known]) / dates.DAY
    unit = "Y" if days > 3 * 366 else "M" if days > 62 else "D" if days > 1 else "h"
    starts, places = np.unique(
        seconds[is_known].astype("datetime64[s]").astype(f"datetime64[{unit}]"), return_inverse=True
    )
    codes = np.full(len(seconds), -1)
    codes[is_known] = places
    return [f"{str(start)[-2:]}:00" if unit == "h" else str(start) for start in starts], codes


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
        self._task = binding.model.task
        self._input_warnings = InputWarnings(binding.model.encoder)
        self._missing = CustomMissing(binding.model.encoder.missing + binding.table.style.missing)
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
            if not self._task.may_have_totals_row:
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
        y = self._task.plausible_targets(y)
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
            return self._task.read_targets(
                self._missing.blank(batch.cells(place, rows), style.decimal), style, self.unknown_labels
            )

        if self._task.column_type != "number" or self._missing.numbers:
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
    if binding.target is not None or not model.task.needs_target:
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
    everything, others = (Tally(model.task.totals, MAX_CELLS // max(len(binding.by), 1)) for _ in range(2))
    trained = SeenRows(model)
    for usable in labelled.read_all(labelled.batches()):
        is_new = ~trained.find(usable.rows)
        for results in usable.results(model):
            flags, is_new = np.split(is_new, [len(results["truth"])])
            everything.add(results)
            if flags.any():
                others.add(results if flags.all() else subset(results, flags))
    labelled.check_enough_usable(everything.rows)
    count = 0 if trained.could_be_chance(everything.rows) else trained.found
    tally = others if count and others.rows else everything
    scores = report_of(model.task, tally, labelled.unknown_labels)
    break_down(scores, binding, tally.sample)
    scores.warnings[:0] = binding.table.notices + labelled.notices()
    if count:
        note_training_rows(scores, count, others.rows)
    return scores


def note_training_rows(scores: Measured, count: int, others: int) -> None:
    scores.training_rows = count
    scores.is_training_score = not others
    message = f"Left out {counted(count, 'row')} that the model was trained on, and scored {others:,} others."
    if not others:
        message = "The model was trained on every one of these rows, so this is a training score, and too high."
    scores.warnings.insert(0, Warnings.training_rows(message))


class SeenRows:
    """Finds a model's training rows in a file. If the file has a row more often than training did, the rest are new."""

    def __init__(self, model: Model) -> None:
        self._hashes = model.trained_on
        # Natural repeats, which later rows will have too, are seldom so many.
        self._has_copies = (model.facts.split.copies or 0) > _SURELY_COPIES * len(self._hashes)
        self._by_columns: float | None = None  # the chance of a repeat, were the file's columns independent
        self._taken = np.zeros(len(self._hashes) + 1, dtype=np.int32)  # at the place of each hash's first row
        self.found = 0

    def find(self, rows: Rows) -> Flags:
        hashes = fingerprints(rows)
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        first, last = (np.searchsorted(self._hashes, ordered, side) for side in ("left", "right"))
        earlier = np.arange(len(ordered)) - np.searchsorted(ordered, ordered) + self._taken[first]
        # A row that cannot be equal by chance is a training row however often it comes.
        is_trained = (last > first) & ((earlier < last - first) | (self._chance < _NO_CHANCE))
        np.add.at(self._taken, first[is_trained], 1)
        self.found += int(is_trained.sum())
        if self.found and self._by_columns is None:
            some = rows.values[:: 1 + rows.values.size // _CELLS_FOR_CHANCE]
            some = np.unique(np.nan_to_num(some, nan=np.inf), axis=0)
            self._by_columns = float(np.mean(1 - np.exp(-len(self._hashes) * duplicate_probabilities(some))))
        flags = np.empty(len(hashes), dtype=bool)
        flags[order] = is_trained
        return flags

    @cached_property
    def _chance(self) -> float:
        """That a fresh row equals some training row: the share of those that equal another, as Good and Turing say."""
        is_repeat = self._hashes[1:] == self._hashes[:-1]
        has_twin = np.append(is_repeat, False) | np.append(False, is_repeat)
        return 0.0 if self._has_copies or not len(self._hashes) else float(has_twin.mean())

    def could_be_chance(self, rows: int) -> bool:
        """Whether so many fresh rows could hold those that were found."""
        if not self.found:
            return True
        expected = max(self._chance, self._by_columns or 0.0) * rows
        return self.found < rows * (1 + self._chance) / 2 + (self._chance > 0.9) and (
            self.found <= expected + 4 * math.sqrt(expected * (1 + rows / len(self._hashes)))
        )
