"""A regression's errors, and the coverage of its intervals."""

import math

import numpy as np

from app.arrays import Floats, Ints
from app.codes.warnings import Warnings
from app.schemas import Measured, RegressionScores, Residual
from app.tasks.answerer import Answers
from app.tasks.metrics import Results, Tally
from app.tasks.regression.record import Regression
from app.tasks.reporter import Reporter
from app.tasks.target import Targets

_PLOTTED = 500


class RegressionReporter(Reporter[Regression]):
    report_type = RegressionScores

    def results(self, answers: Answers, y: Targets) -> Results:
        results = {"truth": y, "value": answers["value"]}
        if "interval" in answers:
            results["is_covered"] = (answers["interval"][:, 0] <= y) & (y <= answers["interval"][:, 1])
        return results

    def totals(self, results: Results) -> Floats:
        errors = results["value"] - results["truth"]
        offsets = results["truth"] - self.task.mean
        covered = results["is_covered"].sum() if "is_covered" in results else np.nan
        return np.array(
            [errors @ errors, np.abs(errors).sum(), offsets.sum(), offsets @ offsets, np.abs(offsets).sum(), covered]
        )

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        errors = np.abs(results["value"] - results["truth"])
        return float(
            np.average(errors, weights=weights) if metric == "mae" else np.average(errors**2, weights=weights) ** 0.5
        )

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
        squared, absolute, offset, squared_offset, absolute_offset, coverage = (tally.totals / tally.rows).tolist()
        variance = squared_offset - offset**2
        rows = tally.sample
        plotted = np.sort(np.random.default_rng(0).permutation(len(rows["truth"]))[:_PLOTTED])
        scores = RegressionScores(
            total=tally.rows,
            rmse=math.sqrt(squared),
            mae=absolute,
            r2=1 - squared / variance if variance > 1e-12 * squared_offset else None,
            baseline=math.sqrt(squared_offset),
            coverage=None if math.isnan(coverage) else coverage,
            residuals=[Residual(actual=rows["truth"][row], predicted=rows["value"][row]) for row in plotted],
            metric=self.task.metric,
            warnings=[],
        )
        value = scores.metric_value = getattr(scores, self.task.metric)
        baseline = scores.metric_baseline = absolute_offset if self.task.metric == "mae" else scores.baseline
        if value >= baseline:
            message = f"Its {self.task.metric} is {value:.4g}, no better than the {baseline:.4g} of guessing the mean."
            scores.warnings.append(Warnings.below_baseline(message))
        return scores
