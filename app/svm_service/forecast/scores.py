"""The report on forecasts, always beside the seasonal naive one."""

import numpy as np

from svm_service.errors import figure
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.forecast.history import History, Origins
from svm_service.schemas.reports import ForecastScores, StepScore
from svm_service.svm.arrays import Flags, Floats

COVERED = 0.9
_CLEARLY_TOO_FEW = 0.7
_LEAST_PERIODS = 8  # of a series, for its own changes to be a fair unit
_RESAMPLES = 200
_BLOCKS = 8


def scores_of(
    history: History, origins: Origins, season: int, values: Floats, lows: Floats, highs: Floats
) -> ForecastScores:
    truth = history.truth(origins)
    is_known = np.isfinite(truth)
    if not is_known.any():
        raise Errors.no_labels("There is nothing to score: no row lies within the horizon after the trained periods.")
    steps = np.arange(history.horizon)
    seasonal, has_season = history.behind(origins, season - steps % season)
    naive = np.where(has_season[:, :1], seasonal, history.behind(origins, np.ones(1, np.intp))[0])
    series, of_origin = np.unique(origins.series, return_inverse=True)
    lengths = history.lengths[series]
    units = history.naive_errors(season, series) * (lengths >= min(_LEAST_PERIODS, lengths.max()))
    if not units.any():  # each season is just like the last
        units = history.naive_errors(1, series)
    is_scaled = is_known & (units > 0)[of_origin, None]
    errors, naive_errors = np.abs(values - truth), np.abs(naive - truth)
    scaled, naive_scaled = (it / np.where(units > 0, units, 1.0)[of_origin, None] for it in (errors, naive_errors))
    is_covered = (lows <= truth) & (truth <= highs)

    def figures(at: slice) -> dict[str, float]:
        return {
            "mase": _mean(scaled[:, at], is_scaled[:, at]),
            "mae": _mean(errors[:, at], is_known[:, at]),
            "baseline": _mean(naive_scaled[:, at], is_scaled[:, at]),
            "baseline_mae": _mean(naive_errors[:, at], is_known[:, at]),
            "coverage": _mean(is_covered[:, at], is_known[:, at]),
        }

    whole = figures(slice(None))
    total = float(truth[is_known].sum())
    # Whole series are resampled if there are many, and otherwise stretches of time.
    by_time = np.argsort(np.argsort(history.firsts[origins.series] + origins.lengths)) * _BLOCKS // len(truth)
    groups = of_origin if len(series) >= _BLOCKS else by_time
    sums, counts = (np.bincount(groups, it.sum(axis=1)) for it in (np.where(is_scaled, scaled, 0), is_scaled))
    draws = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.quantile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1).clip(min=1), [0.025, 0.975])
    behind = f"Its MASE is {figure(whole['mase'])}, and the seasonal naive forecast's {figure(whole['baseline'])}."
    warnings = [Warnings.below_baseline(behind)] * (whole["mase"] > 1.02 * whole["baseline"] + 1e-9)
    if whole["coverage"] < _CLEARLY_TOO_FEW:
        warnings.append(
            Warnings.intervals_too_narrow(f"Its 90% interval covered {whole['coverage']:.0%} of the values.")
        )
    return ForecastScores(
        **whole,
        metric="mase",
        metric_value=whole["mase"],
        metric_baseline=whole["baseline"],
        metric_interval=(low, high) if low < high else None,
        total=int(is_known.sum()),
        origins=len(np.unique(history.lengths[origins.series] - origins.lengths)),
        bias=float(values[is_known].sum()) / total - 1 if total > 0 and truth[is_known].min() >= 0 else None,
        by_step=[StepScore(step=k + 1, **figures(slice(k, k + 1))) for k in steps.tolist() if is_known[:, k].any()],
        warnings=warnings,
    )


def _mean(values: Floats | Flags, where: Flags) -> float:
    return float(values[where].mean()) if where.any() else 0.0
