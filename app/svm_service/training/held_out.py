"""Scoring a new model: on its held-out rows or its test file, by the same steps as any later file, and over `folds`."""

from contextlib import suppress
from dataclasses import replace
from typing import IO

import numpy as np

from svm_service.cells.batch import Batch, text_of
from svm_service.cells.levels import level_key
from svm_service.dataset.encoding import read_rows
from svm_service.dataset.preview import column_leak_notices
from svm_service.errors import BadData, Conflict, ServiceError, counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.limits import TableLimits
from svm_service.model.model import Model
from svm_service.model.threshold import scores_to_keep
from svm_service.schemas import Notice
from svm_service.schemas.options import LabelOptions, ReadOptions, TrainOptions
from svm_service.schemas.reports import CrossValidation
from svm_service.scoring.accuracy import (
    LabelledRows,
    SeenRows,
    break_down,
    note_training_rows,
    segment_places,
    with_target,
)
from svm_service.scoring.binding import Binding, open_for
from svm_service.svm.arrays import Ints
from svm_service.svm.certificate import Progress, no_progress
from svm_service.tables.batches import FileBatch
from svm_service.tasks.metrics import Results, Tally
from svm_service.tasks.segments import report_of
from svm_service.training.budget import Budget
from svm_service.training.fitting import results_on
from svm_service.training.folds import FOLDS, run_folds
from svm_service.training.rows import Fitted, Learner, TrainingRows
from svm_service.training.sample import Sample

_FEWEST_HELD_OUT = 300
_SHARE_FOR_SCORING = 0.4  # of the time that is left


class HeldOut:
    def __init__(self, model: Model, rows: TrainingRows, test_file: IO[bytes] | None) -> None:
        plan = rows.plan
        self._training_rows = rows
        self._data = data = plan.data
        self._split = plan.split
        self._has_test_file = test_file is not None
        self._has_test_size = bool(plan.options.test_size)
        self.batch: Batch | None = None
        self.groups: Ints | None = None
        self.predicted: Results = {}
        self._group_overlap_notices: list[Notice] = []
        self._seen_rows: tuple[int, int] | None = None  # of a test file: its training rows, and its others
        if test_file is not None:
            self._read_test_file(model, test_file, plan.options, plan.limits)
            return
        positions = [feature.position for feature in model.encoder.features]
        target = data.target.position if data.target else None
        table = data.loaded.table
        self.binding = Binding(model, table, positions, target, by=segment_places(table, plan.options.by))
        self._test = plan.split.test if plan.is_streamed else self._affordable_rows(model, rows.budget)
        if len(self._test):
            self.batch = data.loaded.batch_of(self._test)
            groups = plan.split.splitter.groups
            self.groups = None if groups is None else groups[self._test]

    def _affordable_rows(self, model: Model, budget: Budget) -> Ints:
        def answer(rows: Ints) -> None:
            list(model.results(read_rows(self._data, model.encoder, rows), self._data.y[rows], with_confidence=True))

        test = self._split.test
        count = budget.affordable_rows(answer, test, _SHARE_FOR_SCORING, _FEWEST_HELD_OUT)
        some = test[self._split.splitter.take(test).sample(count)]
        if len(some) < len(test):
            budget.cuts.append(f"{len(some):,} of the {len(test):,} held-out rows were scored")
        return some

    def _read_test_file(self, model: Model, file: IO[bytes], options: TrainOptions, limits: TableLimits) -> None:
        try:
            binding = open_for(model, file, ReadOptions(date_order=options.date_order), limits)
            self.binding = replace(with_target(binding, LabelOptions()), by=segment_places(binding.table, options.by))
            parts = list(binding.table.data_batches())
            self.batch = self._without_training_rows(type(parts[0]).join(parts))
        except ServiceError as error:
            raise _in_test_file(error) from None
        group = self._data.auxiliary_columns.get("group")
        if group and (place := model.locate(binding.table.names)[group.position]) is not None:
            values, self.groups = self.batch.cells(place)
            known = set(map(level_key, group.levels.names))
            if count := sum(level_key(text_of(value)) in known for value in values):
                message = f"`test_file` shares {counted(count, 'value')} of {group.name!r} with the training rows."
                self._group_overlap_notices.append(
                    Warnings.possible_group_leak(message, columns=[group.name], options=["test_file"])
                )

    def _without_training_rows(self, batch: FileBatch) -> FileBatch:
        """As `/accuracy` does, it keeps them if they are equal only by chance, or if there are no others."""
        rows, _, places, *_ = LabelledRows(self.binding).read_whole(batch)
        seen = SeenRows(self.binding.model)
        is_seen = seen.find(rows)
        if seen.could_be_chance(len(places)):
            return batch
        self._seen_rows = seen.found, len(places) - seen.found
        return batch if is_seen.all() else batch.take(np.delete(np.arange(len(batch)), places[is_seen]))

    def scored(self, progress: Progress) -> Model:
        """The model with its held-out report attached, and with that report's warnings added to its facts."""
        model = self.binding.model
        task = model.task
        whole = self._training_rows.held_out_totals(model, progress)
        column_leaks = column_leak_notices(self._data, model.encoder, self._split.train)
        if whole:
            model.facts.rows.skipped += model.facts.rows.test - whole[1]
        if self.batch is None:
            model.facts.warnings += task.unscored_notices(self._data.y[:0]) * self._has_test_size + column_leaks
            return model
        labelled = LabelledRows(self.binding)
        try:
            usable = labelled.read_whole(self.batch)
            rows, y, places, *_ = usable
            tally = Tally(task.totals)
            for results in usable.results(model, with_confidence=True):
                tally.add(results)
            groups = None if self.groups is None or len(tally.sample["truth"]) < len(y) else self.groups[places]
            if whole:
                tally.totals, tally.rows = whole
            report = report_of(task, tally, labelled.unknown_labels, groups)
        except BadData as error:
            raise (_in_test_file(error) if self._has_test_file else error) from None
        self.predicted = tally.sample
        break_down(report, self.binding, self.predicted, groups)
        report.cross_validation = model.facts.cross_validation
        report.warnings += task.unscored_notices(y)
        if self._seen_rows:
            note_training_rows(report, *self._seen_rows)
        report.warnings += column_leaks + self._group_overlap_notices
        if self._has_test_file:
            file_notices = self.binding.table.notices + labelled.notices()
            report.warnings[:0] = list(map(_about_test_file, file_notices))
        else:
            self._training_rows.input_warnings.add_missing(rows)
        model.facts.rows.test = tally.rows
        model.facts.warnings += report.warnings
        threshold_scores = None if labelled.unknown_labels else scores_to_keep(model.task, tally.sample, groups)
        return replace(model, held_out=report, held_out_scores=threshold_scores)


def _in_test_file(error: ServiceError) -> ServiceError:
    return type(error)(
        error.code, f"In `test_file`: {error.detail}", error.columns, error.options | {"test_file": None}
    )


def _about_test_file(notice: Notice) -> Notice:
    fields = {"message": f"In `test_file`: {notice.message}", "options": notice.options | {"test_file": None}}
    return notice.model_copy(update=fields)


def cross_validate(rows: TrainingRows, learner: Learner, fitted: Fitted, progress: Progress) -> CrossValidation | None:
    """Each fold has its own encoder and, unless it is a blend's, calibration and threshold.

    None if the budget runs out."""
    plan = rows.plan
    wanted = plan.options.folds or 0
    folds = fitted.sample.splitter.folds(wanted)
    if len(folds) < wanted:
        units = "training rows" if plan.split.split.kind in ("random", "test_file") else "groups or times"
        raise Errors.too_many_folds(f"folds={wanted} is more than the {units} can fill.")

    def score(train: Sample, test: Sample, progress: Progress) -> Results:
        train, test = rows.encoded_anew(train, test, fitted.candidate.kernel)
        fit, task = learner.fit_fold(rows, fitted, train, progress)
        with suppress(BadData, Conflict):  # a goal that this fold's rows cannot reach leaves it with no threshold
            task = task.with_goal(plan.options).with_choices()
        return results_on(task, fit, test, rows.values_of(test.rows, test.encoder))

    scored = [results for _, results in run_folds(fitted.sample, folds, score, progress, rows.budget.left)]
    if len(scored) < wanted:
        rows.budget.cuts.append("`folds` was left out")
        return None
    if learner.trials or plan.machine == "blend":
        message = "The settings were tuned on the rows of these folds, so trust the held-out score more."
        learner.notices.append(Warnings.folds_after_tuning(message))
    task = fitted.candidate.task
    metric, scores = task.fold_scores(scored)
    accuracies = [value for results in scored if (value := task.accuracy(results)) is not None]
    return CrossValidation(
        folds=wanted,
        accuracy=float(np.mean(accuracies)) if accuracies else None,
        std=float(np.std(scores)),
        scores=scores,
        metric=metric,
        metric_value=float(np.mean(scores)),
    )


def score_on_known_groups(rows: TrainingRows, learner: Learner, fitted: Fitted) -> float | None:
    """Where the table cannot tell whether its groups will come again: the metric if they do, by a random fold."""
    sample = fitted.sample
    folds = replace(sample.splitter, groups=None).folds(FOLDS)[:1]

    def score(train: Sample, test: Sample, progress: Progress) -> float:
        fit, task = learner.fit_fold(rows, fitted, train, progress)
        return task.measure(task.metric, results_on(task, fit, test, rows.values_of(test.rows, test.encoder)))

    return next((value for _, value in run_folds(sample, folds, score, no_progress, rows.budget.left / 3)), None)
