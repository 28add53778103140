"""The whole of training: read, split, encode, tune, solve, calibrate, score and refit."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from svm_service.dataset.encoding import read_rows
from svm_service.dataset.preview import column_leak_notices
from svm_service.dataset.splits import select_rows
from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings, unused_notice
from svm_service.features.text import Text
from svm_service.limits import TableLimits
from svm_service.model.baseline import Baseline
from svm_service.model.compatibility import replacement_notices
from svm_service.model.file import rounded_if_large
from svm_service.model.model import Model
from svm_service.model.threshold import never_sure_notices, with_held_out_confidences, with_held_out_segments
from svm_service.schemas import Comparison, CrossValidation, Facts, Notice, RowCounts, ScoredFit
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Ints, is_sparse, moments
from svm_service.tasks.answerer import Extras
from svm_service.tasks.classification.threshold import check_not_flat
from svm_service.tasks.metrics import Results, joined
from svm_service.tasks.registry import check_task_options, target_of, trainer_of
from svm_service.training import auto
from svm_service.training.blend.method import BlendMethod
from svm_service.training.budget import Budget, OutOfTimeError, stopping_after
from svm_service.training.calibration import calibrated_on
from svm_service.training.comparison import ActiveVersion, compare, with_reasons, without_unsent_columns
from svm_service.training.cross_validation import CrossValidator
from svm_service.training.encoded import Encoded, affordable_to_encode, encode_for_refit, encode_rows, encoder_of
from svm_service.training.facts import certificate_of, convergence_notices, parts_of, resolved_options, sampling_cuts
from svm_service.training.flatness import flat_fit_notices, unsaid_class_notices
from svm_service.training.held_out import HeldOut
from svm_service.training.large_table import LargeTable
from svm_service.training.method import ENOUGH_ROWS, Fitted
from svm_service.training.one_machine import OneMachine
from svm_service.training.reading import Reader, Upload
from svm_service.training.review import find_suspects
from svm_service.training.sample import Sample
from svm_service.training.stages import StageListener, Stages
from svm_service.training.streamed import StreamedFit, why_not_streamed
from svm_service.training.table_checks import signs_of_a_broken_table
from svm_service.training.unused_options import unused_option_notices

_FEWEST_HELD_OUT = 300
_ROWS_PER_TERM_TO_FORGET = 200
_BASELINE_ROWS = 10_000
_BASELINE_CELLS = 1_000_000
_SAMPLE_PER_CLASS = 150
_SAMPLE_CELLS = 200_000


@dataclass(frozen=True)
class Trained:
    model: Model
    comparison: Comparison | None
    warnings: list[Notice]  # the model's own, and those about the version that it replaces


def train(
    upload: Upload,
    options: TrainOptions,
    limits: TableLimits,
    report: StageListener = lambda stage, fraction: None,
    active: ActiveVersion | None = None,
) -> Trained:
    return _Training(upload, options, limits, report, active).run(active)


class _Training:
    def __init__(
        self,
        upload: Upload,
        options: TrainOptions,
        limits: TableLimits,
        report: StageListener,
        active: ActiveVersion | None,
    ) -> None:
        started = time.monotonic()
        check_task_options(options.task, options)
        self.limits = limits
        self.test_file = test_file = upload.test_file
        self.stages = Stages(report, _stage_weights(options))
        self.given = options.given
        self.read = Reader(upload, options, limits).read(self.stages.begin("reading"))
        self.data = self.read.data
        self.stages.before_each = self.data.loaded.tidy_up
        self.asked = self.options = options = self.read.options
        check_task_options(self.data.task.name, options)
        if options.embed and Text not in self.data.features.values():
            raise Errors.invalid_option(
                "embed=true needs a text column. Name one in `text`.", options={"text": None, "embed": "true"}
            )
        if active and options.like and options.activate == "if_safe":
            self.data = without_unsent_columns(self.data, active)
        self.rows = select_rows(self.data, options, test_file is not None)
        if options.auto:
            self.options = auto.with_defaults(options, self.data)
            self.data = auto.with_codes_as_categories(self.data, self.rows)
        self.notices = self.data.notices + self.rows.notices
        self.table_rows = self.data.loaded.rows
        self.streamed: LargeTable | None = None
        if large := self.read.large:
            started = time.monotonic()  # or one pass over a long table could use up any budget
            self._plan_for(large)
        options = self.options
        self.budget = Budget(options.budget and min(options.budget, 0.8 * options.time_limit), started)
        self.will_refit = options.refit and len(self.rows.usable) > len(self.rows.train)
        method = BlendMethod if auto.wants_blend(self.asked, self.data) else OneMachine
        self.method = method(
            self.data, options, limits, self.budget, self.stages,
            refit_rows=len(self.rows.usable) * (self.will_refit and not self.streamed),
            test_rows=ENOUGH_ROWS if test_file else len(self.rows.test),
            scale=self.table_rows / self.data.loaded.rows if self.streamed else 1.0,
        )  # fmt: skip

    def _plan_for(self, large: LargeTable) -> None:
        """Stream it if that can be done, and otherwise say that the sample is all."""
        self.table_rows = large.rows
        if obstacle := why_not_streamed(self.options, self.limits, self.data, large.seconds_a_pass):
            self.notices.append(large.sampled_notice(obstacle))
            if self.options.is_tuned or self.options.kernel != "linear" or self.data.task.name == "anomaly":
                self.options = auto.with_budget(self.options, self.data)
            return
        self.streamed = large
        self.rows = large.with_its_split(self.data, self.rows)
        self.notices = [notice for notice in self.data.notices if notice.code != Warnings.rows_skipped.name]

    def _solved_in_passes(self, fitted: Fitted, encoded: Encoded, stage: str) -> Fitted:
        assert self.streamed is not None
        solver = StreamedFit(self.streamed, self.options, self.budget, self.read.room)
        sample = encoded.sample
        solved = solver.solve(replace(fitted, sample=sample), self._model(fitted, encoded), self.stages.begin(stage))
        if fitted.unseen is None or solved.rows < _ROWS_PER_TERM_TO_FORGET * sample.X.shape[1]:
            return solved
        # The sample's machine may score quite otherwise, and so long a fit has learned no row by heart.
        some = sample.take(np.flatnonzero(np.isin(sample.rows, fitted.unseen.rows)))
        task, unseen = calibrated_on(
            fitted.candidate.task, solved.fit, some, self.method.source.values_to_calibrate(some)
        )
        return replace(solved, task=task, unseen=unseen)

    def run(self, active: ActiveVersion | None) -> Trained:
        options = self.options
        self.stages.begin("encoding")
        train = affordable_to_encode(self.method.source, self.rows, self.budget)
        encoder = encoder_of(self.method.source, self.rows, train)
        encoder = self.streamed.with_exact_scales(encoder) if self.streamed else encoder
        self.data.loaded.tidy_up()
        encoded = encode_rows(self.method.source, self.rows, train, encoder)
        sample = encoded.sample
        task = trainer_of(self.data.task).prepare(sample.y, sample.weights, sample.encoder, sample.X, options)
        if self.streamed:
            task = self.streamed.with_exact_target(task, self.data)
            self.stages.reweigh(streaming=40.0, scoring=10.0, refitting=30.0 * self.will_refit)
        fitted = self.method.fit(task, sample)
        if self.streamed:
            fitted = self._solved_in_passes(fitted, encoded, "streaming")
        self.data.loaded.tidy_up()
        model = self._model(fitted, encoded)
        if not self.streamed:
            self._hold_out_what_time_allows(model)
        model.facts.cross_validation = self._cross_validate(fitted)

        progress = self.stages.begin("scoring")
        whole = self.streamed.totals_of(model, progress) if self.streamed and len(self.rows.test) else None
        held_out = HeldOut(model, self.data, self.rows, self.test_file, options, self.limits)
        leaks = column_leak_notices(self.data, model.encoder, self.rows.train)
        model = held_out.scored(encoded.input_warnings, leaks, whole)
        if self.streamed:
            model.facts.rows.skipped = self.table_rows - fitted.rows - (whole[1] if whole else 0)
        comparison = None
        reasons = []
        if active and options.is_compared:
            # A goal moves the threshold, and accuracy with it. The task's metric does not depend on a threshold.
            metric = model.task.metric if options.goals else options.metric
            comparison = compare(held_out.binding, held_out.batch, held_out.groups, active, metric, options.activate)
            reasons = signs_of_a_broken_table(model, active, self.data, self.rows.usable, self.table_rows)
            comparison = with_reasons(comparison, reasons, options.activate)
        if options.by and held_out.batch is None:
            self.notices.append(unused_notice(["by"], "no row was held out", ["test_size"]))
        if self.will_refit:
            fitted, encoded, model = self._refitted(fitted, encoded, model)

        self.data.loaded.tidy_up()
        suspects = None
        if options.calibrate:
            suspects = find_suspects(fitted, self.method.source, self.rows, self.budget)
        if suspects and self.read.large:
            suspects.rows = self.read.large.drawn.rows[suspects.rows]
        task = model.task.model_copy(update={"suspects": suspects})
        if held_out.predicted:
            task = with_held_out_segments(with_held_out_confidences(task, held_out.predicted), held_out.predicted)
        model = replace(model, task=task, baseline=self._baseline(model, encoded.sample.rows, held_out.predicted))
        self._add_notices(model, fitted, encoded)
        if active and options.activate == "always":
            return Trained(model, None, model.facts.warnings + replacement_notices(model, active.model, active.version))
        return Trained(model, comparison, model.facts.warnings + list(map(Warnings.suspect_table, reasons)))

    def _hold_out_what_time_allows(self, model: Model) -> None:
        def answer(rows: Ints) -> None:
            list(model.results(read_rows(self.data, model.encoder, rows), self.data.y[rows], with_confidence=True))

        test = self.rows.test
        if (count := self.budget.affordable_rows(answer, test, 0.4, _FEWEST_HELD_OUT)) < len(test):
            self.rows = replace(self.rows, test=test[self.rows.splitter.take(test).sample(count)])
            self.budget.cuts.append(f"{len(self.rows.test):,} of the {len(test):,} held-out rows were scored")

    def _model(self, fitted: Fitted, encoded: Encoded) -> Model:
        """The model of a fit, with its threshold, and as yet with no score, baseline or warnings."""
        options = self.options
        sample = fitted.sample
        trainer = trainer_of(fitted.task)
        task = trainer.with_goal(options) if options.calibrate else trainer.without_extras()
        if options.goals:
            check_not_flat(fitted.fit.machine.decide(sample.X[:: 1 + len(sample.y) // 200])[:, 0])
        facts = self._facts(fitted)
        if options.auto:
            task, on_answers = trainer_of(task).with_useful_answers()
            facts.choices = auto.reading_choices(self.data, task, self.asked) + self.method.choices(fitted) + on_answers
        task = trainer_of(task).knowing(sample.encoder, sample.X, sample.y)
        task = trainer_of(task).with_sure_cut(options.sure_precision)
        shown = _shown_rows(fitted.fit.support, sample)
        means, variances = moments(trainer_of(task).rows_to_fit(encoded.sample.X), encoded.sample.weights)
        if self.streamed:
            self.streamed.correct_moments(sample.encoder, means, variances)
        machine = trainer_of(task).in_target_units(fitted.fit.machine)
        if all(kind.has_vocabulary for kind in self.data.features.values()):  # all its terms have one scale
            machine, facts.solver.rounded_to = rounded_if_large(machine)
        return Model(
            facts=facts,
            held_out=None,
            encoder=sample.encoder,
            machine=machine,
            task=task,
            columns=self.data.loaded.table.names,
            term_means=means,
            term_deviations=np.sqrt(variances),
            sample=sample.X[shown],
            sample_targets=sample.y[shown],
            trained_on=np.sort(encoded.fingerprints),
        )

    def _facts(self, fitted: Fitted) -> Facts:
        data = self.data
        target = data.target.name if data.target else ""
        count = fitted.rows
        test = len(self.rows.test)
        resolved = data.loaded.table.resolved | resolved_options(fitted, self.options) | {"target": target or None}
        return Facts(
            target=target,
            classes=target_of(fitted.task).classes,
            dropped=data.dropped,
            rows=RowCounts(train=count, test=test, skipped=self.table_rows - count - test),
            options=self.options.model_dump() | resolved,
            given=self.given,
            split=self.rows.split,
            data_sha256=self.read.sha256,
            warnings=[],
            solver=certificate_of(fitted.fit),
            parts=parts_of(fitted.fit),
            tuning=self.method.trials or None,
        )

    def _cross_validate(self, fitted: Fitted) -> CrossValidation | None:
        if not self.options.folds:
            return None
        progress = stopping_after(self.budget.left, self.stages.begin("cross-validating"))
        try:
            folds = CrossValidator(self.method.source, self.rows).run(fitted, progress)
        except OutOfTimeError:
            self.budget.cuts.append("`folds` was left out")
            return None
        if self.options.is_tuned:
            message = "The settings were tuned on the rows of these folds, so trust the held-out score more."
            self.notices.append(Warnings.folds_after_tuning(message))
        return folds

    def _refitted(self, first: Fitted, first_rows: Encoded, scored: Model) -> tuple[Fitted, Encoded, Model]:
        """A fit of all rows, which takes over the first one's report. With no time for that, the first one stays."""
        if self.streamed and self.budget.left > 3 * self.streamed.seconds_a_pass:
            self.streamed.train_on_all()
            fitted = self._solved_in_passes(first, first_rows, "refitting")
            return fitted, first_rows, _with_report_of(scored, self._model(fitted, first_rows), self.table_rows)
        count = len(first.sample.y)
        # Other rows are worth a second sample only if they are the latest ones.
        is_worthwhile = count == len(self.rows.train) or self.rows.splitter.times is not None
        if is_worthwhile and self.budget.left > 0 and not self.streamed:
            with suppress(OutOfTimeError):
                encoded = encode_for_refit(self.method.source, self.rows, first_rows)
                fitted = self.method.refit(first, encoded.sample)
                if len(fitted.sample.y) > 0.9 * count:
                    return fitted, encoded, _with_report_of(scored, self._model(fitted, encoded), self.table_rows)
        self.budget.cuts.append("it was not refitted with the held-out rows")
        return first, first_rows, scored

    def _add_notices(self, model: Model, fitted: Fitted, encoded: Encoded) -> None:
        options = self.options
        facts = model.facts
        own_notices = [notice for feature in model.encoder.features for notice in feature.training_notices()]
        on_inputs = encoded.input_warnings.notices()
        facts.warnings[:0] = [
            *self.notices,
            *self.method.notices,
            *(self.read.large.of_the_sample(on_inputs) if self.read.large else on_inputs),
            *own_notices,
            *never_sure_notices(model.task),
            *convergence_notices(fitted, options),
            *flat_fit_notices(fitted.fit.machine, fitted.task, fitted.sample, options.auto),
        ]
        if self.streamed:
            facts.solver.passes = self.streamed.passes
            facts.warnings += self.streamed.notices(facts.rows.skipped)
        facts.warnings += unsaid_class_notices(model) if options.auto else []
        self.budget.cuts += sampling_cuts(fitted, max(len(encoded.sample.y), len(self.rows.train)))
        facts.warnings += self.budget.notices()
        was_tuned = bool(self.method.trials)
        facts.warnings += unused_option_notices(
            self.asked, fitted.candidate, model.encoder, was_tuned, self.test_file is not None
        )

    def _baseline(self, model: Model, train: Ints, predicted: Results) -> Baseline:
        """Predictions are taken from held-out rows if there are enough: on its own rows a model is too often right."""
        loaded = self.data.loaded
        texts = loaded.cells // loaded.rows - len(loaded.columns)  # a long text counts as several cells
        count = min(
            len(train), _BASELINE_ROWS, max(500, _BASELINE_CELLS // (len(model.encoder.features) + 2 * max(texts, 0)))
        )
        some = np.random.default_rng(0).choice(train, count, replace=False)
        rows = read_rows(self.data, model.encoder, np.sort(some))
        if len(predicted.get("truth", ())) < 200:
            few = read_rows(self.data, model.encoder, np.sort(some[:1000]))
            predicted = joined([answers for _, answers in model.answer_in_blocks(few, Extras())])
        return Baseline.of(model.encoder, rows, model.answerer.drift_values(predicted), model.answerer.drift_parts)


def _stage_weights(options: TrainOptions) -> dict[str, float]:
    fit = 1.0 if options.kernel == "linear" and not options.auto else 5.0
    return {
        "reading": 2.0,
        "encoding": 0.5,
        "tuning": 3 * fit if options.auto else 20 * fit * options.is_tuned,
        "fitting": fit,
        "calibrating": fit * options.calibrate * (not options.auto),
        "streaming": 0.0,
        "cross-validating": fit * (options.folds or 0),
        "scoring": 0.5,
        "refitting": 1.5 * fit * (options.refit or options.auto),
    }


def _with_report_of(scored: Model, refitted: Model, table_rows: int) -> Model:
    """The refitted model, with the held-out report of the earlier fit, and a note that says so."""
    earlier = scored.facts
    facts = refitted.facts
    detail = (
        f"The score is that of a fit of {counted(earlier.rows.train, 'row')}, on {earlier.rows.test:,} others. "
        f"The served model was then fitted again, on {facts.rows.train:,} rows that include those."
    )
    facts.scored_fit = ScoredFit(train_rows=earlier.rows.train, detail=detail)
    facts.rows = RowCounts(train=facts.rows.train, test=earlier.rows.test, skipped=table_rows - facts.rows.train)
    facts.cross_validation = earlier.cross_validation
    facts.warnings = earlier.warnings
    if facts.choices is not None:
        facts.choices.append(
            "Once it had been scored, it was fitted again with the held-out rows, to learn from them too."
        )
    report = scored.held_out and scored.held_out.model_copy(update={"scored_fit": facts.scored_fit})
    return replace(refitted, held_out=report, held_out_scores=scored.held_out_scores)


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
