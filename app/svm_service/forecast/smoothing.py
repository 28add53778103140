"""The simple forecasts, for many windows at once. A window is a row, which ends at its origin."""

import numpy as np

from svm_service.svm.arrays import Flags, Floats

_SMOOTHING = np.array([0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0])
_SEASON_DECAY = 0.85  # the weight of a season, beside that of the next


def padded(windows: Floats, has_begun: Flags, season: int) -> Floats:
    """Before a series began, its first season is repeated. One that has no whole season gets its mean."""
    width = windows.shape[1]
    short = np.flatnonzero(~has_begun[:, 0])
    counts = has_begun[short].sum(axis=1, keepdims=True)
    first = width - counts
    repeated = np.take_along_axis(windows[short], (first + (np.arange(width) - first) % season).clip(max=width - 1), 1)
    means = (windows[short] * has_begun[short]).sum(axis=1, keepdims=True) / counts
    filled = windows.copy()
    filled[short] = np.where(has_begun[short], windows[short], np.where(counts >= season, repeated, means))
    return filled


def seasonal_naive(windows: Floats, has_begun: Flags, season: int, horizon: int) -> Floats:
    """A series that has no whole season repeats its last value."""
    return np.where(has_begun[:, -season, None], windows[:, np.arange(horizon) % season - season], windows[:, -1:])


def _seasonal_pattern(windows: Floats, has_begun: Flags, season: int) -> tuple[Floats, Flags]:
    """Each phase's usual difference from the moving average, shrunk by how noisy that is.

    For the flagged windows, which are positive, it is a share of that average. The width is whole seasons.
    """
    count, width = windows.shape
    sums = np.cumsum(np.pad(windows, ((0, 0), (1, 0))), axis=1)
    means = (sums[:, season:] - sums[:, :-season]) / season
    means = means if season % 2 else (means[:, 1:] + means[:, :-1]) / 2
    half = season // 2
    trend = np.pad(means, ((0, 0), (half, half)), mode="edge")
    is_positive = windows.min(axis=1, keepdims=True) > 0
    differences = ((windows - trend) / np.where(is_positive, trend, 1.0)).reshape(count, -1, season)
    weights = has_begun.reshape(differences.shape) * _SEASON_DECAY ** np.arange(width // season)[::-1, None]
    totals = weights.sum(axis=1) + 1e-300
    pattern = (weights * differences).sum(axis=1) / totals
    seasons = totals.mean(axis=1) ** 2 / ((weights**2).sum(axis=1).mean(axis=1) + 1e-300)
    noise = (weights * (differences - pattern[:, None]) ** 2).sum(axis=(1, 2)) / totals.sum(axis=1)
    pattern -= pattern.mean(axis=1, keepdims=True)
    signal = 1 - noise / (seasons - 1).clip(min=1e-9) / ((pattern**2).mean(axis=1) + 1e-300)
    return pattern * (signal.clip(0, 1) * (seasons > 1.2))[:, None], is_positive


def theta(windows: Floats, has_begun: Flags, season: int, horizon: int) -> tuple[Floats, Floats]:
    """The Theta method: exponential smoothing and half of the linear trend, beside a fixed season.

    With the forecasts come the windows less their season.
    """
    count, width = windows.shape
    factors, shifts = np.ones((count, season)), np.zeros((count, season))
    if season > 1:
        with np.errstate(over="ignore"):
            pattern, is_positive = _seasonal_pattern(windows, has_begun, season)
        factors, shifts = (1 + pattern * is_positive).clip(min=0.02), pattern * ~is_positive
    phases = np.arange(width) % season
    adjusted = (windows - shifts[:, phases]) / factors[:, phases]

    counts = has_begun.sum(axis=1, keepdims=True)
    centred = (np.arange(width) - (width - (counts + 1) / 2)) * has_begun
    slopes = (centred * adjusted).sum(axis=1) / ((centred**2).sum(axis=1) + 10)
    detrended = (adjusted - slopes[:, None] / 2 * (np.arange(width) - width + 1)).T.copy()
    first = (width - counts + np.arange(3)).clip(max=width - 1)
    levels = np.tile(np.take_along_axis(detrended.T, first, 1).mean(axis=1), (len(_SMOOTHING), 1))
    squares = np.zeros(levels.shape)
    for values, is_real in zip(detrended, has_begun.T, strict=True):
        errors = (values - levels) * is_real
        squares += errors**2
        levels += _SMOOTHING[:, None] * errors
    # Each rate of smoothing counts by its likelihood.
    chances = ((squares.min(axis=0) + 1e-200) / (squares + 1e-200)) ** (counts.T / 4)
    level = (chances * levels).sum(axis=0) / chances.sum(axis=0)
    lines = level[:, None] + slopes[:, None] / 2 * np.arange(1, horizon + 1)
    phases = np.arange(horizon) % season
    return lines * factors[:, phases] + shifts[:, phases], adjusted
