"""`folds`: the metric over folds of the training rows, with the encoder fitted anew for each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from app.errors import BadData
from app.model.matrix import Ints
from app.model.metrics import Evidence, joined
from app.options import TrainOptions
from app.schemas import CrossValidation
from app.settings import TableLimits
from app.svm.certificate import Progress
from app.tables.dataset import Dataset
from app.training.calibration import calibrated_on
from app.training.encoding import encode, fit_encoder, read_rows
from app.training.fitting import Fitter, Sample, Setting, decide_in_blocks
from app.training.rows import ChosenRows
from app.training.stages import part_of


@dataclass(frozen=True)
class CrossValidator:
    data: Dataset
    rows: ChosenRows
    options: TrainOptions
    limits: TableLimits

    def run(self, setting: Setting, sample: Sample, progress: Progress) -> CrossValidation:
        task = setting.task
        wanted = self.options.folds or 0
        folds = sample.splitter.folds(wanted)
        if len(folds) < wanted:
            units = "training rows" if self.rows.split.kind in ("random", "test_file") else "groups or times"
            raise BadData("too_many_folds", f"folds={wanted} is more than the {units} can fill.")
        scored = [
            self._evidence(setting, sample.rows[fold.train], sample.rows[fold.test], part_of(progress, k, wanted))
            for k, fold in enumerate(folds)
        ]
        metric = task.metric
        scores = [task.measure(metric, evidence) for evidence in scored]
        if any(map(math.isnan, scores)):
            metric = "flagged"  # with no labels, only the share that is flagged can be known
            scores = [float(task.totals(evidence)[0]) / len(evidence["truth"]) for evidence in scored]
        accuracy = None
        if "accuracy" in task.metrics:
            accuracy = float(np.mean([task.measure("accuracy", evidence) for evidence in scored]))
        return CrossValidation(
            folds=wanted,
            accuracy=accuracy,
            std=float(np.std(scores)),
            scores=scores,
            metric=metric,
            metric_value=float(np.mean(scores)),
        )

    def _evidence(self, setting: Setting, train: Ints, test: Ints, progress: Progress) -> Evidence:
        data = self.data
        task = setting.task
        encoder = fit_encoder(data, train, self.rows.weights_of(train), self.options, self.limits)
        encoder = encoder.for_kernel(setting.kernel)
        own = Sample.of(encode(data, encoder, train, self.limits).X, data, self.rows, train)
        held = Sample.of(encode(data, encoder, test, self.limits).X, data, self.rows, test)
        if task.knows_every_row:
            task = task.prepared(own.y, own.weights, encoder, own.X, self.options)
        # A fitter of its own, because the shapes that another one keeps are those of another encoder.
        fit = Fitter(self.options, self.limits).fit(replace(setting, task=task), own, progress)
        if task.knows_every_row:
            task = calibrated_on(task, fit, own)
        values = read_rows(data, encoder, test).values
        return joined([task.evidence(*block) for block in decide_in_blocks(task, fit, held, values)])
