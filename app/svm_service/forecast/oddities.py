"""What would silently mislead a forecast: a mistyped time, an unfinished last period, later values in another unit."""

import math

import numpy as np

from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.forecast.history import History, Origins
from svm_service.forecast.periods import Periods
from svm_service.forecast.reading import Observations
from svm_service.svm.arrays import Floats

_STRAY_PERIODS = 2
_STRAY_GAP = 10  # times the largest other gap; a month's mistyped year makes 12
_COMPARED = 8  # earlier periods, and earlier seasons
_UNFINISHED = 0.6  # of the least of those
_RECENT = 60


def refuse_dotted_periods(times: Floats, name: str) -> None:
    """As numbers, 2019.12 and 2020.01 would have 88 empty periods between them."""
    years, parts = np.divmod(np.round(times * 100, 6), 100)
    if ((parts % 1 == 0) & (parts >= 1) & (parts <= 53) & (years >= 1800) & (years <= 2200)).all():
        raise Errors.bad_time(
            f"{name!r} has numbers such as {times[0]:.10g}, which may be a month, a week or a quarter. "
            "Write them as 2019-01, 2019-W01 or 2019-Q1.",
            [name],
        )


def refuse_stray_end(found: Observations, periods: Periods, earlier: History | None) -> None:
    """A lone row long after all others would move the origin of every series."""
    numbers = [periods.number(chunk.times)[chunk.time_codes[~np.isnan(chunk.values)]] for chunk in found.chunks]
    distinct = np.unique(np.concatenate(list(map(np.unique, numbers))))
    if earlier is not None:
        end = (earlier.firsts + earlier.lengths).max()
        usual = math.ceil(earlier.lengths.max() / max(1, int(np.count_nonzero(earlier.values))))  # gap between sales
        distinct = np.union1d([end - 1 - usual, end - 1], distinct[distinct >= end])
    gaps = np.diff(distinct)
    if len(gaps) < 2 or (at := int(gaps.argmax())) < len(gaps) - _STRAY_PERIODS:
        return
    if gaps[at] > _STRAY_GAP * np.delete(gaps, at).max():
        chunk, own = next((chunk, own) for chunk, own in zip(found.chunks, numbers, strict=True) if distinct[-1] in own)
        row = np.flatnonzero(~np.isnan(chunk.values))[own.argmax()]
        raise Errors.bad_time(
            f"{found.line_name(chunk.lines[row])} is at {periods.shown(distinct[-1])}, after "
            f"{counted(int(gaps[at]) - 1, 'period')} with no value. Mend its time, or send the rows between."
        )


def ends_unfinished(history: History, season: int) -> bool:
    """Whether the last period's total is far below the recent ones, and below those of its season."""
    lags = np.arange(1, _COMPARED + 1)
    values, has_begun = history.behind(history.ends, np.concatenate([[1], 1 + lags, 1 + season * lags]))
    totals = np.where(has_begun.any(axis=0), (values * has_begun).sum(axis=0), np.nan)
    last, recent, seasonal = np.split(totals, [1, 1 + _COMPARED])
    if values.min() < 0 or np.isnan(recent).any() or np.isnan(seasonal[0]) or not recent.any():
        return False
    places = history.ahead(history.ends)[:, 0] - 1
    is_explained = not np.array_equal(history.known[places], history.known[places - season], equal_nan=True)
    return not is_explained and bool(last[0] < _UNFINISHED * min(recent[recent > 0].min(), np.nanmin(seasonal)))


def growth(earlier: History, history: History) -> float:
    """The size of a typical series' later values, over that of the last ones which the model holds. 1 if unknown."""
    series, lengths = earlier.ends
    added = history.firsts[series] + history.lengths[series] - earlier.firsts[series] - lengths
    lags = np.arange(1, _RECENT + 1)
    before = np.abs(earlier.behind(earlier.ends, lags)[0]).mean(axis=1)
    after = np.abs(history.behind(Origins(series, history.lengths[series]), lags)[0]) * (lags <= added[:, None])
    is_known = (before > 0) & after.any(axis=1)
    sizes = after.sum(axis=1) / added.clip(1, _RECENT)
    return float(np.median(sizes[is_known] / before[is_known])) if is_known.any() else 1.0
