"""A classifier's report: its metrics, its curves, and warnings about poor results."""

from typing import TYPE_CHECKING

import numpy as np

from svm_service.errors import quoted
from svm_service.errors.warnings import Warnings
from svm_service.schemas import ClassScore, Confusion, CurvePoint, Measured, Notice, ReliabilityBin, Scores
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.classification.classes import describe_unknown, unknown_labels_error
from svm_service.tasks.classification.threshold import MIN_RECALL, RARE_SHARE
from svm_service.tasks.metrics import (
    Ranking,
    Results,
    Tally,
    design_effect,
    share_changes,
    signed_metric,
    wilson_interval,
)
from svm_service.tasks.targets import Targets

if TYPE_CHECKING:
    from svm_service.tasks.classification.task import Classification

_CURVE_POINTS = 200
_BINS = 10
_MIN_SUPPORT = 20  # of a class whose recall is compared


def confusion(rows: Results, size: int, weights: Floats | None = None) -> Floats:
    cells = np.bincount(rows["truth"] * size + rows["label"], weights, size * size)
    return cells.reshape(size, size).astype(float)


def class_ranking(rows: Results, positive: int, weights: Floats | None = None) -> Ranking:
    return Ranking.of(rows["truth"] == positive, rows["score"] if positive else -rows["score"], weights)


def _precision_recall_f1(counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Each class's precision, recall and F1, from a confusion matrix."""
    true_positives = counts.diagonal()
    support = counts.sum(axis=1)
    predicted = counts.sum(axis=0)
    return (
        true_positives / predicted.clip(min=1e-300),
        true_positives / support.clip(min=1e-300),
        2 * true_positives / (support + predicted).clip(min=1e-300),
    )


def metrics_from_confusion(counts: Floats, positive: int | None) -> dict[str, float]:
    _, recall, f1 = _precision_recall_f1(counts)
    is_present = counts.sum(axis=1) > 0
    return {
        "accuracy": float(counts.trace() / counts.sum()),
        "balanced_accuracy": float(recall[is_present].mean()),
        "f1": float(f1[is_present].mean() if positive is None else f1[positive]),
    }


def _baseline(task: "Classification", shares: Floats) -> float:
    """The metric of the best guess that ignores the row."""
    present = shares[shares > 0]
    guessed = shares[task.positive if len(task.classes) == 2 else task.commonest]
    baselines = {
        "accuracy": shares[task.commonest],
        "balanced_accuracy": 1 / len(present),
        "f1": 2 * guessed / (1 + guessed) / (1 if len(task.classes) == 2 else len(present)),
        "roc_auc": 0.5,
        "average_precision": guessed,
        "log_loss": -(present * np.log(present)).sum(),
    }
    return float(baselines[task.metric])


def _quality_notices(task: "Classification", scores: Scores, counts: Ints) -> list[Notice]:
    notices = []
    value = scores.metric_value
    baseline = scores.metric_baseline or 0.0
    # A threshold gives up accuracy on purpose.
    is_comparable = value is not None and not (task.threshold and task.metric == "accuracy")
    if is_comparable and signed_metric(task.metric, value or 0.0) <= signed_metric(task.metric, baseline):
        message = f"Its {task.metric} is {value:.3f}, no better than the {baseline:.3f} of guessing."
        if task.metric == "accuracy":
            guess = f"always guessing {quoted([task.classes[task.commonest]])}, which scores {baseline:.1%}"
            message = f"At {value:.1%}, the model does no better than {guess}."
        notices.append(Warnings.below_baseline(message))
    is_never = counts.sum(axis=0) < 0.01 * counts.sum(axis=1)  # among very many rows, a few strays say nothing
    if never := [name for name, lacking in zip(task.classes, is_never, strict=False) if lacking]:
        how = "hardly ever" if counts[:, is_never].any() else "never"
        message = f"The model {how} predicts {quoted(never)} on these rows. class_weight=balanced may help."
        notices.append(Warnings.class_never_predicted(message, options={"class_weight": "balanced"}))
    if scores.positive is not None and task.threshold is None:
        rare = scores.per_class[scores.positive]
        if 5 <= rare.support < RARE_SHARE * scores.total and rare.recall < MIN_RECALL:
            advice = {"min_recall": "0.8"}
            remedy = "give min_recall=0.8"
            if task.sigmoids is None:
                advice["calibrate"] = "true"
                remedy += " with calibrate=true"
            if task.loss == "hinge":
                advice |= {"class_weight": "balanced", "tune": "true", "metric": "average_precision"}
                remedy += " or class_weight=balanced, and tune=true with metric=average_precision"
            message = f"{quoted([scores.positive])} is rare, and the model finds only {rare.recall:.0%} of its rows."
            notices.append(Warnings.rare_class_missed(f"{message} To find more, {remedy}.", options=advice))
    return notices


def _worst_confusions(counts: Ints, classes: list[str]) -> list[Confusion]:
    mistakes = counts - np.diag(counts.diagonal())
    worst = np.unravel_index(np.argsort(-mistakes, axis=None, kind="stable")[:10], counts.shape)
    return [
        Confusion(truth=classes[truth], predicted=classes[label], count=mistakes[truth, label])
        for truth, label in zip(*worst, strict=True)
        if mistakes[truth, label]
    ]


def _reliability(rows: Results, is_hit: Ints) -> list[ReliabilityBin]:
    """The calibration curve: each bin's mean predicted probability and observed frequency."""
    bins = (rows["probability"] * _BINS).astype(np.intp).clip(0, _BINS - 1)
    sums = zip(np.bincount(bins), np.bincount(bins, rows["probability"]), np.bincount(bins, is_hit), strict=True)
    return [
        ReliabilityBin(predicted=predicted_sum / size, observed=observed_sum / size, rows=size)
        for size, predicted_sum, observed_sum in sums
        if size
    ]


def _curve(ranking: Ranking, rows: Results, total: int) -> list[CurvePoint]:
    """Points of the precision-recall and ROC curves. Counts are scaled from the sample to `total` rows."""
    flagged = ranking.true_positives + ranking.false_positives
    # Even steps in recall and in rows, so that a rare class keeps its detail.
    steps = np.linspace(0, 1, _CURVE_POINTS // 2)
    places = np.union1d(np.searchsorted(ranking.recall, steps), np.searchsorted(flagged / flagged[-1], steps))
    thresholds = (
        np.sort(rows["probability"])[::-1][flagged.astype(np.intp) - 1] if "probability" in rows else ranking.scores
    )
    precision = ranking.precision
    return [
        CurvePoint(
            threshold=thresholds[at],
            precision=precision[at],
            recall=ranking.true_positives[at] / ranking.true_positives[-1],
            flagged=round(flagged[at] * total / flagged[-1]),
            false_positive_rate=ranking.false_positives[at] / ranking.false_positives[-1],
        )
        for at in places
    ]


def class_report(task: "Classification", tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Scores:
    classes = task.classes + sorted(unknown_labels)
    order = [
        *range(len(task.classes)),
        *(len(task.classes) + unknown_labels.index(name) for name in sorted(unknown_labels)),
    ]
    counts = tally.totals[np.ix_(order, order)].astype(np.int64)
    support = counts.sum(axis=1)
    if not support[: len(task.classes)].any():
        raise unknown_labels_error(unknown_labels, task.classes)
    rows = tally.sample
    has_two = len(task.classes) == 2
    figures = metrics_from_confusion(counts, task.positive if has_two else None)
    correct = int(counts.trace())
    inflation = 1.0 if groups is None else design_effect(rows["truth"] == rows["label"], groups)
    scores = Scores(
        **figures,
        correct=correct,
        total=tally.rows,
        interval=wilson_interval(correct / inflation, tally.rows / inflation),
        baseline=support[task.commonest] / tally.rows,
        classes=classes,
        confusion=counts.tolist(),
        confusions=_worst_confusions(counts, classes),
        per_class={
            name: ClassScore(precision=precision, recall=recall, f1=f1, support=count)
            for name, precision, recall, f1, count in zip(classes, *_precision_recall_f1(counts), support, strict=True)
        },
        positive=classes[task.positive] if has_two else None,
        metric=task.metric,
        warnings=[],
    )
    if "probability" in rows:
        scores.log_loss = task.measure("log_loss", rows)
        scores.brier = float(rows["brier"].mean())
        scores.reliability = _reliability(rows, rows["truth"] == (task.positive if has_two else rows["label"]))
    if len(classes) == 2 and (ranking := class_ranking(rows, task.positive)).has_both:
        scores.roc_auc = ranking.roc_auc()
        scores.average_precision = ranking.average_precision()
        scores.curve = _curve(ranking, rows, tally.rows)
    if task.sureness and task.sure_precision and "confidence" in rows:
        task.sureness.add_to(scores, rows["confidence"], rows["truth"] == rows["label"])
    scores.metric_value = getattr(scores, task.metric)
    scores.metric_baseline = _baseline(task, support / tally.rows)
    if unknown_labels:
        message = f"{describe_unknown(unknown_labels, task.classes)} Those rows count as wrong."
        scores.warnings.append(Warnings.unknown_labels(message))
    scores.warnings += _quality_notices(task, scores, counts)
    return scores


def class_skill(report: Measured) -> tuple[float, float] | None:
    """Not by accuracy, in which a good model of a rare class hardly beats guessing."""
    assert isinstance(report, Scores)
    supports = np.array([scores.support for scores in report.per_class.values() if scores.support])
    if len(supports) < 2:
        return None
    if report.roc_auc is not None:
        return 2 * report.roc_auc - 1, float(np.sqrt((1 / supports).sum() / 3))
    guessing = 1 / len(supports)
    error = guessing * np.sqrt((1 / supports).sum() * guessing / (1 - guessing))
    return (report.balanced_accuracy - guessing) / (1 - guessing), float(error)


def class_changes(before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
    if not (isinstance(before, Scores) and isinstance(now, Scores)):
        return []
    changes = share_changes(before, now)
    pairs = {name: (scores, now.per_class[name]) for name, scores in before.per_class.items() if name in now.per_class}
    lost = [
        name
        for name, (was, has_become) in pairs.items()
        if min(was.support, has_become.support) >= _MIN_SUPPORT and was.recall > 0.5 and has_become.recall < 0.1
    ]
    if lost and len(pairs) > 2:  # a few swapped classes of many hardly show in the skill
        changes.append(f"rows labelled {quoted(lost)} now look like those of other classes")
    return changes
