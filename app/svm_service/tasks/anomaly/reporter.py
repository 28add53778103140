"""How many rows an anomaly detector flags, and how well it ranks those that are labelled."""

import math

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.schemas import AnomalyScores, Measured
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.anomaly.record import Anomaly
from svm_service.tasks.answerer import Answers
from svm_service.tasks.metrics import Ranking, Results, Tally
from svm_service.tasks.reporter import Reporter
from svm_service.tasks.target import Targets


class AnomalyReporter(Reporter[Anomaly]):
    report_type = AnomalyScores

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
        scores = AnomalyScores(total=tally.rows, flagged=int(tally.totals[0]), metric=self.task.metric, warnings=[])
        if not math.isnan(roc_auc := self.measure("roc_auc", rows)):
            scores.positive = self.task.positive or "anomaly"
            scores.roc_auc = roc_auc
            scores.average_precision = self.measure("average_precision", rows)
            scores.metric_value = getattr(scores, self.task.metric)
            anomaly_share = float(rows["truth"][rows["truth"] >= 0].mean())
            scores.metric_baseline = 0.5 if self.task.metric == "roc_auc" else anomaly_share
        elif self.task.positive is not None and rows["truth"].max() >= 0:
            message = f"These rows do not hold both {quoted([self.task.positive])} and other labels, so none is ranked."
            scores.warnings.append(Warnings.unknown_labels(message))
        return scores

    def fold_scores(self, folds: list[Results]) -> tuple[str, list[float]]:
        metric, scores = super().fold_scores(folds)
        if any(map(math.isnan, scores)):  # with no labels, only the share that is flagged can be known
            return "flagged", [float(np.mean(results["score"] < 0)) for results in folds]
        return metric, scores
