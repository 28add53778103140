"""Scoring a new model on its held-out rows or its test file, by the same steps as any later file."""

from dataclasses import replace
from typing import IO

from svm_service.cells.batch import Batch, text_of
from svm_service.cells.levels import level_key
from svm_service.dataset.dataset import Dataset
from svm_service.dataset.splits import RowSelection
from svm_service.errors import BadData, ServiceError, counted
from svm_service.errors.warnings import Warnings
from svm_service.features.encoder import InputWarnings
from svm_service.limits import TableLimits
from svm_service.model.model import Model
from svm_service.model.threshold import scores_to_keep
from svm_service.schemas import Notice
from svm_service.schemas.options import LabelOptions, ReadOptions, TrainOptions
from svm_service.scoring.accuracy import LabelledRows, break_down, segment_places, with_target
from svm_service.scoring.binding import Binding, open_for
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.metrics import Results, Tally
from svm_service.tasks.registry import reporter_of
from svm_service.training import leaks


class HeldOut:
    def __init__(
        self,
        model: Model,
        data: Dataset,
        rows: RowSelection,
        test_file: IO[bytes] | None,
        options: TrainOptions,
        limits: TableLimits,
    ) -> None:
        self._data = data
        self._rows = rows
        self._has_test_file = test_file is not None
        self._has_test_size = bool(options.test_size)
        self.batch: Batch | None = None
        self.groups: Ints | None = None
        self.predicted: Results = {}
        self._group_overlap_notices: list[Notice] = []
        if test_file is not None:
            self._read_test_file(model, test_file, options, limits)
            return
        positions = [feature.position for feature in model.encoder.features]
        target = data.target.position if data.target else None
        self.binding = Binding(
            model, data.loaded.table, positions, target, by=segment_places(data.loaded.table, options.by)
        )
        if len(rows.test):
            self.batch = data.loaded.batch_of(rows.test)
            self.groups = None if rows.splitter.groups is None else rows.splitter.groups[rows.test]

    def _read_test_file(self, model: Model, file: IO[bytes], options: TrainOptions, limits: TableLimits) -> None:
        try:
            binding = open_for(model, file, ReadOptions(date_order=options.date_order), limits)
            self.binding = replace(with_target(binding, LabelOptions()), by=segment_places(binding.table, options.by))
            parts = list(binding.table.data_batches())
        except ServiceError as error:
            raise _in_test_file(error) from None
        self.batch = type(parts[0]).join(parts)
        group = self._data.auxiliary_columns.get("group")
        if group and (place := model.locate(binding.table.names)[group.position]) is not None:
            values, self.groups = self.batch.cells(place)
            known = set(map(level_key, group.levels.names))
            if count := sum(level_key(text_of(value)) in known for value in values):
                message = f"`test_file` shares {counted(count, 'value')} of {group.name!r} with the training rows."
                self._group_overlap_notices.append(
                    Warnings.possible_group_leak(message, columns=[group.name], options=["test_file"])
                )

    def scored(
        self, input_warnings: InputWarnings, column_leaks: list[Notice], whole: tuple[Floats, int] | None
    ) -> Model:
        """The model with its held-out report attached, and with that report's warnings added to its facts.

        If these rows are a sample of a large table's held-out rows, `whole` has the totals and the number of them all.
        """
        model = self.binding.model
        reporter = reporter_of(model.task)
        if self.batch is None:
            model.facts.warnings += reporter.unscored_notices(self._data.y[:0]) * self._has_test_size + column_leaks
            return model
        labelled = LabelledRows(self.binding)
        try:
            usable = labelled.read_whole(self.batch)
            rows, y, places, *_ = usable
            tally = Tally(reporter.totals)
            for results in usable.results(model, with_confidence=True):
                tally.add(results)
            groups = None if self.groups is None or len(tally.sample["truth"]) < len(y) else self.groups[places]
            if whole:
                tally.totals, tally.rows = whole
            held_out_report = reporter.report(tally, labelled.unknown_labels, groups)
        except BadData as error:
            raise (_in_test_file(error) if self._has_test_file else error) from None
        self.predicted = tally.sample
        break_down(held_out_report, self.binding, self.predicted, groups)
        held_out_report.cross_validation = model.facts.cross_validation
        held_out_report.warnings += reporter.unscored_notices(y)
        held_out_report.warnings += leaks.repeat_notices(rows, model.trained_on)
        held_out_report.warnings += column_leaks + self._group_overlap_notices
        if self._has_test_file:
            file_notices = self.binding.table.notices + labelled.notices()
            held_out_report.warnings[:0] = list(map(_about_test_file, file_notices))
        else:
            input_warnings.add_gaps(rows)
            if "group" not in self._data.auxiliary_columns:
                held_out_report.warnings += leaks.group_leak_notices(self._data, self._rows.train, self._rows.test)
        model.facts.rows.test = tally.rows
        model.facts.warnings += held_out_report.warnings
        threshold_scores = None if labelled.unknown_labels else scores_to_keep(model.task, tally.sample, groups)
        return replace(model, held_out=held_out_report, held_out_scores=threshold_scores)


def _in_test_file(error: ServiceError) -> ServiceError:
    return type(error)(
        error.code, f"In `test_file`: {error.detail}", error.columns, error.options | {"test_file": None}
    )


def _about_test_file(notice: Notice) -> Notice:
    fields = {"message": f"In `test_file`: {notice.message}", "options": notice.options | {"test_file": None}}
    return notice.model_copy(update=fields)
