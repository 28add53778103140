"""Several labels a row, as a two-class problem for each label. Out-of-fold scores set each one's threshold."""

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.features.encoder import Encoder
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Flags, Floats, Matrix, logistic
from svm_service.svm.machine import Machine
from svm_service.svm.problem import Problem, Problems
from svm_service.tasks.answerer import RowBlock
from svm_service.tasks.classification.probability import fit_sigmoids
from svm_service.tasks.metrics import Ranking
from svm_service.tasks.multilabel.answerer import MultilabelAnswerer
from svm_service.tasks.multilabel.record import Multilabel
from svm_service.tasks.target import Targets
from svm_service.tasks.trainer import Trainer

_BALANCES = {"none": 0.0, "balanced": 1.0}
_AUTO_BALANCE = 0.5  # the hinge loss ignores a rare label with less, and ranks it worse with more
_SCORE_BINS = 200  # Platt's sigmoid is fitted to so many means of a label's scores, which is far faster
_ROWS_OF_RAREST = 50
_MAX_CALIBRATION_ROWS = 8000
_MIN_THRESHOLD = 0.05


class MultilabelTrainer(Trainer[Multilabel]):
    def prepare(
        self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions
    ) -> Multilabel:
        if options.class_weight not in _BALANCES:
            raise Errors.invalid_option(
                "`class_weight` for task=multilabel: give none or balanced.", options=["class_weight"]
            )
        is_left_to_auto = options.auto and options.loss == "hinge" and "class_weight" not in options.given
        fields = {
            "metric": options.metric or "micro_f1",
            "loss": options.loss,
            "balance": _AUTO_BALANCE if is_left_to_auto and options.calibrate else _BALANCES[options.class_weight],
            "shares": np.average(y[:, :-1], axis=0, weights=weights),
        }
        return self.task.model_copy(update=fields)

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        costs = np.full(len(y), C) if weights is None else C * weights
        ones = np.ones(len(y))

        def problem(label: int) -> Problem:
            has_label = y[:, label] > 0
            share = np.average(has_label, weights=weights)
            factors = (2 * np.where(has_label, share, 1 - share)) ** -self.task.balance
            return Problem(np.where(has_label, 1.0, -1.0), costs * factors, ones)

        is_squared = self.task.loss == "squared"
        return Problems(len(self.task.classes), problem, is_squared=is_squared, share_costs=not self.task.balance)

    def for_blend(self) -> tuple[Multilabel, Multilabel]:
        """The parts are solved for all labels at once, so each row has one weight."""
        task = self.task.model_copy(update={"loss": "squared", "balance": 0.0})
        return task, task

    def with_useful_answers(self) -> tuple[Multilabel, list[str]]:
        sentence = "Each label has its own threshold, chosen for F1 on rows that it did not see."
        return self.task, [] if self.task.thresholds is None else [sentence]

    def standardised_targets(self, y: Targets) -> Floats:
        centred = y[:, :-1] - y[:, :-1].mean(axis=0)
        return np.asarray(centred / (centred.std() or 1.0))

    @property
    def is_scored_calibrated(self) -> bool:
        return True

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        has_too_few = len(y) < _MAX_CALIBRATION_ROWS and y[:, :-1].sum(axis=0).min() < _ROWS_OF_RAREST
        return bool(super().needs_more_calibration_rows(y) or has_too_few)

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return block.decisions

    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> Multilabel:
        has_label = y[:, :-1] > 0
        weights = np.ones(len(y)) if weights is None else weights * max(1, len(y) / (weights.sum() or 1))
        sigmoids = _fit_binned_sigmoids(inputs, has_label, weights)
        probabilities = logistic(inputs * sigmoids[:, 0] + sigmoids[:, 1])
        # With true probabilities, the best threshold is half of the best F1 (Lipton, Elkan and Naryanaswamy, 2014).
        # That is far steadier than the best cut of a rare label's few rows.
        own = np.array([_best_f1(*label, weights) for label in zip(has_label.T, probabilities.T, strict=True)])
        pooled = _best_f1(has_label.ravel(), probabilities.ravel(), np.repeat(weights, has_label.shape[1]))
        # Micro F1 is highest with one threshold for all, but that seldom gives a rare label.
        best = own if self.task.metric == "macro_f1" else (2 * own + pooled) / 3
        thresholds = np.where(has_label.any(axis=0), best / 2, 0.5).clip(min=_MIN_THRESHOLD)
        return self.task.model_copy(update={"sigmoids": sigmoids, "thresholds": thresholds})

    def suspicions(self, inputs: Floats, y: Targets) -> tuple[Floats, Targets]:
        """By the label that is most surely missing, or most surely not due."""
        given = inputs >= self.task.cuts
        against = np.where(y[:, :-1] > 0, -1, 1) * MultilabelAnswerer(self.task).logits(inputs)
        differs = (given != y[:, :-1]).any(axis=1)
        return np.where(differs, against.max(axis=1), against.max(axis=1).clip(max=0)), np.pad(
            given * 1.0, ((0, 0), (0, 1))
        )


def _fit_binned_sigmoids(scores: Floats, has_label: Flags, weights: Floats) -> Floats:
    count = scores.shape[1]
    if not len(scores):
        return np.tile([2.0, 0.0], (count, 1))
    bins = ((scores - scores.min(axis=0)) / (np.ptp(scores, axis=0) + 1e-300) * (_SCORE_BINS - 1)).astype(np.intp)
    keys = ((np.arange(count) * _SCORE_BINS + bins) * 2 + has_label).ravel()
    totals = np.bincount(keys, np.repeat(weights, count)).astype(float)
    used = np.flatnonzero(totals)
    means = np.bincount(keys, (scores * weights[:, None]).ravel())[used] / totals[used]
    return fit_sigmoids(means, used % 2 == 1, totals[used], used // (2 * _SCORE_BINS), count)


def _best_f1(has_label: Flags, probabilities: Floats, weights: Floats) -> float:
    if not has_label.any():
        return 0.0
    _, found, false = Ranking.of(has_label, probabilities, weights)
    return float((2 * found / (found + false + found[-1])).max())
