"""Anomaly detection by the one-class SVM.

Its kernel sum says how densely the support vectors surround a row. That fades to nothing far away, and can rise
for an unseen category, so the score is its logarithm less a penalty for whatever training never saw.
"""

import math
from typing import ClassVar, Literal, Self

import numpy as np

from app.errors import BadData, quoted
from app.model.batch import Cells, Style, text_of
from app.model.columns import Category, Text
from app.model.columns.column import Column
from app.model.columns.feature import Graph
from app.model.encoder import Encoder
from app.model.machine import Kernel, Machine
from app.model.matrix import Floats, Ints, Matrix, dense, entries_of, is_sparse
from app.model.metrics import Evidence, Ranking, Tally
from app.model.names import is_gap, level_key
from app.model.numbers import parse
from app.model.problem import Problem, Problems
from app.model.tasks.task import Answers, Asked, Decided, Explained, Task
from app.model.vocabulary import label_rank
from app.options import ColumnOptions, TrainOptions
from app.schemas import AnomalyScores, Measured, Notice
from app.settings import TableLimits

_LEAST_DENSITY = 1e-300
_NO_BOUND = 1e300  # a model file holds only finite numbers
_QUANTILES = 1001
_UNSEEN_PENALTY = 3.0


def one_class_problems(weights: Floats, nu: float) -> Problems:
    ones = np.ones(len(weights))
    return Problems(1, lambda _: Problem(ones, weights, 0 * ones, total=nu * float(weights.sum())))


class Anomaly(Task):
    own_options: ClassVar[tuple[str, ...]] = ("nu", "contamination", "positive")
    kernels: ClassVar[tuple[str, ...]] = ("rbf", "laplace")  # under the others, a far row can look more usual
    metrics: ClassVar[tuple[str, ...]] = ("roc_auc", "average_precision")
    outputs: ClassVar[tuple[str, ...]] = ("label", "score")
    scores: ClassVar[type[Measured]] = AnomalyScores
    needs_target: ClassVar[bool] = False
    knows_every_row: ClassVar[bool] = True

    name: Literal["anomaly"] = "anomaly"
    metric: str = "roc_auc"
    positive: str | None = None  # the odd value of a label column, which is used only to score
    nu: float = 0.5
    contamination: float = 0.05
    lowest: Floats | None = None  # each term's range in training
    highest: Floats | None = None
    starts: Ints | None = None  # each feature's first term
    lengths: Floats | None = None  # each feature's squared length when it is familiar, or 0
    penalty: float = _UNSEEN_PENALTY
    cut: float = 0.0
    quantiles: Floats | None = None  # of the training rows' scores

    @classmethod
    def for_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        if target is None:
            if options.positive is not None:
                raise BadData("invalid_option", "`positive` names a label's odd value, so it needs `target`.")
            named = [column.name for column in columns if label_rank(column.name) is not None and len(column.name) > 1]
            message = f"{quoted(named)} looks like a label, but is used as a column. Name it in `target` to only score."
            return cls(), [Notice(code="possible_leak", message=message)] if named else []
        if options.positive is not None or target.distinct != 2:
            return cls(positive=options.positive), []
        levels = target.levels
        rarer = levels.names[np.bincount(levels.codes[levels.codes >= 0]).argmin()]
        message = f"Took {quoted([rarer])}, the rarer value of {target.name!r}, as the odd one. See `positive`."
        return cls(positive=rarer), [Notice(code="target_guessed", message=message)]

    def about(self, positive: str | None) -> Self:
        return self if positive is None else self.model_copy(update={"positive": positive})

    def read_targets(self, cells: Cells, style: Style, strangers: list[str]) -> Floats:
        """1 for the odd value, 0 for another, and -1 where that is not known. The reply's own labels always do."""
        positive = self.positive or "anomaly"

        def read(text: str) -> int:
            key = level_key(text)
            if key == level_key(positive) or parse(text, ".") == parse(positive, "."):
                return 1
            if key in self.labels:
                return key == "anomaly" and level_key(positive) != "normal"
            return -1 if self.positive is None or is_gap(text) else 0

        return np.array([read(text_of(cell)) for cell in cells.values], dtype=float)[cells.codes]

    @property
    def labels(self) -> list[str]:
        return ["anomaly", "normal"]

    def prepared(self, y: Floats, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        # One-hot and text terms have no range to leave; a lack of length shows what is new to them.
        is_measured = [not isinstance(feature, Category | Text) for feature in encoder.features]
        has_range = np.repeat(is_measured, [feature.width for feature in encoder.features])
        settled = options.model_dump(include={"nu", "contamination"}) | {
            "metric": options.metric or "roc_auc",
            "lowest": np.where(has_range, dense(X.min(axis=0)).ravel(), -_NO_BOUND),
            "highest": np.where(has_range, dense(X.max(axis=0)).ravel(), _NO_BOUND),
            "starts": encoder.starts,
            "lengths": np.array([feature.squared_length for feature in encoder.features]),
        }
        return self.model_copy(update=settled)

    def problems(self, y: Floats, weights: Floats | None, C: float) -> Problems:
        return one_class_problems(np.ones(len(y)) if weights is None else weights, self.nu)

    def in_own_units(self, machine: Machine) -> Machine:
        """Without its offset, which `contamination` replaces."""
        return machine.rescaled(1.0, -float(machine.bias[0]))

    def _strangeness(self, X: Matrix) -> tuple[Floats, Floats]:
        """For each row and feature: how far it lies outside the training range, and how much of it is unseen."""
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

    def digest(self, decided: Decided, y: Floats) -> Floats:
        far, unseen = self._strangeness(decided.X)
        density = np.log(decided.decisions[:, 0].clip(min=_LEAST_DENSITY))
        return np.column_stack([density - far.sum(axis=1), unseen.sum(axis=1)])

    def calibrated(self, digest: Floats, y: Floats, weights: Floats | None, kernel: Kernel) -> Self:
        penalty = _UNSEEN_PENALTY + 2 * kernel.gamma  # more than an unseen value can add to the log density
        scores = digest[:, 0] - penalty * digest[:, 1]
        shares = np.append(np.linspace(0, 1, _QUANTILES), self.contamination + 1e-12)
        *quantiles, cut = np.quantile(scores, shares, weights=weights, method="inverted_cdf")
        cut -= 1e-9  # so that rounding does not flag the row on the line
        return self.model_copy(update={"penalty": penalty, "cut": cut, "quantiles": np.array(quantiles) - cut})

    def _scores(self, decided: Decided) -> Floats:
        return np.asarray(self.digest(decided, np.empty(0)) @ [1, -self.penalty] - self.cut)

    def answer(self, decided: Decided, asked: Asked) -> Answers:
        assert self.quantiles is not None
        scores = self._scores(decided)
        more_usual = _QUANTILES - np.searchsorted(self.quantiles, scores + 1e-9, side="right")
        return {"label": (scores >= 0).view(np.int8), "score": scores, "percentile": 100 * more_usual / _QUANTILES}

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Explained:
        before, contributions, _ = super().explain(machine, X, decisions, average)
        before = before.clip(min=_LEAST_DENSITY)
        change = np.log(decisions[:, 0].clip(min=_LEAST_DENSITY)) - np.log(before)
        total = contributions.sum(axis=1)
        contributions *= np.divide(change, total, out=1 / before, where=np.abs(change) > 1e-9)[:, None]
        far, unseen = self._strangeness(X)
        contributions[:, self.starts] -= far + self.penalty * unseen
        return Explained(np.log(before) - self.cut, contributions, np.zeros(len(X), dtype=np.intp))

    def to_onnx(self, graph: Graph, X: str, decisions: str, asked: Asked) -> None:
        assert self.lowest is not None and self.starts is not None
        beyond = graph.add("Max", graph.add("Sub", self.lowest, X), graph.add("Sub", X, self.highest), 0.0)
        far = graph.add("ReduceSum", graph.add("Log", graph.add("Add", beyond, 1.0)), [1])
        owners = np.searchsorted(self.starts, np.arange(len(self.lowest)), side="right") - 1
        lengths = graph.add("MatMul", graph.add("Mul", X, X), np.equal.outer(owners, np.unique(owners)) * 1.0)
        unseen = graph.add("ReduceSum", graph.add("Max", graph.add("Sub", self.lengths, lengths), 0.0), [1])
        penalty = graph.add("Add", graph.add("Add", far, graph.add("Mul", unseen, self.penalty)), self.cut)
        scores = graph.add("Sub", graph.add("Log", graph.add("Max", decisions, _LEAST_DENSITY)), penalty)
        scores = graph.add("Squeeze", scores, [1], output="score")
        is_normal = graph.add("Where", graph.add("Less", scores, 0.0), 0, 1)
        graph.add("Gather", np.array(self.labels, dtype=object), is_normal, output="label")

    def evidence(self, decided: Decided, y: Floats) -> Evidence:
        scores = self._scores(decided)
        return {"truth": y, "label": (scores >= 0).view(np.int8), "score": scores}

    def totals(self, evidence: Evidence) -> Floats:
        return np.array([(evidence["score"] < 0).sum()], dtype=float)

    def measure(self, metric: str, evidence: Evidence, weights: Floats | None = None) -> float:
        """NaN unless there are labels of both sorts."""
        is_known = evidence["truth"] >= 0
        if len(np.unique(evidence["truth"][is_known])) < 2:
            return math.nan
        ranking = Ranking.of(evidence["truth"][is_known] == 1, -evidence["score"][is_known])
        return ranking.roc_auc() if metric == "roc_auc" else ranking.average_precision()

    def report(self, tally: Tally, strangers: list[str], groups: Ints | None = None) -> Measured:
        rows = tally.sample
        scores = AnomalyScores(total=tally.rows, flagged=int(tally.totals[0]), metric=self.metric, warnings=[])
        if not math.isnan(roc_auc := self.measure("roc_auc", rows)):
            scores.positive = self.positive or "anomaly"
            scores.roc_auc = roc_auc
            scores.average_precision = self.measure("average_precision", rows)
            scores.metric_value = getattr(scores, self.metric)
            odd_share = float(rows["truth"][rows["truth"] >= 0].mean())
            scores.metric_baseline = 0.5 if self.metric == "roc_auc" else odd_share
        elif self.positive is not None and rows["truth"].max() >= 0:
            message = f"These rows do not hold both {quoted([self.positive])} and other labels, so none is ranked."
            scores.warnings.append(Notice(code="unknown_labels", message=message))
        return scores
