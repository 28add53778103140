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
        deviations = results["truth"] - self.task.mean
        covered = results["is_covered"].sum() if "is_covered" in results else np.nan
        return np.array(
            [
                errors @ errors,
                np.abs(errors).sum(),
                deviations.sum(),
                deviations @ deviations,
                np.abs(deviations).sum(),
                covered,
            ]
        )

    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float:
        errors = np.abs(results["value"] - results["truth"])
        return float(
            np.average(errors, weights=weights) if metric == "mae" else np.average(errors**2, weights=weights) ** 0.5
        )

    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
        mse, mean_absolute_error, mean_deviation, baseline_mse, baseline_mae, coverage = (
            tally.totals / tally.rows
        ).tolist()
        variance = baseline_mse - mean_deviation**2
        rows = tally.sample
        plotted = np.sort(np.random.default_rng(0).permutation(len(rows["truth"]))[:_PLOTTED])
        scores = RegressionScores(
            total=tally.rows,
            rmse=math.sqrt(mse),
            mae=mean_absolute_error,
            r2=1 - mse / variance if variance > 1e-12 * baseline_mse else None,
            baseline=math.sqrt(baseline_mse),
            coverage=None if math.isnan(coverage) else coverage,
            residuals=[Residual(actual=rows["truth"][row], predicted=rows["value"][row]) for row in plotted],
            metric=self.task.metric,
            warnings=[],
        )
        value = scores.metric_value = getattr(scores, self.task.metric)
        baseline = scores.metric_baseline = baseline_mae if self.task.metric == "mae" else scores.baseline
        if value >= baseline:
            message = f"Its {self.task.metric} is {value:.4g}, no better than the {baseline:.4g} of guessing the mean."
            scores.warnings.append(Warnings.below_baseline(message))
        if coverage < 0.85 - 3 * math.sqrt(0.9 * 0.1 / tally.rows):
            message = f"The 90% interval covers only {coverage:.0%} of these rows. They differ from those of training."
            scores.warnings.append(Warnings.intervals_too_narrow(message))
        return scores
