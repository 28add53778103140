"""`folds`: the metric over folds of the training rows. Each has its own encoder, calibration and threshold."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from svm_service.dataset.splits import RowSelection
from svm_service.errors import BadData, Conflict
from svm_service.errors.codes import Errors
from svm_service.schemas import CrossValidation
from svm_service.svm.certificate import Progress, part_of
from svm_service.tasks.metrics import Results
from svm_service.tasks.registry import reporter_of, trainer_of
from svm_service.training.blend.recipe import BlendFit
from svm_service.training.calibration import calibrate
from svm_service.training.fitting import Fitter, results_on
from svm_service.training.method import Fitted
from svm_service.training.sample import Sample
from svm_service.training.source import SourceTable


@dataclass(frozen=True)
class CrossValidator:
    source: SourceTable
    rows: RowSelection

    def run(self, fitted: Fitted, progress: Progress) -> CrossValidation:
        task = fitted.candidate.task
        sample = fitted.sample
        wanted = self.source.options.folds or 0
        folds = sample.splitter.folds(wanted)
        if len(folds) < wanted:
            units = "training rows" if self.rows.split.kind in ("random", "test_file") else "groups or times"
            raise Errors.too_many_folds(f"folds={wanted} is more than the {units} can fill.")
        scored = [
            self._results(fitted, sample.take(fold.train), sample.take(fold.test), part_of(progress, k, wanted))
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

    def _results(self, fitted: Fitted, train: Sample, test: Sample, progress: Progress) -> Results:
        source = self.source
        options = source.options
        candidate = fitted.candidate
        task = candidate.task
        own, held = source.encoded_anew(train, test, candidate.kernel)
        if isinstance(fitted.fit, BlendFit):  # its calibration is part of its recipe
            return results_on(fitted.task, fitted.fit.recipe.fit(own, progress), held, source.values_of(held))
        trainer = trainer_of(task)
        if trainer.is_tied_to_encoder:
            task = trainer.prepare(own.y, own.weights, own.encoder, own.X, options)
        candidate = replace(candidate, task=task)
        # A fitter of its own, because the kernel spaces that another one keeps are those of another encoder.
        fitter = Fitter(options, source.limits)
        fit = fitter.fit(candidate, own, part_of(progress, 0, 2))
        if trainer.must_calibrate_to_score(options.calibrate) or options.goals:
            task, _ = calibrate(fitter, candidate, own, fit, source, part_of(progress, 1, 2))
            with suppress(BadData, Conflict):  # a goal that this fold's rows cannot reach leaves it with no threshold
                task = trainer_of(task).with_goal(options)
        return results_on(task, fit, held, source.values_of(held))
