"""Backtests: machines that saw only earlier periods forecast the latest ones, from several origins.

They give the parts their shares, the intervals their widths, and the score. For the score, each half of the backtests
takes its shares and widths from the other half.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from svm_service.forecast.fitting import Recipe
from svm_service.forecast.history import History, Origins
from svm_service.forecast.intervals import Intervals
from svm_service.forecast.machines import SIMPLE, blended
from svm_service.forecast.scores import COVERED, scores_of
from svm_service.schemas.reports import ForecastScores
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.certificate import Progress

_HELD_SHARE = 0.2  # of a typical series, at least
_ORIGINS = (4, 120)  # the fewest and the most in a series
_WANTED_ORIGINS = 4000
_MAX_ORIGINS = 16_000
_MAX_FORECASTS = 400_000
_PICKS = 20
_USUAL_SHARES = {"theta": 1.0, "window": 1.0, "step": 1.0, "leaves": 2.0}
_TRUSTED_FROM = 15  # independent errors, at which the backtests have half the say in the shares
_MANY_SERIES = 20


@dataclass(frozen=True)
class Backtests:
    """Each array is origins x steps."""

    truth: Floats
    parts: dict[str, Floats]
    scales: Floats
    units: Floats  # of MASE
    is_intermittent: Flags

    def take(self, rows: Flags) -> "Backtests":
        arrays: dict[str, Any] = {it.name: getattr(self, it.name)[rows] for it in fields(self) if it.name != "parts"}
        return Backtests(parts={name: values[rows] for name, values in self.parts.items()}, **arrays)

    def shares(self, independent: float) -> dict[str, float]:
        """By picking the part that helps most, again and again. Few backtests are drawn towards the usual shares."""
        is_scored = np.isfinite(self.truth) & (self.units > 0)
        names = list(self.parts)
        usual = np.array([_USUAL_SHARES.get(name, 0.0) for name in names])
        usual /= usual.sum()
        if not is_scored.any():
            return _named(names, usual)
        errors = np.array([(self.parts[name] - self.truth)[is_scored] for name in names]) / self.units[is_scored]
        is_squared = self.is_intermittent[is_scored]

        def loss(shares: Floats) -> float:
            sizes = np.abs(shares @ errors)
            return float(np.where(is_squared, sizes**2 / 2, sizes).mean())

        alone = np.eye(len(names))
        picks = np.zeros(len(names))
        for count in range(1, _PICKS + 1):
            picks[np.argmin([loss((picks + one) / count) for one in alone])] += 1
        best = picks / _PICKS
        careful = best + (usual - best) * _TRUSTED_FROM / (_TRUSTED_FROM + independent)
        is_beaten = min(loss(alone[names.index(name)]) for name in SIMPLE) < loss(careful)
        return _named(names, best if is_beaten else careful)

    def calibrated(self, independent: float, floor: float | None) -> tuple[dict[str, float], Intervals]:
        shares = self.shares(independent)
        errors = self.truth - blended(self.parts, shares, floor)
        return shares, Intervals.of(errors / np.where(self.scales > 0, self.scales, np.nan), independent)


def _named(names: list[str], shares: Floats) -> dict[str, float]:
    kept = np.where(shares < 0.02, 0.0, shares)
    return {name: float(share) for name, share in zip(names, kept / kept.sum(), strict=True) if share}


def _origins(history: History, shares_end: bool) -> tuple[Origins, Ints, int]:
    """With how many periods of each series may be learned from, and how many are held back."""
    horizon, length = history.horizon, history.typical_length
    held = min(max(math.ceil(1.5 * horizon), horizon + 3, round(_HELD_SHARE * length)), length // 2)
    ends = history.firsts + history.lengths
    ends = (np.full(len(ends), ends.max()) if shares_end else ends) - history.firsts
    count = int(np.clip(_WANTED_ORIGINS // len(ends), *_ORIGINS))
    nearest = min(horizon, max(1, held - _ORIGINS[0] + 1))
    # Steps of the golden ratio fall on every phase of every season.
    offsets = np.unique(np.rint(nearest + (held - nearest) * (np.arange(count) * 0.618034 % 1)).astype(int))
    lengths = ends[:, None] - offsets
    series, places = np.nonzero((lengths >= min(2, length // 2)) & (lengths < history.lengths[:, None]))
    most = min(_MAX_ORIGINS, _MAX_FORECASTS // horizon)
    kept = np.sort(np.random.default_rng(0).permutation(len(series))[:most])
    return Origins(series, lengths[series, places]).take(kept), (ends - held).clip(0, history.lengths), held


def backtest(
    recipe: Recipe, history: History, shares_end: bool, floor: float | None, progress: Progress
) -> tuple[dict[str, float], Intervals, ForecastScores]:
    origins, limits, held = _origins(history, shares_end)
    if limits.max() < 2 or not len(origins.series):  # only new series are left, so each gives up its own end
        origins, limits, held = _origins(history, False)
    machines, _ = recipe.fit(history, limits, progress)
    blocks = list(machines.forecasts(recipe.columns, recipe.layout, history, origins))
    truth = history.truth(origins)
    season = recipe.layout.season
    series, of_origin = np.unique(origins.series, return_inverse=True)
    units = history.naive_errors(season, series)
    units = np.where(units > 0, units, history.naive_errors(1, series))  # where each season is just like the last
    tests = Backtests(
        truth=truth,
        parts={name: np.concatenate([block.parts[name] for block in blocks]) for name in blocks[0].parts},
        scales=np.concatenate([block.scales for block in blocks]),
        units=np.broadcast_to(units[of_origin, None], truth.shape),
        is_intermittent=np.concatenate([block.is_intermittent for block in blocks]),
    )
    # Steps overlap between origins, and err together within one.
    independent = len(series) * max(1.0, held / history.horizon**0.5)
    is_first = of_origin % 2 == 0 if len(series) >= _MANY_SERIES else _is_early(history, origins)
    values, lows, highs = np.empty((3, *truth.shape))
    for half in (is_first, ~is_first):
        shares, intervals = tests.take(~half).calibrated(independent / 2, floor)
        values[half] = blended(tests.take(half).parts, shares, floor)
        lows[half], highs[half] = intervals.around(values[half], tests.scales[half], COVERED, floor)
    return *tests.calibrated(independent, floor), scores_of(history, origins, season, values, lows, highs)


def _is_early(history: History, origins: Origins) -> Flags:
    to_go = history.lengths[origins.series] - origins.lengths
    return np.asarray(to_go > np.median(to_go))
