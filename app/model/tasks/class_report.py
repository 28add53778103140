"""A classifier's report, and the warnings that keep it honest."""

from typing import NamedTuple

import numpy as np

from app.errors import BadData, quoted
from app.model.matrix import Floats, Ints
from app.model.metrics import Evidence, Ranking, Tally, design_effect, merit, wilson_interval
from app.model.names import level_key
from app.model.tasks.task import Answers
from app.schemas import ClassScore, Confusion, CurvePoint, Notice, ReliabilityBin, Scores

MOST_STRANGERS = 20  # labels in a file that the model does not know
_CURVE_POINTS = 200
_BINS = 10


class Judged(NamedTuple):
    """What the report needs to know of the model."""

    classes: list[str]
    commonest: int
    positive: int
    metric: str
    threshold: float | None


def place_among(strangers: list[str], label: str, classes: list[str]) -> int:
    keys = list(map(level_key, strangers))
    if level_key(label) in keys:
        return keys.index(level_key(label))
    strangers.append(label)
    if len(strangers) > MOST_STRANGERS:
        raise _unknown_labels(strangers, classes)
    return len(keys)


def evidence(answers: Answers, truth: Ints, positive: int) -> Evidence:
    found = {"truth": truth, "label": answers["label"], "score": answers["score"]}
    if (shares := answers.get("probabilities")) is not None:
        rows = np.arange(len(truth))
        count = shares.shape[1]
        of_truth = np.where(truth < count, shares[rows, truth.clip(max=count - 1)], 0.0)
        found["chance_of_truth"] = of_truth
        # With two classes the Brier score is that of one of them, as is usual.
        found["brier"] = ((shares**2).sum(axis=1) - 2 * of_truth + 1) / (2 if count == 2 else 1)
        found["chance"] = shares[:, positive].copy() if count == 2 else shares[rows, answers["label"]]
    return found


def confusion(rows: Evidence, size: int, weights: Floats | None = None) -> Floats:
    cells = np.bincount(rows["truth"] * size + rows["label"], weights, size * size)
    return cells.reshape(size, size).astype(float)


def measure(metric: str, rows: Evidence, weights: Floats | None, n_classes: int, positive: int) -> float:
    if metric == "log_loss":
        return float(np.average(-np.log(rows["chance_of_truth"].clip(min=1e-15)), weights=weights))
    if metric in ("roc_auc", "average_precision"):
        ranking = _ranking(rows, positive, weights)
        return ranking.roc_auc() if metric == "roc_auc" else ranking.average_precision()
    counts = confusion(rows, max(n_classes, rows["truth"].max() + 1), weights)
    return _from_counts(counts, positive if n_classes == 2 else None)[metric]


def _ranking(rows: Evidence, positive: int, weights: Floats | None = None) -> Ranking:
    return Ranking.of(rows["truth"] == positive, rows["score"] if positive else -rows["score"], weights)


def _by_class(counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Precision, recall and F1."""
    hits = counts.diagonal()
    support = counts.sum(axis=1)
    chosen = counts.sum(axis=0)
    return (
        hits / chosen.clip(min=1e-300),
        hits / support.clip(min=1e-300),
        2 * hits / (support + chosen).clip(min=1e-300),
    )


def _from_counts(counts: Floats, positive: int | None) -> dict[str, float]:
    _, recall, f1 = _by_class(counts)
    is_present = counts.sum(axis=1) > 0
    return {
        "accuracy": float(counts.trace() / counts.sum()),
        "balanced_accuracy": float(recall[is_present].mean()),
        "f1": float(f1[is_present].mean() if positive is None else f1[positive]),
    }


def report(model: Judged, tally: Tally, strangers: list[str], groups: Ints | None) -> Scores:
    classes = model.classes + sorted(strangers)
    order = [*range(len(model.classes)), *(len(model.classes) + strangers.index(name) for name in sorted(strangers))]
    counts = tally.totals[np.ix_(order, order)].astype(np.int64)
    support = counts.sum(axis=1)
    if not support[: len(model.classes)].any():
        raise _unknown_labels(strangers, model.classes)
    rows = tally.sample
    has_two = len(model.classes) == 2
    figures = _from_counts(counts, model.positive if has_two else None)
    correct = int(counts.trace())
    alike = 1.0 if groups is None else design_effect(rows["truth"] == rows["label"], groups)
    scores = Scores(
        **figures,
        correct=correct,
        total=tally.rows,
        interval=wilson_interval(correct / alike, tally.rows / alike),
        baseline=support[model.commonest] / tally.rows,
        classes=classes,
        confusion=counts.tolist(),
        confusions=_worst_confusions(counts, classes),
        per_class={
            name: ClassScore(precision=precision, recall=recall, f1=f1, support=count)
            for name, precision, recall, f1, count in zip(classes, *_by_class(counts), support, strict=True)
        },
        positive=classes[model.positive] if has_two else None,
        metric=model.metric,
        warnings=[],
    )
    if "chance" in rows:
        scores.log_loss = measure("log_loss", rows, None, len(classes), model.positive)
        scores.brier = float(rows["brier"].mean())
        scores.reliability = _reliability(rows, rows["truth"] == (model.positive if has_two else rows["label"]))
    if len(classes) == 2 and (ranking := _ranking(rows, model.positive)).has_both:
        scores.roc_auc = ranking.roc_auc()
        scores.average_precision = ranking.average_precision()
        scores.curve = _curve(ranking, rows, tally.rows)
    scores.metric_value = getattr(scores, model.metric)
    scores.metric_baseline = _baseline(model, support / tally.rows)
    if strangers:
        message = f"{_mismatch(strangers, model.classes)} Those rows count as wrong."
        scores.warnings.append(Notice(code="unknown_labels", message=message))
    scores.warnings += _doubts(model, scores, counts)
    return scores


def _baseline(model: Judged, shares: Floats) -> float:
    """The metric of the best guess that ignores the row."""
    present = shares[shares > 0]
    guessed = shares[model.positive if len(model.classes) == 2 else model.commonest]
    baselines = {
        "accuracy": shares[model.commonest],
        "balanced_accuracy": 1 / len(present),
        "f1": 2 * guessed / (1 + guessed) / (1 if len(model.classes) == 2 else len(present)),
        "roc_auc": 0.5,
        "average_precision": guessed,
        "log_loss": -(present * np.log(present)).sum(),
    }
    return float(baselines[model.metric])


def _doubts(model: Judged, scores: Scores, counts: Ints) -> list[Notice]:
    notices = []
    value = scores.metric_value
    baseline = scores.metric_baseline or 0.0
    # A threshold gives up accuracy on purpose.
    is_judged = value is not None and not (model.threshold and model.metric == "accuracy")
    if is_judged and merit(model.metric, value or 0.0) <= merit(model.metric, baseline):
        message = f"Its {model.metric} is {value:.3f}, no better than the {baseline:.3f} of guessing."
        if model.metric == "accuracy":
            guess = f"always guessing {quoted([model.classes[model.commonest]])}, which scores {baseline:.1%}"
            message = f"At {value:.1%}, the model does no better than {guess}."
        notices.append(Notice(code="below_baseline", message=message))
    is_never = (counts.sum(axis=0) == 0) & (counts.sum(axis=1) > 0)
    if never := [name for name, lacking in zip(model.classes, is_never, strict=False) if lacking]:
        message = f"The model never predicts {quoted(never)} on these rows. class_weight=balanced may help."
        notices.append(Notice(code="class_never_predicted", message=message))
    if scores.positive is not None and model.threshold is None:
        own = scores.per_class[scores.positive]
        if 5 <= own.support < 0.3 * scores.total and own.recall < 0.5:
            message = (
                f"{quoted([scores.positive])} is rare, and the model finds only {own.recall:.0%} of its rows. To find "
                "more, give min_recall=0.8 or class_weight=balanced, and tune=true with metric=average_precision."
            )
            notices.append(Notice(code="rare_class_missed", message=message))
    return notices


def _worst_confusions(counts: Ints, classes: list[str]) -> list[Confusion]:
    mistakes = counts - np.diag(counts.diagonal())
    worst = np.unravel_index(np.argsort(-mistakes, axis=None, kind="stable")[:10], counts.shape)
    return [
        Confusion(truth=classes[truth], predicted=classes[said], count=mistakes[truth, said])
        for truth, said in zip(*worst, strict=True)
        if mistakes[truth, said]
    ]


def _reliability(rows: Evidence, happened: Ints) -> list[ReliabilityBin]:
    bins = (rows["chance"] * _BINS).astype(np.intp).clip(0, _BINS - 1)
    sums = zip(np.bincount(bins), np.bincount(bins, rows["chance"]), np.bincount(bins, happened), strict=True)
    return [ReliabilityBin(predicted=said / size, observed=seen / size, rows=size) for size, said, seen in sums if size]


def _curve(ranking: Ranking, rows: Evidence, total: int) -> list[CurvePoint]:
    flagged = ranking.hits + ranking.false_alarms
    # Even steps in recall and in rows, so that a rare class keeps its detail.
    steps = np.linspace(0, 1, _CURVE_POINTS // 2)
    places = np.union1d(np.searchsorted(ranking.recall, steps), np.searchsorted(flagged / flagged[-1], steps))
    thresholds = np.sort(rows["chance"])[::-1][flagged.astype(np.intp) - 1] if "chance" in rows else ranking.scores
    precision = ranking.precision
    return [
        CurvePoint(
            threshold=thresholds[at],
            precision=precision[at],
            recall=ranking.hits[at] / ranking.hits[-1],
            flagged=round(flagged[at] * total / flagged[-1]),
            false_positive_rate=ranking.false_alarms[at] / ranking.false_alarms[-1],
        )
        for at in places
    ]


def _mismatch(strangers: list[str], classes: list[str]) -> str:
    return f"The model does not know the labels {quoted(sorted(strangers))}; its classes are {quoted(classes)}."


def _unknown_labels(strangers: list[str], classes: list[str]) -> BadData:
    return BadData(
        "unknown_labels", f"{_mismatch(strangers, classes)} Spell the labels as in training, or give `target`."
    )
