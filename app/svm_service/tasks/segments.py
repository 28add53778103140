"""A report's metric with its interval: for all rows, and for each segment, which may be worse than chance explains."""

import math
from statistics import NormalDist

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Measured, Scores, Segment
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.tasks.metrics import Results, Tally, design_effect, jackknife, signed_metric, subset, wilson_interval
from svm_service.tasks.task import Task

_FALSE_ALARMS = 0.05  # the chance that a report marks any segment, if all are alike
_MIN_ROWS = 5  # on which the metric rests, for an interval or a mark
_MAX_RESAMPLED = 5000  # rows
_T95 = 2.09  # Student's, for the jackknife's 20 blocks


def add_segments(
    report: Measured, task: Task, results: Results, names: list[tuple[str, str]], groups: Ints | None
) -> None:
    """`names` holds each segment's column and value. `results["segments"]` is rows x columns, of places in it."""
    metric = task.metric
    segments = []
    errors = np.full(len(names), np.nan)
    scale = report.total / len(results["truth"])  # above 1 if the results are a sample
    columns = list(dict.fromkeys(column for column, _ in names))
    for place, (column, value) in enumerate(names):
        rows = np.flatnonzero(results["segments"][:, columns.index(column)] == place)
        segment = Segment(column=column, value=value, total=round(scale * len(rows)), metric_value=None, interval=None)
        if len(rows):
            errors[place] = _measure(segment, task, subset(results, rows), None if groups is None else groups[rows])
        segments.append(segment)
    is_judged = np.isfinite(errors)
    critical = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(is_judged.sum(), 1))
    for column in columns:
        judged = [place for place in np.flatnonzero(is_judged) if names[place][0] == column]
        if len(judged) > 1:
            _mark_worse([segments[place] for place in judged], errors[judged], metric, critical)
    report.segments = segments
    if worse := [segment for segment in segments if segment.worse]:
        named = quoted([f"{segment.column}={segment.value}" for segment in worse])
        message = f"Its {metric} is worse for {named} than for other rows, beyond chance."
        report.warnings.append(Warnings.worse_segment(message, dict.fromkeys(segment.column for segment in worse)))


def _measure(segment: Segment, task: Task, results: Results, groups: Ints | None) -> float:
    """Fill in the segment's figures, and return the standard error of its metric. NaN if it has too few rows."""
    segment.accuracy = task.accuracy(results)
    if positive := task.operating_point["positive"]:
        is_positive, is_flagged = (results[name] == task.labels.index(positive) for name in ("truth", "label"))
        _add_rates(segment, is_positive, is_flagged, groups)
    segment.metric_value, segment.interval, error = _estimate(task, results, groups)
    return error


def _add_rates(segment: Segment, is_positive: Flags, is_flagged: Flags, groups: Ints | None) -> None:
    def errors_among(rows: Flags) -> tuple[float | None, tuple[float, float] | None]:
        if not len(is_wrong := (is_positive != is_flagged)[rows]):
            return None, None
        count = len(is_wrong) / (1.0 if groups is None else design_effect(is_wrong, groups[rows]))
        return float(is_wrong.mean()), wilson_interval(float(is_wrong.mean()) * count, count)

    segment.positive_share, segment.flagged_share = float(is_positive.mean()), float(is_flagged.mean())
    segment.false_positive_rate, segment.false_positive_interval = errors_among(~is_positive)
    segment.false_negative_rate, segment.false_negative_interval = errors_among(is_positive)


def _estimate(
    task: Task, results: Results, groups: Ints | None
) -> tuple[float | None, tuple[float, float] | None, float]:
    """The metric, its 95% interval and its standard error."""
    metric = task.metric
    deciding_rows = task.deciding_rows(metric, results)
    if not deciding_rows:
        return None, None, math.nan
    score = jackknife(task, metric, results, None, groups)
    value = signed_metric(metric, score.value)
    interval = None
    if metric == "accuracy":
        rows = deciding_rows / (1.0 if groups is None else design_effect(results["truth"] == results["label"], groups))
        interval = wilson_interval(value * rows, rows)
    if deciding_rows < _MIN_ROWS or not math.isfinite(score.error):
        return value, interval, math.nan
    return value, interval or _interval(metric, value, score.error, deciding_rows), score.error


def _interval(metric: str, value: float, error: float, deciding_rows: float) -> tuple[float, float]:
    if signed_metric(metric, 1.0) < 0:
        # A loss is skewed, so its interval is even on a scale of ratios.
        factor = math.exp(min(_T95 * error / max(value, 1e-300), 10))
        return value / factor, value * factor
    # A share's interval leans towards a half. With no spread to go by, it is that of so many coin tosses.
    rows = value * (1 - value) / (error * _T95 / 1.96) ** 2 if error > 1e-9 and 0 < value < 1 else deciding_rows
    return wilson_interval(value * rows, rows)


def report_of(task: Task, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured:
    """The task's report, with an interval for its metric."""
    report = task.report(tally, unknown_labels, groups)
    if report.metric_value is None:
        return report
    if isinstance(report, Scores) and task.metric == "accuracy":
        report.metric_interval = report.interval
        return report
    results = tally.sample
    count = len(results["truth"])
    # A long table's error is that of some rows, scaled. Rows with a rare class are too few to thin, and so are groups.
    step = 1 if groups is not None else 1 + task.deciding_rows(task.metric, results) // _MAX_RESAMPLED
    some = subset(results, slice(None, None, step))
    if deciding_rows := task.deciding_rows(task.metric, some):
        share = math.ceil(count / step) / report.total
        error = jackknife(task, task.metric, some, None, groups).error * math.sqrt(share)
        if math.isfinite(error):
            report.metric_interval = _interval(task.metric, report.metric_value, error, deciding_rows / share)
    return report


def _mark_worse(segments: list[Segment], errors: Floats, metric: str, critical: float) -> None:
    """Each is held against the mean of the others. The report's own AUC would be higher than any segment's."""
    rows = np.array([segment.total for segment in segments], dtype=float)
    values = np.array([signed_metric(metric, segment.metric_value or 0.0) for segment in segments])
    # A few rows can look steady by luck, so none is taken for steadier than the column's rows are on average.
    variances = np.maximum(errors**2, np.average(rows * errors**2, weights=rows) / rows)
    other_rows = rows.sum() - rows
    other_values = (rows @ values - rows * values) / other_rows
    other_variances = (rows**2 @ variances - rows**2 * variances) / other_rows**2
    is_worse = other_values - values > critical * np.sqrt(variances + other_variances) + 1e-12
    for segment, worse in zip(segments, is_worse.tolist(), strict=True):
        segment.worse = worse
