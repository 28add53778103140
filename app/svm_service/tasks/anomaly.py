"""Anomaly detection by the one-class SVM: whether a row is unlike those of training.

The one-class SVM's kernel sum acts as a density. It underflows far from the training rows, and can even rise for an
unseen category. So the score is its logarithm, less penalties for values out of range and for unseen ones.
"""

import math
from typing import Literal, Self

import numpy as np

from svm_service.cells.batch import Cells, Style, text_of
from svm_service.cells.levels import level_key
from svm_service.cells.missing import is_missing
from svm_service.cells.names import label_rank
from svm_service.cells.numbers import parse
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.bulk import bulk_ranges, clipped
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas import AnomalyScores, Measured, Notice
from svm_service.schemas.options import ColumnOptions, Extras, TrainOptions
from svm_service.svm.arrays import NO_BOUND, Floats, Ints, Matrix, entries_of, is_sparse
from svm_service.svm.machine import KernelMachine, Machine
from svm_service.svm.problem import Problems, one_class_problems
from svm_service.tasks.answers import Answers, Attribution, RowBlock
from svm_service.tasks.metrics import Ranking, Results, Tally
from svm_service.tasks.targets import Targets
from svm_service.tasks.task import CalibrationRows, Task

UNSEEN_PENALTY = 3.0
_ROWS_BELOW_CUT = 100  # enough to place it
_MAX_LEAD = 2.0  # of the lowest score below the next, over that one's distance below the median
MIN_DENSITY = 1e-300
QUANTILES = 1001


def _with_lowest_drawn_in(scores: Floats) -> Floats:
    """With few rows or a small `contamination`, one absurd row would otherwise set the cut."""
    second = np.sort(scores)[:2][-1]
    return np.asarray(scores.clip(min=second - _MAX_LEAD * (np.median(scores) - second)))


class Anomaly(Task):
    name: Literal["anomaly"] = "anomaly"
    metric: str = "roc_auc"
    positive: str | None = None  # the value that marks an anomaly in a label column, which is used only to score
    nu: float = 0.5
    contamination: float = 0.05
    lowest: Floats | None = None  # the range of each term's bulk in training
    highest: Floats | None = None
    starts: Ints | None = None  # each feature's first term
    lengths: Floats | None = None  # each feature's `squared_length`, of which an unseen value falls short
    penalty: float = UNSEEN_PENALTY  # on the score, for a wholly unseen value
    cut: float = 0.0  # taken from every score, so that one below 0 means an anomaly
    quantiles: Floats | None = None  # of the scores of training rows, each by a fit that did not see it

    accepted_options = ("nu", "contamination", "positive")
    metrics = ("roc_auc", "average_precision")
    kernels = ("rbf", "laplace")  # with other kernels, a distant row can score as more normal
    detects_novelty = True
    needs_target = False
    is_tied_to_encoder = True
    report_type = AnomalyScores

    @property
    def labels(self) -> list[str]:
        return ["anomaly", "normal"]

    @property
    def positive_label(self) -> str | None:
        return self.positive

    def with_positive(self, label: str | None) -> Self:
        return self if label is None else self.model_copy(update={"positive": label})

    def why_not_positive(self, label: str) -> str | None:
        return None

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        return all(bound is None or bound.shape == (width,) for bound in (self.lowest, self.highest))

    # Reading the target

    @classmethod
    def from_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        if target is None:
            if options.positive is not None:
                raise Errors.invalid_option(
                    "`positive` names a label's odd value, so it needs `target`.", options=["positive", "target"]
                )
            named = [column.name for column in columns if label_rank(column.name) is not None and len(column.name) > 1]
            message = f"{quoted(named)} looks like a label, but is used as a column. Name it in `target` to only score."
            return cls(), [Warnings.possible_leak(message, columns=named, options=["target"])] if named else []
        if options.positive is not None or target.distinct != 2:
            return cls(positive=options.positive), []
        levels = target.levels
        rarer = levels.names[np.bincount(levels.codes[levels.codes >= 0]).argmin()]
        message = f"Took {quoted([rarer])}, the rarer value of {target.name!r}, as the odd one. See `positive`."
        return cls(positive=rarer), [Warnings.target_guessed(message, columns=[target.name], options=["positive"])]

    def read_targets(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """1 for an anomaly, 0 for a normal row, -1 if not known. `anomaly` and `normal` are always understood."""
        positive = self.positive or "anomaly"

        def code_of(text: str) -> int:
            key = level_key(text)
            if key == level_key(positive) or parse(text, ".") == parse(positive, "."):
                return 1
            if key in self.labels:
                return key == "anomaly" and level_key(positive) != "normal"
            return -1 if self.positive is None or is_missing(text) else 0

        return np.array([code_of(text_of(cell)) for cell in cells.values], dtype=float)[cells.codes]

    # Training

    def prepare(self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        lowest, highest = bulk_ranges(X, encoder.has_range)
        fields = options.model_dump(include={"nu", "contamination", "metric"}) | {
            "lowest": np.where(encoder.has_range, lowest, -NO_BOUND),
            "highest": np.where(encoder.has_range, highest, NO_BOUND),
            "starts": encoder.starts,
            "lengths": np.array([feature.squared_length for feature in encoder.features]),
        }
        return self.model_copy(update=fields)

    def rows_to_fit(self, X: Matrix) -> Matrix:
        """A far value would set the kernel's width, and so hide all others."""
        assert self.lowest is not None and self.highest is not None
        return clipped(X, self.lowest, self.highest)

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        return one_class_problems(np.ones(len(y)) if weights is None else weights, self.nu)

    def in_target_units(self, machine: Machine) -> Machine:
        """A density that does not grow with the number of rows. It needs no bias, as `calibrate` sets the cut."""
        if not isinstance(machine, KernelMachine):
            return machine
        factor = 1 / machine.coefficients.sum()
        return machine.rescaled(factor, -factor * float(machine.bias[0]))

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        return super().needs_more_calibration_rows(y) or len(y) * self.contamination < _ROWS_BELOW_CUT

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return self.score_parts(block)

    def calibrate(self, rows: CalibrationRows) -> Self:
        inputs, _, weights, _, machine = rows
        # More than an unseen value can add to the log density.
        penalty = UNSEEN_PENALTY + (2 * machine.kernel.gamma if isinstance(machine, KernelMachine) else 0.0)
        scores = _with_lowest_drawn_in(inputs[:, 0] - penalty * inputs[:, 1])
        levels = np.append(np.linspace(0, 1, QUANTILES), self.contamination + 1e-12)
        *quantiles, cut = np.quantile(scores, levels, weights=weights, method="inverted_cdf")
        cut -= 1e-9  # so that rounding does not flag a row that scores exactly the cut
        return self.model_copy(update={"penalty": penalty, "cut": cut, "quantiles": np.array(quantiles) - cut})

    # Answering

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        assert self.quantiles is not None
        scores = self._scores(block)
        more_usual = QUANTILES - np.searchsorted(self.quantiles, scores + 1e-9, side="right")
        return {"label": (scores >= 0).view(np.int8), "score": scores, "percentile": 100 * more_usual / QUANTILES}

    def uncertainties(self, block: RowBlock) -> Floats:
        return -np.abs(self._scores(block))

    def score_parts(self, block: RowBlock) -> Floats:
        """Two columns: the log density less the penalty for values out of range, and the amount that is unseen."""
        far, unseen = self._novelty(block.X)
        density = np.log(block.decisions[:, 0].clip(min=MIN_DENSITY))
        return np.column_stack([density - far.sum(axis=1), unseen.sum(axis=1)])

    def _scores(self, block: RowBlock) -> Floats:
        return np.asarray(self.score_parts(block) @ [1, -self.penalty] - self.cut)

    def _novelty(self, X: Matrix) -> tuple[Floats, Floats]:
        """Two arrays of rows x features: how far a value is out of range, and how much of it is unseen.

        The first sums log(1 + distance outside the training range) over the feature's terms. The second is how far
        their squared norm falls short of a known value's: an unseen category sets no term, and so gives 1.
        """
        assert self.lowest is not None and self.highest is not None
        assert self.starts is not None and self.lengths is not None
        if not is_sparse(X):
            outside = np.log1p(np.maximum(np.maximum(self.lowest - X, X - self.highest), 0))
            far, lengths = (np.add.reduceat(by_term, self.starts, axis=1) for by_term in (outside, X * X))
            return far, np.maximum(self.lengths - lengths, 0)
        rows, terms, values = entries_of(X)
        shape = (X.shape[0], len(self.starts))
        cells = rows * shape[1] + np.searchsorted(self.starts, terms, side="right") - 1
        # A term that is not stored is 0, which may itself be outside.
        at_zero = np.log1p(np.maximum(self.lowest, -self.highest).clip(min=0))
        outside = np.log1p(np.maximum(self.lowest[terms] - values, values - self.highest[terms]).clip(min=0))
        far = np.bincount(cells, outside - at_zero[terms], math.prod(shape)).reshape(shape)
        lengths = np.bincount(cells, values**2, math.prod(shape)).reshape(shape)
        return far + np.add.reduceat(at_zero, self.starts), (self.lengths - lengths).clip(min=0)

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        before, contributions, *_ = super().explain(machine, X, decisions, average)
        before = before.clip(min=MIN_DENSITY)
        change = np.log(decisions[:, 0].clip(min=MIN_DENSITY)) - np.log(before)
        total = contributions.sum(axis=1)
        contributions *= np.divide(change, total, out=1 / before, where=np.abs(change) > 1e-9)[:, None]
        far, unseen = self._novelty(X)
        contributions[:, self.starts] -= far + self.penalty * unseen
        return Attribution(np.log(before) - self.cut, contributions, np.zeros(len(X), dtype=np.intp))

    # Reporting

    def results(self, answers: Answers, y: Targets) -> Results:
        return {"truth": y, "label": answers["label"], "score": answers["score"]}

    def totals(self, results: Results) -> Floats:
        return np.array([(results["score"] < 0).sum()], dtype=float)

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        """The metric over the labelled rows. NaN unless they include both anomalies and normal rows."""
        is_known = results["truth"] >= 0
        if len(np.unique(results["truth"][is_known])) < 2:
            return math.nan
        ranking = Ranking.of(results["truth"][is_known] == 1, -results["score"][is_known])
        return ranking.roc_auc() if metric == "roc_auc" else ranking.average_precision()

    def deciding_rows(self, metric: str, results: Results) -> int:
        return min(int((results["truth"] == label).sum()) for label in (0, 1))

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
        rows = tally.sample
        scores = AnomalyScores(total=tally.rows, flagged=int(tally.totals[0]), metric=self.metric, warnings=[])
        if not math.isnan(roc_auc := self.measure("roc_auc", rows)):
            scores.positive = self.positive or "anomaly"
            scores.roc_auc = roc_auc
            scores.average_precision = self.measure("average_precision", rows)
            scores.metric_value = getattr(scores, self.metric)
            anomaly_share = float(rows["truth"][rows["truth"] >= 0].mean())
            scores.metric_baseline = 0.5 if self.metric == "roc_auc" else anomaly_share
        elif self.positive is not None and rows["truth"].max() >= 0:
            message = f"These rows do not hold both {quoted([self.positive])} and other labels, so none is ranked."
            scores.warnings.append(Warnings.unknown_labels(message))
        return scores

    def fold_scores(self, folds: list[Results]) -> tuple[str, list[float]]:
        metric, scores = super().fold_scores(folds)
        if any(map(math.isnan, scores)):  # with no labels, only the share that is flagged can be known
            return "flagged", [float(np.mean(results["score"] < 0)) for results in folds]
        return metric, scores
