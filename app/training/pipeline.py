"""The whole of training: read, split, encode, tune, solve, calibrate and score."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from app.arrays import Floats, Hashes, Ints, is_sparse, moments
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.encoder import Encoder
from app.columns.input_warnings import InputWarnings
from app.columns.text import Text
from app.dataset.dataset import load_dataset
from app.dataset.encoding import encode, fit_encoder, read_rows
from app.dataset.selection import select_rows
from app.model.baseline import Baseline
from app.model.compatibility import replacement_notices
from app.model.model import Model
from app.options import TrainOptions
from app.schemas import Certificate, Comparison, CrossValidation, Facts, Notice, RowCounts, Trial
from app.settings import TableLimits
from app.svm.fit import Fit
from app.svm.kernels import KERNELS
from app.svm.machine import KernelMachine
from app.tasks.answerer import Extras
from app.tasks.classification.threshold import check_not_flat
from app.tasks.metrics import Results, joined
from app.tasks.registry import TASKS, check_task_options, target_of, trainer_of
from app.tasks.task import Task
from app.training import leaks
from app.training.budget import Budget, OutOfTimeError, stopping_after
from app.training.comparison import ActiveVersion, compare
from app.training.copies import copy_groups, has_many_repeats
from app.training.cross_validation import CrossValidator
from app.training.final_fit import ENOUGH_ROWS, FinalFit, FittedTask
from app.training.fitting import Candidate, Fitter, Sample
from app.training.held_out import HeldOut
from app.training.stages import StageListener, Stages
from app.training.tuning import Race
from app.training.unused_options import unused_option_notices

_BASELINE_ROWS = 10_000
_BASELINE_CELLS = 1_000_000
_COPY_SAMPLE_ROWS = 2000
_SAMPLE_PER_CLASS = 150
_SAMPLE_CELLS = 200_000


@dataclass(frozen=True)
class Trained:
    model: Model
    comparison: Comparison | None
    warnings: list[Notice]  # the model's own, and those about the version that it replaces


def train(
    file: IO[bytes],
    options: TrainOptions,
    limits: TableLimits,
    report: StageListener = lambda stage, fraction: None,
    active: ActiveVersion | None = None,
    test_file: IO[bytes] | None = None,
) -> Trained:
    return _Training(file, test_file, options, limits, report).run(active)


class _Training:
    def __init__(
        self,
        file: IO[bytes],
        test_file: IO[bytes] | None,
        options: TrainOptions,
        limits: TableLimits,
        report: StageListener,
    ) -> None:
        check_task_options(options.task, options)
        self.budget = Budget(options.budget and min(options.budget, 0.8 * options.time_limit))
        self.options = options
        self.limits = limits
        self.test_file = test_file
        self.is_tuned = options.tune or options.kernel == "auto"
        self.stages = Stages(report, self._stage_weights())
        self.data = load_dataset(file, options, limits, self.stages.begin("reading"))
        check_task_options(self.data.task.name, options)
        if options.embed and Text not in self.data.features.values():
            raise Errors.invalid_option(
                "embed=true needs a text column. Name one in `text`.", options={"text": None, "embed": "true"}
            )
        file.seek(0)
        self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        self.rows = select_rows(self.data, options, test_file is not None)
        self.notices = self.data.notices + self.rows.notices
        self.fitter = Fitter(options, limits)

    def _stage_weights(self) -> dict[str, float]:
        fit = 1.0 if self.options.kernel == "linear" else 5.0
        return {
            "reading": 2.0,
            "encoding": 0.5,
            "tuning": 20 * fit * self.is_tuned,
            "fitting": fit,
            "calibrating": fit * self.options.calibrate,
            "cross-validating": fit * (self.options.folds or 0),
            "scoring": 0.5,
        }

    def run(self, active: ActiveVersion | None) -> Trained:
        options = self.options
        data = self.data
        rows = self.rows
        self.stages.begin("encoding")
        encoder = fit_encoder(data, rows.train, rows.weights_of(rows.train), options, self.limits)
        input_warnings = InputWarnings(encoder)
        X, fingerprints = encode(data, encoder, rows.train, self.limits, input_warnings)
        sample = self._with_copies_grouped(Sample.of(X, data, rows, rows.train), encoder, fingerprints)
        task = trainer_of(data.task).prepare(sample.y, sample.weights, encoder, X, options)

        candidate, trials = self._choose(task, sample)
        encoder = encoder.for_kernel(candidate.kernel)
        sample, fit, task, _ = self._fit(candidate, sample, encoder)
        if options.calibrate:
            task = trainer_of(task).with_goal(options)
        if options.goals:
            check_not_flat(fit.machine.decide(sample.X[:: 1 + len(sample.y) // 200])[:, 0])
        folds = self._cross_validate(candidate, sample)

        self.stages.begin("scoring")
        shown = _shown_rows(fit.support, sample)
        means, variances = moments(X, sample.weights)
        model = Model(
            facts=self._facts(candidate, fit, len(sample.y), trials, folds),
            held_out=None,
            encoder=encoder,
            machine=trainer_of(task).in_target_units(fit.machine),
            task=task,
            columns=data.loaded.table.names,
            term_means=means,
            term_deviations=np.sqrt(variances),
            sample=sample.X[shown],
            sample_targets=sample.y[shown],
            trained_on=np.sort(fingerprints),
        )
        held_out = HeldOut(model, data, self.rows, self.test_file, options, self.limits)
        model = held_out.scored(input_warnings, leaks.column_leak_notices(data, encoder, rows.train))
        model = replace(model, baseline=self._baseline(model, held_out.predicted))
        own_notices = [notice for feature in encoder.features for notice in feature.training_notices()]
        model.facts.warnings[:0] = (
            self.notices + input_warnings.notices() + own_notices + self._convergence_notices(candidate, fit)
        )
        model.facts.warnings += self.budget.notices()
        model.facts.warnings += unused_option_notices(
            options, candidate, encoder, bool(trials), self.test_file is not None
        )
        if active is None or options.activate == "never":
            return Trained(model, None, model.facts.warnings)
        if options.activate == "always":
            return Trained(model, None, model.facts.warnings + replacement_notices(model, active.model, active.version))
        # A goal moves the threshold, and accuracy with it. The task's metric does not depend on a threshold.
        metric = model.task.metric if options.goals else options.metric
        comparison = compare(held_out.binding, held_out.batch, held_out.groups, active, metric)
        return Trained(model, comparison, model.facts.warnings)

    def _with_copies_grouped(self, sample: Sample, encoder: Encoder, fingerprints: Hashes) -> Sample:
        """Copies of a row stay in one fold. Otherwise tuning would favour a model that learns rows by heart."""
        if (
            sample.splitter.groups is not None
            or sample.splitter.times is not None
            or not has_many_repeats(fingerprints)
        ):
            return sample
        some = read_rows(self.data, encoder, sample.rows[:: 1 + len(sample.rows) // _COPY_SAMPLE_ROWS]).values
        groups = copy_groups(fingerprints, sample.splitter.strata, some)
        return replace(sample, splitter=replace(sample.splitter, groups=groups))

    def _baseline(self, model: Model, predicted: Results) -> Baseline:
        """Predictions are taken from held-out rows if there are enough: on its own rows a model is too often right."""
        train = self.rows.train
        count = min(len(train), _BASELINE_ROWS, max(500, _BASELINE_CELLS // len(model.encoder.features)))
        some = np.random.default_rng(0).choice(train, count, replace=False)
        rows = read_rows(self.data, model.encoder, np.sort(some))
        if len(predicted.get("truth", ())) < 200:
            few = read_rows(self.data, model.encoder, np.sort(some[:1000]))
            predicted = joined([answers for _, answers in model.answer_in_blocks(few, Extras())])
        return Baseline.of(model.encoder, rows, model.answerer.drift_values(predicted), model.task.labels)

    def _choose(self, task: Task, sample: Sample) -> tuple[Candidate, list[Trial]]:
        """The candidate to fit, and the trials that chose it if it was tuned."""
        options = self.options
        kernels = TASKS[task.name].kernels
        kernel = options.kernel if options.kernel in kernels and options.kernel != "auto" else kernels[0]
        given = Candidate(task, kernel, options.gamma, options.C)
        if not self.is_tuned:
            return given, []
        winner, trials = Race(self.fitter, task, sample, options, self.budget).run(self.stages.begin("tuning"))
        if winner is None and not self.budget.cuts:
            message = "There are too few rows to tune on, so nothing was tuned."
            self.notices.append(Warnings.not_tuned(message))
        return winner or given, trials

    def _fit(self, candidate: Candidate, sample: Sample, encoder: Encoder) -> FittedTask:
        def read(rows: Ints) -> Floats:
            return read_rows(self.data, encoder, rows).values

        final = FinalFit(self.fitter, candidate, self.options, self.stages, read)
        if not self.options.budget:
            return final.of_all_rows(sample)
        test = self.rows.test
        finished = final.within_budget(self.budget, sample, ENOUGH_ROWS if self.test_file else len(test))
        if finished.has_no_time_to_score_all:
            some = test[self.rows.splitter.take(test).sample(ENOUGH_ROWS)]
            self.rows = replace(self.rows, test=some)
            self.budget.cuts.append(f"{len(some):,} of the {len(test):,} held-out rows were scored")
        return finished

    def _cross_validate(self, candidate: Candidate, sample: Sample) -> CrossValidation | None:
        if not self.options.folds:
            return None
        progress = stopping_after(self.budget.left, self.stages.begin("cross-validating"))
        try:
            folds = CrossValidator(self.data, self.rows, self.options, self.limits).run(candidate, sample, progress)
        except OutOfTimeError:
            self.budget.cuts.append("`folds` was left out")
            return None
        if self.is_tuned:
            message = "The settings were tuned on the rows of these folds, so trust the held-out score more."
            self.notices.append(Warnings.folds_after_tuning(message))
        return folds

    def _convergence_notices(self, candidate: Candidate, fit: Fit) -> list[Notice]:
        remedy = "Try scale=standard or a smaller C." if self.options.solver == "auto" else "Try solver=auto."
        tolerance = self.options.tolerance or KERNELS[candidate.kernel].tolerance
        message = (
            f"The solver stopped at a duality gap of {fit.gap:.2g}, above the tolerance of {tolerance:g}. {remedy}"
        )
        return (
            []
            if fit.converged
            else [
                Warnings.not_converged(
                    message,
                    options={"scale": "standard", "C": None} if self.options.solver == "auto" else {"solver": "auto"},
                )
            ]
        )

    def _facts(
        self, candidate: Candidate, fit: Fit, fitted: int, trials: list[Trial], folds: CrossValidation | None
    ) -> Facts:
        data = self.data
        rows = self.rows
        target = data.target.name if data.target else ""
        resolved = trainer_of(candidate.task).resolved_options | {
            "target": target or None,
            "kernel": candidate.kernel,
            "C": candidate.C,
            "tune": self.is_tuned,
            "solver": fit.solver,
            "tolerance": self.options.tolerance or KERNELS[candidate.kernel].tolerance,
        }
        if isinstance(fit.machine, KernelMachine):
            resolved["gamma"] = fit.machine.kernel.gamma
        used = fitted + len(rows.test)
        return Facts(
            target=target,
            classes=target_of(candidate.task).classes,
            dropped=data.dropped,
            rows=RowCounts(train=fitted, test=len(rows.test), skipped=data.loaded.rows - used),
            options=self.options.model_dump() | data.loaded.table.resolved | resolved,
            given=self.options.given,
            split=rows.split,
            data_sha256=self.sha256,
            warnings=[],
            solver=_certificate(fit),
            tuning=trials or None,
            cross_validation=folds,
        )


def _certificate(fit: Fit) -> Certificate:
    return Certificate(
        name=fit.solver,
        objective=fit.objective,
        gap=fit.gap,
        converged=fit.converged,
        iterations=fit.iterations,
        support_vectors=len(fit.support),
        margin=fit.margin if math.isfinite(fit.margin) else None,
        seconds=fit.seconds,
    )


def _shown_rows(support: Ints, sample: Sample) -> Ints:
    """Random rows of each class for plots, with a few support vectors sure to be among them."""
    strata = sample.splitter.strata
    count = int(strata.max()) + 1
    width = 1 + sample.X.nnz // len(strata) if is_sparse(sample.X) else sample.X.shape[1]
    each = max(2, min(_SAMPLE_PER_CLASS, _SAMPLE_CELLS // (width * count)))
    rng = np.random.default_rng(0)
    chosen = []
    for code in range(count):
        for rows, most in ((np.flatnonzero(strata == code), each), (support[strata[support] == code], each // 10)):
            chosen.append(rng.choice(rows, min(most, len(rows)), replace=False))
    return np.unique(np.concatenate(chosen))
