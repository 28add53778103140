"""`folds`: the metric over folds of the training rows. Each has its own encoder, calibration and threshold."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from app.arrays import Floats, Ints
from app.codes.errors import Errors
from app.dataset.dataset import Dataset
from app.dataset.encoding import encode, fit_encoder, read_rows
from app.dataset.selection import RowSelection
from app.errors import BadData, Conflict
from app.options import TrainOptions
from app.schemas import CrossValidation
from app.settings import TableLimits
from app.svm.certificate import Progress, part_of
from app.tasks.metrics import Results
from app.tasks.registry import reporter_of, trainer_of
from app.training.blend.recipe import BlendFit
from app.training.calibration import calibrate
from app.training.fitting import Fitter, results_on
from app.training.method import Fitted
from app.training.sample import Sample


@dataclass(frozen=True)
class CrossValidator:
    data: Dataset
    rows: RowSelection
    options: TrainOptions
    limits: TableLimits

    def run(self, fitted: Fitted, progress: Progress) -> CrossValidation:
        task = fitted.candidate.task
        sample = fitted.sample
        wanted = self.options.folds or 0
        folds = sample.splitter.folds(wanted)
        if len(folds) < wanted:
            units = "training rows" if self.rows.split.kind in ("random", "test_file") else "groups or times"
            raise Errors.too_many_folds(f"folds={wanted} is more than the {units} can fill.")
        scored = [
            self._results(fitted, sample.rows[fold.train], sample.rows[fold.test], part_of(progress, k, wanted))
            for k, fold in enumerate(folds)
        ]
        reporter = reporter_of(task)
        metric, scores = reporter.fold_scores(scored)
        accuracies = [value for results in scored if (value := reporter.accuracy(results)) is not None]
        return CrossValidation(
            folds=wanted,
            accuracy=float(np.mean(accuracies)) if accuracies else None,
            std=float(np.std(scores)),
            scores=scores,
            metric=metric,
            metric_value=float(np.mean(scores)),
        )

    def _results(self, fitted: Fitted, train: Ints, test: Ints, progress: Progress) -> Results:
        data = self.data
        candidate = fitted.candidate
        task = candidate.task
        encoder = fit_encoder(data, train, self.rows.weights_of(train), self.options, self.limits)
        encoder = encoder.for_kernel(candidate.kernel)
        own = Sample.of(encode(data, encoder, train, self.limits).X, encoder, data, self.rows, train)
        held = Sample.of(encode(data, encoder, test, self.limits).X, encoder, data, self.rows, test)

        def read(some: Sample) -> Floats:
            return read_rows(data, encoder, some.rows).values

        if isinstance(fitted.fit, BlendFit):  # its calibration is part of its recipe
            return results_on(task, fitted.fit.recipe.fit(own, progress), held, read(held))
        trainer = trainer_of(task)
        if trainer.calibrates_on_training_rows:
            task = trainer.prepare(own.y, own.weights, encoder, own.X, self.options)
        candidate = replace(candidate, task=task)
        # A fitter of its own, because the kernel spaces that another one keeps are those of another encoder.
        fitter = Fitter(self.options, self.limits)
        fit = fitter.fit(candidate, own, part_of(progress, 0, 2))
        if trainer.calibrates_on_training_rows or task.metric == "log_loss" or self.options.goals:
            task = calibrate(fitter, candidate, own, fit, read, part_of(progress, 1, 2))
            with suppress(BadData, Conflict):  # a goal that this fold's rows cannot reach leaves it with no threshold
                task = trainer_of(task).with_goal(self.options)
        return results_on(task, fit, held, read(held))
