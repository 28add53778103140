"""A regression's errors, its bias, and the coverage of its intervals."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from svm_service.errors import figure
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Measured, Notice, RegressionScores, Residual
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.metrics import Results, Tally
from svm_service.tasks.targets import Targets

if TYPE_CHECKING:
    from svm_service.tasks.regression.task import Regression

_PLOTTED = 500
_BIAS_THAT_MATTERS = 0.05
_TIE = 1e-6  # in deviations
_NEAR = 0.02  # in deviations; many counts can lie between a good value and their quantile
_BEYOND_CHANCE = 2.0  # standard errors
_FAR_DEVIATIONS = 2.0
_FAR_FACTOR = 2.0


class _Means(NamedTuple):
    error: float  # the value less the truth
    squared_error: float
    absolute_error: float
    deviation: float  # the truth less the training mean
    squared_deviation: float
    absolute_deviation: float
    pinball: float
    guessed_pinball: float
    is_not_over: float  # whether the truth is at or below the value
    is_well_under: float
    is_well_over: float
    is_covered: float


def pinball_losses(errors: Floats, quantile: float) -> Floats:
    """`errors` are values less truths."""
    return np.maximum((1 - quantile) * errors, -quantile * errors)


def _usefulness_notices(task: "Regression", scores: RegressionScores, means: _Means) -> list[Notice]:
    assert scores.metric_value is not None and scores.metric_baseline is not None
    notices = []
    if scores.metric_value >= scores.metric_baseline:
        message = (
            f"Its {scores.metric} is {scores.metric_value:.4g}, no better than the {scores.metric_baseline:.4g} "
            f"of guessing the {'quantile of all rows' if task.quantile else 'mean'}."
        )
        notices.append(Warnings.below_baseline(message))
    if means.is_covered < 0.85 - 3 * math.sqrt(0.9 * 0.1 / scores.total):
        message = (
            f"The 90% interval covers only {means.is_covered:.0%} of these rows. They differ from those of training."
        )
        notices.append(Warnings.intervals_too_narrow(message))
    return notices


def _bias_notices(task: "Regression", scores: RegressionScores, means: _Means) -> list[Notice]:
    spread = math.sqrt(max(means.squared_error - means.error**2, 0.0))
    is_beyond_chance = abs(means.error) > _BEYOND_CHANCE * spread / math.sqrt(scores.total)
    # Targets of both signs can have a total near 0, of which any error is a large share.
    matters = task.floor is not None or abs(means.error) > _BIAS_THAT_MATTERS * task.deviation
    if not (is_beyond_chance and matters and abs(scores.bias or 0.0) > _BIAS_THAT_MATTERS and scores.total >= 20):
        return []
    assert scores.bias is not None
    message = f"The values add up to {abs(scores.bias):.0%} {'less' if means.error < 0 else 'more'} than the true ones."
    if task.metric == "mae":
        return [Warnings.biased(f"{message} For totals, give metric=rmse.", options={"metric": "rmse"})]
    if task.log or task.loss == "squared":
        return [Warnings.biased(f"{message} These rows may differ from those of training.")]
    advice = "For totals, give loss=squared: it predicts the mean, where the hinge loss aims at the median."
    return [Warnings.biased(f"{message} {advice}", options={"loss": "squared"})]


def _quantile_notices(task: "Regression", scores: RegressionScores, means: _Means) -> list[Notice]:
    quantile = task.quantile or 0.5
    tail = min(quantile, 1 - quantile)
    allowed = max(tail / 4, (_BEYOND_CHANCE + 1) * math.sqrt(quantile * (1 - quantile) / scores.total))
    if means.is_well_under - allowed <= quantile <= 1 - means.is_well_over + allowed:
        return []
    message = f"{means.is_not_over:.0%} of the true values are at or below the predicted ones, not {quantile:.0%}."
    return [Warnings.biased(message)]


def regression_report(
    task: "Regression", tally: Tally, unknown_labels: list[str], groups: Ints | None = None
) -> Measured:
    means = _Means(*(tally.totals / tally.rows).tolist())
    variance = means.squared_deviation - means.deviation**2
    true_mean = task.mean + means.deviation
    rows = tally.sample
    plotted = np.sort(np.random.default_rng(0).permutation(len(rows["truth"]))[:_PLOTTED])
    scores = RegressionScores(
        total=tally.rows,
        rmse=math.sqrt(means.squared_error),
        mae=means.absolute_error,
        r2=1 - means.squared_error / variance if variance > 1e-12 * means.squared_deviation else None,
        bias=means.error / true_mean if abs(true_mean) > 1e-9 * task.deviation else None,
        baseline=math.sqrt(means.squared_deviation),
        coverage=None if math.isnan(means.is_covered) else means.is_covered,
        residuals=[Residual(actual=rows["truth"][row], predicted=rows["value"][row]) for row in plotted],
        metric=task.metric,
        warnings=[],
    )
    if task.quantile:
        scores.quantile = task.quantile
        scores.pinball = means.pinball
        scores.share_at_or_below = means.is_not_over
    baselines = {"rmse": scores.baseline, "mae": means.absolute_deviation, "pinball": means.guessed_pinball}
    scores.metric_value = getattr(scores, task.metric)
    scores.metric_baseline = baselines[task.metric]
    scores.warnings = _usefulness_notices(task, scores, means)
    scores.warnings += _quantile_notices(task, scores, means) if task.quantile else _bias_notices(task, scores, means)
    return scores


def regression_totals(task: "Regression", results: Results) -> Floats:
    errors = results["value"] - results["truth"]
    deviations = results["truth"] - task.mean
    quantile = task.quantile or 0.5
    standardised = errors / task.deviation
    sums = _Means(
        error=errors.sum(),
        squared_error=errors @ errors,
        absolute_error=np.abs(errors).sum(),
        deviation=deviations.sum(),
        squared_deviation=float(deviations @ deviations),
        absolute_deviation=np.abs(deviations).sum(),
        pinball=pinball_losses(errors, quantile).sum(),
        guessed_pinball=pinball_losses(task.usual_quantile - results["truth"], quantile).sum(),
        is_not_over=np.sum(standardised >= -_TIE),
        is_well_under=np.sum(standardised > _NEAR),
        is_well_over=np.sum(standardised < -_NEAR),
        is_covered=results["is_covered"].sum() if "is_covered" in results else np.nan,
    )
    return np.array(sums)


def mean_changes(task: "Regression", before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
    was, has_become = task.mean, float(y.mean())
    moved = abs(has_become - was)
    low, high = sorted((was, has_become))
    # A season can double the mean of its rows, but hardly that of the whole table.
    factor = _FAR_FACTOR if len(y) > len(all_y) / 2 else _FAR_FACTOR**2
    is_far = high > factor * low if min(y.min(), low) >= 0 else moved > _FAR_DEVIATIONS * task.deviation
    is_far |= moved > 2 * _FAR_DEVIATIONS * task.deviation
    error = math.hypot(y.std(), task.deviation) / math.sqrt(len(y))
    return (
        [f"the target's mean went from {figure(was)} to {figure(has_become)}"] if is_far and moved > 3 * error else []
    )
